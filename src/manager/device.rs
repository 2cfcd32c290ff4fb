//! A numbered device and what the manager keeps for it.

use super::checker::Watch;
use super::mappings::Mappings;
use super::ownership::Ownership;
use super::pool::Pool;
use super::{Place, roster, startup, unreached};
use crate::error::{DriverError, Error, Result};
use crate::plugin::{Guest, Plugin};
use crate::{config, profiler};
use process::Once;
use std::ffi::CString;

pub struct Device {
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
    pub(super) watch: Watch,
    /// The fork generation in which its driver was started.
    generation: u32,
    announced: Once<()>,
}

impl Device {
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
            watch: Watch::default(),
            generation: process::generation(),
            announced: Once::new(),
        }
    }

    /// Device `number`, fit for an operation and known to tools.
    #[inline(always)]
    pub(super) fn open(number: i32) -> Result<&'static Self> {
        Self::opened(number).map_or_else(|| Self::open_now(number), Ok)
    }

    /// The same, if it is so already.
    #[inline(always)]
    pub(super) fn opened(number: i32) -> Option<&'static Self> {
        startup::started()?.known(number).filter(|device| !device.is_lost() && device.announced.get().is_some())
    }

    #[cold]
    #[inline(never)]
    fn open_now(number: i32) -> Result<&'static Self> {
        let device = roster::device(number)?;
        if device.is_lost() {
            return Err(Error::Forked { device: device.number });
        }
        device.announced.run(|| device.announce());
        Ok(device)
    }

    fn announce(&self) {
        roster::keep_numbers();
        let description = || format!("{};{}", self.plugin.info().vendor, self.plugin.info().name);
        if !self.is_host() {
            profiler::name_device(self.number, &self.plugin.info().name);
        }
        match self.ownership {
            Ownership::Host(_) if self.number == 0 && self.key == roster::HOST => unreached::tell(),
            Ownership::Host(_) => {}
            Ownership::Ours(_) => ompt::runtime::own_device_initialize(self.number, &description()),
            Ownership::Shared(..) | Ownership::Forwarded(_) => {
                ompt::runtime::device_initialize(self.number, &description())
            }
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
