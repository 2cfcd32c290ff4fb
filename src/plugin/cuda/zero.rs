//! Zeroes reused blocks on a CUDA device: at once, or in the order of a runtime's stream.

use super::api;
use super::driver::Cuda;
use crate::config;
use crate::plugin::dynamic::call;
use crate::plugin::gpu::{Driver, Handle};
use crate::plugin::{Direction, MemoryKind, Result};
use once_cell::sync::OnceCell;
use std::ops::Range;

/// The driver's memset is a kernel. Where ranks share the GPU, it waits a millisecond for this process's time slice,
/// and a copy does not. So up to this size they upload zeroes. The driver takes as long to allocate a larger block.
const UPLOADED_UP_TO: usize = 1 << 20;

/// What zeroing has needed so far.
#[derive(Default)]
pub struct Zeroing {
    /// The address of [`UPLOADED_UP_TO`] pinned zeroes.
    zeroes: OnceCell<usize>,
    /// It follows the last zeroing on a runtime's stream.
    event: OnceCell<Handle>,
}

/// For all of these, the device's context is current.
impl Cuda {
    /// # Safety
    /// The ranges may be written.
    pub unsafe fn zero_now(&self, ranges: &[Range<usize>]) -> Result<()> {
        let is_small = || ranges.iter().map(Range::len).sum::<usize>() <= UPLOADED_UP_TO;
        let zeroes = (config::get().has_other_ranks && is_small()).then(|| self.pinned_zeroes().ok()).flatten();
        // SAFETY: the caller's contract, and no range is longer than the zeroes.
        self.on_side_stream(|stream| unsafe {
            match zeroes {
                Some(from) => {
                    ranges.iter().try_for_each(|to| self.copy(stream, to.start, from, to.len(), Direction::Upload))
                }
                None => self.submit_memsets(stream, ranges),
            }
        })
    }

    /// Zeroes the ranges on `stream`, and records there the event for [`Self::wait_for_zeroes`].
    ///
    /// # Safety
    /// The ranges may be written, and the stream is of the current context.
    pub unsafe fn queue_zeroes(&self, stream: Handle, ranges: &[Range<usize>]) -> Result<()> {
        let event = self.zeroing_event()?;
        // SAFETY: the caller's contract, and the event is of this context.
        unsafe {
            let queued = self.submit_memsets(stream, ranges).and_then(|()| self.record(stream, event));
            // After a failure, no event would tell when the first ranges are done.
            queued.or_else(|error| self.synchronize(stream).and(Err(error)))
        }
    }

    pub fn wait_for_zeroes(&self) -> Result<()> {
        let (api, event) = (self.api, self.zeroing_event()?);
        // SAFETY: the event is of this context.
        unsafe { call!(api.cuEventSynchronize(event)) }
    }

    /// # Safety
    /// As for [`Self::queue_zeroes`].
    unsafe fn submit_memsets(&self, stream: Handle, ranges: &[Range<usize>]) -> Result<()> {
        // SAFETY: the caller's contract.
        ranges.iter().try_for_each(|it| unsafe { call!(self.api.cuMemsetD8Async(it.start, 0, it.len(), stream)) })
    }

    fn zeroing_event(&self) -> Result<Handle> {
        // SAFETY: it takes only room for its result.
        self.zeroing
            .event
            .get_or_try_init(|| unsafe { call!(self.api.cuEventCreate(_, api::EVENT_DISABLE_TIMING)) })
            .copied()
    }

    fn pinned_zeroes(&self) -> Result<usize> {
        // SAFETY: the block has just been allocated with this size.
        let clear = |&block: &usize| unsafe { (block as *mut u8).write_bytes(0, UPLOADED_UP_TO) };
        self.zeroing.zeroes.get_or_try_init(|| self.alloc(UPLOADED_UP_TO, MemoryKind::Pinned).inspect(clear)).copied()
    }
}
