//! The functions that a tool can look up for a device. A handle that is not a device's is refused.

use super::buffer::Cursor;
use super::clock;
use super::recorder::{BATCH, EMI_RECORDS, OLDER_RECORDS, PAUSED, STARTED, TRACES, Trace};
use crate::abi::{self, BufferComplete, BufferRequest, TraceRecord, callback, record, set};
use process::contain_panic;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

type Handle = *const c_void;

pub const DOCUMENTATION: &CStr =
    c"OpenMP 6.0's tracing entry points, with OMPT records of data operations. Times are nanoseconds of CLOCK_MONOTONIC.";

/// The `ompt_function_lookup_t` for every device.
///
/// # Safety
/// `name` is NULL or a C string.
pub unsafe extern "C" fn lookup(name: *const c_char) -> *const c_void {
    // SAFETY: the caller's promise.
    match unsafe { abi::looked_up(name) } {
        b"ompt_get_device_time" => get_device_time as _,
        b"ompt_translate_time" => translate_time as _,
        b"ompt_set_trace_ompt" => set_trace_ompt as _,
        b"ompt_set_trace_native" => set_trace_native as _,
        b"ompt_get_buffer_limits" => get_buffer_limits as _,
        b"ompt_start_trace" => start_trace as _,
        b"ompt_pause_trace" => pause_trace as _,
        b"ompt_flush_trace" => flush_trace as _,
        b"ompt_stop_trace" => stop_trace as _,
        b"ompt_advance_buffer_cursor" => advance_buffer_cursor as _,
        b"ompt_get_record_type" => get_record_type as _,
        b"ompt_get_record_ompt" => get_record_ompt as _,
        _ => ptr::null(),
    }
}

fn trace_of(device: Handle) -> Option<&'static Trace> {
    TRACES.iter().find(|&trace| ptr::addr_eq(trace, device))
}

extern "C" fn get_device_time(_device: Handle) -> u64 {
    clock::now()
}

extern "C" fn translate_time(_device: Handle, time: u64) -> f64 {
    clock::on_host(time)
}

extern "C" fn set_trace_ompt(device: Handle, enable: c_uint, event: c_uint) -> c_int {
    let Some(trace) = trace_of(device) else { return set::ERROR };
    let records = match event as c_int {
        0 => EMI_RECORDS | OLDER_RECORDS,
        callback::TARGET_DATA_OP_EMI => EMI_RECORDS,
        callback::TARGET_DATA_OP => OLDER_RECORDS,
        // None is missed, for this runtime runs no target regions.
        callback::TARGET | callback::TARGET_EMI | callback::TARGET_SUBMIT | callback::TARGET_SUBMIT_EMI => 0,
        callback::THREAD_BEGIN..=callback::ERROR => return set::NEVER,
        _ => return set::ERROR,
    };
    trace.switch(records, enable != 0);
    set::ALWAYS
}

/// There are no native records.
extern "C" fn set_trace_native(device: Handle, _enable: c_int, _flags: c_int) -> c_int {
    trace_of(device).map_or(set::ERROR, |_| set::NEVER)
}

extern "C" fn get_buffer_limits(_device: Handle, at_once: Option<&mut c_int>, bytes: Option<&mut usize>) {
    if let Some(at_once) = at_once {
        *at_once = 1;
    }
    if let Some(bytes) = bytes {
        *bytes = BATCH * size_of::<TraceRecord>();
    }
}

extern "C" fn start_trace(device: Handle, request: Option<BufferRequest>, complete: Option<BufferComplete>) -> c_int {
    let (Some(trace), Some(request), Some(complete)) = (trace_of(device), request, complete) else { return 0 };
    contain_panic(|| trace.start(request, complete)).is_some().into()
}

extern "C" fn pause_trace(device: Handle, pause: c_int) -> c_int {
    let Some(trace) = trace_of(device) else { return 0 };
    trace.switch(PAUSED, pause != 0);
    1
}

extern "C" fn flush_trace(device: Handle) -> c_int {
    trace_of(device).is_some_and(|trace| contain_panic(|| trace.flush()) == Some(true)).into()
}

extern "C" fn stop_trace(device: Handle) -> c_int {
    let Some(trace) = trace_of(device) else { return 0 };
    trace.switch(STARTED, false);
    flush_trace(device)
}

/// Tools pass NULL for the device.
extern "C" fn advance_buffer_cursor(
    _device: Handle,
    buffer: *mut c_void,
    _size: usize,
    current: u64,
    next: Option<&mut u64>,
) -> c_int {
    let Some(next) = next else { return 0 };
    let cursor = Cursor::from(current).next();
    *next = cursor.into();
    cursor.record(buffer).is_some().into()
}

extern "C" fn get_record_type(buffer: *mut c_void, current: u64) -> c_int {
    Cursor::from(current).record(buffer).map_or(record::INVALID, |_| record::OMPT)
}

extern "C" fn get_record_ompt(buffer: *mut c_void, current: u64) -> *mut TraceRecord {
    Cursor::from(current).record(buffer).unwrap_or(ptr::null_mut())
}
