//! How the cache asks for other libraries' calls to be intercepted, and keeps its own calls out of the hooks.

use once_cell::race::OnceBox;
use process::Finally;
use process::thread::uncancelled;
use std::cell::Cell;

/// A group of functions by which other code allocates and frees memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Calls {
    OfDrivers,
    OfTheHeap,
}

static INTERCEPTOR: OnceBox<fn(Calls) -> bool> = OnceBox::new();

thread_local! {
    static IS_OWN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Sets the function that intercepts those calls in all code that is loaded, and returns whether it sees them all.
pub fn set(interceptor: fn(Calls) -> bool) {
    INTERCEPTOR.get_or_init(|| Box::new(interceptor));
}

/// Calls that function.
pub fn intercept(calls: Calls) -> bool {
    INTERCEPTOR.get().is_some_and(|interceptor| interceptor(calls))
}

/// Runs the cache's own call of a driver, which the hooks pass on unchanged. It may reach a cancellation point.
pub(super) fn as_own_call<R>(call: impl FnOnce() -> R) -> R {
    let outer = IS_OWN_CALL.replace(true);
    let _restore = Finally(|| IS_OWN_CALL.set(outer));
    uncancelled(call)
}

#[inline]
pub fn is_own_call() -> bool {
    IS_OWN_CALL.get()
}
