//! Listing HIP's devices.

use super::api::{API, Properties};
use super::driver::Hip;
use crate::plugin::gpu::{Gpu, call, text};
use crate::plugin::{DeviceInfo, Found, Plugin, Request, Result};
use hip_runtime_sys::hipDeviceProp_t;
use std::mem::offset_of;

const ADVICE: &str = "check that rocminfo lists a GPU, that you may open /dev/kfd, and HIP_VISIBLE_DEVICES";

pub fn discover(_: &Request) -> Found {
    // SAFETY: neither call takes anything but room for its result.
    match API.quietly(|| unsafe { call!(API.hipInit(0)).and_then(|()| call!(API.hipGetDeviceCount(_))) }) {
        Ok(0) => Found::nothing(format!("HIP sees no GPU; {ADVICE}")),
        Err(error) => Found::nothing(format!("{error}; {ADVICE}")),
        Ok(count) => Found::each(count, open),
    }
}

fn open(ordinal: i32) -> Result<Box<dyn Plugin>> {
    let mut properties = Properties([0; _]);
    // SAFETY: each call gets room for its result; the symbol without a suffix keeps ROCm 5's layout.
    let (uuid, version): ([u8; 16], i32) = unsafe {
        call!(API.hipGetDeviceProperties(&mut properties, ordinal))?;
        (call!(API.hipDeviceGetUuid(_, ordinal))?, call!(API.hipRuntimeGetVersion(_))?)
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
    // The UUID is 16 hexadecimal digits, on those GPUs that have one.
    let uuid = Some(uuid).filter(|uuid| uuid.iter().all(u8::is_ascii_hexdigit));
    let id = uuid
        .map_or(format!("{:04x}:{:02x}:{:02x}", pci[0], pci[1], pci[2]), |uuid| String::from_utf8_lossy(&uuid).into());
    let driver = Hip::new(ordinal, &isa, version);
    let info = DeviceInfo {
        plugin: super::BACKEND.name,
        ordinal: ordinal as usize,
        name: text(field!(name)),
        uid: format!("AMDGPU-{id}"),
        vendor: "amd".into(),
        arch: "amdgcn".into(),
        isa,
        memory: field!(totalGlobalMem: u64),
        uuid,
        pci: Some(pci),
        ..DeviceInfo::default()
    };
    Ok(Box::new(Gpu::new(driver, info)))
}
