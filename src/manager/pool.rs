//! Freed blocks that a device keeps for its next allocations.

use super::table::Record;
use crate::plugin::{ALIGNMENT, MemoryKind};
use process::Lock;
use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;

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

#[derive(Default)]
struct Shelves {
    /// Sorted by key.
    shelves: Vec<Shelf>,
    bytes: usize,
    clock: u64,
}

struct Shelf {
    key: (usize, u8),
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

    pub fn take(&self, capacity: usize, memory: MemoryKind) -> Option<&'static Record> {
        self.shelves.with(|pool| pool.pop(pool.search((capacity, memory as u8)).ok()?))
    }

    /// Keeps a block and returns the bytes now kept, or `None` if the host has no memory to note it.
    pub fn put(&self, block: &'static Record) -> Option<usize> {
        let key = (block.capacity(), block.memory() as u8);
        self.shelves.with(|pool| {
            let index = match pool.search(key) {
                Ok(index) => index,
                Err(index) => {
                    pool.shelves.try_reserve(1).ok()?;
                    pool.shelves.insert(index, Shelf { key, blocks: VecDeque::new() });
                    index
                }
            };
            pool.shelves[index].blocks.try_reserve(1).ok()?;
            pool.shelves[index].blocks.push_back((pool.clock, block));
            pool.clock += 1;
            pool.bytes += block.capacity();
            Some(pool.bytes)
        })
    }

    /// The block that has waited longest, while more than `limit` bytes are kept.
    pub fn evict(&self, limit: usize) -> Option<&'static Record> {
        self.shelves.with(|pool| {
            let ages =
                pool.shelves.iter().enumerate().filter_map(|(index, shelf)| Some((shelf.blocks.front()?.0, index)));
            let (_, oldest) = ages.min().filter(|_| pool.bytes > limit)?;
            pool.pop(oldest)
        })
    }
}

impl Shelves {
    fn search(&self, key: (usize, u8)) -> Result<usize, usize> {
        self.shelves.binary_search_by_key(&key, |shelf| shelf.key)
    }

    fn pop(&mut self, shelf: usize) -> Option<&'static Record> {
        let (_, block) = self.shelves[shelf].blocks.pop_front()?;
        self.bytes -= block.capacity();
        Some(block)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_class_is_its_own_class_and_wastes_an_eighth_at_most(mantissa in 1usize..5000, shift in 0u32..40) {
            let bytes = mantissa << shift;
            let class = size_class(bytes).unwrap();
            prop_assert!(class >= bytes && class - bytes < (bytes / 8).max(ALIGNMENT) && class.is_multiple_of(ALIGNMENT));
            prop_assert_eq!(size_class(class), Some(class));
        }
    }
}
