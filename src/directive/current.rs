//! The directive that a thread is in. It is kept only while the profiler is on.

use super::Directive;
use std::cell::Cell;

thread_local! {
    static CURRENT: Cell<Option<Directive>> = const { Cell::new(None) };
}

#[inline]
pub fn get() -> Option<Directive> {
    CURRENT.get()
}

/// Returns the one before, which the caller must put back before the compiler's arrays go away.
#[inline]
pub fn replace(directive: Option<Directive>) -> Option<Directive> {
    CURRENT.replace(directive)
}

#[inline]
pub fn change<R>(change: impl FnOnce(&mut Directive) -> R) -> Option<R> {
    let mut directive = CURRENT.get()?;
    let result = change(&mut directive);
    CURRENT.set(Some(directive));
    Some(result)
}
