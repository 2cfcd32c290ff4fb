//! Memset and the fills.

use super::arrays::{array, items};
use super::deferred::{Depend, Dependences, defer};
use super::{FAILURE, place, routine};
use crate::error::Error;
use crate::manager::{self, Mode, Pattern};
use crate::shape::volume::check_rank;
use std::borrow::Cow;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

routine!(fn omp_target_memset(
    call; pointer: *mut c_void, value: c_int, count: usize, device: c_int,
) -> *mut c_void, or null_mut(), {
    // SAFETY: the contract of every routine.
    unsafe { manager::memset(call, place(pointer, device), value as u8, count) }.map(|()| pointer)
});

routine!(fn omp_target_memset_async(
    call; pointer: *mut c_void, value: c_int, count: usize, device: c_int, depobj_count: c_int, depobj_list: *mut Depend,
) -> *mut c_void, or null_mut(), {
    let (to, after) = (place(pointer, device), Dependences(depobj_count, depobj_list));
    // SAFETY: the contract of every routine.
    unsafe { defer("omp_target_memset_async", call, after, count, move |call| manager::memset(call, to, value as u8, count)) }?;
    Ok(pointer)
});

routine!(fn ompx_target_fill(
    call; dst: *mut c_void, pattern: *const c_void, pattern_size: usize, size: usize, device: c_int,
) -> c_int, or FAILURE, {
    let pattern = Pattern { address: pattern as usize, size: pattern_size };
    // SAFETY: the contract of every routine.
    unsafe { manager::fill(call, place(dst, device), pattern, size) }.map(|()| 0)
});

routine!(fn ompx_target_fill_async(
    call; dst: *mut c_void, pattern: *const c_void, pattern_size: usize, size: usize, device: c_int,
    depobj_count: c_int, depobj_list: *mut Depend,
) -> c_int, or FAILURE, {
    let (to, after) = (place(dst, device), Dependences(depobj_count, depobj_list));
    let pattern = Pattern { address: pattern as usize, size: pattern_size };
    // SAFETY: the contract of every routine; the pattern is read only once it has been checked.
    unsafe {
        manager::fill(call.with(Mode::CheckOnly), to, pattern, size)?;
        // All memory counts as written, so that the pattern is copied.
        let copy = if size == 0 { Cow::from(&[0]) } else { pattern.read(0..usize::MAX)? };
        defer("ompx_target_fill_async", call, after, size, move |call| manager::fill(call, to, Pattern::of(&copy), size)).map(|()| 0)
    }
});

routine!(fn ompx_target_fill_rect(
    call; dst: *mut c_void, pattern: *const c_void, element_size: usize, num_dims: c_int,
    volume: *const usize, offsets: *const usize, dimensions: *const usize, device: c_int,
) -> c_int, or FAILURE, {
    let rank = check_rank(num_dims.into())?;
    let pattern = Pattern { address: pattern as usize, size: element_size };
    // SAFETY: the contract of every routine.
    unsafe {
        let to = array(place(dst, device), rank, [("offsets", offsets), ("dimensions", dimensions)])?;
        manager::fill_rect(call, to, pattern, items("volume", volume, rank)?).map(|()| 0)
    }
});

routine!(fn ompx_target_fill_batch(
    call; dsts: *const *mut c_void, sizes: *const usize, count: usize, pattern: *const c_void, pattern_size: usize, device: c_int,
) -> c_int, or FAILURE, {
    if count > crate::limits::MAX_BATCH {
        return Err(Error::BatchTooLong { count });
    }
    let pattern = Pattern { address: pattern as usize, size: pattern_size };
    // SAFETY: the contract of every routine.
    unsafe {
        let ranges = items("dsts", dsts, count)?.iter().zip(items("sizes", sizes, count)?);
        manager::fill_batch(call, device, ranges.map(|(&dst, &size)| (dst as usize, size)), pattern).map(|()| 0)
    }
});
