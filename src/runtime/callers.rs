//! Which runtime a caller was built for, in a process where that may not be the one whose numbers we follow.

use super::{LIBGOMP, LIBOMP, LIBOMPTARGET, OTHER_OFFLOAD, OffloadRuntime, libgomp_in_use, offload};
use process::loader;
use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Whether the process has two runtimes with device routines.
#[inline]
pub fn has_two_runtimes() -> bool {
    LIBOMPTARGET.get().is_some() && OTHER_OFFLOAD.get().is_some()
}

/// The runtime that `caller` is linked against, if it is linked against just one, and not against ompmem.
pub fn runtime_of(caller: usize) -> Option<&'static OffloadRuntime> {
    /// A caller, and in the low two bits the index of its runtime in the list below.
    static KNOWN: [AtomicUsize; 251] = [const { AtomicUsize::new(0) }; 251];
    let runtimes = [LIBOMPTARGET.get(), OTHER_OFFLOAD.get(), None];
    let entry = &KNOWN[caller % KNOWN.len()];
    let known = entry.load(Relaxed);
    if known >> 2 == caller {
        return runtimes[known & 3];
    }
    let is_linked = runtimes.map(|runtime| runtime.is_some_and(|runtime| runtime.library.is_linked_by(caller)));
    let index = match is_linked {
        [true, true, _] | [false, false, _] => 2,
        _ if loader::pin_ourselves().is_some_and(|us| us.is_linked_by(caller)) => 2,
        [is_llvm, ..] => usize::from(!is_llvm),
    };
    entry.store(caller << 2 | index, Relaxed);
    runtimes[index]
}

impl OffloadRuntime {
    /// Whether it is the one that [`offload`] gives.
    pub fn is_followed(&self) -> bool {
        offload().is_some_and(|followed| std::ptr::eq(followed, self))
    }

    /// The address of its standard routine `name`. libomptarget leaves some to libomp, and libomp takes some from a
    /// libgomp that it stands before.
    pub fn routine(&self, name: &CStr) -> Option<usize> {
        let (own, of_libomp) = (self.library.address(name), || LIBOMP.get()?.library.address(name));
        if self.is_llvm() {
            return own.or_else(of_libomp);
        }
        let is_behind_libomp = LIBGOMP.get().is_some() && libgomp_in_use().is_none();
        is_behind_libomp.then(of_libomp).flatten().or(own)
    }
}
