//! What the asynchronous routines share.

use super::arrays::items;
use super::guard::guard;
use crate::error::{Error, Result};
use crate::manager::{Call, Mode};
use crate::runtime::{self, tasks};
use std::ffi::{c_int, c_void};

/// `omp_depend_t`, whose layout is the OpenMP runtime's.
pub type Depend = c_void;

/// The depend objects of an asynchronous call.
#[derive(Clone, Copy)]
pub struct Dependences(pub c_int, pub *mut Depend);

/// Checks `work` now, and does it once its dependences allow. It writes `bytes`, and owns copies of its arguments.
///
/// # Safety
/// The list is NULL or holds the stated number of depend objects.
pub unsafe fn defer(
    routine: &'static str,
    call: Call,
    Dependences(count, list): Dependences,
    bytes: usize,
    work: impl Fn(Call) -> Result<()> + Send + 'static,
) -> Result<()> {
    runtime::search_if_new_caller(call.caller);
    let count = usize::try_from(count)
        .map_err(|_| Error::Negative { argument: "depobj_count", value: count.into() })
        // SAFETY: the caller's contract; a depend object has at least one byte.
        .and_then(|count| unsafe { items("depobj_list", list.cast::<u8>(), count) }.map(<[u8]>::len))
        .or_else(|refused| call.ignore_depend_objects(refused).map(|()| 0))?;
    work(call.with(Mode::CheckOnly))?;
    let deferred = move || work(call.with(Mode::Deferred));
    if tasks::are_available() {
        // SAFETY: the caller's contract.
        return unsafe {
            tasks::spawn(list, count, bytes, Box::new(move || guard(routine, call.caller, || (), deferred)))
        };
    }
    if count > 0 && runtime::is_present() {
        return Err(Error::Misuse("only the depend objects of libomp and libgomp are understood".into()));
    }
    // With no OpenMP runtime, the caller has nothing to wait with.
    deferred()
}
