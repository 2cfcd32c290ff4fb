//! The [`Plugin`] trait: what a device must do for the manager.

use super::{CommandQueue, DeviceInfo, DeviceTime, Fill, Located, Mark, MemoryKind, Piece, Result, Transfer};
use crate::shape::region::Region;
use process::thread::uncancelled;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// One device. Any number of threads call it at once, and each call but [`Self::make_current`] leaves the thread's
/// current context or device as it found it. It lives until the process ends.
pub trait Plugin: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Allocates `bytes`, which is not 0, at an address that is a multiple of [`super::ALIGNMENT`].
    /// A full device gives [`super::DriverError::OutOfMemory`].
    fn data_alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize>;

    /// # Safety
    /// `address` came from [`Self::data_alloc`] with this `memory`, and is not used again.
    unsafe fn data_free(&self, address: usize, memory: MemoryKind) -> Result<()>;

    /// Frees device memory that no work is using, without waiting for the work that uses other memory.
    ///
    /// # Safety
    /// As for [`Self::data_free`].
    unsafe fn free_idle(&self, address: usize) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.data_free(address, MemoryKind::Device) }
    }

    /// Waits as an OpenMP runtime's free would on this device, for whatever may still use a block.
    fn wait_as_for_free(&self) -> Result<()> {
        Ok(())
    }

    /// Frees the device memory that [`Self::wait_as_for_free`] keeps.
    fn trim(&self) -> Result<()> {
        Ok(())
    }

    /// The driver rounds every allocation up to a multiple of this, in a way that no caller can notice.
    fn granule(&self) -> usize {
        1
    }

    /// Sets each range to zero, and waits until that is done.
    ///
    /// # Safety
    /// Each is part of an allocation of device memory, and not empty.
    unsafe fn zero(&self, ranges: &[Range<usize>]) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { zero_by_fills(self, ranges) }
    }

    /// Leaves the device's context current on this thread, as an OpenMP runtime's routines do.
    fn make_current(&self) {}

    /// The context that it works in, if an OpenMP runtime has made that and will destroy it.
    fn runtime_context(&self) -> Option<usize> {
        None
    }

    /// The device's memory that no process has allocated, if its driver reports that.
    fn free_bytes(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// The bytes that it has allocated and the manager's table does not hold.
    fn untabled_bytes(&self) -> usize {
        0
    }

    /// Describes an address that this device can use, whoever allocated it. Any integer is safe
    /// to ask about; ordinary host memory and other devices' memory give `None`.
    fn locate(&self, address: usize) -> Option<Located>;

    /// The mapping that holds an address, if it is in memory of that sort. The bounds from
    /// [`Self::locate`] then do not say how far it can be used.
    fn piece(&self, _address: usize) -> Option<Piece> {
        None
    }

    /// Whether this device can use the host memory at `address`, although [`Self::locate`] does not know it.
    fn takes_host_memory(&self, _address: usize) -> bool {
        false
    }

    /// Whether the host can use this device's memory too, so that no pointer is on the wrong side.
    fn is_unified(&self) -> bool {
        false
    }

    /// Whether the device reaches all pageable memory where it is, through the host's page tables or a mirror of them
    /// over the same memory, as on Grace Hopper and an MI300A. Then no copy is staged. It is not so where a page would
    /// first have to migrate across a bus, as with HMM or XNACK on a discrete GPU.
    fn reaches_pageable_memory(&self) -> bool {
        false
    }

    /// This device for use beside a runtime that has allocated `address` in a context of its own, and
    /// leaves work unfinished on the default stream. Its work is in that context, and follows the stream's.
    fn in_context_of(&self, _address: usize) -> Option<Box<dyn Plugin>> {
        None
    }

    /// Lends an idle queue that no other call is using. Calls may nest. Use [`run`], which waits.
    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn CommandQueue) -> Result<()>) -> Result<()>;

    /// Whether this device's copies can read the allocation at `address` on `other`, a second device
    /// of the same plugin, as if it were its own. It sets that up if it must.
    fn reaches(&self, _other: &DeviceInfo, _address: usize) -> bool {
        false
    }

    /// The longest copy from or to pageable memory that the driver does well by itself.
    fn stages_up_to(&self) -> usize {
        usize::MAX
    }

    /// Fills, and waits until that is done. [`super::ladder::fill`] does it with the device's queues.
    ///
    /// # Safety
    /// Every region is writable memory of this device, of the stated kind.
    unsafe fn data_fill(&self, fill: &Fill) -> Result<DeviceTime>;

    /// Copies, and waits until that is done. [`super::transfer::copy`] does it with the device's queues.
    ///
    /// # Safety
    /// The source is readable and the destination writable, each where the direction says.
    unsafe fn data_copy(&self, transfer: &Transfer, timed: bool) -> Result<DeviceTime>;

    /// Copies within the device from a source whose pitches are anything modulo 2⁶⁴, and waits. Returns `None`, having
    /// done nothing, if it cannot.
    ///
    /// # Safety
    /// As for [`Self::data_copy`].
    unsafe fn data_reorder(&self, _transfer: &Transfer, _timed: bool) -> Result<Option<DeviceTime>> {
        Ok(None)
    }
}

/// # Safety
/// As for [`Plugin::zero`].
pub(super) unsafe fn zero_by_fills<P: Plugin + ?Sized>(plugin: &P, ranges: &[Range<usize>]) -> Result<()> {
    ranges.iter().try_for_each(|range| {
        let regions = &[Region::linear(range.start, range.len())];
        let fill = Fill { regions, pattern: &[0], memory: MemoryKind::Device, timed: false };
        // SAFETY: the caller's contract.
        unsafe { plugin.data_fill(&fill) }.map(drop)
    })
}

/// Gives `work` a queue and waits for it, also when `work` fails or panics: no command outlives the call.
pub fn run<P: Plugin + ?Sized>(
    plugin: &P,
    timed: bool,
    mut work: impl FnMut(&mut dyn CommandQueue) -> Result<()>,
) -> Result<DeviceTime> {
    let mut time = None;
    let mut panic = None;
    let mut submit_and_wait = |queue: &mut dyn CommandQueue| {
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
    use crate::plugin::{DeviceInfo, Direction, DriverError, Located, MemoryKind};
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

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
        unsafe fn data_fill(&self, _: &Fill) -> Result<DeviceTime> {
            unreachable!()
        }
        unsafe fn data_copy(&self, _: &Transfer, _: bool) -> Result<DeviceTime> {
            unreachable!()
        }
        fn with_queue(&self, work: &mut dyn FnMut(&mut dyn CommandQueue) -> Result<()>) -> Result<()> {
            work(&mut &self.1)
        }
    }

    impl CommandQueue for &AtomicUsize {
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
        let work = |queue: &mut dyn CommandQueue| {
            // SAFETY: this queue touches no memory.
            unsafe { queue.copy(0, 0, 1, Direction::Upload) }?;
            panic!("{} pending", plugin.1.load(SeqCst));
        };
        let panic = catch_unwind(|| run(&plugin, false, work)).unwrap_err();
        assert_eq!((panic.downcast_ref::<String>().unwrap().as_str(), plugin.1.load(SeqCst)), ("1 pending", 0));
    }
}
