//! A numbered device and what the manager keeps for it.

use super::Place;
use super::association_table::Mappings;
use super::ownership::Ownership;
use super::pool::Pool;
use crate::config;
use crate::error::{DriverError, Error};
use crate::plugin::{Guest, Plugin};
use process::Once;
use std::ffi::CString;

pub struct ManagedDevice {
    pub number: i32,
    pub plugin: &'static dyn Plugin,
    pub uid: CString,
    pub(super) ownership: Ownership,
    /// The number under which the table records its blocks.
    pub(super) key: i32,
    /// The same plugin, if the runtime's own calls of the driver come to us.
    pub(super) guest: Option<&'static dyn Guest>,
    pub(super) pool: Pool,
    pub(super) mappings: Mappings,
    /// The fork generation in which its driver was started.
    generation: u32,
    pub(super) announced: Once<()>,
}

impl ManagedDevice {
    pub(super) fn new(number: i32, plugin: &'static dyn Plugin, ownership: Ownership) -> Self {
        tracing::info!(number, plugin = plugin.info().plugin, name = plugin.info().name, "device");
        Self {
            number,
            uid: CString::new(plugin.info().uid.as_str()).unwrap_or_default(),
            ownership,
            key: number,
            plugin,
            guest: None,
            pool: Pool::new(config::get().cache_limit),
            mappings: Mappings::default(),
            generation: process::generation(),
            announced: Once::new(),
        }
    }

    /// Whether this is the host, OpenMP's initial device.
    #[inline]
    pub fn is_host(&self) -> bool {
        self.ownership.is_host()
    }

    /// Whether its driver stayed behind in a parent process.
    #[inline]
    pub(super) fn is_lost(&self) -> bool {
        self.generation != process::generation() && !self.ownership.is_on_heap()
    }

    /// Whether it has a driver that has been put to work in this process.
    #[inline]
    pub(super) fn has_busy_driver(&self) -> bool {
        !self.ownership.is_on_heap() && self.announced.get().is_some() && !self.is_lost()
    }

    pub(super) fn place(&self, address: usize) -> Place {
        Place { address, device: self.number }
    }

    pub(super) fn failure(&self, cause: DriverError) -> Error {
        Error::Driver { device: self.number, cause }
    }
}
