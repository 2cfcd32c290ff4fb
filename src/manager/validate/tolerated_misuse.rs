//! Calls that OpenMP does not allow, but that the program's runtime would carry out harmlessly.
//!
//! In drop-in mode, the standard routines refuse only a call that would touch memory which it may not touch. The
//! extensions and the Rust interface refuse every invalid call, because no program relies on a runtime for those.

use crate::config::{self, OffloadPolicy};
use crate::error::{Error, Result};
use crate::log;
use crate::manager::{Call, HOST, ManagedDevice, device_list, listener};
use crate::runtime::{Description, OffloadRuntime};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

/// A kind of invalid call.
#[derive(Debug, Clone, Copy)]
pub enum Misuse {
    FreeOnOtherDevice,
    ShortDimension,
    Overlap,
    EmptyCopyOnMissingDevice,
    WrongDevice,
    MemsetOnMissingDevice,
    IrregularAssociation,
    BadDependList,
}

/// Whether libgomp would end the program for this missing device.
fn is_fatal(error: &Error) -> bool {
    matches!(error, Error::InvalidDevice { .. }) || config::get().offload == OffloadPolicy::Mandatory
}

impl Call {
    /// How the routine that this call would have reached without ompmem behaves, if there is one.
    pub fn runtime_description(self) -> Option<Description> {
        self.is_standard.then(|| device_list().ok()?.description).flatten()
    }

    /// The runtime whose memory routine this call would have reached, if there is one. libomp alone has none.
    pub fn runtime(self) -> Option<&'static OffloadRuntime> {
        self.is_standard.then(|| device_list().ok()?.host().ownership.runtime()).flatten()
    }

    /// Lets the call go on where a runtime would, with one warning for each kind of misuse. Else returns the `refusal`.
    #[cold]
    pub fn tolerate(self, misuse: Misuse, refusal: Error) -> Result<()> {
        static WARNED: AtomicU16 = AtomicU16::new(0);
        if self.runtime_description().is_none() {
            return Err(refusal);
        }
        let what = match misuse {
            Misuse::FreeOnOtherDevice => "a free names another device",
            Misuse::ShortDimension => "a rectangle does not fit its array",
            Misuse::Overlap => "a copy writes over its source",
            Misuse::EmptyCopyOnMissingDevice => "an empty copy names a missing device",
            Misuse::WrongDevice => "a fill or copy names the wrong device",
            Misuse::MemsetOnMissingDevice => "a memset names a missing device",
            Misuse::IrregularAssociation => "an association does not fit its block, or overlaps another",
            Misuse::BadDependList => "the depend objects are not given properly",
        };
        let message = format_args!(
            "{what}: {refusal}. OpenMP does not allow that, but it is carried out, as the program's runtime would"
        );
        let bit = 1 << misuse as u16;
        let is_reported = listener::MISUSE_HANDLER.get().is_some_and(|report| report(self.caller, message, &refusal));
        if !is_reported && WARNED.fetch_or(bit, Relaxed) & bit == 0 {
            log::say(format_args!("ompmem: warning: {message}. This is said once"));
        }
        Ok(())
    }

    /// Opens the device of a call that touches no memory. `None` for a missing device that the runtime would accept.
    #[cold]
    pub fn open_for_empty_call(self, number: i32) -> Result<Option<&'static ManagedDevice>> {
        let ends_program = |runtime: Description, error: &Error| runtime.checks_device_of_empty_call && is_fatal(error);
        let passes = |error: &Error| self.runtime_description().is_some_and(|runtime| !ends_program(runtime, error));
        match ManagedDevice::open(number) {
            Err(error) if error.is_missing_device() && passes(&error) => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// The device of a memset whose own could not be opened: the host, if the runtime falls back to that.
    #[cold]
    pub fn memset_fallback(self, error: Error) -> Result<&'static ManagedDevice> {
        let falls_back = self.runtime().is_some_and(|runtime| runtime.description.memset_falls_back_to_host);
        if !(falls_back && error.is_missing_device()) || is_fatal(&error) {
            return Err(error);
        }
        self.tolerate(Misuse::MemsetOnMissingDevice, error).and_then(|()| ManagedDevice::open(HOST))
    }

    /// Lets a call whose depend objects were refused go on without any, if the runtime would.
    #[cold]
    pub fn ignore_depend_objects(self, refusal: Error) -> Result<()> {
        let is_negative = matches!(refusal, Error::Negative { .. });
        match self.runtime().filter(|runtime| is_negative || runtime.description.allows_null_depend_list) {
            Some(_) => self.tolerate(Misuse::BadDependList, refusal),
            None => Err(refusal),
        }
    }

    /// Refuses a NULL pointer in an asynchronous or rectangular copy of no bytes, if the runtime would.
    #[cold]
    pub fn check_pointers_of_empty_copy(self, to: usize, from: usize) -> Result<()> {
        if self.runtime().is_none_or(|runtime| runtime.description.allows_null_in_empty_copy) || to != 0 && from != 0 {
            return Ok(());
        }
        Err(Error::Null { argument: if to == 0 { "dst" } else { "src" } })
    }

    /// Opens both devices of a copy of no bytes, which some runtimes let be missing. Returns whether they exist.
    #[cold]
    pub fn open_for_empty_copy(self, to: i32, from: i32) -> Result<bool> {
        let may_be_missing = || self.runtime_description().is_some_and(|it| it.allows_empty_copy_on_missing_device);
        match ManagedDevice::open(to).and_then(|_| ManagedDevice::open(from)) {
            Err(error) if error.is_missing_device() && may_be_missing() => {
                self.tolerate(Misuse::EmptyCopyOnMissingDevice, error).map(|()| false)
            }
            opened => opened.map(|_| true),
        }
    }
}
