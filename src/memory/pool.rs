//! The freed blocks that a device keeps for its next allocations, in one bin for each size.

use super::table::Block;
use crate::plugin::{ALIGNMENT, MemoryKind};
use process::Lock;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The most different sizes that a pool keeps. It bounds the time of each call.
const MOST_BINS: usize = 1024;

/// Counts the blocks that all pools have been given.
static CLOCK: AtomicU64 = AtomicU64::new(0);

/// A time that is later than the free of every block that is kept now.
pub fn now() -> u64 {
    CLOCK.load(Relaxed)
}

/// The size of the block that serves `bytes`: there are eight sizes to each power of two.
pub fn size_class(bytes: usize) -> Option<usize> {
    bytes.checked_next_multiple_of(((1 << bytes.ilog2()) / 8).max(ALIGNMENT))
}

pub struct Pool {
    /// A forked child goes on using the caches of the host's memory.
    bins: Lock<Bins>,
    /// The most bytes that it is to keep.
    pub limit: AtomicUsize,
    /// The bytes that the driver has allocated in its place since it was last asked what is unused.
    pub missed: AtomicUsize,
}

/// A freed block.
#[derive(Clone, Copy)]
pub struct Cached {
    pub block: &'static Block,
    /// Whether it is device memory that no work can be using, so that the driver may take it back without a wait.
    pub is_idle: bool,
}

#[derive(Default)]
struct Bins {
    /// Sorted by key.
    bins: Vec<Bin>,
    bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    capacity: usize,
    memory: u8,
    is_idle: bool,
}

struct Bin {
    key: Key,
    /// With the time of each free. The oldest goes out first, so stale pointers stay refused longest.
    blocks: VecDeque<(u64, &'static Block)>,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { bins: Lock::default(), limit: limit.into(), missed: AtomicUsize::new(0) }
    }

    pub fn bytes(&self) -> usize {
        self.bins.with(|pool| pool.bytes)
    }

    pub fn has_idle(&self) -> bool {
        self.bins.with(|pool| pool.oldest(true).is_some())
    }

    pub fn take(&self, capacity: usize, memory: MemoryKind) -> Option<&'static Block> {
        let keys = [true, false].map(|is_idle| Key { capacity, memory: memory as u8, is_idle });
        self.bins.with(|pool| keys.into_iter().find_map(|key| Some(pool.pop(pool.search(key).ok()?)?.block)))
    }

    /// Keeps a block and returns the bytes now kept. `None` means that it has too many sizes, or that the host has no
    /// memory to note the block.
    pub fn put(&self, Cached { block, is_idle }: Cached) -> Option<usize> {
        let key = Key { capacity: block.capacity(), memory: block.memory() as u8, is_idle };
        self.bins.with(|pool| {
            let index = pool.search(key).ok().or_else(|| pool.add_bin(key))?;
            pool.bins[index].blocks.try_reserve(1).ok()?;
            pool.bins[index].blocks.push_back((CLOCK.fetch_add(1, Relaxed), block));
            pool.bytes += block.capacity();
            Some(pool.bytes)
        })
    }

    /// The block that has waited longest, while more than `limit` bytes are kept.
    pub fn evict(&self, limit: usize) -> Option<Cached> {
        self.bins.with(|pool| if pool.bytes > limit { pool.pop(pool.oldest(false)?.1) } else { None })
    }

    /// An idle block that was freed before `time`.
    pub fn evict_idle(&self, time: u64) -> Option<Cached> {
        self.bins.with(|pool| pool.pop(pool.oldest(true).filter(|&(freed, _)| freed < time)?.1))
    }
}

impl Bins {
    fn search(&self, key: Key) -> Result<usize, usize> {
        self.bins.binary_search_by_key(&key, |bin| bin.key)
    }

    #[cold]
    fn add_bin(&mut self, key: Key) -> Option<usize> {
        if self.bins.len() == MOST_BINS {
            self.bins.retain(|bin| !bin.blocks.is_empty());
        }
        let index = self.search(key).err().filter(|_| self.bins.len() < MOST_BINS)?;
        self.bins.try_reserve(1).ok()?;
        self.bins.insert(index, Bin { key, blocks: VecDeque::new() });
        Some(index)
    }

    /// The time of the earliest free, and its bin.
    fn oldest(&self, only_idle: bool) -> Option<(u64, usize)> {
        let bins = self.bins.iter().enumerate().filter(|(_, bin)| bin.key.is_idle || !only_idle);
        bins.filter_map(|(index, bin)| Some((bin.blocks.front()?.0, index))).min()
    }

    fn pop(&mut self, bin: usize) -> Option<Cached> {
        let (_, block) = self.bins[bin].blocks.pop_front()?;
        self.bytes -= block.capacity();
        Some(Cached { block, is_idle: self.bins[bin].key.is_idle })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::table;
    use proptest::prelude::*;

    /// A block of a size of its own, far from any real allocation.
    fn block(number: usize, is_idle: bool) -> Cached {
        let base = 0xfe00_0000_0000_0000 + (number << 24);
        Cached { block: table::insert(base, ALIGNMENT * (number + 1), -9, MemoryKind::Device).unwrap(), is_idle }
    }

    #[test]
    fn sizes_that_have_left_take_no_bin_and_too_many_are_turned_away() {
        let pool = Pool::new(usize::MAX);
        for number in 0..3 * MOST_BINS {
            assert!(pool.put(block(number, true)).is_some());
            table::remove(pool.evict(0).unwrap().block);
            assert!(pool.bins.with(|pool| pool.bins.len()) <= MOST_BINS);
        }
        let kept = (0..MOST_BINS + 9).filter_map(|number| pool.put(block(number, true))).count();
        assert_eq!(kept, MOST_BINS);
    }

    #[test]
    fn only_idle_blocks_expire_and_only_those_freed_before() {
        let (pool, [busy, old, new]) = (Pool::new(usize::MAX), [(5000, false), (5001, true), (5002, true)]);
        let [busy, old, new] = [busy, old, new].map(|(number, is_idle)| block(number, is_idle));
        let time = pool.put(busy).and(pool.put(old)).map(|_| now()).unwrap();
        pool.put(new).unwrap();
        let expired = |time| Vec::from_iter(std::iter::from_fn(|| pool.evict_idle(time)).map(|it| it.block.base()));
        assert_eq!([expired(time), expired(u64::MAX)], [[old.block.base()], [new.block.base()]]);
        assert!(!pool.has_idle() && pool.take(busy.block.capacity(), MemoryKind::Device).is_some());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_class_is_its_own_class_and_wastes_an_eighth_at_most(mantissa in 1usize..5000, shift in 0u32..40) {
            let bytes = mantissa << shift;
            let class = size_class(bytes).unwrap();
            prop_assert!(class >= bytes && class - bytes < (bytes / 8).max(ALIGNMENT) && class.is_multiple_of(ALIGNMENT));
            prop_assert_eq!(size_class(class), Some(class));
        }
    }
}
