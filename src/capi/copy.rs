//! The copies.

use super::arrays::{array, items};
use super::deferred::{Depend, Dependences, defer};
use super::{failure, place, routine};
use crate::error::Result;
use crate::limits::MAX_DIMENSIONS;
use crate::manager::{self, Array, Call, Place};
use crate::shape::volume::check_rank;
use std::ffi::{c_int, c_void};

routine!(fn omp_target_memcpy(
    call; dst: *mut c_void, src: *const c_void, length: usize, dst_offset: usize, src_offset: usize,
    dst_device: c_int, src_device: c_int,
) -> c_int, or failure(call), {
    let (to, from) = ((place(dst, dst_device), dst_offset), (place(src, src_device), src_offset));
    // SAFETY: the contract of every routine.
    unsafe { manager::memcpy(call, to, from, length) }.map(|()| 0)
});

routine!(fn omp_target_memcpy_async(
    call; dst: *mut c_void, src: *const c_void, length: usize, dst_offset: usize, src_offset: usize,
    dst_device: c_int, src_device: c_int, depobj_count: c_int, depobj_list: *mut Depend,
) -> c_int, or failure(call), {
    let (to, from) = ((place(dst, dst_device), dst_offset), (place(src, src_device), src_offset));
    let after = Dependences(depobj_count, depobj_list);
    // SAFETY: the contract of every routine.
    unsafe { defer("omp_target_memcpy_async", call, after, length, move |call| manager::memcpy(call, to, from, length)) }.map(|()| 0)
});

/// Converts the arguments of a rectangular copy for `copy`, or answers the query for the greatest rank.
///
/// # Safety
/// The lists are the volume, the two offsets and the two dimensions, each NULL or `num_dims` long.
unsafe fn rect(
    call: Call,
    [to, from]: [Place; 2],
    num_dims: c_int,
    [volume, dst_offsets, src_offsets, dst_dimensions, src_dimensions]: [*const usize; 5],
    copy: impl FnOnce(Array, Array, &[usize]) -> Result<()>,
) -> Result<c_int> {
    let runtimes_limit = || call.runtime()?.max_dimensions();
    if to.address == 0 && from.address == 0 {
        // No runtime looks at the devices for this.
        if call.runtime_description().is_none() {
            manager::device(to.device).and(manager::device(from.device))?;
        }
        return Ok(runtimes_limit().unwrap_or(MAX_DIMENSIONS as c_int));
    }
    let rank = match check_rank(num_dims.into()) {
        Err(_) if runtimes_limit().is_some_and(|limit| (1..=limit).contains(&num_dims)) => num_dims as usize,
        checked => checked?,
    };
    // SAFETY: the caller's contract.
    unsafe {
        let to = array(to, rank, [("dst_offsets", dst_offsets), ("dst_dimensions", dst_dimensions)])?;
        let from = array(from, rank, [("src_offsets", src_offsets), ("src_dimensions", src_dimensions)])?;
        copy(to, from, items("volume", volume, rank)?).map(|()| 0)
    }
}

routine!(fn omp_target_memcpy_rect(
    call; dst: *mut c_void, src: *const c_void, element_size: usize, num_dims: c_int, volume: *const usize,
    dst_offsets: *const usize, src_offsets: *const usize, dst_dimensions: *const usize, src_dimensions: *const usize,
    dst_device: c_int, src_device: c_int,
) -> c_int, or failure(call), {
    let places = [place(dst, dst_device), place(src, src_device)];
    let lists = [volume, dst_offsets, src_offsets, dst_dimensions, src_dimensions];
    // SAFETY: the contract of every routine.
    unsafe { rect(call, places, num_dims, lists, |to, from, volume| manager::memcpy_rect(call, to, from, element_size, volume)) }
});

routine!(fn omp_target_memcpy_rect_async(
    call; dst: *mut c_void, src: *const c_void, element_size: usize, num_dims: c_int, volume: *const usize,
    dst_offsets: *const usize, src_offsets: *const usize, dst_dimensions: *const usize, src_dimensions: *const usize,
    dst_device: c_int, src_device: c_int, depobj_count: c_int, depobj_list: *mut Depend,
) -> c_int, or failure(call), {
    let places = [place(dst, dst_device), place(src, src_device)];
    let lists = [volume, dst_offsets, src_offsets, dst_dimensions, src_dimensions];
    // SAFETY: the contract of every routine.
    unsafe {
        rect(call, places, num_dims, lists, |to, from, volume| {
            let (rank, mut copies) = (volume.len(), crate::error::reserved(5 * volume.len())?);
            [volume, to.offsets, to.dimensions, from.offsets, from.dimensions].iter().for_each(|list| copies.extend_from_slice(list));
            let bytes = volume.iter().fold(element_size, |bytes, &count| bytes.saturating_mul(count));
            defer("omp_target_memcpy_rect_async", call, Dependences(depobj_count, depobj_list), bytes, move |call| {
                let lists: [_; 5] = std::array::from_fn(|index| &copies[index * rank..][..rank]);
                let array = |side: usize| Array { place: places[side], offsets: lists[1 + 2 * side], dimensions: lists[2 + 2 * side] };
                manager::memcpy_rect(call, array(0), array(1), element_size, lists[0])
            })
        })
    }
});
