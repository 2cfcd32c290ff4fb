//! The part of CUDA's driver API that we use. Handles and device pointers are integers here.

use crate::plugin::dynamic::driver_api;
use crate::plugin::gpu::{Handle, Location};
use crate::plugin::{DriverError, Result};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

pub const ERROR_INVALID_VALUE: u32 = 1;
pub const ERROR_OUT_OF_MEMORY: u32 = 2;
const ERROR_DEINITIALIZED: u32 = 4;
pub const ERROR_NO_DEVICE: u32 = 100;
pub const ERROR_NOT_FOUND: u32 = 500;
pub const ERROR_NOT_READY: u32 = 600;
pub const ERROR_PEER_ACCESS_ALREADY_ENABLED: u32 = 704;
pub const ERROR_NOT_SUPPORTED: u32 = 801;
pub const ERROR_UNKNOWN: u32 = 999;

pub const ATTRIBUTE_PCI: [c_int; 3] = [50, 33, 34];
pub const ATTRIBUTE_COMPUTE_CAPABILITY: [c_int; 2] = [75, 76];
pub const ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM: c_int = 91;
pub const ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES: c_int = 100;
/// Memory type, is managed, device ordinal, range start, range size.
pub const POINTER_ATTRIBUTES: [c_int; 5] = [2, 8, 9, 11, 12];
/// Memory type, context, memory pool.
pub const POINTER_ORIGIN: [c_int; 3] = [2, 1, 17];

pub const MEMORYTYPE_HOST: u32 = 1;
pub const MEMORYTYPE_DEVICE: u32 = 2;
pub const MEMHOSTALLOC_PORTABLE_DEVICEMAP: c_uint = 1 | 2;
pub const MEM_ATTACH_GLOBAL: c_uint = 1;
pub const CTX_SCHED_BLOCKING_SYNC: c_uint = 4;
pub const LIMIT_MAX_L2_FETCH_GRANULARITY: c_uint = 5;
pub const STREAM_DEFAULT: c_uint = 0;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const JIT_INPUT_PTX: u32 = 1;
pub const JIT_MAX_REGISTERS: u32 = 0;
pub const JIT_ERROR_LOG: u32 = 5;
pub const JIT_ERROR_LOG_SIZE: u32 = 6;

/// The source's or the destination's half of `CUDA_MEMCPY3D`.
#[repr(C)]
#[derive(Default)]
pub struct Side {
    pub x_y_z_lod: [usize; 4],
    pub memory_type: u32,
    pub host: usize,
    pub device: usize,
    pub array_reserved: [usize; 2],
    pub pitch: usize,
    pub height: usize,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
pub struct Memcpy3d {
    pub from: Side,
    pub to: Side,
    pub width_height_depth: [usize; 3],
}

driver_api! {
    pub struct Api {
        fn cuInit(c_uint) -> u32;
        fn cuGetErrorName(u32, *mut *const c_char) -> u32;
        fn cuDeviceGetCount(*mut c_int) -> u32;
        fn cuDeviceGet(*mut c_int, c_int) -> u32;
        fn cuDeviceGetName(*mut u8, c_int, c_int) -> u32;
        fn cuDeviceGetUuid_v2(*mut [u8; 16], c_int) -> u32;
        fn cuDeviceTotalMem_v2(*mut usize, c_int) -> u32;
        fn cuDeviceGetAttribute(*mut c_int, c_int, c_int) -> u32;
        fn cuDeviceCanAccessPeer(*mut c_int, c_int, c_int) -> u32;
        fn cuDevicePrimaryCtxRetain(*mut Handle, c_int) -> u32;
        fn cuCtxGetCurrent(*mut Handle) -> u32;
        fn cuCtxSetCurrent(Handle) -> u32;
        fn cuCtxGetDevice(*mut c_int) -> u32;
        fn cuCtxGetFlags(*mut c_uint) -> u32;
        fn cuCtxGetLimit(*mut usize, c_uint) -> u32;
        fn cuCtxSetLimit(c_uint, usize) -> u32;
        fn cuCtxSynchronize() -> u32;
        fn cuCtxPushCurrent_v2(Handle) -> u32;
        fn cuCtxPopCurrent_v2(*mut Handle) -> u32;
        fn cuCtxEnablePeerAccess(Handle, c_uint) -> u32;
        fn cuMemAlloc_v2(*mut usize, usize) -> u32;
        fn cuMemAllocManaged(*mut usize, usize, c_uint) -> u32;
        fn cuMemHostAlloc(*mut usize, usize, c_uint) -> u32;
        fn cuMemGetInfo_v2(*mut usize, *mut usize) -> u32;
        fn cuMemFree_v2(usize) -> u32;
        fn cuMemFreeAsync(usize, Handle) -> u32;
        fn cuMemFreeHost(usize) -> u32;
        fn cuPointerGetAttributes(c_uint, *const c_int, *const *mut usize, usize) -> u32;
        fn cuMemGetAddressRange_v2(*mut usize, *mut usize, usize) -> u32;
        fn cuMemRetainAllocationHandle(*mut Handle, usize) -> u32;
        fn cuMemRelease(Handle) -> u32;
        fn cuMemGetAccess(*mut u64, *const Location, usize) -> u32;
        fn cuThreadExchangeStreamCaptureMode(*mut u32) -> u32;
        fn cuStreamCreate(*mut Handle, c_uint) -> u32;
        fn cuStreamGetFlags(Handle, *mut c_uint) -> u32;
        fn cuStreamQuery(Handle) -> u32;
        fn cuStreamSynchronize(Handle) -> u32;
        fn cuStreamWaitEvent(Handle, Handle, c_uint) -> u32;
        fn cuMemcpyAsync(usize, usize, usize, Handle) -> u32;
        fn cuMemcpyHtoDAsync_v2(usize, usize, usize, Handle) -> u32;
        fn cuMemcpyDtoHAsync_v2(usize, usize, usize, Handle) -> u32;
        fn cuMemcpy3DAsync_v2(*const Memcpy3d, Handle) -> u32;
        fn cuMemsetD8Async(usize, u8, usize, Handle) -> u32;
        fn cuMemsetD16Async(usize, u16, usize, Handle) -> u32;
        fn cuMemsetD32Async(usize, u32, usize, Handle) -> u32;
        fn cuMemsetD2D8Async(usize, usize, u8, usize, usize, Handle) -> u32;
        fn cuMemsetD2D16Async(usize, usize, u16, usize, usize, Handle) -> u32;
        fn cuMemsetD2D32Async(usize, usize, u32, usize, usize, Handle) -> u32;
        fn cuLinkCreate_v2(c_uint, *mut u32, *mut usize, *mut Handle) -> u32;
        fn cuLinkAddData_v2(Handle, u32, *const u8, usize, *const c_char, c_uint, *mut u32, *mut usize) -> u32;
        fn cuLinkComplete(Handle, *mut usize, *mut usize) -> u32;
        fn cuLinkDestroy(Handle) -> u32;
        fn cuModuleLoadData(*mut Handle, *const u8) -> u32;
        fn cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> u32;
        fn cuLaunchKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void, *mut *mut c_void,
        ) -> u32;
        fn cuEventCreate(*mut Handle, c_uint) -> u32;
        fn cuEventRecord(Handle, Handle) -> u32;
        fn cuEventSynchronize(Handle) -> u32;
        fn cuEventElapsedTime(*mut f32, Handle, Handle) -> u32;
    }
}

impl Api {
    #[inline]
    pub fn check(&self, call: &'static str, status: u32) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(call, status)) }
    }

    #[cold]
    fn error(&self, call: &'static str, status: u32) -> DriverError {
        if status == ERROR_OUT_OF_MEMORY {
            return DriverError::OutOfMemory;
        }
        let mut name = std::ptr::null();
        // SAFETY: on success the driver gives a static C string.
        let name = unsafe {
            match status {
                // By then the driver cannot name it.
                ERROR_DEINITIALIZED => c"CUDA_ERROR_DEINITIALIZED: the process is exiting, and CUDA has shut down",
                _ if (self.cuGetErrorName)(status, &mut name) == 0 => CStr::from_ptr(name),
                _ => c"an unknown error",
            }
        };
        let (call, name) = (call.trim_end_matches("_v2"), name.to_string_lossy().into());
        DriverError::Call { call, code: status.into(), name }
    }
}
