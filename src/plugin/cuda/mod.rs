//! NVIDIA's GPUs, through the driver API.
//!
//! Work is in a device's primary context, which CUDA's runtime and libomptarget use too, so pointers
//! pass freely between them and us. Beside libgomp it is in the context that libgomp has made.

mod api;
mod driver;

use super::gpu::{Gpu, call, text};
use super::{Backend, DeviceInfo, DriverError, Found, Plugin, Request, Result, dynamic};
use api::Api;
use driver::Cuda;

pub const BACKEND: Backend = Backend { name: "cuda", discover };

const NO_GPU: &str = "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";

fn discover(_: &Request) -> Found {
    // SAFETY: these are the functions of CUDA's driver API, declared as in its header.
    let api: &Api = match dynamic::open("libcuda.so.1").and_then(|library| unsafe { Api::load(&library) }) {
        Ok(api) => Box::leak(Box::new(api)),
        Err(error) => {
            return Found::nothing(format!("{error}; NVIDIA GPUs need NVIDIA's driver, version 470 or later"));
        }
    };
    // SAFETY: neither call takes anything but room for its result.
    match unsafe { call!(api.cuInit(0)).and_then(|()| call!(api.cuDeviceGetCount(_))) } {
        Ok(0) => Found::nothing(NO_GPU),
        Err(DriverError::Call { code, .. }) if code == i64::from(api::ERROR_NO_DEVICE) => Found::nothing(NO_GPU),
        Err(error) => Found::nothing(format!("{error}; check that nvidia-smi works")),
        Ok(count) => Found::each(count, |ordinal| open(api, ordinal)),
    }
}

fn open(api: &'static Api, ordinal: i32) -> Result<Box<dyn Plugin>> {
    // SAFETY: each call gets a device from the driver, and room for its result.
    unsafe {
        let device: i32 = call!(api.cuDeviceGet(_, ordinal))?;
        let attribute = |name| call!(api.cuDeviceGetAttribute(_, name, device)).map(|value: i32| value as u32);
        let [domain, bus, slot] = api::ATTRIBUTE_PCI.map(attribute);
        let [major, minor] = api::ATTRIBUTE_COMPUTE_CAPABILITY.map(attribute);
        let uuid = call!(api.cuDeviceGetUuid_v2(_, device))?;
        let mut name = [0; 256];
        call!(api.cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device))?;
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        let info = DeviceInfo {
            plugin: BACKEND.name,
            ordinal: ordinal as usize,
            name: text(&name),
            uid: format!("CUDA-{}", [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")),
            vendor: "nvidia".into(),
            arch: "nvptx64".into(),
            isa: format!("sm_{}{}", major?, minor?),
            memory: call!(api.cuDeviceTotalMem_v2(_, device)).map(|bytes: usize| bytes as u64)?,
            uuid: Some(uuid),
            pci: Some([domain?, bus?, slot?]),
            ..DeviceInfo::default()
        };
        let shares_host_addresses = attribute(api::ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)? != 0;
        Ok(Box::new(Gpu::new(Cuda::new(api, ordinal, device, shares_host_addresses), info)))
    }
}
