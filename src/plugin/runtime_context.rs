//! What a plugin adds to serve the driver calls that are intercepted from an OpenMP runtime, in that runtime's context.

use super::{Plugin, Result, Transfer};
use std::ops::Range;

/// A driver's stream that belongs to the runtime.
#[derive(Debug, Clone, Copy)]
pub struct RuntimeStream(pub usize);

/// A device that works in an OpenMP runtime's context, and can order its work with that runtime's streams.
pub trait RuntimeContext: Plugin {
    /// Does a contiguous upload or download after the work on `stream`, and waits for it. Returns
    /// `false`, with the copy still to do, where the driver's own command is better.
    ///
    /// # Safety
    /// As for [`Plugin::data_copy`], and the stream is of this context.
    unsafe fn copy_after(&self, _stream: RuntimeStream, _transfer: &Transfer) -> Result<bool> {
        Ok(false)
    }

    /// Waits for the work on `stream`.
    ///
    /// # Safety
    /// The stream is of this context, which is current.
    unsafe fn wait(&self, _stream: RuntimeStream) -> Result<()> {
        Ok(())
    }

    /// Waits for all work in the context, which ruins any capture of a stream that is under way.
    fn wait_for_context(&self) -> Result<()> {
        self.wait_as_for_free()
    }

    /// Starts to zero the ranges in the order of `stream`. If it `follows_earlier` calls that have not been waited for,
    /// the stream first waits for their zeroing. No two calls run at once.
    ///
    /// # Safety
    /// As for [`Plugin::zero`] until [`Self::wait_for_zeroes`], and the stream is of this context.
    unsafe fn queue_zeroes(
        &self,
        _stream: RuntimeStream,
        ranges: &[Range<usize>],
        _follows_earlier: bool,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.zero(ranges) }
    }

    /// Waits for every [`Self::queue_zeroes`] so far, and not for the work that has followed on the last one's stream.
    fn wait_for_zeroes(&self) -> Result<()> {
        Ok(())
    }

    /// Polls briefly for the end of the work on `stream`, if the driver's wait would sleep.
    ///
    /// # Safety
    /// The stream is a live one of this driver. If it is the default stream, its context is current.
    unsafe fn poll(&self, _stream: RuntimeStream) -> Result<()> {
        Ok(())
    }
}
