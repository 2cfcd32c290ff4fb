//! Finds the runtime that a caller was built for, in a process where that may not be the one whose numbers we follow.

use super::host::{LIBGOMP, LIBOMP, libgomp_in_use};
use super::loaded::{LIBOMPTARGET, OTHER_OFFLOAD};
use super::{OffloadRuntime, left_alone};
use process::loader;
use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// In place of an index: the caller is linked against both runtimes, against neither, or against ompmem.
const NO_RUNTIME: usize = 2;
/// The indices from this one on are of runtimes that are left alone.
const LEFT_ALONE: usize = 3;
const INDEX_BITS: u32 = 8;

/// Whether the process has several runtimes with device routines, or one that we do not support.
#[inline]
pub fn has_unfollowed_runtime() -> bool {
    left_alone::any()
        || OTHER_OFFLOAD.get().is_some_and(|other| !other.description.is_supported || LIBOMPTARGET.get().is_some())
}

/// One of the two runtimes with device routines that a process can have.
pub fn runtime_at(index: usize) -> Option<&'static OffloadRuntime> {
    [&LIBOMPTARGET, &OTHER_OFFLOAD].get(index)?.get()
}

/// The standard routine `name` of the runtime with this index, if that is left alone.
pub fn routine_left_alone(index: usize, name: &CStr) -> Option<usize> {
    left_alone::function(index.checked_sub(LEFT_ALONE)?, name)
}

/// The index for [`runtime_at`] or [`routine_left_alone`] of the runtime that the code at `caller` is linked against.
pub fn index_of_runtime(caller: usize) -> usize {
    /// Each entry is a caller, with its index in the low bits.
    static KNOWN: [AtomicUsize; 251] = [const { AtomicUsize::new(0) }; 251];
    let entry = &KNOWN[caller % KNOWN.len()];
    let known = entry.load(Relaxed);
    if known >> INDEX_BITS == caller {
        return known % (1 << INDEX_BITS);
    }
    let left_alone =
        left_alone::index_for_routines(caller).map(|it| LEFT_ALONE + it).filter(|it| it >> INDEX_BITS == 0);
    let index = left_alone.unwrap_or_else(|| index_of_role(caller));
    entry.store(caller << INDEX_BITS | index, Relaxed);
    index
}

fn index_of_role(caller: usize) -> usize {
    let [has_first, has_second] =
        [0, 1].map(|index| runtime_at(index).is_some_and(|it| it.library.is_linked_by(caller)));
    let has_ompmem = || loader::pin_ourselves().is_some_and(|us| us.is_linked_by(caller));
    if has_first == has_second || has_ompmem() { NO_RUNTIME } else { usize::from(has_second) }
}

/// The address of the runtime's standard routine `name`. libomptarget leaves some routines to libomp, and a libomp that
/// was loaded before libgomp overrides some of libgomp's.
pub fn routine(runtime: &OffloadRuntime, name: &CStr) -> Option<usize> {
    let own = runtime.library.address(name);
    let of_libomp = || LIBOMP.get()?.library.address(name);
    if runtime.description.is_libomptarget {
        return own.or_else(of_libomp);
    }
    let is_behind_libomp = LIBGOMP.get().is_some() && libgomp_in_use().is_none();
    is_behind_libomp.then(of_libomp).flatten().or(own)
}
