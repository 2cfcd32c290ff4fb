//! Zeroes the blocks that may hold old bytes.
//!
//! OpenMP promises nothing about new memory, but the driver's and the kernel's new pages are zero, and programs that
//! sum into an array mapped with `from` work by that.
//!
//! - A block is zeroed before its allocation returns,
//! - unless a directive allocates it, and we see both the runtime's uploads and the directive's end. Then only what no
//!   upload covers is zeroed: before a kernel, before any other copy, and at the end of the directive.
//! - The directive's own kernel has the zeroing queued ahead of it on its stream. That saves a wait, and where processes
//!   share the GPU a time slice. Any other use of the device's memory waits for it.

use super::DeviceMemory;
use super::table::Block;
use crate::error::Result;
use crate::plugin::{RuntimeContext, RuntimeStream, cuda};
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

/// What is still to be zeroed on a device.
#[derive(Default)]
pub struct PendingZeroes {
    /// The lock is held while the driver zeroes, so that no other thread's kernel or upload comes first. The child of a
    /// `fork` never takes it, because it has lost the device.
    state: Mutex<State>,
    has_work: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The end of each range, by its start.
    ranges: BTreeMap<usize, usize>,
    /// The context in which further ranges have been queued, but not waited for.
    queued_in: Option<&'static dyn RuntimeContext>,
}

impl State {
    fn wait_for_queued(&mut self, device: &DeviceMemory) -> Result<()> {
        let Some(context) = self.queued_in.take() else { return Ok(()) };
        let Some(_alive) = device.keep_alive() else { return Ok(()) };
        context.wait_for_zeroes().map_err(|cause| device.failure(cause))
    }
}

impl PendingZeroes {
    /// Zeroes a block that has just been allocated, now or later. If that fails, the block is freed.
    #[inline(never)]
    pub(super) fn zero_new_block(&self, device: &DeviceMemory, block: &'static Block) -> Result<()> {
        let sees_uploads = block.is_from_runtime() && device.plugin.info().plugin == cuda::BACKEND.name;
        if let Some(padding) = PADDING.get().filter(|&padding| sees_uploads && padding < block.size()) {
            self.change(|state| state.ranges.insert(block.base(), block.base() + block.size() - padding));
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
    pub fn skip(&self, device: &DeviceMemory, range: Range<usize>) -> Result<()> {
        if !self.has_any(device) {
            return Ok(());
        }
        self.change(|state| {
            subtract(&mut state.ranges, range);
            state.wait_for_queued(device)
        })
    }

    /// Sees to it that all are zeroed before the kernel that this thread is about to launch on `stream`.
    ///
    /// # Safety
    /// The stream is of `context`, which is this device's.
    #[inline]
    pub unsafe fn before_kernel(
        &self,
        device: &DeviceMemory,
        context: &'static dyn RuntimeContext,
        stream: RuntimeStream,
    ) -> Result<()> {
        // Any other kernel's stream may have work on it that takes long.
        if !self.has_any(device) || PADDING.get().is_none() {
            return self.finish(device);
        }
        self.take_all(device, |state, ranges| {
            // SAFETY: the caller's contract. Each is part of a live block, and a free waits for what is queued.
            let queue = || unsafe { context.queue_zeroes(stream, ranges) };
            device.in_driver(queue).map_err(|cause| device.failure(cause))?;
            state.queued_in = Some(context);
            Ok(())
        })
    }

    /// Zeroes them all.
    #[inline]
    pub fn finish(&self, device: &DeviceMemory) -> Result<()> {
        if self.has_any(device) { self.zero_all(device) } else { Ok(()) }
    }

    #[inline]
    fn has_any(&self, device: &DeviceMemory) -> bool {
        self.has_work.load(Acquire) && !device.is_lost_to_fork()
    }

    #[inline(never)]
    fn zero_all(&self, device: &DeviceMemory) -> Result<()> {
        // SAFETY: each is part of a live block, since a free takes its ranges out.
        self.take_all(device, |_, ranges| unsafe { device.zero(ranges) })
    }

    /// Waits for what is queued, and gives the remaining ranges to `zero` if there are any.
    fn take_all(
        &self,
        device: &DeviceMemory,
        zero: impl FnOnce(&mut State, &[Range<usize>]) -> Result<()>,
    ) -> Result<()> {
        self.change(|state| {
            // They are given up even if the driver fails, since later they may hold the program's data.
            let ranges = Vec::from_iter(std::mem::take(&mut state.ranges).into_iter().map(|(start, end)| start..end));
            state.wait_for_queued(device)?;
            // The runtime holds its locks here, so after its context has ended it cannot do the work for us.
            let Some(_alive) = device.keep_alive().filter(|_| !ranges.is_empty()) else { return Ok(()) };
            zero(state, &ranges)
        })
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.has_work.store(!state.ranges.is_empty() || state.queued_in.is_some(), Release);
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
