//! The part of HIP's runtime that we use. It is the same from ROCm 5 to 7, but for [`OptionalApi`].
//!
//! `hip-runtime-sys` makes the status a Rust enum, for which the codes of a newer ROCm would be
//! undefined behaviour. So its functions are called through types that return an integer, and in
//! which handles and device pointers are integers too.

use crate::plugin::gpu::{Handle, Location};
use crate::plugin::{DriverError, Result};
use hip_runtime_sys as sys;
use process::loader;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

pub const ERROR_OUT_OF_MEMORY: u32 = sys::hipError_t::hipErrorOutOfMemory as u32;
pub const ERROR_PEER_ACCESS_ALREADY_ENABLED: u32 = sys::hipError_t::hipErrorPeerAccessAlreadyEnabled as u32;
pub const ATTRIBUTE_IS_MANAGED: u32 = sys::hipPointer_attribute::HIP_POINTER_ATTRIBUTE_IS_MANAGED as u32;
pub const ATTRIBUTE_DEVICE_ORDINAL: u32 = sys::hipPointer_attribute::HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL as u32;
/// The runtime infers each side's kind from its address.
pub const MEMCPY_DEFAULT: u32 = sys::hipMemcpyKind::hipMemcpyDefault as u32;

/// The legacy properties, as bytes.
#[repr(C, align(8))]
pub struct Properties(pub [u8; size_of::<sys::hipDeviceProp_t>()]);

macro_rules! linked_api {
    ($(fn $function:ident($($argument:ty),* $(,)?) -> $result:ty;)*) => {
        #[allow(non_snake_case, reason = "the vendor's names")]
        pub struct Api {
            $(pub $function: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        pub static API: Api = Api {
            // SAFETY: each type differs from the crate's only in using integers of the same size.
            $($function: unsafe {
                std::mem::transmute::<*const (), unsafe extern "C" fn($($argument),*) -> $result>(sys::$function as *const ())
            },)*
        };
    };
}

linked_api! {
    fn hipInit(c_uint) -> u32;
    fn hipRuntimeGetVersion(*mut c_int) -> u32;
    fn hipGetErrorName(u32) -> *const c_char;
    fn hipPeekAtLastError() -> u32;
    fn hipGetLastError() -> u32;
    fn hipGetDeviceCount(*mut c_int) -> u32;
    fn hipGetDeviceProperties(*mut Properties, c_int) -> u32;
    fn hipGetDevice(*mut c_int) -> u32;
    fn hipSetDevice(c_int) -> u32;
    fn hipDeviceCanAccessPeer(*mut c_int, c_int, c_int) -> u32;
    fn hipDeviceEnablePeerAccess(c_int, c_uint) -> u32;
    fn hipMalloc(*mut usize, usize) -> u32;
    fn hipMallocManaged(*mut usize, usize, c_uint) -> u32;
    fn hipHostMalloc(*mut usize, usize, c_uint) -> u32;
    fn hipFree(usize) -> u32;
    fn hipHostFree(usize) -> u32;
    fn hipMemGetInfo(*mut usize, *mut usize) -> u32;
    fn hipMemGetAddressRange(*mut usize, *mut usize, usize) -> u32;
    fn hipPointerGetAttribute(*mut u64, u32, usize) -> u32;
    fn hipStreamCreateWithFlags(*mut Handle, c_uint) -> u32;
    fn hipStreamSynchronize(Handle) -> u32;
    fn hipMemcpyAsync(usize, usize, usize, u32, Handle) -> u32;
    fn hipMemcpy2DAsync(usize, usize, usize, usize, usize, usize, u32, Handle) -> u32;
    fn hipMemsetD8Async(usize, u8, usize, Handle) -> u32;
    fn hipMemsetD16Async(usize, u16, usize, Handle) -> u32;
    fn hipMemsetD32Async(usize, u32, usize, Handle) -> u32;
    fn hipModuleLoadData(*mut Handle, *const u8) -> u32;
    fn hipModuleGetFunction(*mut Handle, Handle, *const c_char) -> u32;
    fn hipModuleLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void, *mut *mut c_void,
    ) -> u32;
    fn hipEventCreate(*mut Handle) -> u32;
    fn hipEventRecord(Handle, Handle) -> u32;
    fn hipEventElapsedTime(*mut f32, Handle, Handle) -> u32;
}

/// The functions that HIP 5.0 and 5.1 lack. Linking them would keep a program from starting there.
#[derive(Clone, Copy)]
pub struct OptionalApi {
    pub get_uuid: Option<unsafe extern "C" fn(*mut [u8; 16], c_int) -> u32>,
    pub get_access: Option<unsafe extern "C" fn(*mut u64, *const Location, usize) -> u32>,
    pub swap_capture_mode: Option<unsafe extern "C" fn(*mut u32) -> u32>,
}

impl OptionalApi {
    pub fn find() -> Self {
        let hip = loader::libraries(|library| library.file_starts_with("libamdhip64.so")).into_iter().next();
        // SAFETY: the types are those of HIP's header.
        unsafe {
            Self {
                get_uuid: hip.as_ref().and_then(|hip| hip.function(c"hipDeviceGetUuid")),
                get_access: hip.as_ref().and_then(|hip| hip.function(c"hipMemGetAccess")),
                swap_capture_mode: hip.as_ref().and_then(|hip| hip.function(c"hipThreadExchangeStreamCaptureMode")),
            }
        }
    }
}

impl Api {
    #[inline]
    pub fn check(&self, call: &'static str, status: u32) -> Result<()> {
        match status {
            0 => Ok(()),
            ERROR_OUT_OF_MEMORY => Err(DriverError::OutOfMemory),
            _ => {
                // SAFETY: HIP gives a static C string for any code.
                let name = unsafe { CStr::from_ptr((self.hipGetErrorName)(status)) };
                Err(DriverError::Call { call, code: status.into(), name: name.to_string_lossy().into() })
            }
        }
    }

    /// Runs calls that may fail in the ordinary course, and keeps that from the program's own
    /// `hipGetLastError`. Up to HIP 6.3, any call also clears an error that the program has not fetched.
    pub fn quietly<R>(&self, calls: impl FnOnce() -> R) -> R {
        // SAFETY: neither call takes an argument.
        unsafe {
            let was_clear = (self.hipPeekAtLastError)() == 0;
            let result = calls();
            if was_clear {
                (self.hipGetLastError)();
            }
            result
        }
    }
}
