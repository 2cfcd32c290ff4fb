//! C arrays as slices.

use crate::error::{Error, Result};
use crate::manager::{Array, Place};

/// # Safety
/// `pointer` is NULL or points to `count` items that stay as they are.
pub unsafe fn items<'a, T>(argument: &'static str, pointer: *const T, count: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(Error::Null { argument }),
        // SAFETY: the caller's contract.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

/// An array argument, with the names and pointers of its offsets and dimensions.
///
/// # Safety
/// As for [`items`], with `rank` items each.
pub unsafe fn array<'a>(place: Place, rank: usize, lists: [(&'static str, *const usize); 2]) -> Result<Array<'a>> {
    // SAFETY: the caller's contract.
    let [offsets, dimensions] = lists.map(|(argument, pointer)| unsafe { items(argument, pointer, rank) });
    Ok(Array { place, offsets: offsets?, dimensions: dimensions? })
}
