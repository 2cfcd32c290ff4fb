//! The commands that a driver offers, from which the shared algorithms are built.

use super::{DeviceTime, Direction, Plugin, Result, Transfer};
use crate::region::Region;

/// The size of [`Queue::staging`].
pub const STAGING_BYTES: usize = 2 << 20;

/// The two points between which a queue is timed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Start = 0,
    End = 1,
}

/// Commands that run in order and may finish as late as the next [`Self::synchronize`].
///
/// Only `copy` and `synchronize` are required. The others are faster ways that a queue may decline
/// by returning `false`, having written nothing.
///
/// The contract of every unsafe method: the memory named is valid as for [`Plugin::data_fill`] or
/// [`Plugin::data_copy`], and it and the pattern stay so until `synchronize` returns.
pub trait Queue {
    /// Copies contiguous bytes.
    ///
    /// # Safety
    /// See [`Queue`].
    unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize, direction: Direction) -> Result<()>;

    /// Waits for every command. It is called after a failed command too.
    fn synchronize(&mut self) -> Result<()>;

    /// Whether to try the driver's fill before our kernel, for a fill of this one region.
    fn prefers_native_fill(&self, region: &Region) -> bool {
        region.extent.is_linear()
    }

    /// The driver's own fill, for the patterns, alignments and shapes that it takes.
    ///
    /// # Safety
    /// See [`Queue`].
    unsafe fn native_fill(&mut self, _region: &Region, _pattern: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// Our kernel: any pattern, alignment and shape.
    ///
    /// # Safety
    /// See [`Queue`].
    unsafe fn kernel_fill(&mut self, _regions: &[Region], _pattern: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// The driver's own 2-D or 3-D copy.
    ///
    /// # Safety
    /// See [`Queue`].
    unsafe fn native_copy_box(&mut self, _transfer: &Transfer) -> Result<bool> {
        Ok(false)
    }

    /// Our gather and scatter kernel. It should decline shapes on which the driver is faster.
    ///
    /// # Safety
    /// See [`Queue`]; also, a side on the host is pinned memory of this device.
    unsafe fn kernel_copy_box(&mut self, _transfer: &Transfer) -> Result<bool> {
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

/// Gives `work` a queue and waits for it, also when `work` fails: no command outlives the call.
pub fn run<P: Plugin + ?Sized>(
    plugin: &P,
    timed: bool,
    mut work: impl FnMut(&mut dyn Queue) -> Result<()>,
) -> Result<DeviceTime> {
    let mut time = None;
    plugin.with_queue(&mut |queue| {
        let timed = timed && queue.mark(Mark::Start).is_ok();
        let submitted = work(queue);
        let timed = timed && queue.mark(Mark::End).is_ok();
        submitted.and(queue.synchronize())?;
        if timed {
            time = queue.elapsed();
        }
        Ok(())
    })?;
    Ok(time)
}
