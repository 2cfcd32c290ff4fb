//! Finds the runtime that a caller was built for, in a process where that may not be the one whose numbers we follow.

use super::OffloadRuntime;
use super::host::{LIBGOMP, LIBOMP, libgomp_in_use};
use super::loaded::{LIBOMPTARGET, OTHER_OFFLOAD};
use process::loader;
use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// In place of an index: the caller is linked against both runtimes, against neither, or against ompmem.
const NO_RUNTIME: usize = 2;

/// Whether the process has two runtimes with device routines, or one that we do not support.
#[inline]
pub fn has_unfollowed_runtime() -> bool {
    OTHER_OFFLOAD.get().is_some_and(|other| !other.description.is_supported || LIBOMPTARGET.get().is_some())
}

/// One of the two runtimes with device routines that a process can have.
pub fn runtime_at(index: usize) -> Option<&'static OffloadRuntime> {
    [&LIBOMPTARGET, &OTHER_OFFLOAD].get(index)?.get()
}

/// The index for [`runtime_at`] of the runtime that the code at `caller` is linked against.
pub fn index_of_runtime(caller: usize) -> usize {
    /// Each entry is a caller, with its index in the low two bits.
    static KNOWN: [AtomicUsize; 251] = [const { AtomicUsize::new(0) }; 251];
    let entry = &KNOWN[caller % KNOWN.len()];
    let known = entry.load(Relaxed);
    if known >> 2 == caller {
        return known & 3;
    }
    let [has_first, has_second] =
        [0, 1].map(|index| runtime_at(index).is_some_and(|it| it.library.is_linked_by(caller)));
    let has_ompmem = || loader::pin_ourselves().is_some_and(|us| us.is_linked_by(caller));
    let index = if has_first == has_second || has_ompmem() { NO_RUNTIME } else { usize::from(has_second) };
    entry.store(caller << 2 | index, Relaxed);
    index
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
