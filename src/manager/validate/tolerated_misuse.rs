//! Calls that OpenMP does not allow, but that the program's runtime would carry out harmlessly.
//!
//! In front of a runtime, the standard routines refuse only what would touch memory that the call
//! may not touch. The extensions and the Rust interface have no such past to keep.

use super::{Call, ManagedDevice, roster};
use crate::config::{self, OffloadPolicy};
use crate::error::{Error, Result};
use crate::host_runtime::{Dialect, OffloadRuntime};
use crate::log;
use crate::profiler::findings;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

/// A way to bend the standard.
#[derive(Debug, Clone, Copy)]
pub(super) enum Bend {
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
    pub fn dialect(self) -> Option<Dialect> {
        self.is_standard.then(|| roster().ok()?.dialect).flatten()
    }

    /// The runtime whose memory routine this call would have reached, if there is one. libomp alone has none.
    pub fn runtime(self) -> Option<&'static OffloadRuntime> {
        self.is_standard.then(|| roster().ok()?.host().ownership.runtime()).flatten()
    }

    /// Lets the call go on where a runtime would, with one warning for each way to bend. Else it is `refused`.
    #[cold]
    pub(super) fn tolerate(self, bend: Bend, refused: Error) -> Result<()> {
        static WARNED: AtomicU16 = AtomicU16::new(0);
        if self.dialect().is_none() {
            return Err(refused);
        }
        let what = match bend {
            Bend::FreeOnOtherDevice => "a free names another device",
            Bend::ShortDimension => "a rectangle does not fit its array",
            Bend::Overlap => "a copy writes over its source",
            Bend::EmptyCopyOnMissingDevice => "an empty copy names a missing device",
            Bend::WrongDevice => "a fill or copy names the wrong device",
            Bend::MemsetOnMissingDevice => "a memset names a missing device",
            Bend::IrregularAssociation => "an association does not fit its block, or overlaps another",
            Bend::BadDependList => "the depend objects are not given properly",
        };
        let message = format_args!(
            "{what}: {refused}. OpenMP does not allow that, but it is carried out, as the program's runtime would"
        );
        let bit = 1 << bend as u16;
        if !findings::tolerated(self.caller, message, &refused) && WARNED.fetch_or(bit, Relaxed) & bit == 0 {
            log::say(format_args!("ompmem: warning: {message}. This is said once"));
        }
        Ok(())
    }

    /// Opens the device of a call that touches nothing. Where the runtime does not mind if that is missing, it gives `None`.
    #[cold]
    pub(super) fn open_idly(self, number: i32) -> Result<Option<&'static ManagedDevice>> {
        let passes =
            |error: &Error| self.dialect().is_some_and(|it| !(it.checks_device_of_idle_call && is_fatal(error)));
        match ManagedDevice::open(number) {
            Err(error) if error.is_missing_device() && passes(&error) => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// The device of a memset whose own could not be opened: the host, if the runtime falls back to that.
    #[cold]
    pub(super) fn memset_fallback(self, error: Error) -> Result<&'static ManagedDevice> {
        let falls_back = self.runtime().is_some_and(|runtime| runtime.dialect.sets_host_for_missing_device);
        if !(falls_back && error.is_missing_device()) || is_fatal(&error) {
            return Err(error);
        }
        self.tolerate(Bend::MemsetOnMissingDevice, error).and_then(|()| ManagedDevice::open(roster::HOST))
    }

    /// Lets a call whose depend objects are `refused` go on without any, if the runtime would.
    #[cold]
    pub fn ignore_depend_objects(self, refused: Error) -> Result<()> {
        let is_negative = matches!(refused, Error::Negative { .. });
        match self.runtime().filter(|runtime| is_negative || runtime.dialect.takes_null_depend_list) {
            Some(_) => self.tolerate(Bend::BadDependList, refused),
            None => Err(refused),
        }
    }

    /// Refuses a NULL pointer in an asynchronous or rectangular copy of no bytes, if the runtime would.
    #[cold]
    pub(super) fn check_pointers_of_empty_copy(self, to: usize, from: usize) -> Result<()> {
        let minds = self.runtime().is_some_and(|runtime| !runtime.dialect.takes_null_for_empty_copy);
        let null = [("dst", to), ("src", from)].into_iter().find(|&(_, pointer)| minds && pointer == 0);
        null.map_or(Ok(()), |(argument, _)| Err(Error::Null { argument }))
    }

    /// Opens both devices of a copy of no bytes, which some runtimes let be missing. Returns whether they exist.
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
