//! A copy of all that a region could write on a device, to undo a run of it.

use super::device_memory::Memory;
use crate::checker::state::Checker;
use crate::memory::table::Block;
use crate::memory::{Allocator, PendingWork, Request};
use crate::plugin::scan::Paged;
use crate::plugin::{ALIGNMENT, MemoryKind, Result};
use std::ops::Range;

/// A larger one may take at most half of the memory that is free, which other processes may be counting on.
const ALWAYS_FITS: usize = 64 << 20;
/// For a device that does not say what is free.
const MOST_UNKNOWN: usize = 2 << 30;

pub struct Snapshot {
    memory: Memory,
    store: &'static Block,
    /// Each block with its redzones, and where its copy is.
    blocks: Vec<(Range<usize>, usize)>,
    /// The same for the `declare target` variables, with their digests. Some are constants, and cannot be written.
    variables: Vec<(Range<usize>, usize, Vec<u64>)>,
    _trial: parking_lot::RwLockWriteGuard<'static, ()>,
}

impl Snapshot {
    /// Of the program's blocks and the `variables` on the device. `None` if there is no room for it.
    pub fn take(memory: Memory, variables: Vec<Range<usize>>) -> Result<Option<Self>> {
        let Checker { inner, state, trial, .. } = memory.0;
        let live = state.with(|state| {
            let on_device = state.live.values().filter(|block| block.record.memory() == MemoryKind::Device);
            Vec::from_iter(on_device.map(|block| block.whole.clone()))
        });
        let room = |range: &Range<usize>| range.len().next_multiple_of(ALIGNMENT);
        let bytes = live.iter().chain(&variables).map(room).sum::<usize>();
        let most = || inner.device.free_bytes().ok().flatten().map_or(MOST_UNKNOWN, |free| free / 2);
        // Sizes that differ little share one block of the cache.
        let bytes = bytes.max(1).next_multiple_of(bytes.next_power_of_two().div_ceil(16));
        let request = Request { bytes, memory: MemoryKind::Device, is_from_runtime: false, needs_zeroes: false };
        let Some(store) = (bytes <= ALWAYS_FITS || bytes <= most()).then(|| inner.allocate(request).ok()).flatten()
        else {
            return Ok(None);
        };
        let mut next = store.base();
        let mut place = |range: Range<usize>| {
            next += room(&range);
            (range.clone(), next - room(&range))
        };
        let blocks = Vec::from_iter(live.into_iter().map(&mut place));
        let mut snapshot = Self { memory, store, blocks, variables: Vec::new(), _trial: trial.write() };
        let variables = Vec::from_iter(variables.into_iter().map(place));
        // Another library's copies may still be under way.
        memory.with(|_| inner.wait_as_for_free())?;
        memory.copy(&[&snapshot.blocks[..], &variables].concat())?;
        let digests = snapshot.digests(variables.iter().map(|it| &it.0))?;
        snapshot.variables =
            variables.into_iter().zip(digests).map(|((range, copy), digests)| (range, copy, digests)).collect();
        Ok(Some(snapshot))
    }

    fn digests<'a>(&self, ranges: impl Iterator<Item = &'a Range<usize>>) -> Result<Vec<Vec<u64>>> {
        let ranges = Vec::from_iter(ranges.cloned().map(Paged::new));
        let mut all = self.memory.digests(&ranges, None)?.into_iter();
        Ok(ranges.iter().map(|range| all.by_ref().take(range.page_count()).collect()).collect())
    }

    pub fn restore(&self) -> Result<()> {
        let now = self.digests(self.variables.iter().map(|it| &it.0))?;
        let changed = self.variables.iter().zip(now).filter(|(variable, now)| variable.2 != *now);
        let copies = self.blocks.iter().map(|(range, copy)| (range, copy)).chain(changed.map(|(it, _)| (&it.0, &it.1)));
        self.memory.copy(&Vec::from_iter(copies.map(|(range, &copy)| (copy..copy + range.len(), range.start))))
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let inner = self.memory.0.inner;
        self.store.set_size(0);
        let free = || {
            inner.take_back(self.store, PendingWork::None).unwrap_or_else(|| inner.device.release(self.store, false))
        };
        if let Some(Err(error)) = inner.device.keep_alive().map(|_alive| free()) {
            tracing::warn!(%error, "a snapshot was not freed");
        }
    }
}
