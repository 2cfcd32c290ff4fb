//! Finding Level Zero's GPUs.

use super::api::Api;
use super::context::Hardware;
use super::device::{Driver, ZeDevice};
use super::sys::*;
use crate::plugin::dynamic::{call, text};
use crate::plugin::idle::Idle;
use crate::plugin::{Backend, DeviceInfo, DeviceKind, DriverError, Found, Request, Result};
use once_cell::sync::OnceCell;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;

const INTEL: u32 = 0x8086;

pub const BACKEND: Backend = Backend { name: "level_zero", discover };

/// An error is the reason why there is no device.
fn discover(request: &Request) -> Result<Found, String> {
    // The second is WSL's.
    if !request.named && !["/dev/dri", "/dev/dxg"].iter().any(|node| Path::new(node).exists()) {
        return Err("not started, as the machine has no /dev/dri and so no Intel GPU".into());
    }
    let api = Api::open()?;
    // SAFETY: `list` gives room for as many items as it says.
    let drivers = unsafe {
        call!(api.zeInit(ZE_INIT_FLAG_GPU_ONLY)).and_then(|()| list(|count, to| call!(api.zeDriverGet(count, to))))
    };
    let advice = "it needs an Intel GPU, its driver, and access to /dev/dri/renderD*";
    let drivers = drivers.map_err(|error| format!("{error}: {advice}"))?;
    let mut found = Found::default();
    for handle in drivers {
        // SAFETY: as above, and the driver is the loader's.
        let devices = unsafe { list(|count, to| call!(api.zeDeviceGet(handle, count, to))) };
        let mut described = Vec::new();
        for result in devices.map_or_else(|error| vec![Err(error)], |devices| devices.into_iter().map(Ok).collect()) {
            match result.and_then(|device| describe(api, device, found.devices.len() + described.len())) {
                Ok(device) => described.push(device),
                Err(error) => found.notes.push(format!("a device is left out: {error}")),
            }
        }
        let devices = described.iter().map(|(info, hardware)| (info.ordinal, hardware.handle)).collect();
        let driver = Arc::new(Driver { api, handle, devices, context: OnceCell::new() });
        for (info, hardware) in described {
            found.devices.push(Box::new(ZeDevice { info, hardware, driver: driver.clone(), queues: Idle::default() }));
        }
    }
    if found.devices.is_empty() && found.notes.is_empty() {
        found.notes.push("no Level Zero driver has a GPU".into());
    }
    Ok(found)
}

/// Calls a function that first counts its items and then writes them.
fn list<T: Default + Clone>(get: impl Fn(&mut u32, *mut T) -> Result<()>) -> Result<Vec<T>> {
    let mut count = 0;
    get(&mut count, null_mut())?;
    let mut items = vec![T::default(); count as usize];
    if count > 0 {
        get(&mut count, items.as_mut_ptr())?;
    }
    items.truncate(count as usize);
    Ok(items)
}

fn describe(api: &Api, handle: Handle, ordinal: usize) -> Result<(DeviceInfo, Hardware)> {
    let (mut properties, mut pci) = (ze_device_properties_t::default(), ze_pci_ext_properties_t::default());
    // SAFETY: the device is the loader's, each structure has its `stype`, and `list` gives enough room.
    let (memories, groups, on_pci) = unsafe {
        call!(api.zeDeviceGetProperties(handle, &mut properties))?;
        (
            list(|count, to| call!(api.zeDeviceGetMemoryProperties(handle, count, to)))?,
            list(|count, to| call!(api.zeDeviceGetCommandQueueGroupProperties(handle, count, to)))?,
            call!(api.zeDevicePciGetPropertiesExt(handle, &mut pci)).is_ok(),
        )
    };
    let name = text(&properties.name);
    // Compute engines fill with longer patterns than copy engines, and move device memory faster.
    let group = [ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE, ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY]
        .into_iter()
        .find_map(|flag| groups.iter().position(|group| group.flags & flag != 0 && group.numQueues > 0))
        .ok_or_else(|| DriverError::Unsupported(format!("{name} has no engine that copies")))?;
    let uuid = Some(properties.uuid).filter(|&uuid| uuid != [0; 16]);
    let id = uuid.map_or(ordinal.to_string(), |uuid| format!("{:032x}", u128::from_be_bytes(uuid)));
    let intel = properties.vendorId == INTEL;
    let info = DeviceInfo {
        plugin: BACKEND.name,
        ordinal,
        name,
        uid: format!("LEVEL-ZERO-{id}"),
        kind: if properties.kind == ZE_DEVICE_TYPE_GPU { DeviceKind::Gpu } else { DeviceKind::Other },
        vendor: if intel { "intel" } else { "unknown" }.into(),
        arch: "spirv64".into(),
        memory: memories.iter().map(|memory| memory.totalSize).sum(),
        uuid,
        pci: on_pci.then_some([pci.domain, pci.bus, pci.device]),
        ..DeviceInfo::default()
    };
    let hardware = Hardware {
        handle,
        group: group as u32,
        longest_pattern: groups[group].maxMemoryFillPatternSize,
        largest_allocation: properties.maxMemAllocSize,
        ticks_per_second: properties.timerResolution,
        tick_mask: 1u64.checked_shl(properties.timestampValidBits).map_or(u64::MAX, |wrap| wrap - 1),
    };
    Ok((info, hardware))
}
