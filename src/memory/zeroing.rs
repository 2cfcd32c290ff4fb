//! Zeroes the blocks that may hold old bytes.
//!
//! OpenMP promises nothing about new memory, but the driver's and the kernel's new pages are zero, and programs that
//! sum into an array mapped with `from` work by that.
//!
//! - A block is zeroed before its allocation returns,
//! - unless a directive allocates it, and we see both the runtime's uploads and the directive's end. Then only what no
//!   upload covers is zeroed: before a kernel, before any other copy, and at the end of the directive.

use super::DeviceMemory;
use super::table::Block;
use crate::error::Result;
use crate::plugin::cuda;
use process::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

thread_local! {
    /// Set while the thread is in a directive whose end we will see. It is the bytes at the end of each block that the
    /// runtime asks for only to align the block.
    static PADDING: Cell<Option<usize>> = const { Cell::new(None) };
}

/// With `Some`, puts off the zeroing of the blocks that the runtime allocates on this thread, and leaves out that many
/// bytes at the end of each. The caller must then [finish](super::finish_zeroing) it. Returns the setting before.
#[inline]
pub fn defer(padding: Option<usize>) -> Option<usize> {
    PADDING.replace(padding)
}

/// The ranges of a device that are still to be zeroed.
#[derive(Default)]
pub struct PendingZeroes {
    /// The end of each, by its start. The lock is held while the driver zeroes them, so that no other thread's kernel
    /// or upload comes first. The child of a `fork` never takes it, because it has lost the device.
    ranges: Mutex<BTreeMap<usize, usize>>,
    has_ranges: AtomicBool,
}

impl PendingZeroes {
    /// Zeroes a block that has just been allocated, now or later. If that fails, the block is freed.
    #[inline(never)]
    pub(super) fn zero_new_block(&self, device: &DeviceMemory, block: &'static Block) -> Result<()> {
        let sees_uploads = block.is_from_runtime() && device.plugin.info().plugin == cuda::BACKEND.name;
        if let Some(padding) = PADDING.get().filter(|&padding| sees_uploads && padding < block.size()) {
            self.change(|ranges| ranges.insert(block.base(), block.base() + block.size() - padding));
            return Ok(());
        }
        // SAFETY: the block is this plugin's, and no one has seen it.
        unsafe { device.zero(std::slice::from_ref(&block.range())) }.or_else(|error| {
            block.set_size(0);
            device.release(block, false).and(Err(error))
        })
    }

    /// Takes out a range that is about to be overwritten or freed.
    #[inline]
    pub fn skip(&self, device: &DeviceMemory, range: Range<usize>) {
        if self.has_any(device) {
            self.change(|ranges| subtract(ranges, range));
        }
    }

    /// Zeroes them all.
    #[inline]
    pub fn finish(&self, device: &DeviceMemory) -> Result<()> {
        if self.has_any(device) { self.zero_all(device) } else { Ok(()) }
    }

    #[inline]
    fn has_any(&self, device: &DeviceMemory) -> bool {
        self.has_ranges.load(Acquire) && !device.is_lost_to_fork()
    }

    #[inline(never)]
    fn zero_all(&self, device: &DeviceMemory) -> Result<()> {
        self.change(|ranges| {
            // They are given up even if the driver fails, since later they may hold the program's data.
            let ranges = Vec::from_iter(std::mem::take(ranges).into_iter().map(|(start, end)| start..end));
            // The runtime holds its locks here, so after its context has ended it cannot do the work for us.
            let Some(_alive) = device.keep_alive().filter(|_| !ranges.is_empty()) else { return Ok(()) };
            // SAFETY: each is part of a live block, since a free takes its ranges out.
            unsafe { device.zero(&ranges) }
        })
    }

    fn change<R>(&self, change: impl FnOnce(&mut BTreeMap<usize, usize>) -> R) -> R {
        let mut ranges = self.ranges.lock();
        let result = change(&mut ranges);
        self.has_ranges.store(!ranges.is_empty(), Release);
        result
    }
}

fn subtract(ranges: &mut BTreeMap<usize, usize>, taken: Range<usize>) {
    while let Some((&start, &end)) = ranges.range(..taken.end).next_back().filter(|&(_, &end)| end > taken.start) {
        ranges.remove(&start);
        ranges.extend([(start, taken.start), (taken.end, end)].into_iter().filter(|(start, end)| start < end));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn exactly_the_bytes_that_no_upload_covers_are_left(uploads in prop::collection::vec((0usize..70, 1usize..30), 0..6)) {
            let mut ranges = BTreeMap::from([(10, 30), (30, 35), (50, 60)]);
            let mut expected = Vec::from_iter((10..35).chain(50..60));
            for (start, length) in uploads {
                subtract(&mut ranges, start..start + length);
                expected.retain(|byte| !(start..start + length).contains(byte));
            }
            prop_assert!(ranges.iter().all(|(start, end)| start < end));
            prop_assert_eq!(Vec::from_iter(ranges.into_iter().flat_map(|(start, end)| start..end)), expected);
        }
    }
}
