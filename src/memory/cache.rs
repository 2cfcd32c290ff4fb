//! The caching allocator: a device's blocks come from its pool of freed ones, or else from its driver.
//!
//! In front of an OpenMP runtime, a program must not be able to tell that it is there:
//!
//! - A block on a GPU has the size that was asked for, so the driver's bounds and its use of memory are as they are alone.
//! - A free waits wherever the runtime's would, before the block can be given out again.
//! - A block that may hold old bytes is [zeroed](super::zeroing).
//! - [Other libraries](super::other_libraries) and [other processes](super::other_processes) that need the memory get
//!   it, and blocks that are not used again [expire](super::expiry).

use super::other_libraries::{self, Calls};
use super::pool::{Cached, size_class};
use super::table::{self, Record};
use super::{ManagedDevice, expiry, other_processes};
use crate::config::{self, DEFAULT_CACHE_LIMIT};
use crate::error::{DriverError, Error, Result};
use crate::memory_info::MemoryInfo;
use crate::plugin::MemoryKind;
use process::{Finally, thread};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

/// Where a runtime's blocks come from the cache, it keeps at most this part of the device,
const PART_OF_ALL: usize = 16;
/// and this part of what is not in use, as room for what the driver allocates for itself.
const PART_OF_UNUSED: usize = 4;
/// The driver is asked what is unused whenever this part of the device has been allocated anew.
const PART_BETWEEN_LOOKS: usize = 128;
/// A new block below this size may share a page with one of ours. The driver zeroes only pages that were wholly free.
const SHARES_A_PAGE_BELOW: usize = 4 << 20;

/// A block that has just been allocated.
pub(super) struct Taken {
    pub block: &'static Record,
    /// Whether it may hold old bytes where the runtime's own allocation would be zero.
    pub is_dirty: bool,
}

impl ManagedDevice {
    #[inline]
    fn cache_limit(&self) -> usize {
        self.pool.limit.load(Relaxed)
    }

    /// Whether its blocks are a driver's, in place of those that an OpenMP runtime would allocate.
    #[inline]
    pub(super) fn is_runtimes_gpu(&self) -> bool {
        !self.ownership.is_on_heap() && self.ownership.runtime().is_some()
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
        capacities: [usize; 2],
        memory: MemoryKind,
        is_runtimes: bool,
    ) -> Result<Taken> {
        let capacity = capacities[0];
        let taken = match (capacity <= self.cache_limit()).then(|| self.pool.take(capacity, memory)).flatten() {
            Some(block) => Taken { block, is_dirty: true },
            None => self.take_new(bytes, capacities, memory)?,
        };
        taken.block.set_runtimes(is_runtimes);
        taken.block.set_size(bytes);
        Ok(taken)
    }

    #[inline(never)]
    fn take_new(&self, bytes: usize, [capacity, least]: [usize; 2], memory: MemoryKind) -> Result<Taken> {
        let is_full = |block: &Result<_, _>| matches!(block, Err(DriverError::OutOfMemory));
        let mut block = self.new_block(capacity, memory);
        if is_full(&block) {
            self.make_room(memory)?;
            block = self.new_block(least, memory);
        }
        if is_full(&block) && !self.ownership.is_on_heap() && other_processes::ask_for_memory() {
            block = self.new_block(least, memory);
        }
        let block = block.map_err(|cause| self.allocation_failure(bytes, memory, cause))?;
        Ok(Taken { block, is_dirty: self.ownership.is_on_heap() || self.may_share_our_page(capacity) })
    }

    /// Whether a new block of the driver's may lie in a page that would be new too if the cache had not kept it.
    pub(super) fn may_share_our_page(&self, bytes: usize) -> bool {
        bytes < SHARES_A_PAGE_BELOW && self.has_cached.load(Relaxed)
    }

    #[cold]
    pub(super) fn allocation_failure(&self, bytes: usize, memory: MemoryKind, cause: DriverError) -> Error {
        if cause != DriverError::OutOfMemory {
            return self.failure(cause);
        }
        // It is the host that has no room for pinned memory.
        let figures = (memory != MemoryKind::Pinned).then(|| self.memory_info().ok()).flatten();
        Error::OutOfMemory { bytes, device: self.number, memory: figures.filter(|figures| figures.total > 0) }
    }

    pub(super) fn memory_info(&self) -> Result<MemoryInfo> {
        let (mut live, mut cached) = (self.plugin.untabled_bytes(), 0);
        table::for_each(self.key, &mut |block| match block.size() {
            _ if block.memory() == MemoryKind::Pinned => {}
            0 => cached += block.capacity() + block.lead(),
            size => live += size,
        });
        let (total, free) = (self.plugin.info().memory as usize, self.free_bytes()?);
        Ok(MemoryInfo { total, free: free.unwrap_or(total.saturating_sub(live + cached)), live, cached })
    }

    /// What the driver counts as free, which the cache is not.
    pub(super) fn free_bytes(&self) -> Result<Option<usize>> {
        other_libraries::as_own_call(|| self.plugin.free_bytes()).map_err(|cause| self.failure(cause))
    }

    /// Sizes the cache by the device and by how full it is, now that `fresh` more bytes are allocated.
    fn fit_cache(&self, fresh: usize) {
        if self.guest.is_none() || config::get().has_cache_limit || self.ownership.is_on_heap() {
            return;
        }
        let all = self.plugin.info().memory as usize;
        let (before, step) = (self.pool.missed.fetch_add(fresh, Relaxed), (all / PART_BETWEEN_LOOKS).max(1));
        if before / step != before.wrapping_add(fresh) / step
            && let Ok(Some(free)) = self.free_bytes()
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

    fn new_block(&self, capacity: usize, memory: MemoryKind) -> Result<&'static Record, DriverError> {
        self.intercept_other_libraries();
        let base = self.in_driver(|| self.plugin.data_alloc(capacity, memory))?;
        self.fit_cache(capacity);
        table::insert(base, capacity, self.key, memory).ok_or_else(|| {
            // SAFETY: the block was just allocated, and no one has seen it.
            self.in_driver(|| unsafe { self.plugin.data_free(base, memory) }).err().unwrap_or(DriverError::OutOfMemory)
        })
    }

    /// Has the calls by which other code allocates and frees this device's memory come to us. Returns whether all do.
    pub(super) fn intercept_other_libraries(&self) -> bool {
        if !self.ownership.is_on_heap() {
            return other_libraries::intercept(Calls::OfDrivers);
        }
        // A memory checker has the heap's functions to itself.
        self.ownership.runtime().is_some()
            && !config::get().under_sanitizer
            && other_libraries::intercept(Calls::OfTheHeap)
    }

    /// Whether the cache can hold this block, and a later allocation could ask for its size.
    #[inline(always)]
    fn would_keep(&self, block: &Record) -> bool {
        let capacity = block.capacity();
        let is_asked_for = block.is_runtimes() || self.is_runtimes_gpu() || size_class(capacity) == Some(capacity);
        if capacity > self.cache_limit() || !is_asked_for {
            return false;
        }
        // Alone, other libraries would have the memory. So they must be able to get it back.
        self.ownership.is_on_heap() || self.intercept_other_libraries() || !self.is_runtimes_gpu()
    }

    /// Caches or frees a block that no work is using.
    #[inline(always)]
    pub(super) fn put_block(&self, block: &'static Record) -> Result<()> {
        if self.would_keep(block) { self.keep(block, true) } else { self.release(Cached { block, is_idle: false }) }
    }

    /// Caches a block that work may still be using, unless that returns `None`. The block is then still to be freed.
    ///
    /// With `waits`, that work is waited for, as the runtime's free would. Without, the runtime would keep the block
    /// for the next allocation of its size, and so does the cache.
    pub(super) fn put_block_in_use(&self, block: &'static Record, waits: bool) -> Option<Result<()>> {
        (self.would_keep(block) && (!waits || self.wait_as_for_free().is_ok())).then(|| self.keep(block, waits))
    }

    pub(super) fn wait_as_for_free(&self) -> Result<(), DriverError> {
        self.has_cached.store(true, Relaxed);
        self.in_driver(|| self.plugin.wait_as_for_free())
    }

    #[inline(always)]
    fn keep(&self, block: &'static Record, is_unused: bool) -> Result<()> {
        let is_idle = is_unused && block.memory() == MemoryKind::Device;
        let (cached, limit) = (Cached { block, is_idle }, self.cache_limit());
        self.has_cached.store(true, Relaxed);
        let Some(kept) = self.pool.put(cached) else { return self.release(cached) };
        if is_idle && !self.ownership.is_on_heap() && !expiry::start() {
            return self.release_idle(u64::MAX);
        }
        if kept > limit { self.shrink_pool(limit).map(drop) } else { Ok(()) }
    }

    /// Empties the checker's quarantine and the cache, and returns the bytes that the driver has got back.
    pub(super) fn give_back(&self) -> Result<usize> {
        let (cached, held) = (self.shrink_pool(0)?, self.empty_quarantine());
        self.shrink_pool(0)?;
        self.finish_giving_back().map(|()| cached + held)
    }

    /// The same for the blocks whose free waits for no kernel.
    pub(super) fn give_back_idle(&self) -> Result<()> {
        self.empty_quarantine();
        self.release_idle(u64::MAX).and_then(|()| self.finish_giving_back())
    }

    fn finish_giving_back(&self) -> Result<()> {
        if self.ownership.is_on_heap() {
            return Ok(());
        }
        // Another thread may have taken blocks out of the pool that the driver has yet to get.
        thread::wait_until(Duration::MAX, || self.releases.load(SeqCst) == 0);
        self.trim_plugin()
    }

    pub(super) fn trim_plugin(&self) -> Result<()> {
        if !self.has_cached.load(Relaxed) {
            return Ok(());
        }
        self.in_driver(|| self.plugin.trim()).map_err(|cause| self.failure(cause))
    }

    pub(super) fn shrink_pool(&self, limit: usize) -> Result<usize> {
        self.release_each(|| self.pool.evict(limit))
    }

    /// Frees the idle blocks that have been cached since before `time`.
    pub(super) fn release_idle(&self, time: u64) -> Result<()> {
        self.release_each(|| self.pool.evict_idle(time)).map(drop)
    }

    fn release_each(&self, next: impl Fn() -> Option<Cached>) -> Result<usize> {
        self.releases.fetch_add(1, SeqCst);
        let _done = Finally(|| _ = self.releases.fetch_sub(1, SeqCst));
        let mut released = 0;
        while let Some(cached) = next() {
            released += cached.block.capacity();
            self.release(cached)?;
        }
        Ok(released)
    }

    #[inline(never)]
    pub(super) fn release(&self, Cached { block, is_idle }: Cached) -> Result<()> {
        let (base, memory) = (block.base(), block.memory());
        table::remove(block);
        // SAFETY: the block is this plugin's, is free, and is in neither the pool nor the table.
        let free =
            || unsafe { if is_idle { self.plugin.free_idle(base) } else { self.plugin.data_free(base, memory) } };
        self.in_driver(free).map_err(|cause| self.failure(cause))
    }

    pub(super) fn in_driver<R>(&self, call: impl FnOnce() -> R) -> R {
        if self.ownership.is_on_heap() { call() } else { other_libraries::as_own_call(call) }
    }
}
