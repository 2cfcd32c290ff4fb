//! Panics: cleaning up while one passes, and keeping it out of C frames.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs its closure when dropped, so also if a panic passes.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Runs `work` in a function that C calls, where a panic would abort the process. `None` means that it panicked, which
/// the panic hook has reported.
#[inline]
pub fn contain_panic<R>(work: impl FnOnce() -> R) -> Option<R> {
    // Dropping the payload can panic in turn.
    let discard = |payload| catch_unwind(AssertUnwindSafe(|| drop(payload))).unwrap_or_else(std::mem::forget);
    catch_unwind(AssertUnwindSafe(work)).map_err(discard).ok()
}

/// A visitor that a C function calls for each item. A panic ends the visit, and resumes when that function returns.
pub struct Visit<'a, T> {
    wants_more: &'a mut dyn FnMut(&T) -> bool,
    panic: Option<Box<dyn std::any::Any + Send>>,
}

impl<'a, T> Visit<'a, T> {
    /// `iterate` gets the address of a `Visit`, for its callback to call [`Self::step`] on.
    pub fn run(wants_more: &'a mut dyn FnMut(&T) -> bool, iterate: impl FnOnce(*mut std::ffi::c_void)) {
        let mut visit = Self { wants_more, panic: None };
        iterate((&raw mut visit).cast());
        if let Some(payload) = visit.panic {
            std::panic::resume_unwind(payload);
        }
    }

    /// Whether to go on to the next item.
    pub fn step(&mut self, item: &T) -> bool {
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.wants_more)(item)));
        outcome.map_err(|payload| self.panic = Some(payload)).unwrap_or(false)
    }
}
