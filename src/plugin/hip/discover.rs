//! Listing HIP's devices.

use super::api::{API, OptionalApi, Properties};
use super::driver::Hip;
use crate::plugin::dynamic::{call, text};
use crate::plugin::gpu::Gpu;
use crate::plugin::rocr::{self, Agent, Library};
use crate::plugin::{Backend, DeviceInfo, Found, Plugin, Request, Result};
use hip_runtime_sys::hipDeviceProp_t;
use std::mem::offset_of;

pub const BACKEND: Backend = Backend { name: "hip", discover };

const ADVICE: &str = "check that rocminfo lists a GPU, that you may open /dev/kfd, and HIP_VISIBLE_DEVICES";

/// An error is the reason why there is no device.
fn discover(_: &Request) -> Result<Found, String> {
    // SAFETY: neither call takes anything but room for its result.
    let count = API.quietly(|| unsafe { call!(API.hipInit(0)).and_then(|()| call!(API.hipGetDeviceCount(_))) });
    let count = count.map_err(|error| format!("{error}; {ADVICE}"))?;
    if count == 0 {
        return Err(format!("HIP sees no GPU; {ADVICE}"));
    }
    let machine = Library::open().and_then(|hsa| hsa.start().map_err(|error| error.to_string()));
    let machine = machine.map_err(|error| format!("{error}; the plugin needs the HSA runtime that HIP uses"))?;
    Ok(Found::each(count, |ordinal| open(ordinal, OptionalApi::find(), &machine.gpus)))
}

/// `gpus` are HSA's, of which `HIP_VISIBLE_DEVICES` may have hidden some and changed the order.
fn open(ordinal: i32, optional: OptionalApi, gpus: &[Agent]) -> Result<Box<dyn Plugin>> {
    let (mut properties, mut uuid) = (Properties([0; _]), [0; 16]);
    // SAFETY: each call gets room for its result; the symbol without a suffix keeps ROCm 5's layout.
    let version: i32 = unsafe {
        call!(API.hipGetDeviceProperties(&mut properties, ordinal))?;
        API.check("hipDeviceGetUuid", optional.get_uuid.map_or(0, |get| get(&mut uuid, ordinal)))?;
        call!(API.hipRuntimeGetVersion(_))?
    };
    macro_rules! field {
        ($name:ident) => {
            &properties.0[offset_of!(hipDeviceProp_t, $name)..]
        };
        ($name:ident: $type:ty) => {
            bytemuck::pod_read_unaligned::<$type>(&field!($name)[..size_of::<$type>()])
        };
    }
    let isa = text(field!(gcnArchName)).split(':').next().unwrap_or_default().to_owned();
    let pci = [field!(pciDomainID: u32), field!(pciBusID: u32), field!(pciDeviceID: u32)];
    let identity = rocr::identity(text(field!(name)), isa, Some(uuid), pci);
    let mut agents = Vec::new();
    for &gpu in gpus {
        let seen = gpu.describe()?;
        if seen.pci == identity.pci && identity.uuid.is_none_or(|it| seen.uuid == Some(it)) {
            agents.push(gpu);
        }
    }
    let driver = Hip::new(ordinal, &identity.isa, version, optional, agents)?;
    let (plugin, memory) = (BACKEND.name, field!(totalGlobalMem: u64));
    Ok(Box::new(Gpu::new(driver, DeviceInfo { plugin, ordinal: ordinal as usize, memory, ..identity })))
}
