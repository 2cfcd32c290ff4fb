//! Whether the profiler is on, and with which settings.

use crate::config::{self, Checking, Profiling};
use crate::log;
use once_cell::race::OnceBox;
use process::loader;

pub(super) static SETTINGS: OnceBox<Profiling> = OnceBox::new();

/// Reads the environment, unless it has turned the profiler on already. Returns whether the profiler is on.
pub(super) fn load() -> bool {
    if !is_on() && !process::is_privileged() {
        let (settings, has_problems) = config::profiling();
        if has_problems {
            log::print_problems();
        }
        if let Some(settings) = settings {
            loader::pin_ourselves();
            let _ = SETTINGS.set(Box::new(settings));
        }
    }
    is_on()
}

#[inline]
pub fn is_on() -> bool {
    SETTINGS.get().is_some()
}

/// The checker's settings, if it is on.
#[inline]
pub fn checking() -> Option<&'static Checking> {
    SETTINGS.get()?.checking.as_ref()
}

/// Whether the user has asked for the checker. It also runs for `--advice` alone.
#[inline]
pub fn is_check_asked_for() -> bool {
    checking().is_some_and(|checking| checking.gate.is_some())
}

/// Whether `--advice` looks at the data.
#[inline]
pub fn advises() -> bool {
    SETTINGS.get().is_some_and(|settings| settings.advises)
}
