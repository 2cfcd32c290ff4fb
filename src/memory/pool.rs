//! Freed blocks that a device keeps for its next allocations.

use super::table::Record;
use crate::plugin::{ALIGNMENT, MemoryKind};
use process::Lock;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The most different sizes that a pool keeps. It bounds the time of each call.
const MOST_SHELVES: usize = 1024;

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
    shelves: Lock<Shelves>,
    /// The most bytes that it is to keep.
    pub limit: AtomicUsize,
    /// The bytes that it could not supply, all told.
    pub missed: AtomicUsize,
}

/// A freed block.
#[derive(Clone, Copy)]
pub struct Cached {
    pub block: &'static Record,
    /// Whether it is device memory that no work can be using, so that the driver may take it back without a wait.
    pub is_idle: bool,
}

#[derive(Default)]
struct Shelves {
    /// Sorted by key.
    shelves: Vec<Shelf>,
    bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    capacity: usize,
    memory: u8,
    is_idle: bool,
}

struct Shelf {
    key: Key,
    /// With the time of each free. The oldest goes out first, so stale pointers stay refused longest.
    blocks: VecDeque<(u64, &'static Record)>,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { shelves: Lock::default(), limit: limit.into(), missed: AtomicUsize::new(0) }
    }

    pub fn bytes(&self) -> usize {
        self.shelves.with(|pool| pool.bytes)
    }

    pub fn has_idle(&self) -> bool {
        self.shelves.with(|pool| pool.oldest(true).is_some())
    }

    pub fn take(&self, capacity: usize, memory: MemoryKind) -> Option<&'static Record> {
        let keys = [true, false].map(|is_idle| Key { capacity, memory: memory as u8, is_idle });
        self.shelves.with(|pool| keys.into_iter().find_map(|key| Some(pool.pop(pool.search(key).ok()?)?.block)))
    }

    /// Keeps a block and returns the bytes now kept. `None` means that it has too many sizes, or that the host has no
    /// memory to note the block.
    pub fn put(&self, Cached { block, is_idle }: Cached) -> Option<usize> {
        let key = Key { capacity: block.capacity(), memory: block.memory() as u8, is_idle };
        self.shelves.with(|pool| {
            let index = pool.search(key).ok().or_else(|| pool.add_shelf(key))?;
            pool.shelves[index].blocks.try_reserve(1).ok()?;
            pool.shelves[index].blocks.push_back((CLOCK.fetch_add(1, Relaxed), block));
            pool.bytes += block.capacity();
            Some(pool.bytes)
        })
    }

    /// The block that has waited longest, while more than `limit` bytes are kept.
    pub fn evict(&self, limit: usize) -> Option<Cached> {
        self.shelves.with(|pool| if pool.bytes > limit { pool.pop(pool.oldest(false)?.1) } else { None })
    }

    /// An idle block that was freed before `time`.
    pub fn evict_idle(&self, time: u64) -> Option<Cached> {
        self.shelves.with(|pool| pool.pop(pool.oldest(true).filter(|&(freed, _)| freed < time)?.1))
    }
}

impl Shelves {
    fn search(&self, key: Key) -> Result<usize, usize> {
        self.shelves.binary_search_by_key(&key, |shelf| shelf.key)
    }

    #[cold]
    fn add_shelf(&mut self, key: Key) -> Option<usize> {
        if self.shelves.len() == MOST_SHELVES {
            self.shelves.retain(|shelf| !shelf.blocks.is_empty());
        }
        let index = self.search(key).err().filter(|_| self.shelves.len() < MOST_SHELVES)?;
        self.shelves.try_reserve(1).ok()?;
        self.shelves.insert(index, Shelf { key, blocks: VecDeque::new() });
        Some(index)
    }

    /// The time of the earliest free, and its shelf.
    fn oldest(&self, only_idle: bool) -> Option<(u64, usize)> {
        let shelves = self.shelves.iter().enumerate().filter(|(_, shelf)| shelf.key.is_idle || !only_idle);
        shelves.filter_map(|(index, shelf)| Some((shelf.blocks.front()?.0, index))).min()
    }

    fn pop(&mut self, shelf: usize) -> Option<Cached> {
        let (_, block) = self.shelves[shelf].blocks.pop_front()?;
        self.bytes -= block.capacity();
        Some(Cached { block, is_idle: self.shelves[shelf].key.is_idle })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manager::table;
    use proptest::prelude::*;

    /// A block of a size of its own, far from any real allocation.
    fn block(number: usize, is_idle: bool) -> Cached {
        let base = 0xfe00_0000_0000_0000 + (number << 24);
        Cached { block: table::insert(base, ALIGNMENT * (number + 1), -9, MemoryKind::Device).unwrap(), is_idle }
    }

    #[test]
    fn sizes_that_have_left_take_no_shelf_and_too_many_are_turned_away() {
        let pool = Pool::new(usize::MAX);
        for number in 0..3 * MOST_SHELVES {
            assert!(pool.put(block(number, true)).is_some());
            table::remove(pool.evict(0).unwrap().block);
            assert!(pool.shelves.with(|pool| pool.shelves.len()) <= MOST_SHELVES);
        }
        let kept = (0..MOST_SHELVES + 9).filter_map(|number| pool.put(block(number, true))).count();
        assert_eq!(kept, MOST_SHELVES);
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
