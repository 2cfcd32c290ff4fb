//! Whether the profiler is on.

use crate::config::{self, Checking, Profiling};
use crate::log;
use once_cell::race::OnceBox;
use process::loader;

pub(super) static SETTINGS: OnceBox<Profiling> = OnceBox::new();

/// Turns the profiler on if a setting asks for it, and returns whether it is on.
pub(super) fn enable() -> bool {
    if SETTINGS.get().is_none() && !is_privileged() {
        let (settings, has_problems) = config::profiling();
        has_problems.then(log::tell_problems);
        if let Some(settings) = settings {
            loader::pin_ourselves();
            let _ = SETTINGS.set(Box::new(settings));
            ompt::runtime::keep_active();
        }
    }
    SETTINGS.get().is_some()
}

/// The checker's settings, if it is on.
#[inline]
pub fn checking() -> Option<&'static Checking> {
    SETTINGS.get()?.checking.as_ref()
}

/// A set-user-ID program must not write where its caller says.
pub(super) fn is_privileged() -> bool {
    // SAFETY: getauxval takes any number.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
