//! Zeroes reused blocks on a CUDA device: at once, or in the order of a runtime's stream.

use super::api::{self, Api};
use crate::config;
use crate::plugin::Result;
use crate::plugin::dynamic::call;
use crate::plugin::gpu::Handle;
use once_cell::sync::OnceCell;
use std::ops::Range;

/// The driver's memset is a kernel. Where ranks share the GPU, it waits a millisecond for this process's time slice,
/// and a copy does not. So up to this size they upload zeroes. The driver takes as long to allocate a larger block.
const UPLOADED_UP_TO: usize = 1 << 20;

/// Whether [`Zeroing::submit`] takes no kernel for these ranges.
pub fn is_uploaded(ranges: &[Range<usize>]) -> bool {
    config::get().has_other_ranks && ranges.iter().map(Range::len).sum::<usize>() <= UPLOADED_UP_TO
}

/// What zeroing has needed so far in one context. That context is current in every call.
pub struct Zeroing {
    api: &'static Api,
    /// The address of [`UPLOADED_UP_TO`] pinned zeroes.
    zeroes: OnceCell<usize>,
    /// It follows all zeroing that has been queued on a runtime's streams.
    event: OnceCell<Handle>,
}

impl Zeroing {
    pub fn new(api: &'static Api) -> Self {
        Self { api, zeroes: OnceCell::new(), event: OnceCell::new() }
    }

    /// Puts the zeroing on a stream on which no kernel follows.
    ///
    /// # Safety
    /// The ranges may be written, and the stream is of the context.
    pub unsafe fn submit(&self, stream: Handle, ranges: &[Range<usize>]) -> Result<()> {
        let zeroes = is_uploaded(ranges).then(|| self.pinned_zeroes().ok()).flatten();
        // SAFETY: the caller's contract, and no range is longer than the zeroes.
        unsafe {
            let Some(from) = zeroes else { return self.submit_memsets(stream, ranges) };
            ranges.iter().try_for_each(|to| call!(self.api.cuMemcpyHtoDAsync_v2(to.start, from, to.len(), stream)))
        }
    }

    /// Puts the zeroing ahead of a kernel on a runtime's stream, with the event for [`Self::wait_for_queued`].
    ///
    /// # Safety
    /// As for [`Self::submit`].
    pub unsafe fn queue(&self, stream: Handle, ranges: &[Range<usize>], follows_earlier: bool) -> Result<()> {
        let (api, event) = (self.api, self.event()?);
        // SAFETY: the caller's contract, and the event is of this context.
        unsafe {
            if follows_earlier {
                call!(api.cuStreamWaitEvent(stream, event, 0))?;
            }
            if ranges.is_empty() {
                return Ok(());
            }
            let queued = self.submit_memsets(stream, ranges).and_then(|()| call!(api.cuEventRecord(event, stream)));
            // After a failure, no event would tell when the first ranges are done.
            queued.or_else(|error| call!(api.cuStreamSynchronize(stream)).and(Err(error)))
        }
    }

    pub fn wait_for_queued(&self) -> Result<()> {
        let (api, event) = (self.api, self.event()?);
        // SAFETY: the event is of this context.
        unsafe { call!(api.cuEventSynchronize(event)) }
    }

    /// # Safety
    /// As for [`Self::submit`].
    unsafe fn submit_memsets(&self, stream: Handle, ranges: &[Range<usize>]) -> Result<()> {
        // SAFETY: the caller's contract.
        ranges.iter().try_for_each(|it| unsafe { call!(self.api.cuMemsetD8Async(it.start, 0, it.len(), stream)) })
    }

    fn event(&self) -> Result<Handle> {
        // SAFETY: it takes only room for its result.
        let create = || unsafe { call!(self.api.cuEventCreate(_, api::EVENT_DISABLE_TIMING)) };
        self.event.get_or_try_init(create).copied()
    }

    fn pinned_zeroes(&self) -> Result<usize> {
        // SAFETY: the call takes only room for its result, and gives a block of the size that is then written.
        let allocate = || unsafe {
            let block: usize = call!(self.api.cuMemHostAlloc(_, UPLOADED_UP_TO, api::MEMHOSTALLOC_PORTABLE_DEVICEMAP))?;
            (block as *mut u8).write_bytes(0, UPLOADED_UP_TO);
            Ok(block)
        };
        self.zeroes.get_or_try_init(allocate).copied()
    }
}
