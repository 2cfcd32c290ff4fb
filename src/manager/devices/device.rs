//! A numbered device and what the manager keeps for it.

use super::association_table::Associations;
use super::ownership::Ownership;
use crate::error::{DriverError, Error};
use crate::manager::Call;
use crate::memory::{CachingAllocator, DeviceMemory};
use crate::plugin::{Plugin, RuntimeContext};
use ompt::Place;
use process::Once;
use std::ffi::CString;

pub struct ManagedDevice {
    pub number: i32,
    pub plugin: &'static dyn Plugin,
    pub uid: CString,
    pub ownership: Ownership,
    /// The number under which the table records its blocks. The host's own number changes when a runtime gains devices.
    pub key: i32,
    /// The same plugin, if the runtime's own calls of the driver are intercepted.
    pub runtime_context: Option<&'static dyn RuntimeContext>,
    pub cache: CachingAllocator,
    pub associations: Associations,
    /// Done at its first use, which is reported to tools.
    pub initialised: Once<()>,
}

impl ManagedDevice {
    pub fn new(number: i32, plugin: &'static dyn Plugin, ownership: Ownership) -> Self {
        Self::with(number, number, plugin, ownership, None)
    }

    pub fn with(
        number: i32,
        key: i32,
        plugin: &'static dyn Plugin,
        ownership: Ownership,
        runtime_context: Option<&'static dyn RuntimeContext>,
    ) -> Self {
        tracing::info!(number, plugin = plugin.info().plugin, name = plugin.info().name, "device");
        let (is_on_heap, replaces_runtime) = (ownership.is_on_heap(), ownership.runtime().is_some());
        let memory =
            DeviceMemory { number, key, plugin, is_on_heap, replaces_runtime, generation: process::generation() };
        let cache = CachingAllocator::new(memory, runtime_context.is_some());
        let uid = CString::new(plugin.info().uid.as_str()).unwrap_or_default();
        let (associations, initialised) = Default::default();
        Self { number, plugin, uid, ownership, key, runtime_context, cache, associations, initialised }
    }

    /// For a standard routine in drop-in mode: leaves the thread in the device's context, as the runtime would. The
    /// program's next CUDA call may rely on that.
    #[inline]
    pub fn make_current(&self, call: Call) {
        if call.is_standard && self.cache.device.is_runtimes_gpu() {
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
    pub fn is_lost_to_fork(&self) -> bool {
        self.cache.device.is_lost_to_fork()
    }

    /// Whether it has a driver that has been put to work in this process.
    #[inline]
    pub fn has_busy_driver(&self) -> bool {
        !self.ownership.is_on_heap() && self.initialised.get().is_some() && !self.is_lost_to_fork()
    }

    pub fn place(&self, address: usize) -> Place {
        Place { address, device: self.number }
    }

    pub fn failure(&self, cause: DriverError) -> Error {
        self.cache.device.failure(cause)
    }
}
