//! Questions about pointers and devices. In drop-in mode, the runtime answers those that it has a routine for.

use crate::error::{Error, Result};
use crate::manager::devices::device_list::INVALID;
use crate::manager::devices::numbering;
use crate::manager::{Call, HOST, ManagedDevice, device_list};
use crate::memory::table;
use crate::plugin::{Access, Located, MemoryKind};
use crate::runtime::{self, OffloadRuntime};
use ompt::Place;
use std::ffi::CStr;

/// What is known of the allocation that holds a pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PointerInfo {
    /// The number of the device that it belongs to.
    pub device: i32,
    /// The address of its first byte, or 0 if the driver does not know it.
    pub base: usize,
    /// Its size in bytes, or 0 if the driver does not know it.
    pub size: usize,
    /// Where it lives.
    pub memory: MemoryKind,
}

impl Call {
    /// The runtime that this call would have reached, and its number for `device`. `None` if that would abort.
    fn answering_runtime(self, device: i32) -> Result<Option<(&'static OffloadRuntime, i32)>> {
        let devices = device_list()?;
        let runtime = devices.host().ownership.runtime().filter(|runtime| self.is_standard && runtime.is_alive());
        let Some(runtime) = runtime else { return Ok(None) };
        // GCC 12's does not know -1.
        if device == HOST || device == devices.count() {
            return Ok(Some((runtime, runtime::device_count())));
        }
        let is_safe_to_ask = (0..devices.count()).contains(&device) || runtime.description.answers_for_missing_device;
        Ok(is_safe_to_ask.then_some((runtime, device)))
    }

    /// The device of `place`, or `None` for a question about NULL that no runtime looks further at.
    fn asked_about(self, place: Place) -> Result<Option<&'static ManagedDevice>> {
        match numbering::device(place.device) {
            Err(error) if place.address == 0 && error.is_missing_device() && self.runtime_description().is_some() => {
                Ok(None)
            }
            found => found.map(Some),
        }
    }
}

/// Whether the host address in `host` has storage on its device.
pub fn is_present(call: Call, host: Place) -> Result<bool> {
    match call.answering_runtime(host.device)? {
        Some((runtime, device)) => Ok(runtime.is_present(device, host.address)),
        None => Ok(mapped_address(call, host)? != 0),
    }
}

/// Where the host address in `host` lies on its device; 0 if it is not present there.
pub fn mapped_address(call: Call, host: Place) -> Result<usize> {
    match call.answering_runtime(host.device)? {
        Some((runtime, device)) => Ok(runtime.mapped_address(device, host.address)),
        None => Ok(call.asked_about(host)?.map_or(0, |device| device.mapped_address(host.address))),
    }
}

/// Whether the routines would take this range on this device, unless a runtime says what that means.
pub fn is_accessible(call: Call, place: Place, bytes: usize) -> Result<bool> {
    let Place { address, device } = place;
    let block = table::find(address);
    // Only the extensions make the other kinds, so no runtime knows them.
    if block.is_none_or(|block| block.memory() == MemoryKind::Device)
        && let Some((runtime, device)) = call.answering_runtime(device)?
        && let Some(answer) = runtime.is_accessible(device, address, bytes)
    {
        return Ok(answer);
    }
    let Some(device) = call.asked_about(place)? else { return Ok(false) };
    let device = ManagedDevice::open(device.key)?;
    let runtime = device.ownership.mapping_runtime().filter(|_| block.is_none_or(|block| block.owner() != device.key));
    let is_known = || !device.ownership.is_forwarded() || device.claim(address).is_some();
    let answer = runtime.and_then(|runtime| runtime.is_accessible(device.number, address, bytes));
    Ok(answer.unwrap_or_else(|| is_known() && device.check("ptr", Access::Read, address, 0, bytes).is_ok()))
}

/// The device of the allocation that holds `address`.
pub fn owner(address: usize) -> Result<i32> {
    table::find(address).map_or_else(|| Ok(pointer_info(address)?.device), |block| Ok(block.owner()))
}

/// Refuses a range that is not within one allocation, of whichever device.
pub fn check_range(address: usize, bytes: usize, access: Access) -> Result<()> {
    ManagedDevice::open(owner(address)?)?.check("the pointer", access, address, 0, bytes).map(drop)
}

/// Describes the allocation that holds `address`, ours or a driver's.
pub fn pointer_info(address: usize) -> Result<PointerInfo> {
    if let Some(record) = table::find(address) {
        let device = ManagedDevice::open(record.owner())?;
        let size = device.usable_size(record, address)?;
        device.within(record.base(), size, address, 0, 1)?;
        return Ok(PointerInfo { device: device.number, base: record.base(), size, memory: record.memory() });
    }
    let mut devices = device_list()?.devices().filter(|device| !device.is_lost_to_fork());
    let found = devices.find_map(|device| Some((device.number, device.claim(address)?)));
    let (device, Located { memory, bounds }) = found.ok_or(Error::NoAllocation { address })?;
    let bounds = bounds.unwrap_or_default();
    Ok(PointerInfo { device, base: bounds.start, size: bounds.len(), memory })
}

/// The UID of device `number`; `omp_invalid_device` has none.
pub fn uid(call: Call, number: i32) -> Result<Option<&'static CStr>> {
    if let Some(answer) = call.answering_runtime(number)?.and_then(|(runtime, device)| runtime.uid(device)) {
        return Ok(answer);
    }
    if let Some(host_runtime) = call.runtime_description().and_then(|_| runtime::host_runtime_uids()) {
        // If it has passed the question on to us, the answer is the one that it gives alone: any device is the host.
        return host_runtime.uid(number).map_or_else(|| Ok(Some(&*device_list()?.host().uid)), Ok);
    }
    match numbering::device(number) {
        Err(Error::InvalidDevice { .. }) => Ok(None),
        found => Ok(Some(&found?.uid)),
    }
}

/// The number of the device with this UID, or else `omp_invalid_device`.
pub fn device_from_uid(call: Call, uid: Option<&CStr>) -> Result<i32> {
    if let Some(answer) = call.answering_runtime(HOST)?.and_then(|(runtime, _)| runtime.device_from_uid(uid)) {
        return Ok(answer);
    }
    if let Some(host_runtime) = call.runtime_description().and_then(|_| runtime::host_runtime_uids()) {
        return host_runtime.device(uid).map_or_else(|| Ok(device_list()?.count()), Ok);
    }
    let uid = uid.ok_or(Error::Null { argument: "uid" })?;
    Ok(device_list()?
        .devices()
        .find(|device| *device.uid == *uid)
        .map_or_else(|| invalid_device(call), |device| device.number))
}

/// `omp_invalid_device`.
pub fn invalid_device(call: Call) -> i32 {
    call.runtime_description().and_then(|description| description.invalid_device).unwrap_or(INVALID[0])
}
