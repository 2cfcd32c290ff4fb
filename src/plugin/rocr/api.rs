//! The part of HSA's interface that we use, as `hsa.h` and `hsa_ext_amd.h` of ROCm 5 to 7 declare it.
//!
//! A handle is a struct of one 64-bit integer there, which is passed as that integer is.

use crate::plugin::dynamic::driver_api;
use crate::plugin::gpu::Handle;
use crate::plugin::{DriverError, Result};
use std::ffi::{CStr, c_char, c_void};

pub const ERROR: u32 = 0x1000;
pub const ERROR_INVALID_ALLOCATION: u32 = 0x1003;
pub const ERROR_OUT_OF_RESOURCES: u32 = 0x1008;
/// What a rectangular copy gives for too large a pitch, for too old a GPU, and without a copy engine.
pub const RECTANGLE_DECLINED: [u32; 3] = [0x1001, 0x1004, ERROR_OUT_OF_RESOURCES];

pub const SYSTEM_TIMESTAMP_FREQUENCY: u32 = 3;
pub const SYSTEM_SVM_SUPPORTED: u32 = 0x201;
pub const SYSTEM_SVM_ACCESSIBLE_BY_DEFAULT: u32 = 0x202;

pub const AGENT_NAME: u32 = 0;
pub const AGENT_DEVICE: u32 = 17;
pub const AGENT_BDFID: u32 = 0xa006;
pub const AGENT_PRODUCT_NAME: u32 = 0xa009;
pub const AGENT_DOMAIN: u32 = 0xa00f;
pub const AGENT_UUID: u32 = 0xa011;
pub const AGENT_MEMORY_AVAIL: u32 = 0xa015;
pub const AGENT_NEAREST_CPU: u32 = 0xa113;
pub const AGENT_MEMORY_PROPERTIES: u32 = 0xa114;
/// The header's value for this property is the number of its bit.
pub const PROPERTY_IS_APU: u64 = 1 << 1;
pub const DEVICE_CPU: u32 = 0;
pub const DEVICE_GPU: u32 = 1;

pub const ISA_NAME_LENGTH: u32 = 0;
pub const ISA_NAME: u32 = 1;

pub const POOL_SEGMENT: u32 = 0;
pub const POOL_FLAGS: u32 = 1;
pub const POOL_SIZE: u32 = 2;
pub const SEGMENT_GLOBAL: u32 = 0;
pub const POOL_KERNARG: u32 = 1;
pub const POOL_FINE_GRAINED: u32 = 2;
pub const POOL_COARSE_GRAINED: u32 = 4;
pub const AGENT_POOL_ACCESS: u32 = 0;
pub const ACCESS_NEVER_ALLOWED: u32 = 0;

pub const POINTER_HSA: u32 = 1;
pub const POINTER_LOCKED: u32 = 2;
pub const POINTER_GRAPHICS: u32 = 3;
pub const POINTER_IPC: u32 = 4;
/// A mapping in a reserved range, from ROCm 7 on.
pub const POINTER_VMEM: u32 = 6;

pub const SVM_COHERENCE: u64 = 0;
pub const SVM_INDETERMINATE: u64 = 2;
pub const SVM_ACCESSIBLE: [u64; 2] = [0x200, 0x201];
pub const SVM_ACCESS_QUERY: u64 = 0x203;

pub const SYMBOL_KERNARG_SIZE: u32 = 11;
pub const SYMBOL_GROUP_SIZE: u32 = 13;
pub const SYMBOL_PRIVATE_SIZE: u32 = 14;
pub const SYMBOL_KERNEL_OBJECT: u32 = 22;
pub const PROFILE_FULL: u32 = 1;

pub const QUEUE_MULTI: u32 = 0;
pub const CONDITION_LT: u32 = 2;
/// The runtime polls for 200 µs, and then sleeps.
pub const WAIT_BLOCKED: u32 = 0;
pub const COPY_TO_DEVICE: u32 = 1;
pub const COPY_TO_HOST: u32 = 2;
pub const COPY_ON_DEVICE: u32 = 3;

/// `hsa_amd_pointer_info_t`, as far as ROCm 5.0 has it.
#[repr(C)]
#[derive(Default)]
pub struct PointerInfo {
    pub size: u32,
    pub kind: u32,
    pub agent_base: usize,
    pub host_base: usize,
    pub bytes: usize,
    pub user_data: usize,
    pub owner: Handle,
}

/// The start of `hsa_queue_t`.
#[repr(C)]
pub struct HsaQueue {
    pub kind: u32,
    pub features: u32,
    pub packets: usize,
    pub doorbell: Handle,
    pub size: u32,
}

/// `hsa_pitched_ptr_t`.
#[repr(C)]
pub struct Pitched {
    pub base: usize,
    pub pitch: usize,
    pub slice: usize,
}

pub type Visit = unsafe extern "C" fn(Handle, *mut c_void) -> u32;
pub type Allocate = unsafe extern "C" fn(usize) -> *mut c_void;
pub type OnError = unsafe extern "C" fn(u32, usize, *const c_void);
/// `hsa_amd_vmem_get_access`, from ROCm 6 on.
pub type GetAccess = unsafe extern "C" fn(usize, *mut u32, Handle) -> u32;

driver_api! {
    pub struct Api {
        fn hsa_init() -> u32;
        fn hsa_status_string(u32, *mut *const c_char) -> u32;
        fn hsa_system_get_info(u32, *mut c_void) -> u32;
        fn hsa_iterate_agents(Visit, *mut c_void) -> u32;
        fn hsa_agent_get_info(Handle, u32, *mut c_void) -> u32;
        fn hsa_agent_iterate_isas(Handle, Visit, *mut c_void) -> u32;
        fn hsa_isa_get_info_alt(Handle, u32, *mut c_void) -> u32;
        fn hsa_amd_agent_iterate_memory_pools(Handle, Visit, *mut c_void) -> u32;
        fn hsa_amd_memory_pool_get_info(Handle, u32, *mut c_void) -> u32;
        fn hsa_amd_agent_memory_pool_get_info(Handle, Handle, u32, *mut u32) -> u32;
        fn hsa_amd_memory_pool_allocate(Handle, usize, u32, *mut usize) -> u32;
        fn hsa_amd_memory_pool_free(usize) -> u32;
        fn hsa_amd_memory_fill(usize, u32, usize) -> u32;
        fn hsa_amd_agents_allow_access(u32, *const Handle, *const u32, usize) -> u32;
        fn hsa_amd_pointer_info(usize, *mut PointerInfo, Allocate, *mut u32, *mut *mut Handle) -> u32;
        fn hsa_amd_svm_attributes_get(usize, usize, *mut [u64; 2], usize) -> u32;
        fn hsa_signal_create(i64, u32, *const Handle, *mut Handle) -> u32;
        fn hsa_signal_silent_store_relaxed(Handle, i64) -> ();
        fn hsa_signal_store_screlease(Handle, i64) -> ();
        fn hsa_signal_load_scacquire(Handle) -> i64;
        fn hsa_signal_wait_scacquire(Handle, u32, i64, u64, u32) -> i64;
        fn hsa_amd_memory_async_copy(usize, Handle, usize, Handle, usize, u32, *const Handle, Handle) -> u32;
        fn hsa_amd_memory_async_copy_rect(
            *const Pitched, *const [u32; 3], *const Pitched, *const [u32; 3], *const [u32; 3], Handle, u32, u32,
            *const Handle, Handle,
        ) -> u32;
        fn hsa_queue_create(Handle, u32, u32, OnError, *const c_void, u32, u32, *mut *const HsaQueue) -> u32;
        fn hsa_queue_destroy(*const HsaQueue) -> u32;
        fn hsa_queue_load_read_index_scacquire(*const HsaQueue) -> u64;
        fn hsa_queue_load_write_index_relaxed(*const HsaQueue) -> u64;
        fn hsa_queue_store_write_index_screlease(*const HsaQueue, u64) -> ();
        fn hsa_amd_profiling_set_profiler_enabled(*const HsaQueue, i32) -> u32;
        fn hsa_amd_profiling_get_dispatch_time(Handle, Handle, *mut [u64; 2]) -> u32;
        fn hsa_code_object_reader_create_from_memory(*const u8, usize, *mut Handle) -> u32;
        fn hsa_code_object_reader_destroy(Handle) -> u32;
        fn hsa_executable_create_alt(u32, u32, *const c_char, *mut Handle) -> u32;
        fn hsa_executable_destroy(Handle) -> u32;
        fn hsa_executable_load_agent_code_object(Handle, Handle, Handle, *const c_char, *mut Handle) -> u32;
        fn hsa_executable_freeze(Handle, *const c_char) -> u32;
        fn hsa_executable_get_symbol_by_name(Handle, *const c_char, *const Handle, *mut Handle) -> u32;
        fn hsa_executable_symbol_get_info(Handle, u32, *mut c_void) -> u32;
    }
}

impl Api {
    #[inline]
    pub fn check(&self, call: &'static str, status: u32) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(call, status)) }
    }

    #[cold]
    pub fn error(&self, call: &'static str, status: u32) -> DriverError {
        let mut text = std::ptr::null();
        // SAFETY: on success the runtime gives a static C string, which is the name, a colon and an explanation.
        let text = unsafe {
            if (self.hsa_status_string)(status, &mut text) == 0 { CStr::from_ptr(text) } else { c"an unknown error" }
        };
        let name = text.to_string_lossy().split(':').next().unwrap_or_default().into();
        DriverError::Call { call, code: status.into(), name }
    }
}

/// `get!(api.function(arguments))` gives what the runtime writes to a further argument, which comes last.
/// It needs an `unsafe` block.
macro_rules! get {
    ($api:ident.$function:ident($($argument:expr),*)) => {{
        let mut written = bytemuck::Zeroable::zeroed();
        let status = ($api.$function)($($argument,)* $crate::plugin::rocr::api::room(&mut written));
        $api.check(stringify!($function), status).map(|()| written)
    }};
}
pub(crate) use get;

pub fn room<T, U>(value: &mut T) -> *mut U {
    std::ptr::from_mut(value).cast()
}

/// `list!(api.function(arguments))` gives the handles that the runtime iterates over. It needs an `unsafe` block.
macro_rules! list {
    ($api:ident.$function:ident($($argument:expr),*)) => {{
        let mut handles = Vec::<$crate::plugin::gpu::Handle>::new();
        let status = ($api.$function)($($argument,)* $crate::plugin::rocr::api::push, (&raw mut handles).cast());
        $api.check(stringify!($function), status).map(|()| handles)
    }};
}
pub(crate) use list;

/// # Safety
/// `handles` is a `Vec<Handle>` that no one else is using.
pub unsafe extern "C" fn push(handle: Handle, handles: *mut c_void) -> u32 {
    // SAFETY: the caller's contract.
    unsafe { (*handles.cast::<Vec<Handle>>()).push(handle) };
    0
}
