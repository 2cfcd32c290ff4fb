//! The commands that a driver offers, from which the shared algorithms are built.

use super::{DeviceTime, Direction, Result, Transfer};
use crate::shape::region::Region;

/// The size of [`CommandQueue::staging`].
pub const STAGING_BYTES: usize = 2 << 20;

/// The two points between which a queue is timed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Start = 0,
    End = 1,
}

/// Some pages of one range for [`super::scan`], as the kernel takes them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScanJob {
    pub address: usize,
    pub bytes: usize,
    /// By how much the first page is short.
    pub skew: usize,
    pub first_page: usize,
    pub end_page: usize,
    /// Where the pages' digests go. With 0, each `word` is replaced by `other` instead.
    pub digests: usize,
    pub word: u32,
    /// For digests: if it is not 0, its lowest byte and those of `word` count as zero.
    pub other: u32,
}

/// Commands that run in order and may finish as late as the next [`Self::synchronize`].
///
/// Only `copy` and `synchronize` are required. The others are faster ways that a queue may decline
/// by returning `false`, having written nothing.
///
/// The contract of every unsafe method: the memory named is valid as for [`super::Plugin::data_fill`] or
/// [`super::Plugin::data_copy`], and it and the pattern stay so until `synchronize` returns.
pub trait CommandQueue {
    /// Copies contiguous bytes.
    ///
    /// # Safety
    /// See [`CommandQueue`].
    unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize, direction: Direction) -> Result<()>;

    /// Waits for every command. It is called after a failed command too.
    fn synchronize(&mut self) -> Result<()>;

    /// Whether to try the driver's fill before our kernel, for a fill of this one region.
    fn prefers_native_fill(&self, region: &Region) -> bool {
        region.extent.is_linear()
    }

    /// The most that one command of a fill may write, for a driver that may pass that much through the host.
    fn longest_fill_step(&self) -> usize {
        usize::MAX
    }

    /// The driver's own fill, for the patterns, alignments and shapes that it takes.
    ///
    /// # Safety
    /// See [`CommandQueue`].
    unsafe fn native_fill(&mut self, _region: &Region, _pattern: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// Our kernel: any pattern, alignment and shape.
    ///
    /// # Safety
    /// See [`CommandQueue`].
    unsafe fn kernel_fill(&mut self, _regions: &[Region], _pattern: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// The driver's own 2-D or 3-D copy.
    ///
    /// # Safety
    /// See [`CommandQueue`].
    unsafe fn native_copy_box(&mut self, _transfer: &Transfer) -> Result<bool> {
        Ok(false)
    }

    /// Our gather and scatter kernel. It should decline shapes on which the driver is faster.
    ///
    /// # Safety
    /// See [`CommandQueue`]; also, a side on the host is pinned memory of this device.
    unsafe fn kernel_copy_box(&mut self, _transfer: &Transfer) -> Result<bool> {
        Ok(false)
    }

    /// Our kernel for [`super::scan`].
    ///
    /// # Safety
    /// See [`CommandQueue`]. The digests go to this queue's staging memory.
    unsafe fn kernel_scan(&mut self, _job: &ScanJob) -> Result<bool> {
        Ok(false)
    }

    /// The address of [`STAGING_BYTES`] of pinned memory that belong to this queue, for a driver
    /// that copies pinned memory faster than pageable. Its copies leave that memory alone.
    fn staging(&mut self) -> Option<usize> {
        None
    }

    /// Reads the device's clock when the commands so far have run.
    fn mark(&mut self, _mark: Mark) -> Result<()> {
        Ok(())
    }

    /// The time between the two marks, once both have been waited for.
    fn elapsed(&mut self) -> DeviceTime {
        None
    }
}

/// Queues one box in as few commands as the queue allows.
///
/// # Safety
/// See [`CommandQueue`]. If `reachable`, this device's kernels can use a side on the host.
pub unsafe fn submit(queue: &mut dyn CommandQueue, transfer: &Transfer, reachable: bool) -> Result<()> {
    let Transfer { to, from, extent, direction } = *transfer;
    // SAFETY: the caller's contract; each row is part of the box.
    unsafe {
        if transfer.is_packed() {
            return queue.copy(to.address, from.address, extent.bytes(), direction);
        }
        if (reachable && queue.kernel_copy_box(transfer)?) || queue.native_copy_box(transfer)? {
            return Ok(());
        }
        extent.row_corners().try_for_each(|row| {
            queue.copy(to.moved_to(row).address, from.moved_to(row).address, extent.width, direction)
        })
    }
}
