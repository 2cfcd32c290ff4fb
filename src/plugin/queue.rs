//! The commands that a driver offers, from which the shared algorithms are built.

use super::{DeviceTime, Direction, Plugin, Result, Transfer};
use crate::region::Region;
use process::thread::uncancelled;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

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

    /// The most that one command of a fill may write, for a driver that may pass that much through the host.
    fn longest_fill_step(&self) -> usize {
        usize::MAX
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

/// Gives `work` a queue and waits for it, also when `work` fails or panics: no command outlives the call.
pub fn run<P: Plugin + ?Sized>(
    plugin: &P,
    timed: bool,
    mut work: impl FnMut(&mut dyn Queue) -> Result<()>,
) -> Result<DeviceTime> {
    let mut time = None;
    let mut panic = None;
    let mut submit_and_wait = |queue: &mut dyn Queue| {
        let timed = timed && queue.mark(Mark::Start).is_ok();
        let submitted = catch_unwind(AssertUnwindSafe(|| work(queue))).unwrap_or_else(|payload| {
            panic = Some(payload);
            Ok(())
        });
        let timed = timed && queue.mark(Mark::End).is_ok();
        submitted.and(queue.synchronize())?;
        if timed {
            time = queue.elapsed();
        }
        Ok(())
    };
    let result = uncancelled(|| plugin.with_queue(&mut submit_and_wait));
    // Only now, so that the plugin has put back the queue and the thread's context.
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
    result.map(|()| time)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugin::{DeviceInfo, DriverError, Located, MemoryKind};
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    /// Counts the commands that have not been waited for.
    #[derive(Default)]
    struct Late(DeviceInfo, AtomicUsize);

    impl Plugin for Late {
        fn info(&self) -> &DeviceInfo {
            &self.0
        }
        fn data_alloc(&self, _: usize, _: MemoryKind) -> Result<usize> {
            Err(DriverError::OutOfMemory)
        }
        unsafe fn data_free(&self, _: usize, _: MemoryKind) -> Result<()> {
            Ok(())
        }
        fn locate(&self, _: usize) -> Option<Located> {
            None
        }
        fn with_queue(&self, work: &mut dyn FnMut(&mut dyn Queue) -> Result<()>) -> Result<()> {
            work(&mut &self.1)
        }
    }

    impl Queue for &AtomicUsize {
        unsafe fn copy(&mut self, _: usize, _: usize, _: usize, _: Direction) -> Result<()> {
            self.fetch_add(1, SeqCst);
            Ok(())
        }
        fn synchronize(&mut self) -> Result<()> {
            self.store(0, SeqCst);
            Ok(())
        }
    }

    #[test]
    fn a_panic_after_a_command_passes_only_once_that_has_finished() {
        let plugin = Late::default();
        let work = |queue: &mut dyn Queue| {
            // SAFETY: this queue touches no memory.
            unsafe { queue.copy(0, 0, 1, Direction::Upload) }?;
            panic!("{} pending", plugin.1.load(SeqCst));
        };
        let panic = catch_unwind(|| run(&plugin, false, work)).unwrap_err();
        assert_eq!((panic.downcast_ref::<String>().unwrap().as_str(), plugin.1.load(SeqCst)), ("1 pending", 0));
    }
}
