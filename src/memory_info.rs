//! How full a device's memory is.

/// A device's memory in bytes. Pinned memory is the host's, and does not count.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// All that it has; 0 for a device that only the program's OpenMP runtime knows.
    pub total: usize,
    /// What no process has allocated. Where the driver does not tell, it is the total less the two below.
    pub free: usize,
    /// What this process has allocated through ompmem and not freed.
    pub live: usize,
    /// The freed blocks that ompmem keeps for reuse.
    pub cached: usize,
}
