//! The quarantine: a device's freed blocks that are held back, and those that have been recycled and are ready for use.
//!
//! Dropping a block may call the driver, and this is kept under a lock. So whatever leaves is returned.

use super::block::{CheckedBlock, Shape};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub type Blocks = Vec<Arc<CheckedBlock>>;

/// The most blocks that it holds, and how many of them then leave together, so that one wait serves them all.
const MAX_BLOCKS: usize = 4096;
const EVICTION_BATCH: usize = 1024;
/// The same for those of one shape, so that a loop's frees do not push out all others.
const MAX_ALIKE: usize = 64;
const ALIKE_BATCH: usize = 16;
/// Blocks that are ready may take the limit divided by this, on top of the limit.
const READY_DIVISOR: usize = 8;

#[derive(Default)]
pub struct Quarantine {
    /// The oldest first.
    held: VecDeque<Arc<CheckedBlock>>,
    bytes: usize,
    counts: BTreeMap<Shape, usize>,
    ready: BTreeMap<Shape, Blocks>,
    ready_bytes: usize,
}

impl Quarantine {
    /// Returns the blocks that leave because there are many like them, and those that leave to keep it within `limit`.
    pub fn hold(&mut self, block: Arc<CheckedBlock>, limit: usize) -> [Blocks; 2] {
        let (shape, mut alike) = (block.shape, Vec::new());
        let count = *self.counts.entry(shape).and_modify(|count| *count += 1).or_insert(1);
        self.bytes += block.footprint();
        self.held.push_back(block);
        if count > MAX_ALIKE {
            self.held.retain(|block| {
                let leaves = alike.len() < ALIKE_BATCH && block.shape == shape;
                alike.extend(leaves.then(|| block.clone()));
                !leaves
            });
            alike.iter().for_each(|block| self.count_out(block));
        }
        [alike, self.shrink(if self.held.len() > MAX_BLOCKS { MAX_BLOCKS - EVICTION_BATCH } else { MAX_BLOCKS }, limit)]
    }

    /// Takes the oldest out until there are at most `count`, of at most `bytes`.
    pub fn shrink(&mut self, count: usize, bytes: usize) -> Blocks {
        let next = || {
            let block = (self.held.len() > count || self.bytes > bytes).then(|| self.held.pop_front())??;
            self.count_out(&block);
            Some(block)
        };
        std::iter::from_fn(next).collect()
    }

    fn count_out(&mut self, block: &CheckedBlock) {
        self.bytes -= block.footprint();
        if *self.counts.entry(block.shape).and_modify(|count| *count -= 1).or_default() == 0 {
            self.counts.remove(&block.shape);
        }
    }

    pub fn newest(&self, count: usize) -> Blocks {
        self.held.iter().rev().take(count).cloned().collect()
    }

    /// Keeps blocks whose redzones are intact and whose bodies are poisoned. If there are too many, all leave.
    pub fn add_ready(&mut self, blocks: Blocks, limit: usize) -> Blocks {
        for block in blocks {
            self.ready_bytes += block.footprint();
            self.ready.entry(block.shape).or_default().push(block);
        }
        if self.ready_bytes > limit / READY_DIVISOR { self.take_all_ready() } else { Vec::new() }
    }

    pub fn take_ready(&mut self, shape: Shape) -> Option<Arc<CheckedBlock>> {
        self.ready.get_mut(&shape)?.pop().inspect(|block| self.ready_bytes -= block.footprint())
    }

    pub fn take_all_ready(&mut self) -> Blocks {
        self.ready_bytes = 0;
        std::mem::take(&mut self.ready).into_values().flatten().collect()
    }
}
