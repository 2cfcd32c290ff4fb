//! What the manager asks of a device's allocator.

use super::table::Block;
use crate::error::Result;
use crate::plugin::{ALIGNMENT, MemoryKind};

/// No larger allocation can succeed.
pub const MAX_BYTES: usize = isize::MAX as usize - ALIGNMENT;

#[derive(Clone, Copy)]
pub struct Request {
    /// From 1 to [`MAX_BYTES`].
    pub bytes: usize,
    pub memory: MemoryKind,
    /// Whether it is the OpenMP runtime's call of the driver, and not a routine.
    pub is_from_runtime: bool,
    /// Whether the block must be zero wherever a new one from the driver or the kernel would be.
    pub needs_zeroes: bool,
}

/// What to do about kernels and copies that may still use a freed block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PendingWork {
    /// There are none.
    None,
    /// Wait for them, as the driver's free would.
    Wait,
    /// Do not wait: the runtime would put the block into its own cache, and give it out again in stream order.
    Ignore,
}

/// The caching allocator, or one that is wrapped around it.
pub trait Allocator: Sync {
    /// A live block, which is in the table.
    fn allocate(&'static self, request: Request) -> Result<&'static Block>;

    /// Takes a block that has been marked as free. With `None` it declines, and the caller must give the block to the
    /// driver. A block with a [prefix](Block::prefix) is never declined.
    fn take_back(&'static self, block: &'static Block, work: PendingWork) -> Option<Result<()>>;

    /// Passes the freed blocks that a wrapper holds back on to the cache, and returns their bytes.
    fn release_held(&'static self) -> usize {
        0
    }

    /// Forgets a wrapper's blocks, because the driver's context has ended.
    fn forget_held(&'static self) {}
}
