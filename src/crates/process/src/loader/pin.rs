//! Pinning a library that `dlopen` has brought, by opening it once more. Until then another thread may unload it, or may
//! not have finished loading it.

use super::{Object, is_calling, list};
use crate::{Lock, fork, stack, thread};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// A thread of ours, started in this fork generation, is waiting for the loader's lock.
    Requested(u32),
    Pinned,
}

/// A library that is not here is not pinned, or has been unloaded.
static STATES: Lock<Vec<(Object, State)>> = Lock::new(Vec::new());

fn state(library: &Object) -> Option<State> {
    STATES.with(|states| states.iter().find(|(it, _)| it.is_same_as(library)).map(|&(_, state)| state))
}

fn set_state(library: &Object, state: Option<State>) {
    STATES.with(|states| {
        if !states.iter().any(|(it, state)| it.is_same_as(library) && *state == State::Pinned) {
            states.retain(|(it, _)| !it.is_same_as(library));
            states.extend(state.map(|state| (library.clone(), state)));
        }
    });
}

pub fn is_pinned(library: &Object) -> bool {
    library.is_permanent() || state(library) == Some(State::Pinned)
}

/// Whether a request to pin it is waiting for the loader's lock.
pub fn is_requested(library: &Object) -> bool {
    state(library) == Some(State::Requested(fork::generation()))
}

/// Whether this thread is in a destructor that `dlclose` runs. The loader has then chosen what it unloads, and opening
/// one of those libraries succeeds but does not keep it.
pub fn is_in_dlclose() -> bool {
    stack::has_frame(|frame| frame.function() == libc::dlclose as unsafe extern "C" fn(_) -> _ as usize)
}

/// Opens it, however long the loader is busy. Returns whether it is still there.
pub fn open(library: &Object) -> bool {
    thread::uncancelled(|| {
        // SAFETY: with RTLD_NOLOAD no code is loaded, and the handle is never closed. The message of a failure must not
        // reach the program's next `dlerror`.
        unsafe {
            if libc::dlopen(library.path().as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).is_null() {
                libc::dlerror();
                return false;
            }
        }
        // It may have been loaded anew, at another address. A list that cannot be read does not tell.
        list::find(|object| object.is_same_as(library)).is_some()
    })
}

/// Pins it, however long the loader is busy. Returns whether it is still there. Not for a thread in `dlclose`.
pub fn pin(library: &Object) -> bool {
    let is_there = open(library);
    set_state(library, is_there.then_some(State::Pinned));
    is_there
}

/// Has it pinned as soon as the loader is free, and waits at most `patience` for that. Returns whether it is pinned.
pub fn pin_within(library: &Object, patience: Duration) -> bool {
    if is_pinned(library) {
        return true;
    }
    let is_unloading = is_in_dlclose();
    if is_calling() && !is_unloading {
        return pin(library);
    }
    if !is_requested(library) {
        set_state(library, Some(State::Requested(fork::generation())));
        let theirs = library.clone();
        if thread::detach(Box::new(move || _ = pin(&theirs))).is_err() {
            set_state(library, None);
            return !is_unloading && pin(library);
        }
    }
    thread::wait_until(if is_unloading { Duration::ZERO } else { patience }, || !is_requested(library));
    is_pinned(library)
}

/// Whether code that this thread is running needs the library, which is then ready, and stays until that code returns.
pub fn is_needed_by_caller(library: &Object) -> bool {
    let mut addresses = Vec::new();
    stack::walk(|frame| {
        addresses.push(frame.address());
        true
    });
    list::is_needed_by(&addresses, library)
}
