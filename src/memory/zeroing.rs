//! Zeroing the blocks that may hold old bytes.
//!
//! OpenMP promises nothing about new memory, but the driver's and the kernel's new pages are zero, and programs that
//! sum into an array mapped with `from` work by that.
//!
//! - A block is zeroed before its allocation returns,
//! - unless a directive allocates it, and we see both the runtime's uploads and the directive's end. Then only what no
//!   upload covers is zeroed: before a kernel, before any other copy, and at the end of the directive.

use super::ManagedDevice;
use super::device::gpus;
use super::pool::Cached;
use super::table::Record;
use crate::error::Result;
use crate::plugin::cuda;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, PoisonError};

thread_local! {
    /// Set while the thread is in a directive whose end we will see. It is the bytes at the end of each block that the
    /// runtime asks for only to align the block.
    static PADDING: Cell<Option<usize>> = const { Cell::new(None) };
}

/// What the thread was in when a directive began.
#[derive(Clone, Copy)]
#[must_use]
pub struct Outer(Option<usize>);

/// Says that the thread enters a directive. `padding` is `None` if the program's code may run inside it.
#[inline]
pub fn begin_directive(padding: Option<usize>) -> Outer {
    Outer(PADDING.replace(padding))
}

/// The program may now give any mapped block to other libraries, also one that another thread's directive has allocated.
#[inline]
pub fn end_directive(Outer(outer): Outer) {
    PADDING.set(outer);
    if let Err(error) = finish() {
        crate::log::refusal(format_args!("ompmem: newly mapped memory was not zeroed: {error}"));
    }
}

/// Zeroes all that is still to be zeroed, on every device.
#[inline]
pub fn finish() -> Result<()> {
    gpus().try_for_each(ManagedDevice::finish_zeroing)
}

/// Zeroes a block that other code has got from the driver, if the cache may be why it is not zero.
///
/// # Safety
/// It is device memory that was allocated just now.
pub unsafe fn zero_foreign_block(address: usize, bytes: usize) {
    let suspects = gpus().filter(|device| device.is_runtimes_gpu() && device.may_share_our_page(bytes));
    for device in suspects.filter(|device| bytes != 0 && device.plugin.locate(address).is_some()) {
        // SAFETY: the caller's contract, and the block is this device's.
        device.if_usable(|device| unsafe { device.zero(std::slice::from_ref(&(address..address + bytes))) });
    }
}

/// The ranges of a device that are still to be zeroed.
#[derive(Default)]
pub(super) struct Unzeroed {
    /// The end of each, by its start. The lock is held while the driver zeroes them, so that no other thread's kernel
    /// or upload comes first. The child of a `fork` never takes it, because it has lost the device.
    ranges: Mutex<BTreeMap<usize, usize>>,
    has_ranges: AtomicBool,
}

impl Unzeroed {
    fn change<R>(&self, change: impl FnOnce(&mut BTreeMap<usize, usize>) -> R) -> R {
        let mut ranges = self.ranges.lock().unwrap_or_else(PoisonError::into_inner);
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

impl ManagedDevice {
    /// # Safety
    /// As for [`crate::plugin::Plugin::zero`].
    unsafe fn zero(&self, ranges: &[Range<usize>]) -> Result<()> {
        // SAFETY: the same contract.
        self.in_driver(|| unsafe { self.plugin.zero(ranges) }).map_err(|cause| self.failure(cause))
    }

    /// If that fails, the block is freed.
    #[inline(never)]
    pub(super) fn zero_new_block(&self, block: &'static Record) -> Result<()> {
        let whole = block.base()..block.base() + block.capacity();
        // SAFETY: the block is this plugin's, and no one has seen it.
        unsafe { self.zero(std::slice::from_ref(&whole)) }.or_else(|error| {
            block.set_size(0);
            self.release(Cached { block, is_idle: false }).and(Err(error))
        })
    }

    /// The same for a block that the runtime has asked for, now or later.
    pub(super) fn zero_mapped_block(&self, block: &'static Record) -> Result<()> {
        let sees_uploads = self.plugin.info().plugin == cuda::BACKEND.name;
        match PADDING.get().filter(|&padding| sees_uploads && padding < block.size()) {
            Some(padding) => {
                self.unzeroed.change(|ranges| ranges.insert(block.base(), block.base() + block.size() - padding));
                Ok(())
            }
            None => self.zero_new_block(block),
        }
    }

    /// Says that this range is about to be overwritten or freed.
    #[inline]
    pub(super) fn skip_zeroing(&self, range: Range<usize>) {
        if self.unzeroed.has_ranges.load(Acquire) && !self.is_lost() {
            self.unzeroed.change(|ranges| subtract(ranges, range));
        }
    }

    #[inline]
    pub(super) fn finish_zeroing(&self) -> Result<()> {
        if self.unzeroed.has_ranges.load(Acquire) && !self.is_lost() { self.zero_ranges() } else { Ok(()) }
    }

    #[inline(never)]
    fn zero_ranges(&self) -> Result<()> {
        self.unzeroed.change(|ranges| {
            // They are given up even if the driver fails, since later they may hold the program's data.
            let ranges = Vec::from_iter(std::mem::take(ranges).into_iter().map(|(start, end)| start..end));
            // The runtime holds its locks here, so after its context has ended it cannot do the work for us.
            let Some(_inside) = process::Gate::RuntimeContext.try_enter().filter(|_| !ranges.is_empty()) else {
                return Ok(());
            };
            // SAFETY: each is part of a live block, since a free takes its ranges out.
            unsafe { self.zero(&ranges) }
        })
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
