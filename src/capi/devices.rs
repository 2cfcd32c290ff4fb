//! The device information routines.

use super::routine;
use crate::manager;
use std::ffi::{CStr, c_char, c_int};
use std::ptr;

routine!(fn omp_get_num_devices(call;) -> c_int, or 0, { manager::device_count(call) });
routine!(fn omp_get_initial_device(call;) -> c_int, or 0, { manager::device_count(call) });
// Regions on LLVM's host devices and libgomp's fallback reach these two, and their runtimes answer the same.
routine!(fn omp_get_device_num(call;) -> c_int, or 0, { manager::device_count(call) });
routine!(fn omp_is_initial_device(_;) -> c_int, or 1, { Ok(1) });
routine!(fn omp_get_default_device(call;) -> c_int, or 0, { manager::default_device(call) });

routine!(fn omp_set_default_device(call; device: c_int) -> (), or (), {
    manager::set_default_device(call, device);
    Ok(())
});

routine!(fn omp_get_uid_from_device(call; device: c_int) -> *const c_char, or ptr::null(), {
    Ok(manager::uid(call, device)?.map_or(ptr::null(), CStr::as_ptr))
});

routine!(fn omp_get_device_from_uid(call; uid: *const c_char) -> c_int, or manager::invalid_device(call), {
    // SAFETY: the caller passes NULL or a C string.
    manager::device_from_uid(call, (!uid.is_null()).then(|| unsafe { CStr::from_ptr(uid) }))
});
