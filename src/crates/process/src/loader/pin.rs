//! Pinning a library that `dlopen` has brought, by opening it once more. Until then another thread may unload it, or may
//! not have finished loading it.

use super::object::Object;
use super::{caller, list, lookup, overdue};
use crate::helper::Call;
use crate::{Lock, fork, thread};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// A thread of ours, started in this fork generation, is waiting for the loader's lock.
    Requested(u32),
    Pinned,
}

/// A library that is not here is not pinned, or has been unloaded. It is our own kind of lock because a forked child
/// looks for libraries too.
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

fn is_pinned(library: &Object) -> bool {
    library.is_permanent() || state(library) == Some(State::Pinned)
}

/// Whether a request to pin it is waiting for the loader's lock.
pub fn is_requested(library: &Object) -> bool {
    state(library) == Some(State::Requested(fork::generation()))
}

/// Opens it, however long the loader is busy. Returns whether it is still there.
pub fn open(library: &Object) -> bool {
    thread::uncancelled(|| {
        if lookup::reopen(library.path()).is_null() {
            // SAFETY: it has no preconditions. The message must not reach the program's next `dlerror`.
            unsafe { libc::dlerror() };
            return false;
        }
        // It may have been loaded anew, at another address. If the list cannot be read, it counts as gone.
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
    let is_unloading = caller::is_in_dlclose();
    if caller::is_in_constructor_or_destructor() && !is_unloading {
        return pin(library);
    }
    let call = (!is_requested(library)).then(Call::default);
    if let Some(call) = call.clone() {
        set_state(library, Some(State::Requested(fork::generation())));
        let theirs = library.clone();
        if thread::detach(Box::new(move || _ = call.run(|| pin(&theirs)))).is_err() {
            set_state(library, None);
            return !is_unloading && pin(library);
        }
    }
    let patience = if is_unloading { Duration::ZERO } else { patience };
    match call {
        Some(call) => {
            call.wait(patience);
            overdue::leave(call);
        }
        None => _ = thread::wait_until(patience, || !is_requested(library)),
    }
    is_pinned(library)
}
