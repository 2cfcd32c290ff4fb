//! A numbered device and what the manager keeps for it.

use super::mappings::Mappings;
use super::pool::Pool;
use super::{Place, roster};
use crate::error::{DriverError, Error, Result};
use crate::host_runtime::{Forwarded, Offload};
use crate::plugin::Plugin;
use crate::sync::{self, Once};
use std::ffi::CString;

pub struct Device {
    pub number: i32,
    pub plugin: &'static dyn Plugin,
    pub uid: CString,
    /// Whether this is the host, OpenMP's initial device.
    pub is_initial: bool,
    pub(super) host_backed: bool,
    /// The OpenMP runtime that owns it and its mappings, and may have allocated on it.
    pub(super) runtime: Option<&'static Offload>,
    /// Whether that runtime also does its work, for want of a plugin.
    pub(super) forwarded: bool,
    /// The number under which the table records its blocks.
    pub(super) key: i32,
    pub(super) pool: Pool,
    pub(super) mappings: Mappings,
    /// The fork generation in which its driver was started.
    generation: u32,
    announced: Once<()>,
}

impl Device {
    pub(super) fn new(
        number: i32,
        plugin: &'static dyn Plugin,
        is_initial: bool,
        runtime: Option<&'static Offload>,
    ) -> Self {
        tracing::info!(number, plugin = plugin.info().plugin, name = plugin.info().name, "device");
        Self {
            number,
            uid: CString::new(plugin.info().uid.as_str()).unwrap_or_default(),
            is_initial,
            host_backed: plugin.info().host_backed,
            runtime,
            forwarded: plugin.info().plugin == Forwarded::NAME,
            key: number,
            plugin,
            pool: Pool::default(),
            mappings: Mappings::default(),
            generation: sync::generation(),
            announced: Once::new(),
        }
    }

    /// Device `number`, fit for an operation and known to tools.
    #[inline(always)]
    pub(super) fn open(number: i32) -> Result<&'static Self> {
        let device = roster::device(number)?;
        if device.is_lost() {
            return Err(Error::Forked { device: device.number });
        }
        device.announced.get_or_make(|| {
            roster::keep_numbers();
            if !device.is_initial {
                let info = device.plugin.info();
                let description = format!("{};{}", info.vendor, info.name);
                match device.runtime {
                    Some(_) => ompt::runtime::device_initialize(device.number, &description),
                    None => ompt::runtime::own_device_initialize(device.number, &description),
                }
            }
        });
        Ok(device)
    }

    /// Whether its driver stayed behind in a parent process.
    #[inline]
    pub(super) fn is_lost(&self) -> bool {
        !self.host_backed && self.generation != sync::generation()
    }

    /// Whether it has a driver that has been put to work in this process.
    #[inline]
    pub(super) fn has_busy_driver(&self) -> bool {
        !self.host_backed && self.announced.get().is_some() && !self.is_lost()
    }

    /// The runtime whose table holds this offload device's mappings.
    pub(super) fn mapper(&self) -> Option<&'static Offload> {
        self.runtime.filter(|_| !self.is_initial)
    }

    /// Whether the C tool hears from the runtime of whatever the runtime does on this device.
    pub(super) fn runtime_reports(&self) -> bool {
        ompt::runtime::active() && self.mapper().is_some_and(Offload::reports_to_tool)
    }

    pub(super) fn place(&self, address: usize) -> Place {
        Place { address, device: self.number }
    }

    pub(super) fn failure(&self, cause: DriverError) -> Error {
        Error::Driver { device: self.number, cause }
    }
}
