//! Calls that OpenMP does not allow, but that the program's runtime would carry out harmlessly.
//!
//! In front of a runtime, the standard routines refuse only what would touch memory that the call
//! may not touch. The extensions and the Rust interface have no such past to keep.

use super::{Call, Device, roster};
use crate::error::{Error, Result};
use crate::host_runtime::Dialect;
use crate::log;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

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
        let bit = 1 << bend as u8;
        if WARNED.fetch_or(bit, Relaxed) & bit == 0 {
            let what = match bend {
                Bend::FreeOnOtherDevice => "a free names another device",
                Bend::ShortDimension => "a rectangle does not fit its array",
                Bend::Overlap => "a copy writes over its source",
                Bend::EmptyCopyOnMissingDevice => "an empty copy names a missing device",
            };
            log::say(format_args!(
                "ompmem: warning: {what}: {refused}. OpenMP does not allow that, but it is carried out, as the \
                 program's runtime would. This is said once"
            ));
        }
        Ok(())
    }

    /// Opens a device. For a call that `is_idle`, which no runtime looks further at, a missing one gives `None`.
    #[inline(always)]
    pub(super) fn open(self, number: i32, is_idle: bool) -> Result<Option<&'static Device>> {
        match Device::open(number) {
            Err(error) if is_idle && error.is_missing_device() && self.dialect().is_some() => Ok(None),
            opened => opened.map(Some),
        }
    }
}
