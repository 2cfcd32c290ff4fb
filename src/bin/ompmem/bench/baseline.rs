//! What each device is measured against: a one-byte fill by libc or by the driver.

use crate::outcome::Result;
use libloading::os::unix::Library;
use ompmem::{Device, Slice};
use std::ffi::{c_int, c_uint, c_void};
use std::hint::black_box;
use std::ptr::null_mut;

/// One way to fill bytes with a pattern. It has finished when it returns.
pub(super) type Fill<'a> = Box<dyn FnMut(&mut Slice<u8>, &[u8]) -> Result<()> + 'a>;

/// A driver's context, stream or device.
pub type Handle = *mut c_void;
type Wait = unsafe extern "C" fn(Handle) -> c_int;

/// `CU_STREAM_NON_BLOCKING` and `hipStreamNonBlocking`.
const NON_BLOCKING: c_uint = 1;

pub struct Baseline {
    pub name: &'static str,
    /// Whether it is called without going through ompmem.
    pub direct: bool,
    /// Takes the pattern's first byte.
    pub fill: Fill<'static>,
}

impl Baseline {
    pub fn of(device: Device) -> Result<Self> {
        let info = device.info();
        let (name, fill) = match info.plugin {
            "cuda" => ("cuMemsetD8Async", cuda(info.ordinal.try_into()?)?),
            "hip" => ("hipMemsetAsync", hip(info.ordinal.try_into()?)?),
            _ if info.host_backed => ("libc memset", libc()),
            _ => {
                let fill: Fill = Box::new(|bytes, pattern| Ok(bytes.memset(pattern[0])?));
                return Ok(Self { name: "ompmem memset", direct: false, fill });
            }
        };
        Ok(Self { name, direct: true, fill })
    }
}

/// Opens a library for the rest of the process's life.
pub fn open(file: &std::ffi::OsStr) -> Result<&'static Library> {
    // SAFETY: it is a driver that ompmem has loaded already, or a library that the user named.
    Ok(Box::leak(Box::new(unsafe { Library::new(file) }.map_err(loader_text)?)))
}

/// # Safety
/// The symbol has type `F`, and the library stays loaded.
pub unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller's contract.
    Ok(*unsafe { library.get::<F>(name) }.map_err(loader_text)?)
}

fn loader_text(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
}

fn check(name: &str, status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(format!("{name} failed with status {status}").into()) }
}

/// Looks a driver's function up, calls it once and checks its status.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let function = function::<unsafe extern "C" fn($($type),*) -> c_int>($library, stringify!($name))?;
        check(stringify!($name), function($($argument),*))?
    }};
}

fn libc() -> Fill<'static> {
    Box::new(|bytes, pattern| {
        // SAFETY: the device's memory is the host's, and the bytes are borrowed exclusively.
        black_box(unsafe { libc::memset(bytes.as_mut_ptr().cast(), pattern[0].into(), bytes.len()) });
        Ok(())
    })
}

/// Leaves the device's primary context current.
fn cuda(ordinal: c_int) -> Result<Fill<'static>> {
    let driver = open("libcuda.so.1".as_ref())?;
    let (mut device, mut context, mut stream) = (0, null_mut(), null_mut());
    // SAFETY: the types are those of cuda.h, ompmem has started the driver, and the bytes are
    // memory of that context which is borrowed until the wait is over.
    unsafe {
        call!(driver, cuDeviceGet(&mut device => *mut c_int, ordinal => c_int));
        call!(driver, cuDevicePrimaryCtxRetain(&mut context => *mut Handle, device => c_int));
        call!(driver, cuCtxSetCurrent(context => Handle));
        call!(driver, cuStreamCreate(&mut stream => *mut Handle, NON_BLOCKING => c_uint));
        let memset: unsafe extern "C" fn(u64, u8, usize, Handle) -> c_int = function(driver, "cuMemsetD8Async")?;
        let wait: Wait = function(driver, "cuStreamSynchronize")?;
        Ok(Box::new(move |bytes, pattern| {
            check("cuMemsetD8Async", memset(bytes.as_mut_ptr() as u64, pattern[0], bytes.len(), stream))?;
            check("cuStreamSynchronize", wait(stream))
        }))
    }
}

/// Leaves the device current.
fn hip(ordinal: c_int) -> Result<Fill<'static>> {
    // The plugin links the runtime, so this finds the very version that it uses.
    let runtime = &Library::this();
    let mut stream = null_mut();
    // SAFETY: the types are those of hip_runtime_api.h, and the bytes are memory of that device
    // which is borrowed until the wait is over.
    unsafe {
        call!(runtime, hipSetDevice(ordinal => c_int));
        call!(runtime, hipStreamCreateWithFlags(&mut stream => *mut Handle, NON_BLOCKING => c_uint));
        let memset: unsafe extern "C" fn(*mut u8, c_int, usize, Handle) -> c_int = function(runtime, "hipMemsetAsync")?;
        let wait: Wait = function(runtime, "hipStreamSynchronize")?;
        Ok(Box::new(move |bytes, pattern| {
            check("hipMemsetAsync", memset(bytes.as_mut_ptr(), pattern[0].into(), bytes.len(), stream))?;
            check("hipStreamSynchronize", wait(stream))
        }))
    }
}
