//! The C routines, as `include/ompmem.h` declares them.

use std::ffi::{CStr, c_char, c_int, c_void};

#[repr(C)]
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PointerInfo {
    pub base: usize,
    pub size: usize,
    pub device_num: c_int,
    pub kind: c_int,
}

#[repr(C)]
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct MemoryInfo {
    pub total: usize,
    pub free: usize,
    pub live: usize,
    pub cached: usize,
}

type Sizes = *const usize;
type Depends = *const c_void;

#[rustfmt::skip]
unsafe extern "C" {
    pub safe fn omp_get_num_devices() -> c_int;
    pub safe fn omp_get_initial_device() -> c_int;
    pub safe fn omp_get_uid_from_device(device: c_int) -> *const c_char;
    pub fn omp_get_device_from_uid(uid: *const c_char) -> c_int;

    pub safe fn omp_target_alloc(size: usize, device: c_int) -> *mut u8;
    pub safe fn ompx_target_alloc_pinned(size: usize, device: c_int) -> *mut u8;
    pub safe fn ompx_target_alloc_shared(size: usize, device: c_int) -> *mut u8;
    pub fn omp_target_free(pointer: *mut u8, device: c_int);
    pub safe fn ompx_target_trim(device: c_int) -> usize;

    pub fn omp_target_memset(pointer: *mut u8, value: c_int, count: usize, device: c_int) -> *mut u8;
    pub fn omp_target_memset_async(
        pointer: *mut u8, value: c_int, count: usize, device: c_int, depends: c_int, list: Depends,
    ) -> *mut u8;
    pub fn ompx_target_fill(dst: *mut u8, pattern: *const u8, pattern_size: usize, size: usize, device: c_int) -> c_int;
    pub fn ompx_target_fill_async(
        dst: *mut u8, pattern: *const u8, pattern_size: usize, size: usize, device: c_int, depends: c_int, list: Depends,
    ) -> c_int;
    pub fn ompx_target_fill_rect(
        dst: *mut u8, pattern: *const u8, element_size: usize, rank: c_int, volume: Sizes, offsets: Sizes,
        dimensions: Sizes, device: c_int,
    ) -> c_int;
    pub fn ompx_target_fill_batch(
        dsts: *const *mut u8, sizes: Sizes, count: usize, pattern: *const u8, pattern_size: usize, device: c_int,
    ) -> c_int;

    pub fn omp_target_memcpy(
        dst: *mut u8, src: *const u8, length: usize, dst_offset: usize, src_offset: usize, to: c_int, from: c_int,
    ) -> c_int;
    pub fn omp_target_memcpy_async(
        dst: *mut u8, src: *const u8, length: usize, dst_offset: usize, src_offset: usize, to: c_int, from: c_int,
        depends: c_int, list: Depends,
    ) -> c_int;
    pub fn omp_target_memcpy_rect(
        dst: *mut u8, src: *const u8, element_size: usize, rank: c_int, volume: Sizes, dst_offsets: Sizes,
        src_offsets: Sizes, dst_dimensions: Sizes, src_dimensions: Sizes, to: c_int, from: c_int,
    ) -> c_int;
    pub fn omp_target_memcpy_rect_async(
        dst: *mut u8, src: *const u8, element_size: usize, rank: c_int, volume: Sizes, dst_offsets: Sizes,
        src_offsets: Sizes, dst_dimensions: Sizes, src_dimensions: Sizes, to: c_int, from: c_int,
        depends: c_int, list: Depends,
    ) -> c_int;

    pub safe fn omp_target_associate_ptr(
        host: *const u8, target: *const u8, size: usize, offset: usize, device: c_int,
    ) -> c_int;
    pub safe fn omp_target_disassociate_ptr(host: *const u8, device: c_int) -> c_int;
    pub safe fn omp_target_is_present(host: *const u8, device: c_int) -> c_int;
    pub safe fn omp_get_mapped_ptr(host: *const u8, device: c_int) -> *mut u8;
    pub safe fn omp_target_is_accessible(pointer: *const u8, size: usize, device: c_int) -> c_int;
    pub safe fn ompx_target_pointer_info(pointer: *const u8, info: &mut PointerInfo) -> c_int;
    pub safe fn ompx_target_memory_info(device: c_int, info: Option<&mut MemoryInfo>) -> c_int;
    safe fn ompx_target_last_error() -> *const c_char;

    pub fn ompmem_fortran_fill(array: *const isize, value: *const u8, device: Option<&c_int>) -> c_int;
    pub fn ompmem_fortran_copy(
        to: *const isize, from: *const isize, to_device: Option<&c_int>, from_device: Option<&c_int>,
    ) -> c_int;
}

pub fn last_error() -> String {
    // SAFETY: it is never NULL, and lasts until this thread's next call.
    unsafe { CStr::from_ptr(ompx_target_last_error()) }.to_string_lossy().into_owned()
}

#[track_caller]
pub fn succeeds(status: c_int) {
    assert!(status == 0, "{}", last_error());
}
