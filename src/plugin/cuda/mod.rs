//! The `cuda` plugin: NVIDIA's GPUs, through the driver API.
//!
//! - Work is in a device's primary context, which CUDA's runtime and libomptarget use too. So pointers pass freely
//!   between them and us.
//! - Beside libgomp, work is in the context that libgomp has made.
//! - `driver.rs` has the commands, and `runtime_context.rs` the copies that are intercepted from a runtime.
//! - `zero.rs` zeroes reused blocks. `link.rs` links PTX objects, and `ptx.rs` reads and renames their functions.
//!
//! It may call `gpu` and the shared files of `plugin`.

mod api;
mod driver;
mod link;
pub mod ptx;
mod runtime_context;
mod zero;

use super::dynamic::{call, text};
use super::gpu::{Gpu, Handle};
use super::{Backend, DeviceInfo, DriverError, Found, Request, Result, RuntimeContext, dynamic};
use api::Api;
pub use api::{ERROR_INVALID_VALUE, ERROR_NOT_FOUND, ERROR_OUT_OF_MEMORY, ERROR_UNKNOWN, JIT_INPUT_PTX};
use driver::{Cuda, HostAccess};
pub use link::{JitOption, Linked, Linker, Object};
use once_cell::race::OnceBox;

pub const BACKEND: Backend = Backend { name: "cuda", discover };

const NO_GPU: &str = "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";

/// The driver, which is opened once.
#[derive(Clone, Copy)]
pub struct Library(&'static Api);

static API: OnceBox<Api> = OnceBox::new();

impl Library {
    /// The error is the loader's own text.
    pub fn open() -> Result<Self, String> {
        // SAFETY: these are the functions of CUDA's driver API, declared as in its header.
        API.get_or_try_init(|| unsafe { Api::load(&dynamic::open("libcuda.so.1")?) }.map(Box::new)).map(Self)
    }

    #[inline]
    pub fn opened() -> Option<Self> {
        API.get().map(Self)
    }

    pub fn linker(self) -> Linker {
        Linker(self.0)
    }

    pub fn has_init_at(self, address: usize) -> bool {
        self.0.cuInit as usize == address
    }

    pub fn device_count(self) -> Result<i32> {
        let api = self.0;
        // SAFETY: it takes only room for its result.
        unsafe { call!(api.cuDeviceGetCount(_)) }
    }

    /// This thread's, or 0.
    #[inline]
    pub fn current_context(self) -> Handle {
        let api = self.0;
        // SAFETY: it takes only room for its result.
        unsafe { call!(api.cuCtxGetCurrent(_)) }.unwrap_or(0)
    }

    /// Sets the bytes that a miss of the L2 cache fetches in the current context, if they are `old`. Returns whether.
    pub fn replace_l2_fetch_size(self, old: usize, new: usize) -> Result<bool> {
        let (api, limit) = (self.0, api::LIMIT_MAX_L2_FETCH_GRANULARITY);
        // SAFETY: the calls take only numbers and room for a result.
        unsafe {
            let bytes: usize = call!(api.cuCtxGetLimit(_, limit))?;
            if bytes == old { call!(api.cuCtxSetLimit(limit, new)).map(|()| true) } else { Ok(false) }
        }
    }

    /// The device of a runtime's `context`, which is the primary one unless it `is_its_own`.
    ///
    /// # Safety
    /// The context is a live one of this driver.
    pub unsafe fn in_runtime_context(self, context: Handle, is_its_own: bool) -> Result<&'static dyn RuntimeContext> {
        let api = self.0;
        // SAFETY: the caller's contract, and the other calls take only room for their results.
        let (device, ordinal) = unsafe {
            call!(api.cuCtxPushCurrent_v2(context))?;
            let device: Result<i32> = call!(api.cuCtxGetDevice(_));
            call!(api.cuCtxPopCurrent_v2(_)).map(|_: Handle| ())?;
            let device = device?;
            (device, (0..self.device_count()?).find(|&ordinal| call!(api.cuDeviceGet(_, ordinal)) == Ok(device)))
        };
        let (driver, info) = open(api, ordinal.ok_or(DriverError::Unsupported(format!("{device} is no device")))?)?;
        let gpu = Gpu::new(if is_its_own { driver.within(context) } else { driver }, info);
        gpu.current(Cuda::note_flags)?;
        Ok(Box::leak(Box::new(gpu)))
    }
}

/// An error is the reason why there is no device.
fn discover(_: &Request) -> Result<Found, String> {
    let advice = "NVIDIA GPUs need NVIDIA's driver, version 470 or later";
    let Library(api) = Library::open().map_err(|error| format!("{error}; {advice}"))?;
    let open = |ordinal| open(api, ordinal).map(|(driver, info)| Box::new(Gpu::new(driver, info)) as _);
    // SAFETY: neither call takes anything but room for its result.
    match unsafe { call!(api.cuInit(0)).and_then(|()| call!(api.cuDeviceGetCount(_))) } {
        Ok(0) => Err(NO_GPU.into()),
        Err(DriverError::Call { code, .. }) if code == i64::from(api::ERROR_NO_DEVICE) => Err(NO_GPU.into()),
        Err(error) => Err(format!("{error}; check that nvidia-smi works")),
        Ok(count) => Ok(Found::each(count, open)),
    }
}

fn open(api: &'static Api, ordinal: i32) -> Result<(Cuda, DeviceInfo)> {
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
        let host_access = HostAccess {
            shares_addresses: attribute(api::ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)? != 0,
            uses_page_tables: attribute(api::ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)? != 0,
        };
        Ok((Cuda::new(api, ordinal, device, host_access), info))
    }
}
