//! What the asynchronous routines share.

use super::arrays::items;
use crate::error::{Error, Result};
use crate::manager::{Call, Mode};
use std::ffi::{c_int, c_void};

/// The depend objects of an asynchronous call.
#[derive(Clone, Copy)]
pub struct Dependences(pub c_int, pub *const c_void);

/// Checks `work` now, and does it once its dependences allow. It owns copies of its arguments.
///
/// # Safety
/// The list is NULL or holds the stated number of depend objects.
pub unsafe fn defer(
    _routine: &'static str,
    call: Call,
    Dependences(count, list): Dependences,
    work: impl Fn(Call) -> Result<()> + Send + 'static,
) -> Result<()> {
    let count =
        usize::try_from(count).map_err(|_| Error::Negative { argument: "depobj_count", value: count.into() })?;
    // SAFETY: the caller's contract; a depend object has at least one byte.
    unsafe { items("depobj_list", list.cast::<u8>(), count) }?;
    work(call.with(Mode::CheckOnly))?;
    // With no OpenMP runtime, the caller has nothing to wait with.
    work(call.with(Mode::Deferred))
}
