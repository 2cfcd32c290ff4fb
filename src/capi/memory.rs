//! Allocation, and the queries about pointers.

use super::{FAILURE, place, routine};
use crate::error::Error;
use crate::manager;
use crate::memory_info::MemoryInfo;
use crate::plugin::MemoryKind;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

routine!(fn omp_target_alloc(call; size: usize, device: c_int) -> *mut c_void, or null_mut(), {
    Ok(manager::alloc(call, device, size, MemoryKind::Device)? as *mut c_void)
});

routine!(fn ompx_target_alloc_pinned(call; size: usize, device: c_int) -> *mut c_void, or null_mut(), {
    Ok(manager::alloc(call, device, size, MemoryKind::Pinned)? as *mut c_void)
});

routine!(fn ompx_target_alloc_shared(call; size: usize, device: c_int) -> *mut c_void, or null_mut(), {
    Ok(manager::alloc(call, device, size, MemoryKind::Shared)? as *mut c_void)
});

routine!(fn omp_target_free(call; pointer: *mut c_void, device: c_int) -> (), or (), {
    // SAFETY: the caller gives the allocation up.
    unsafe { manager::free(call, place(pointer, device)) }
});

routine!(fn ompx_target_trim(_; device: c_int) -> usize, or 0, { manager::trim(device) });

routine!(fn omp_target_is_present(call; host: *const c_void, device: c_int) -> c_int, or 0, {
    Ok(manager::is_present(call, place(host, device))?.into())
});

routine!(fn omp_get_mapped_ptr(call; host: *const c_void, device: c_int) -> *mut c_void, or null_mut(), {
    crate::profiler::directives::note_exposure();
    Ok(manager::mapped_address(call, place(host, device))? as *mut c_void)
});

routine!(fn omp_target_is_accessible(call; pointer: *const c_void, size: usize, device: c_int) -> c_int, or 0, {
    Ok(manager::is_accessible(call, place(pointer, device), size)?.into())
});

routine!(fn ompx_target_memory_info(_; device: c_int, info: *mut MemoryInfo) -> c_int, or FAILURE, {
    if info.is_null() {
        return Err(Error::Null { argument: "info" });
    }
    let figures = manager::memory_info(device)?;
    // SAFETY: the caller passes room for one.
    unsafe { info.write(figures) };
    Ok(0)
});

/// `ompx_pointer_info_t`.
#[repr(C)]
struct PointerInfo {
    base: *mut c_void,
    size: usize,
    device_num: c_int,
    kind: c_int,
}

routine!(fn ompx_target_pointer_info(_; pointer: *const c_void, info: *mut PointerInfo) -> c_int, or FAILURE, {
    if info.is_null() {
        return Err(Error::Null { argument: "info" });
    }
    let manager::PointerInfo { device, base, size, memory } = manager::pointer_info(pointer as usize)?;
    // SAFETY: the caller passes room for one.
    unsafe { info.write(PointerInfo { base: base as *mut c_void, size, device_num: device, kind: memory as c_int }) };
    Ok(0)
});
