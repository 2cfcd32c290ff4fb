//! Zeroes the blocks that may hold old bytes.
//!
//! OpenMP promises nothing about new memory, but the driver's and the kernel's new pages are zero, and programs that
//! sum into an array mapped with `from` work by that.
//!
//! - A block is zeroed before its allocation returns,
//! - unless a directive allocates it, and we see both the runtime's uploads and the directive's end. Then only what no
//!   upload covers is zeroed: before a kernel, before any other copy, and at the end of the directive.
//! - The directive's own kernel has the zeroing queued ahead of it on its stream. That saves a wait, and where processes
//!   share the GPU a time slice. Other directives' kernels follow it on the GPU, and their uploads to other blocks go
//!   ahead. Any other use of the device's memory waits for it.

use super::DeviceMemory;
use super::table::Block;
use crate::error::Result;
use crate::plugin::{RuntimeContext, RuntimeStream, cuda};
use process::Mutex;
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// How the zeroing of a directive's blocks is put off.
#[derive(Clone, Copy)]
pub struct Deferral {
    /// The bytes at the end of each block that the runtime asks for only to align the block. They are left out.
    pub padding: usize,
    /// Whether the runtime may first run the program's tasks.
    pub may_run_tasks: bool,
}

thread_local! {
    /// Set while the thread is in a directive whose end we will see.
    static DEFERRAL: Cell<Option<Deferral>> = const { Cell::new(None) };
}

static TASKS_MAY_ALLOCATE: AtomicBool = AtomicBool::new(false);

/// With `Some`, puts off the zeroing of the blocks that the runtime allocates on this thread. The caller must then
/// [finish](super::finish_zeroing) it. Returns the setting before.
#[inline]
pub fn defer(deferral: Option<Deferral>) -> Option<Deferral> {
    DEFERRAL.replace(deferral)
}

/// From now on, a task may make the runtime allocate without a directive that we see. Such a block would pass for one
/// of the directive in which the task runs, and be zeroed after the task has used it.
pub fn note_tasks_may_allocate() {
    TASKS_MAY_ALLOCATE.store(true, Release);
}

/// The padding of this thread's new blocks, if their zeroing may be put off.
#[inline]
fn deferred_padding() -> Option<usize> {
    DEFERRAL.get().filter(|it| !(it.may_run_tasks && TASKS_MAY_ALLOCATE.load(Acquire))).map(|it| it.padding)
}

/// What is still to be zeroed on a device.
#[derive(Default)]
pub struct PendingZeroes {
    /// The lock is held until the driver has the zeroing, so that no other thread's kernel or upload comes first. The
    /// child of a `fork` never takes it, because it has lost the device.
    state: Mutex<State>,
    has_work: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The end of each range, by its start.
    ranges: BTreeMap<usize, usize>,
    /// Further ranges that have been queued but not waited for, the oldest first.
    queued: VecDeque<Range<usize>>,
    /// How many ranges have ever been queued.
    queued_count: usize,
    queued_in: Option<&'static dyn RuntimeContext>,
}

impl State {
    /// They are given up even if the driver then fails, since later they may hold the program's data.
    fn take_ranges(&mut self) -> Vec<Range<usize>> {
        std::mem::take(&mut self.ranges).into_iter().map(|(start, end)| start..end).collect()
    }
}

impl PendingZeroes {
    /// Zeroes a block that has just been allocated, now or later. If that fails, the block is freed.
    #[inline(never)]
    pub(super) fn zero_new_block(&self, device: &DeviceMemory, block: &'static Block) -> Result<()> {
        let sees_uploads = block.is_from_runtime() && device.plugin.info().plugin == cuda::BACKEND.name;
        if let Some(padding) = deferred_padding().filter(|&padding| sees_uploads && padding < block.size()) {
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
        let is_queued = self.change(|state| {
            subtract(&mut state.ranges, range.clone());
            state.queued.iter().any(|queued| queued.start < range.end && range.start < queued.end)
        });
        if is_queued { self.wait_for_queued(device) } else { Ok(()) }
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
        if !self.has_any(device) || deferred_padding().is_none() {
            return self.finish(device);
        }
        self.change(|state| {
            let ranges = state.take_ranges();
            let Some(_alive) = device.keep_alive() else { return Ok(()) };
            // SAFETY: the caller's contract. Each is part of a live block, and a free waits for what is queued.
            let queue = || unsafe { context.queue_zeroes(stream, &ranges, !state.queued.is_empty()) };
            device.in_driver(queue).map_err(|cause| device.failure(cause))?;
            (state.queued_in, state.queued_count) = (Some(context), state.queued_count + ranges.len());
            state.queued.extend(ranges);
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
        let zeroed = self.change(|state| {
            let ranges = state.take_ranges();
            // The runtime holds its locks here, so after its context has ended it cannot do the work for us.
            let Some(_alive) = device.keep_alive().filter(|_| !ranges.is_empty()) else { return Ok(()) };
            // SAFETY: each is part of a live block, since a free takes its ranges out.
            unsafe { device.zero(&ranges) }
        });
        zeroed.and(self.wait_for_queued(device))
    }

    /// It holds no lock while it waits, because the zeroing may be behind other kernels or other processes.
    fn wait_for_queued(&self, device: &DeviceMemory) -> Result<()> {
        let last = self.change(|state| state.queued.back().and(state.queued_in).zip(Some(state.queued_count)));
        let Some((context, count)) = last else { return Ok(()) };
        let waited = device.keep_alive().map_or(Ok(()), |_alive| context.wait_for_zeroes());
        self.change(|state| {
            let done = state.queued.len().saturating_sub(state.queued_count - count);
            state.queued.drain(..done);
        });
        waited.map_err(|cause| device.failure(cause))
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.has_work.store(!state.ranges.is_empty() || !state.queued.is_empty(), Release);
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
