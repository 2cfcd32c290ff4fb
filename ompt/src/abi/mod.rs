//! The part of OpenMP 6.0's C interface that the runtime uses. `include/ompmem-tools.h` is its twin.
//!
//! - C enumerations are integers here, because a tool can pass any value.
//! - `tests.rs` compares the declarations with the header.
//!
//! It calls nothing.

#[cfg(test)]
mod tests;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

/// The `_OPENMP` value of version 6.0.
pub(crate) const OPENMP_VERSION: c_uint = 202411;

/// `ompt_callbacks_t`
#[allow(missing_docs, reason = "the names are OpenMP's")]
pub mod callback {
    use std::ffi::c_int;
    pub const THREAD_BEGIN: c_int = 1;
    pub const TARGET: c_int = 8;
    pub const TARGET_DATA_OP: c_int = 9;
    pub const TARGET_SUBMIT: c_int = 10;
    pub const CONTROL_TOOL: c_int = 11;
    pub const DEVICE_INITIALIZE: c_int = 12;
    pub const DEVICE_FINALIZE: c_int = 13;
    pub const DEVICE_UNLOAD: c_int = 15;
    pub const TARGET_EMI: c_int = 33;
    pub const TARGET_DATA_OP_EMI: c_int = 34;
    pub const TARGET_SUBMIT_EMI: c_int = 35;
    pub const ERROR: c_int = 37;
}

/// `ompt_set_result_t`
pub(crate) mod set {
    use std::ffi::c_int;
    pub(crate) const ERROR: c_int = 0;
    pub(crate) const NEVER: c_int = 1;
    pub(crate) const ALWAYS: c_int = 5;
}

/// `ompt_scope_endpoint_t`
#[allow(missing_docs, reason = "the names are OpenMP's")]
pub mod scope {
    use std::ffi::c_int;
    pub const BEGIN: c_int = 1;
    pub const END: c_int = 2;
    pub const BEGINEND: c_int = 3;
}

/// `ompt_target_data_op_t`
#[allow(missing_docs, reason = "the names are OpenMP's")]
pub mod data_op {
    use std::ffi::c_int;
    pub const ALLOC: c_int = 1;
    pub const TRANSFER_TO_DEVICE: c_int = 2;
    pub const TRANSFER_FROM_DEVICE: c_int = 3;
    pub const DELETE: c_int = 4;
    pub const ASSOCIATE: c_int = 5;
    pub const DISASSOCIATE: c_int = 6;
    pub const TRANSFER: c_int = 7;
    pub const MEMSET: c_int = 8;
    pub const TRANSFER_RECT: c_int = 9;
    /// Added to any of the above but the associations.
    pub const ASYNC: c_int = 16;
}

/// `ompt_record_t`
pub(crate) mod record {
    use std::ffi::c_int;
    pub(crate) const OMPT: c_int = 1;
    pub(crate) const INVALID: c_int = 3;
}

/// `ompt_state_undefined`
pub(crate) const STATE_UNDEFINED: c_int = 0x102;

/// `ompt_data_t`, a union of an integer and a pointer.
pub(crate) type Data = u64;

/// `ompt_function_lookup_t`
pub(crate) type Lookup = unsafe extern "C" fn(name: *const c_char) -> *const c_void;

/// The name that a tool passes to a [`Lookup`]. NULL gives the empty name.
///
/// # Safety
/// `name` is NULL or a C string that outlives the result.
pub(crate) unsafe fn looked_up<'a>(name: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if name.is_null() { b"" } else { unsafe { CStr::from_ptr(name) }.to_bytes() }
}

/// `ompt_get_callback_t`
pub type GetCallback = unsafe extern "C" fn(event: c_int, callback: *mut *mut c_void) -> c_int;

/// `ompt_start_tool`
pub(crate) type StartTool =
    unsafe extern "C" fn(omp_version: c_uint, runtime_version: *const c_char) -> *mut StartToolResult;

/// `ompt_start_tool_result_t`
#[repr(C)]
pub(crate) struct StartToolResult {
    pub(crate) initialize: Option<unsafe extern "C" fn(Lookup, c_int, *mut Data) -> c_int>,
    pub(crate) finalize: Option<unsafe extern "C" fn(*mut Data)>,
    pub(crate) tool_data: Data,
}

/// `ompt_callback_device_initialize_t`
pub(crate) type DeviceInitialize = unsafe extern "C" fn(
    device_num: c_int,
    kind: *const c_char,
    device: *const c_void,
    lookup: Lookup,
    documentation: *const c_char,
);

/// `ompt_callback_control_tool_t`
pub(crate) type ControlTool =
    unsafe extern "C" fn(command: u64, modifier: u64, arg: *mut c_void, codeptr_ra: *const c_void) -> c_int;

/// `ompt_callback_device_finalize_t`
pub(crate) type DeviceFinalize = unsafe extern "C" fn(device_num: c_int);

/// `ompt_callback_target_data_op_emi_t`
pub(crate) type DataOpEmi = unsafe extern "C" fn(
    endpoint: c_int,
    target_task_data: *mut Data,
    target_data: *mut Data,
    host_op_id: *mut u64,
    optype: c_int,
    dev1_addr: *const c_void,
    dev1_device_num: c_int,
    dev2_addr: *const c_void,
    dev2_device_num: c_int,
    bytes: usize,
    codeptr_ra: *const c_void,
);

/// `ompt_callback_target_data_op_t`
pub(crate) type DataOpOnce = unsafe extern "C" fn(
    target_id: u64,
    host_op_id: u64,
    optype: c_int,
    dev1_addr: *const c_void,
    dev1_device_num: c_int,
    dev2_addr: *const c_void,
    dev2_device_num: c_int,
    bytes: usize,
    codeptr_ra: *const c_void,
);

/// `ompt_callback_buffer_request_t`
pub(crate) type BufferRequest = unsafe extern "C" fn(device_num: c_int, buffer: *mut *mut c_void, bytes: *mut usize);

/// `ompt_callback_buffer_complete_t`
pub(crate) type BufferComplete =
    unsafe extern "C" fn(device_num: c_int, buffer: *mut c_void, bytes: usize, begin: u64, buffer_owned: c_int);

/// `ompt_record_ompt_t`, holding a data operation, which is the largest member of its union.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct TraceRecord {
    pub(crate) kind: c_int,
    pub(crate) time: u64,
    pub(crate) thread_id: u64,
    pub(crate) target_id: u64,
    pub(crate) host_op_id: u64,
    pub(crate) optype: c_int,
    pub(crate) src_addr: usize,
    pub(crate) src_device_num: c_int,
    pub(crate) dest_addr: usize,
    pub(crate) dest_device_num: c_int,
    pub(crate) bytes: usize,
    pub(crate) end_time: u64,
    pub(crate) codeptr_ra: usize,
}

/// `ompt_subvolume_t`
#[repr(C)]
pub(crate) struct Subvolume {
    pub(crate) base: usize,
    pub(crate) size: u64,
    pub(crate) num_dims: u64,
    pub(crate) volume: *const u64,
    pub(crate) offsets: *const u64,
    pub(crate) dimensions: *const u64,
}

const _: () = assert!(usize::BITS == 64, "subvolumes pass arrays of size_t as arrays of uint64_t");
