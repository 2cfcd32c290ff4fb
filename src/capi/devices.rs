//! The device information routines.

use super::routine;
use crate::error::Error;
use crate::manager;
use std::ffi::{CStr, c_char, c_int};
use std::ptr;

/// `omp_invalid_device`, as `include/ompmem.h` and LLVM define it.
const INVALID_DEVICE: c_int = -2;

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

routine!(fn omp_get_uid_from_device(_; device: c_int) -> *const c_char, or ptr::null(), {
    match manager::device(device) {
        Err(Error::InvalidDevice { .. }) => Ok(ptr::null()),
        found => Ok(found?.uid.as_ptr()),
    }
});

routine!(fn omp_get_device_from_uid(_; uid: *const c_char) -> c_int, or INVALID_DEVICE, {
    if uid.is_null() {
        return Err(Error::Null { argument: "uid" });
    }
    // SAFETY: the caller passes a C string.
    let uid = unsafe { CStr::from_ptr(uid) };
    let found = manager::roster()?.devices().find(|device| *device.uid == *uid);
    Ok(found.map_or(INVALID_DEVICE, |device| device.number))
});
