//! A device's memory below the cache: each call here goes to the plugin.

use super::interceptor::{self, Calls};
use super::table::{self, Block};
use crate::config;
use crate::error::{DriverError, Error, Result};
use crate::memory_info::MemoryInfo;
use crate::plugin::{MemoryKind, Plugin};
use process::{Gate, Inside};
use std::ops::Range;

pub struct DeviceMemory {
    /// The device's number in messages.
    pub number: i32,
    /// The number under which the table records its blocks. It stays when the host's number changes.
    pub key: i32,
    pub plugin: &'static dyn Plugin,
    /// Whether it is the C heap's memory, which has no driver.
    pub is_on_heap: bool,
    /// Whether an OpenMP runtime would allocate these blocks if ompmem were not there.
    pub replaces_runtime: bool,
    /// The fork generation in which its driver was started.
    pub generation: u32,
}

impl DeviceMemory {
    /// Whether its blocks are a driver's, in place of those that an OpenMP runtime would allocate.
    #[inline]
    pub fn is_runtimes_gpu(&self) -> bool {
        !self.is_on_heap && self.replaces_runtime
    }

    /// Whether its driver stayed behind in a parent process.
    #[inline]
    pub fn is_lost_to_fork(&self) -> bool {
        self.generation != process::generation() && !self.is_on_heap
    }

    /// Keeps the runtime from destroying the driver's context while the result lives. `None` if the memory may have
    /// ended with that context already, or is a parent process's.
    pub fn keep_alive(&self) -> Option<Inside> {
        let gate = Gate::RuntimeContext;
        if self.is_on_heap { Some(gate.enter()) } else { gate.try_enter().filter(|_| !self.is_lost_to_fork()) }
    }

    pub fn failure(&self, cause: DriverError) -> Error {
        Error::Driver { device: self.number, cause }
    }

    /// The same for an allocation. If there was no room, the error says how full the device is.
    #[cold]
    pub fn allocation_failure(&self, bytes: usize, memory: MemoryKind, cause: DriverError) -> Error {
        if cause != DriverError::OutOfMemory {
            return self.failure(cause);
        }
        // It is the host that has no room for pinned memory.
        let figures = (memory != MemoryKind::Pinned).then(|| self.info().ok()).flatten();
        Error::OutOfMemory { bytes, device: self.number, memory: figures.filter(|figures| figures.total > 0) }
    }

    pub fn info(&self) -> Result<MemoryInfo> {
        let (mut live, mut cached) = (self.plugin.untabled_bytes(), 0);
        table::for_each(self.key, &mut |block| match block.size() {
            _ if block.memory() == MemoryKind::Pinned => {}
            0 => cached += block.capacity() + block.prefix(),
            size => live += size,
        });
        let (total, free) = (self.plugin.info().memory as usize, self.free_bytes()?);
        Ok(MemoryInfo { total, free: free.unwrap_or(total.saturating_sub(live + cached)), live, cached })
    }

    /// What the driver counts as free. Cached blocks are not.
    pub fn free_bytes(&self) -> Result<Option<usize>> {
        interceptor::as_own_call(|| self.plugin.free_bytes()).map_err(|cause| self.failure(cause))
    }

    /// Intercepts the calls by which other code allocates and frees this memory. Returns whether we see them all.
    pub(super) fn intercept_other_libraries(&self) -> bool {
        if !self.is_on_heap {
            return interceptor::intercept(Calls::OfDrivers);
        }
        // A sanitizer has the heap's functions to itself.
        self.replaces_runtime && !config::get().under_sanitizer && interceptor::intercept(Calls::OfTheHeap)
    }

    /// Allocates a block and enters it in the table, still marked as free.
    pub(super) fn new_block(&self, capacity: usize, memory: MemoryKind) -> Result<&'static Block, DriverError> {
        self.intercept_other_libraries();
        let base = self.in_driver(|| self.plugin.data_alloc(capacity, memory))?;
        table::insert(base, capacity, self.key, memory).ok_or_else(|| {
            // SAFETY: the block was just allocated, and no one has seen it.
            self.in_driver(|| unsafe { self.plugin.data_free(base, memory) }).err().unwrap_or(DriverError::OutOfMemory)
        })
    }

    /// Gives a free block that is in no pool back to the driver. An idle one needs no wait for the device.
    #[inline(never)]
    pub fn release(&self, block: &'static Block, is_idle: bool) -> Result<()> {
        let (base, memory) = (block.base(), block.memory());
        table::remove(block);
        // SAFETY: the block is this plugin's, is free, and is in neither the pool nor the table.
        let free =
            || unsafe { if is_idle { self.plugin.free_idle(base) } else { self.plugin.data_free(base, memory) } };
        self.in_driver(free).map_err(|cause| self.failure(cause))
    }

    /// # Safety
    /// As for [`Plugin::zero`].
    pub(super) unsafe fn zero(&self, ranges: &[Range<usize>]) -> Result<()> {
        // SAFETY: the same contract.
        self.in_driver(|| unsafe { self.plugin.zero(ranges) }).map_err(|cause| self.failure(cause))
    }

    /// Makes calls of the plugin, which are then not taken for those of another library.
    pub fn in_driver<R>(&self, call: impl FnOnce() -> R) -> R {
        if self.is_on_heap { call() } else { interceptor::as_own_call(call) }
    }
}
