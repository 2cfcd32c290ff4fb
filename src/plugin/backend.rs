//! How a kind of driver lists its devices.

use super::{Plugin, Result};

/// A kind of driver.
pub struct Backend {
    /// Its name in `OMPMEM_PLUGINS`.
    pub name: &'static str,
    /// Lists its devices. It should leave contexts, queues and kernels to their first use. An error is the reason why
    /// there is no device.
    pub discover: fn(&Request) -> Result<Found, String>,
}

/// What [`Backend::discover`] needs to decide whether its driver is worth starting.
pub struct Request<'a> {
    /// Whether `OMPMEM_PLUGINS` names this plugin.
    pub named: bool,
    /// How many devices the plugins before it gave.
    pub found_so_far: usize,
    /// The [`DeviceInfo::vendor`] of each of those.
    pub vendors_so_far: &'a [&'a str],
}

/// The result of [`Backend::discover`].
#[derive(Default)]
pub struct Found {
    pub devices: Vec<Box<dyn Plugin>>,
    /// Why there is no device or why one was left out, and what to do about it.
    pub notes: Vec<String>,
}

impl Backend {
    /// Its devices, or none with the reason as a note.
    pub fn find(&self, request: &Request) -> Found {
        (self.discover)(request).unwrap_or_else(|note| Found { devices: Vec::new(), notes: vec![note] })
    }
}

impl Found {
    /// No device, for this reason.
    /// Devices `0..count` of a driver, with a note for each that cannot be opened.
    pub fn each(count: i32, open: impl Fn(i32) -> Result<Box<dyn Plugin>>) -> Self {
        let mut found = Self::default();
        for ordinal in 0..count {
            match open(ordinal) {
                Ok(device) => found.devices.push(device),
                Err(error) => found.notes.push(format!("its device {ordinal} is left out: {error}")),
            }
        }
        found
    }
}
