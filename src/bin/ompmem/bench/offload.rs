//! The peer: `olMemFill` of the liboffload of LLVM 22 or 23, on the same memory that ompmem fills.

use super::baseline::{Fill, Handle, function, open};
use crate::outcome::Result;
use libloading::os::unix::Library;
use ompmem::Device;
use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::ptr::null_mut;

pub const NAME: &str = "LLVM olMemFill";

const DEVICE_INFO_TYPE: u32 = 0;
const DEVICE_INFO_PLATFORM: u32 = 1;
const DEVICE_TYPE_HOST: u32 = 4;
const PLATFORM_INFO_BACKEND: u32 = 3;
const BACKEND_CUDA: u32 = 1;
const BACKEND_HOST: u32 = 4;

#[repr(C)]
struct Failure {
    code: u32,
    details: *const c_char,
}

/// NULL on success.
type Status = *const Failure;
type Visit = extern "C" fn(Handle, *mut Vec<Handle>) -> bool;

/// # Safety
/// The library returned `status`.
unsafe fn check(name: &str, status: Status) -> Result<()> {
    // SAFETY: the library keeps its failures and their text for as long as it is loaded.
    unsafe {
        let Some(Failure { code, details }) = status.as_ref() else { return Ok(()) };
        let details = if details.is_null() { c"" } else { CStr::from_ptr(*details) };
        Err(format!("{name} failed with code {code}: {}", details.to_string_lossy()).into())
    }
}

pub struct Liboffload {
    library: &'static Library,
    /// Each with its platform's back end.
    devices: Vec<(u32, Handle)>,
}

impl Liboffload {
    pub fn open(file: &Path) -> Result<Self> {
        extern "C" fn visit(device: Handle, found: *mut Vec<Handle>) -> bool {
            // SAFETY: it is the vector below, which nothing else uses meanwhile.
            unsafe { (*found).push(device) };
            true
        }
        let library = open(file.as_os_str())?;
        let (mut found, mut devices) = (Vec::new(), Vec::new());
        // SAFETY: the types and constants are those of OffloadAPI.h, and each property has the size given.
        unsafe {
            // LLVM 23 takes optional settings here, and LLVM 22 ignores the argument.
            check("olInit", function::<unsafe extern "C" fn(Handle) -> Status>(library, "olInit")?(null_mut()))?;
            let iterate: unsafe extern "C" fn(Visit, *mut Vec<Handle>) -> Status =
                function(library, "olIterateDevices")?;
            check("olIterateDevices", iterate(visit, &mut found))?;
            let ask = |name, about, property, size, value: *mut c_void| {
                let get: unsafe extern "C" fn(Handle, u32, usize, *mut c_void) -> Status = function(library, name)?;
                check(name, get(about, property, size, value))
            };
            for device in found {
                let (mut kind, mut backend, mut platform): (u32, u32, Handle) = (0, 0, null_mut());
                ask("olGetDeviceInfo", device, DEVICE_INFO_TYPE, 4, (&raw mut kind).cast())?;
                ask("olGetDeviceInfo", device, DEVICE_INFO_PLATFORM, size_of::<Handle>(), (&raw mut platform).cast())?;
                ask("olGetPlatformInfo", platform, PLATFORM_INFO_BACKEND, 4, (&raw mut backend).cast())?;
                // The "virtual host device" only names a side of a copy; making a queue on it crashes.
                if kind != DEVICE_TYPE_HOST {
                    devices.push((backend, device));
                }
            }
        }
        Ok(Self { library, devices })
    }

    /// Its fill, if it has this device and shares its addresses with ompmem.
    pub fn on(&self, device: Device) -> Result<Option<Fill<'static>>> {
        let wanted = match device.info().plugin {
            "cuda" => BACKEND_CUDA,
            "host" => BACKEND_HOST,
            _ => return Ok(None),
        };
        let mut twins = self.devices.iter().filter(|(backend, _)| *backend == wanted);
        let Some(&(_, twin)) = twins.nth(device.info().ordinal) else { return Ok(None) };
        let mut queue = null_mut();
        // SAFETY: the types are those of OffloadAPI.h. Both libraries number CUDA devices as the driver
        // does and use their primary contexts. The bytes and the pattern are borrowed until the wait is over.
        unsafe {
            let create: unsafe extern "C" fn(Handle, *mut Handle) -> Status = function(self.library, "olCreateQueue")?;
            let fill: unsafe extern "C" fn(Handle, *mut u8, usize, *const u8, usize) -> Status =
                function(self.library, "olMemFill")?;
            let wait: unsafe extern "C" fn(Handle) -> Status = function(self.library, "olSyncQueue")?;
            check("olCreateQueue", create(twin, &mut queue))?;
            Ok(Some(Box::new(move |bytes, pattern| {
                check("olMemFill", fill(queue, bytes.as_mut_ptr(), pattern.len(), pattern.as_ptr(), bytes.len()))?;
                check("olSyncQueue", wait(queue))
            })))
        }
    }
}
