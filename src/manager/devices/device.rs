//! A numbered device and what the manager keeps for it.

use super::association_table::Mappings;
use super::ownership::Ownership;
use super::pool::Pool;
use super::zeroing::Unzeroed;
use super::{Call, Place};
use crate::config;
use crate::error::{DriverError, Error};
use crate::plugin::{Plugin, RuntimeContext};
use once_cell::race::OnceRef;
use process::{Gate, Once};
use std::ffi::CString;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// In front of a runtime, `malloc` is the cache of the heap's blocks, and cannot take ours back. We keep only this
/// much, so that a stale pointer is refused for a while.
const HEAP_CACHE_LIMIT: usize = 1 << 20;

/// The first of the devices in use that have a driver. The list only grows, so a reader needs no lock.
static FIRST_GPU: OnceRef<'static, ManagedDevice> = OnceRef::new();

/// The devices that have a driver, and have been used in this process.
pub(super) fn gpus() -> impl Iterator<Item = &'static ManagedDevice> {
    std::iter::successors(FIRST_GPU.get(), |device| device.next_gpu.get()).filter(|device| !device.is_lost())
}

pub struct ManagedDevice {
    pub number: i32,
    pub plugin: &'static dyn Plugin,
    pub uid: CString,
    pub(super) ownership: Ownership,
    /// The number under which the table records its blocks.
    pub(super) key: i32,
    /// The same plugin, if the runtime's own calls of the driver come to us.
    pub(super) guest: Option<&'static dyn RuntimeContext>,
    pub(super) pool: Pool,
    /// Whether a freed block or a byte of the plugin's has ever kept a page from the driver.
    pub(super) has_cached: AtomicBool,
    /// The threads that are moving blocks from the pool to the driver.
    pub(super) releases: AtomicUsize,
    pub(super) unzeroed: Unzeroed,
    pub(super) mappings: Mappings,
    /// The fork generation in which its driver was started.
    generation: u32,
    pub(super) announced: Once<()>,
    next_gpu: OnceRef<'static, Self>,
}

impl ManagedDevice {
    pub(super) fn new(number: i32, plugin: &'static dyn Plugin, ownership: Ownership) -> Self {
        tracing::info!(number, plugin = plugin.info().plugin, name = plugin.info().name, "device");
        let config = config::get();
        let malloc_is_the_cache = ownership.is_on_heap() && ownership.runtime().is_some() && !config.has_cache_limit;
        Self {
            number,
            uid: CString::new(plugin.info().uid.as_str()).unwrap_or_default(),
            ownership,
            key: number,
            plugin,
            guest: None,
            pool: Pool::new(config.cache_limit.min(if malloc_is_the_cache { HEAP_CACHE_LIMIT } else { usize::MAX })),
            has_cached: AtomicBool::new(false),
            releases: AtomicUsize::new(0),
            unzeroed: Unzeroed::default(),
            mappings: Mappings::default(),
            generation: process::generation(),
            announced: Once::new(),
            next_gpu: OnceRef::new(),
        }
    }

    /// Adds it to [`gpus`], at its first use.
    pub(super) fn list_as_gpu(&'static self) {
        let mut link = &FIRST_GPU;
        while let listed = link.get_or_init(|| self)
            && !std::ptr::eq(listed, self)
        {
            link = &listed.next_gpu;
        }
    }

    /// For a standard routine in front of a runtime: leaves the thread in the device's context, as the runtime would.
    /// The program's next CUDA call may rely on that.
    #[inline]
    pub(super) fn make_current(&self, call: Call) {
        if call.is_standard && self.is_runtimes_gpu() {
            process::thread::uncancelled(|| self.plugin.make_current());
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

    /// Does housekeeping that no caller has asked for, unless the driver's context has ended. A failure is only logged.
    pub(super) fn if_usable(&self, work: impl FnOnce(&Self) -> Result<(), Error>) {
        if let Some(_inside) = Gate::RuntimeContext.try_enter().filter(|_| !self.is_lost())
            && let Err(error) = work(self)
        {
            tracing::warn!(%error, device = self.number, "the cache could not do its work");
        }
    }

    pub(super) fn place(&self, address: usize) -> Place {
        Place { address, device: self.number }
    }

    pub(super) fn failure(&self, cause: DriverError) -> Error {
        Error::Driver { device: self.number, cause }
    }
}
