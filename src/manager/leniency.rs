//! Calls that OpenMP does not allow, but that the program's runtime would carry out harmlessly.
//!
//! In front of a runtime, the standard routines refuse only what would touch memory that the call
//! may not touch. The extensions and the Rust interface have no such past to keep.

use super::{Call, ManagedDevice, roster};
use crate::error::{Error, Result};
use crate::host_runtime::Dialect;
use crate::log;
use crate::profiler::findings;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// A way to bend the standard.
#[derive(Debug, Clone, Copy)]
pub(super) enum Bend {
    FreeOnOtherDevice,
    ShortDimension,
    Overlap,
    EmptyCopyOnMissingDevice,
}

impl Call {
    /// How the routine that this call would have reached without ompmem behaves, if there is one.
    pub fn dialect(self) -> Option<Dialect> {
        self.is_standard.then(|| roster().ok()?.dialect).flatten()
    }

    /// Lets the call go on where a runtime would, with one warning for each way to bend. Else it is `refused`.
    #[cold]
    pub(super) fn tolerate(self, bend: Bend, refused: Error) -> Result<()> {
        static WARNED: AtomicU8 = AtomicU8::new(0);
        if self.dialect().is_none() {
            return Err(refused);
        }
        let what = match bend {
            Bend::FreeOnOtherDevice => "a free names another device",
            Bend::ShortDimension => "a rectangle does not fit its array",
            Bend::Overlap => "a copy writes over its source",
            Bend::EmptyCopyOnMissingDevice => "an empty copy names a missing device",
        };
        let message = format_args!(
            "{what}: {refused}. OpenMP does not allow that, but it is carried out, as the program's runtime would"
        );
        let bit = 1 << bend as u8;
        if !findings::tolerated(self.caller, message, &refused) && WARNED.fetch_or(bit, Relaxed) & bit == 0 {
            log::say(format_args!("ompmem: warning: {message}. This is said once"));
        }
        Ok(())
    }

    /// Opens the device of a call that touches nothing. No runtime minds if that is missing, which gives `None`.
    #[cold]
    pub(super) fn open_idly(self, number: i32) -> Result<Option<&'static ManagedDevice>> {
        match ManagedDevice::open(number) {
            Err(error) if error.is_missing_device() && self.dialect().is_some() => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// The same for both devices of a copy of no bytes, which some runtimes do mind. Returns whether they exist.
    #[cold]
    pub(super) fn open_for_empty_copy(self, to: i32, from: i32) -> Result<bool> {
        match ManagedDevice::open(to).and_then(|_| ManagedDevice::open(from)) {
            Err(error) if error.is_missing_device() && self.dialect().is_some_and(|it| it.copies_nothing_anywhere) => {
                self.tolerate(Bend::EmptyCopyOnMissingDevice, error).map(|()| false)
            }
            opened => opened.map(|_| true),
        }
    }
}
