//! The functions that a tool's initializer can look up.
//!
//! This runtime has no teams, tasks, places or locks, and each inquiry gives OpenMP's answer for
//! "there is none".

use super::callbacks::{get_callback, set_callback};
use crate::abi::{self, Data};
use crate::ids;
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

/// The `ompt_function_lookup_t` for the host.
///
/// # Safety
/// `name` is NULL or a C string.
pub(super) unsafe extern "C" fn lookup(name: *const c_char) -> *const c_void {
    // SAFETY: the caller's promise.
    match unsafe { abi::looked_up(name) } {
        b"ompt_set_callback" => set_callback as _,
        b"ompt_get_callback" => get_callback as _,
        b"ompt_finalize_tool" => finalize_tool as _,
        b"ompt_get_unique_id" => get_unique_id as _,
        b"ompt_get_num_devices" => get_num_devices as _,
        b"ompt_get_num_procs" => get_num_procs as _,
        b"ompt_get_proc_id" => get_proc_id as _,
        b"ompt_get_thread_data" => get_thread_data as _,
        b"ompt_get_state" => get_state as _,
        b"ompt_get_place_num" => get_place_num as _,
        b"ompt_get_task_memory" => get_task_memory as _,
        b"ompt_enumerate_states" | b"ompt_enumerate_mutex_impls" => there_is_none as _,
        b"ompt_get_num_places" | b"ompt_get_place_proc_ids" | b"ompt_get_partition_place_nums" => there_is_none as _,
        b"ompt_get_parallel_info" | b"ompt_get_task_info" | b"ompt_get_target_info" => there_is_none as _,
        _ => ptr::null(),
    }
}

extern "C" fn finalize_tool() {
    process::contain_panic(super::finalize::finalize);
}

extern "C" fn get_unique_id() -> u64 {
    ids::unique_in_any_context()
}

extern "C" fn get_num_devices() -> c_int {
    super::state::options().host_device
}

/// The processors that the process may run on. Safe in a signal handler, as OpenMP demands.
extern "C" fn get_num_procs() -> c_int {
    // SAFETY: all zeros is an empty set, and the size given is the set's.
    unsafe {
        let mut allowed: libc::cpu_set_t = std::mem::zeroed();
        match libc::sched_getaffinity(libc::getpid(), size_of_val(&allowed), &mut allowed) {
            0 => libc::CPU_COUNT(&allowed),
            _ => libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as c_int,
        }
    }
}

extern "C" fn get_proc_id() -> c_int {
    // SAFETY: it has no preconditions. Its -1 for "unknown" is also OpenMP's.
    unsafe { libc::sched_getcpu() }
}

/// Any thread may call a memory routine, so each has a word for the tool.
extern "C" fn get_thread_data() -> *mut Data {
    thread_local!(static DATA: Cell<Data> = const { Cell::new(0) });
    DATA.with(Cell::as_ptr)
}

extern "C" fn get_state(wait_id: Option<&mut u64>) -> c_int {
    if let Some(wait_id) = wait_id {
        *wait_id = 0;
    }
    abi::STATE_UNDEFINED
}

/// Every inquiry whose answer is 0 and that writes nothing. Their arguments differ, but on x86-64 and AArch64 a
/// function may leave any number of arguments unread.
extern "C" fn there_is_none() -> c_int {
    0
}

extern "C" fn get_place_num() -> c_int {
    -1
}

extern "C" fn get_task_memory(address: Option<&mut *mut c_void>, size: Option<&mut usize>, _block: c_int) -> c_int {
    if let (Some(address), Some(size)) = (address, size) {
        (*address, *size) = (ptr::null_mut(), 0);
    }
    0
}
