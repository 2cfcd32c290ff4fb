//! The caching allocator: a device's blocks come from its pool of freed ones, or else from its driver.

use super::allocator::{Allocator, PendingWork, Request};
use super::pool::{Cached, Pool, size_class};
use super::table::Block;
use super::zeroing::PendingZeroes;
use super::{DeviceMemory, expiry, other_processes};
use crate::config::{self, DEFAULT_CACHE_LIMIT};
use crate::error::{DriverError, Result};
use crate::plugin::{ALIGNMENT, MemoryKind};
use once_cell::race::OnceBox;
use process::{AppendList, Finally, thread};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// Where a runtime's blocks come from the cache, it keeps at most the device's memory divided by this,
const DEVICE_MEMORY_DIVISOR: usize = 16;
/// and at most the unused memory divided by this, to leave room for what the driver allocates for itself.
const UNUSED_MEMORY_DIVISOR: usize = 4;
/// The driver is asked what is unused whenever the device's memory divided by this has been allocated anew.
const QUERY_STEP_DIVISOR: usize = 128;
/// A new block below this size may share a page with one of ours. The driver zeroes only pages that were wholly free.
const SHARES_A_PAGE_BELOW: usize = 4 << 20;
/// Where many ranks take turns on the GPU, a block of this size takes longer to zero than to free and allocate.
const SLOW_TO_ZERO_AMONG_RANKS: usize = 128 << 20;
/// With a runtime, `malloc` is the cache of the heap's blocks, and cannot take ours back. We keep only this much, so
/// that a stale pointer is refused for a while.
const HEAP_CACHE_LIMIT: usize = 1 << 20;
/// With this much free, a code object is taken to fit without the blocks that a wrapper holds back.
const ROOM_FOR_CODE: usize = 1 << 30;

/// The caches of the devices that have been used.
static IN_USE: AppendList<&CachingAllocator> = AppendList::new();

type Wrap = fn(&'static CachingAllocator) -> &'static dyn Allocator;
static WRAP: OnceBox<Wrap> = OnceBox::new();

/// From now on, each device's allocations go through the allocator that `wrap` makes around its cache.
pub fn wrap_allocators(wrap: Wrap) {
    WRAP.get_or_init(|| Box::new(wrap));
}

/// The caches of the devices that have a driver, and have been used in this process.
pub fn gpus() -> impl Iterator<Item = &'static CachingAllocator> {
    IN_USE.iter().copied().filter(|cache| !cache.device.is_on_heap && !cache.device.is_lost_to_fork())
}

/// Zeroes all that is still to be zeroed, on every device.
#[inline]
pub fn finish_zeroing() -> Result<()> {
    gpus().try_for_each(|cache| cache.pending_zeroes.finish(&cache.device))
}

pub struct CachingAllocator {
    pub device: DeviceMemory,
    pub pending_zeroes: PendingZeroes,
    /// Whether the runtime's own allocations come from it too.
    is_intercepted: bool,
    pool: Pool,
    /// Whether a freed block or a byte of the plugin's has ever kept a page from the driver.
    has_cached: AtomicBool,
    /// The threads that are moving blocks from the pool to the driver.
    releases: AtomicUsize,
    wrapper: OnceBox<&'static dyn Allocator>,
}

impl Allocator for CachingAllocator {
    #[inline(always)]
    fn allocate(&'static self, request: Request) -> Result<&'static Block> {
        let capacities @ [capacity, _] = self.capacities(request);
        let cached = if capacity <= self.limit() { self.pool.take(capacity, request.memory) } else { None };
        let block = cached.map_or_else(|| self.allocate_new(request, capacities), Ok)?;
        block.set_from_runtime(request.is_from_runtime);
        block.set_needs_zeroes(request.needs_zeroes);
        block.set_size(request.bytes);
        let may_hold_old_bytes = || cached.is_some() || self.device.is_on_heap || self.may_share_our_page(capacity);
        if request.needs_zeroes && may_hold_old_bytes() {
            self.pending_zeroes.zero_new_block(&self.device, block)?;
        }
        Ok(block)
    }

    #[inline(always)]
    fn take_back(&'static self, block: &'static Block, work: PendingWork) -> Option<Result<()>> {
        if block.capacity() >= SLOW_TO_ZERO_AMONG_RANKS && block.needs_zeroes() && config::get().is_packed_with_ranks {
            // Its next allocation leaves no less unused than this one did, and the ranks take turns in a query too.
            _ = self.pool.missed.fetch_update(Relaxed, Relaxed, |it| Some(it.saturating_sub(block.capacity())));
            return None;
        }
        let is_kept = self.would_keep(block) && (work != PendingWork::Wait || self.wait_as_for_free().is_ok());
        if is_kept { Some(self.keep(block, work)) } else { None }
    }
}

/// Allocating and freeing.
impl CachingAllocator {
    pub fn new(device: DeviceMemory, is_intercepted: bool) -> Self {
        let config = config::get();
        let malloc_is_the_cache = device.is_on_heap && device.replaces_runtime && !config.has_cache_limit;
        let pool = Pool::new(config.cache_limit.min(if malloc_is_the_cache { HEAP_CACHE_LIMIT } else { usize::MAX }));
        let (pending_zeroes, has_cached, releases, wrapper) = Default::default();
        Self { device, pending_zeroes, is_intercepted, pool, has_cached, releases, wrapper }
    }

    /// Call it at the device's first use. From then on, whoever needs memory can get this cache's.
    pub fn start(&'static self) {
        IN_USE.insert(self, |listed, new| std::ptr::eq(*listed, *new));
        if !self.device.is_on_heap {
            self.device.intercept_other_libraries();
        }
    }

    /// The allocator that is wrapped around this one, if any is to be.
    #[inline(always)]
    pub fn wrapper(&'static self) -> Option<&'static dyn Allocator> {
        WRAP.get().map(|wrap| *self.wrapper.get_or_init(|| Box::new(wrap(self))))
    }

    /// [`Allocator::allocate`] of the wrapper, or else of this. The manager calls this and the next.
    #[inline(always)]
    pub fn outer_allocate(&'static self, request: Request) -> Result<&'static Block> {
        if let Some(wrapper) = self.wrapper() { wrapper.allocate(request) } else { self.allocate(request) }
    }

    #[inline(always)]
    pub fn outer_take_back(&'static self, block: &'static Block, work: PendingWork) -> Option<Result<()>> {
        if let Some(wrapper) = self.wrapper() { wrapper.take_back(block, work) } else { self.take_back(block, work) }
    }

    #[inline]
    fn limit(&self) -> usize {
        self.pool.limit.load(Relaxed)
    }

    /// The capacity of the block to look for, and the least that will do if there is no room for that.
    #[inline(always)]
    fn capacities(&self, Request { bytes, is_from_runtime, .. }: Request) -> [usize; 2] {
        if is_from_runtime || self.device.is_runtimes_gpu() {
            return [bytes.next_multiple_of(self.device.plugin.granule()); 2];
        }
        let exact = if config::get().under_sanitizer { bytes } else { bytes.next_multiple_of(ALIGNMENT) };
        [size_class(bytes).filter(|&class| class <= self.limit()).unwrap_or(exact), exact]
    }

    /// If the device is full, it tries again without this process's caches, and then without those of the others.
    #[inline(never)]
    fn allocate_new(&'static self, request: Request, [capacity, least]: [usize; 2]) -> Result<&'static Block> {
        let Request { bytes, memory, .. } = request;
        let is_full = |block: &Result<_, _>| matches!(block, Err(DriverError::OutOfMemory));
        let mut block = self.device.new_block(capacity, memory);
        if is_full(&block) {
            self.make_room(memory)?;
            block = self.device.new_block(least, memory);
        }
        if is_full(&block) && !self.device.is_on_heap {
            other_processes::ask_for_memory();
            block = self.device.new_block(least, memory);
        }
        let block = block.map_err(|cause| self.device.allocation_failure(bytes, memory, cause))?;
        self.fit_limit(block.capacity());
        Ok(block)
    }

    /// Whether a new block of the driver's may lie in a page that would be new too if the cache had not kept it.
    pub(super) fn may_share_our_page(&self, bytes: usize) -> bool {
        bytes < SHARES_A_PAGE_BELOW && self.has_cached.load(Relaxed)
    }

    /// Sizes the cache by the device and by how full it is, now that `added` more bytes are allocated.
    fn fit_limit(&self, added: usize) {
        if !self.is_intercepted || config::get().has_cache_limit || self.device.is_on_heap {
            return;
        }
        let all = self.device.plugin.info().memory as usize;
        if self.pool.missed.fetch_add(added, Relaxed).saturating_add(added) < all / QUERY_STEP_DIVISOR {
            return;
        }
        self.pool.missed.store(0, Relaxed);
        if let Ok(Some(free)) = self.device.free_bytes() {
            let limit = (all / DEVICE_MEMORY_DIVISOR)
                .max(DEFAULT_CACHE_LIMIT)
                .min((free + self.pool.bytes()) / UNUSED_MEMORY_DIVISOR);
            self.pool.limit.store(limit, Relaxed);
            if let Err(error) = self.shrink_pool(limit) {
                tracing::warn!(%error, "a cached block was not freed");
            }
        }
    }

    /// Whether the cache can hold this block, and a later allocation could ask for its size.
    #[inline(always)]
    fn would_keep(&self, block: &Block) -> bool {
        let (device, capacity) = (&self.device, block.capacity());
        let is_reusable = block.is_from_runtime() || device.is_runtimes_gpu() || size_class(capacity) == Some(capacity);
        if capacity > self.limit() || !is_reusable {
            return false;
        }
        // Without ompmem, other libraries would have the memory. So they must be able to get it back.
        device.is_on_heap || device.intercept_other_libraries() || !device.is_runtimes_gpu()
    }

    /// Waits for the work that the driver's free would wait for.
    pub fn wait_as_for_free(&self) -> Result<(), DriverError> {
        self.has_cached.store(true, Relaxed);
        self.device.in_driver(|| self.device.plugin.wait_as_for_free())
    }

    #[inline(always)]
    fn keep(&self, block: &'static Block, work: PendingWork) -> Result<()> {
        let is_idle = work != PendingWork::Ignore && block.memory() == MemoryKind::Device;
        let limit = self.limit();
        self.has_cached.store(true, Relaxed);
        let Some(kept) = self.pool.put(Cached { block, is_idle }) else { return self.device.release(block, is_idle) };
        if is_idle && !self.device.is_on_heap && !expiry::start(&EXPIRING) {
            return self.release_idle(u64::MAX);
        }
        if kept > limit { self.shrink_pool(limit).map(drop) } else { Ok(()) }
    }
}

static EXPIRING: expiry::Caches = expiry::Caches {
    has_idle_blocks: || gpus().any(CachingAllocator::has_idle_blocks),
    release_before: |time| gpus().for_each(|cache| cache.if_usable(|cache| cache.expire(time))),
};

/// Giving memory back to the driver.
impl CachingAllocator {
    /// Does housekeeping that no caller has asked for, unless the driver's context has ended. A failure is only logged.
    pub fn if_usable<R>(&'static self, work: impl FnOnce(&'static Self) -> Result<R>) {
        if let Some(_alive) = self.device.keep_alive()
            && let Err(error) = work(self)
        {
            tracing::warn!(%error, device = self.device.number, "the cache could not do its work");
        }
    }

    /// Empties this cache and, for memory on the host, the other caches that draw on that.
    #[cold]
    fn make_room(&'static self, memory: MemoryKind) -> Result<()> {
        self.release_all()?;
        if self.device.is_on_heap || memory != MemoryKind::Device {
            IN_USE.iter().filter(|it| it.device.is_on_heap).try_for_each(|it| it.release_all().map(drop))?;
        }
        Ok(())
    }

    /// Empties the cache before a code object is loaded. A wrapper keeps what it holds back if there is room.
    pub fn make_room_for_code(&'static self) -> Result<usize> {
        let has_room = || !self.device.is_on_heap && self.device.free_bytes().is_ok_and(|it| it > Some(ROOM_FOR_CODE));
        if self.wrapper.get().is_some() && has_room() { self.shrink_pool(0) } else { self.release_all() }
    }

    /// Empties the cache and its wrapper, and returns the bytes that the driver has got back.
    pub fn release_all(&'static self) -> Result<usize> {
        let (cached, held) = (self.shrink_pool(0)?, self.release_held_by_wrapper());
        self.shrink_pool(0)?;
        self.finish_releasing().map(|()| cached + held)
    }

    /// The same for the blocks whose free waits for no kernel.
    pub(super) fn release_all_idle(&'static self) -> Result<()> {
        self.release_held_by_wrapper();
        self.release_idle(u64::MAX).and_then(|()| self.finish_releasing())
    }

    /// It makes no wrapper, because the heap may be full.
    fn release_held_by_wrapper(&self) -> usize {
        self.wrapper.get().map_or(0, |wrapper| wrapper.release_held())
    }

    pub(super) fn has_idle_blocks(&self) -> bool {
        self.pool.has_idle()
    }

    fn expire(&self, time: u64) -> Result<()> {
        let had_blocks = self.has_idle_blocks();
        self.release_idle(time)?;
        if had_blocks && !self.has_idle_blocks() { self.trim_plugin() } else { Ok(()) }
    }

    fn finish_releasing(&self) -> Result<()> {
        if self.device.is_on_heap {
            return Ok(());
        }
        // Another thread may have taken blocks out of the pool that the driver has yet to get.
        thread::wait_until(Duration::MAX, || self.releases.load(SeqCst) == 0);
        self.trim_plugin()
    }

    fn trim_plugin(&self) -> Result<()> {
        if !self.has_cached.load(Relaxed) {
            return Ok(());
        }
        self.device.in_driver(|| self.device.plugin.trim()).map_err(|cause| self.device.failure(cause))
    }

    fn shrink_pool(&self, limit: usize) -> Result<usize> {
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
        while let Some(Cached { block, is_idle }) = next() {
            released += block.capacity();
            self.device.release(block, is_idle)?;
        }
        Ok(released)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugin::{self, CommandQueue, DeviceInfo, DeviceTime, Fill, Located, Plugin, Transfer};

    /// A device that has room only from the third try on, as if another process had just emptied its cache by itself.
    #[derive(Default)]
    struct FullTwice(DeviceInfo, AtomicUsize);

    const FAR_AWAY: usize = 0xfd00_0000_0000_0000;

    impl Plugin for FullTwice {
        fn info(&self) -> &DeviceInfo {
            &self.0
        }
        fn data_alloc(&self, _: usize, _: MemoryKind) -> plugin::Result<usize> {
            if self.1.fetch_add(1, SeqCst) < 2 { Err(DriverError::OutOfMemory) } else { Ok(FAR_AWAY) }
        }
        unsafe fn data_free(&self, _: usize, _: MemoryKind) -> plugin::Result<()> {
            unreachable!()
        }
        fn locate(&self, _: usize) -> Option<Located> {
            None
        }
        unsafe fn data_fill(&self, _: &Fill) -> plugin::Result<DeviceTime> {
            unreachable!()
        }
        unsafe fn data_copy(&self, _: &Transfer, _: bool) -> plugin::Result<DeviceTime> {
            unreachable!()
        }
        fn with_queue(&self, _: &mut dyn FnMut(&mut dyn CommandQueue) -> plugin::Result<()>) -> plugin::Result<()> {
            unreachable!()
        }
    }

    #[test]
    fn an_allocation_is_repeated_though_no_process_has_a_cache_any_more() {
        let (plugin, generation) = (Box::leak(Box::<FullTwice>::default()), process::generation());
        let device =
            DeviceMemory { number: 0, key: -8, plugin, is_on_heap: false, replaces_runtime: false, generation };
        let cache = Box::leak(Box::new(CachingAllocator::new(device, false)));
        let request = Request { bytes: 64, memory: MemoryKind::Device, is_from_runtime: false, needs_zeroes: false };
        assert_eq!(cache.allocate(request).map(Block::base), Ok(FAR_AWAY));
    }
}
