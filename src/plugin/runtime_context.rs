//! What a plugin adds to serve the driver calls that are intercepted from an OpenMP runtime, in that runtime's context.

use super::{Plugin, Result, Transfer};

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

    /// Polls briefly for the end of the work on `stream`, if the driver's wait would sleep.
    ///
    /// # Safety
    /// The stream is of this context, which is current.
    unsafe fn poll(&self, _stream: RuntimeStream) -> Result<()> {
        Ok(())
    }
}
