//! Where a device's blocks come from and go to: its pool, or else its driver.

use super::ManagedDevice;
use super::pool::size_class;
use super::table::{self, Record};
use crate::config::{self, DEFAULT_CACHE_LIMIT};
use crate::error::{DriverError, Error, Result};
use crate::plugin::MemoryKind;
use crate::usage::{self, MemoryInfo};
use process::Gate;
use process::thread::uncancelled;
use std::sync::atomic::Ordering::Relaxed;

/// Where a runtime's blocks come from the cache, it keeps at most this part of the device,
const PART_OF_ALL: usize = 16;
/// and this part of what is not in use. Other libraries and processes cannot ask for it back.
const PART_OF_UNUSED: usize = 4;
/// The driver is asked what is unused whenever this part of the device has been allocated anew.
const PART_BETWEEN_LOOKS: usize = 128;

impl ManagedDevice {
    #[inline]
    fn cache_limit(&self) -> usize {
        self.pool.limit.load(Relaxed)
    }

    /// The size of the cached block that would serve a routine's `bytes`, if the cache can hold one.
    #[inline]
    pub(super) fn cached_size(&self, bytes: usize) -> Option<usize> {
        size_class(bytes).filter(|&class| class <= self.cache_limit())
    }

    /// A block for `bytes`, of the first capacity or, if there is no room for that, of the second.
    #[inline]
    pub(super) fn take_record(
        &self,
        bytes: usize,
        [capacity, least]: [usize; 2],
        memory: MemoryKind,
        is_runtimes: bool,
    ) -> Result<&'static Record> {
        let block = match (capacity <= self.cache_limit()).then(|| self.pool.take(capacity, memory)).flatten() {
            Some(block) => Ok(block),
            None => match self.new_block(capacity, memory) {
                Err(DriverError::OutOfMemory) => {
                    self.make_room(memory)?;
                    self.new_block(least, memory)
                }
                other => other,
            },
        };
        let block = block.map_err(|cause| self.allocation_failure(bytes, memory, cause))?;
        block.set_runtimes(is_runtimes);
        block.set_size(bytes);
        Ok(block)
    }

    #[cold]
    pub(super) fn allocation_failure(&self, bytes: usize, memory: MemoryKind, cause: DriverError) -> Error {
        if cause != DriverError::OutOfMemory {
            return self.failure(cause);
        }
        // It is the host that has no room for pinned memory.
        let figures = (memory != MemoryKind::Pinned).then(|| self.memory_info().ok()).flatten();
        usage::note_shortage(bytes, self.number, figures.filter(|figures| figures.total > 0));
        Error::OutOfMemory { bytes, device: self.number }
    }

    pub(super) fn memory_info(&self) -> Result<MemoryInfo> {
        let (mut live, mut cached) = (self.plugin.untabled_bytes(), 0);
        table::for_each(self.key, &mut |block| match block.size() {
            _ if block.memory() == MemoryKind::Pinned => {}
            0 => cached += block.capacity() + block.lead(),
            size => live += size,
        });
        let total = self.plugin.info().memory as usize;
        let free = uncancelled(|| self.plugin.free_bytes()).map_err(|cause| self.failure(cause))?;
        Ok(MemoryInfo { total, free: free.unwrap_or(total.saturating_sub(live + cached)), live, cached })
    }

    /// Sizes the cache by the device and by how full it is, now that `fresh` more bytes are allocated.
    fn fit_cache(&self, fresh: usize) {
        let Some(guest) = self.guest.filter(|_| !config::get().has_cache_limit && !self.ownership.is_on_heap()) else {
            return;
        };
        // The guest is reached directly here, so nothing else keeps its context from ending meanwhile.
        let Some(_inside) = Gate::Context.try_enter() else { return };
        let all = guest.info().memory as usize;
        let (before, step) = (self.pool.missed.fetch_add(fresh, Relaxed), (all / PART_BETWEEN_LOOKS).max(1));
        if before / step != before.wrapping_add(fresh) / step
            && let Ok(Some(free)) = guest.free_bytes()
        {
            let limit = (all / PART_OF_ALL).max(DEFAULT_CACHE_LIMIT).min((free + self.pool.bytes()) / PART_OF_UNUSED);
            self.pool.limit.store(limit, Relaxed);
            if let Err(error) = self.shrink_pool(limit) {
                tracing::warn!(%error, "a cached block was not freed");
            }
        }
    }

    /// Empties this device's cache and, for memory on the host, those of the others that draw on it.
    #[cold]
    fn make_room(&self, memory: MemoryKind) -> Result<()> {
        self.give_back()?;
        if self.ownership.is_on_heap() || memory != MemoryKind::Device {
            let roster = super::roster()?;
            for other in roster.matched_devices().chain([roster.host()]).filter(|other| other.ownership.is_on_heap()) {
                other.give_back()?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn new_block(&self, capacity: usize, memory: MemoryKind) -> Result<&'static Record, DriverError> {
        let base = self.in_driver(|| self.plugin.data_alloc(capacity, memory))?;
        self.fit_cache(capacity);
        table::insert(base, capacity, self.key, memory).ok_or_else(|| {
            // SAFETY: the block was just allocated, and no one has seen it.
            self.in_driver(|| unsafe { self.plugin.data_free(base, memory) }).err().unwrap_or(DriverError::OutOfMemory)
        })
    }

    /// Whether the cache can hold this block, and a later allocation could ask for its size.
    #[inline(always)]
    pub(super) fn would_keep(&self, block: &Record) -> bool {
        let capacity = block.capacity();
        capacity <= self.cache_limit() && (block.is_runtimes() || size_class(capacity) == Some(capacity))
    }

    #[inline(always)]
    pub(super) fn put_block(&self, block: &'static Record) -> Result<()> {
        let limit = self.cache_limit();
        match self.would_keep(block).then(|| self.pool.put(block)).flatten() {
            None => self.release(block),
            Some(kept) if kept > limit => self.shrink_pool(limit).map(drop),
            Some(_) => Ok(()),
        }
    }

    /// Empties the checker's quarantine and the cache, and returns the bytes that the driver has got back.
    pub(super) fn give_back(&self) -> Result<usize> {
        let (cached, held) = (self.shrink_pool(0)?, self.empty_quarantine());
        self.shrink_pool(0).map(|_| cached + held)
    }

    pub(super) fn shrink_pool(&self, limit: usize) -> Result<usize> {
        let mut released = 0;
        while let Some(block) = self.pool.evict(limit) {
            released += block.capacity();
            self.release(block)?;
        }
        Ok(released)
    }

    #[inline(never)]
    fn release(&self, block: &'static Record) -> Result<()> {
        let (base, memory) = (block.base(), block.memory());
        table::remove(block);
        // SAFETY: the block is this plugin's, is free, and is in neither the pool nor the table.
        self.in_driver(|| unsafe { self.plugin.data_free(base, memory) }).map_err(|cause| self.failure(cause))
    }

    /// A driver may reach a cancellation point; the heap does not.
    fn in_driver<R>(&self, call: impl FnOnce() -> R) -> R {
        if self.ownership.is_on_heap() { call() } else { uncancelled(call) }
    }
}
