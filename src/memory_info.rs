//! How full a device's memory is, and was when an allocation failed.

use process::Lock;
use std::fmt;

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

/// The size and the device of a failed allocation, and the figures at the time.
type Shortage = ((usize, i32), Option<MemoryInfo>);

/// The latest, newest first. `Error::OutOfMemory` cannot hold the figures: programs match on its two fields.
static SHORTAGES: Lock<[Option<Shortage>; 16]> = Lock::new([None; 16]);

pub fn note_shortage(bytes: usize, device: i32, figures: Option<MemoryInfo>) {
    SHORTAGES.with(|latest| {
        latest.rotate_right(1);
        latest[0] = Some(((bytes, device), figures));
    });
}

/// Builds no string, because the heap may be full.
pub fn describe_shortage(&bytes: &usize, &device: &i32, out: &mut fmt::Formatter) -> fmt::Result {
    write!(out, "device {device} has no room for {bytes} bytes")?;
    let noted = SHORTAGES.with(|latest| latest.iter().flatten().find(|shortage| shortage.0 == (bytes, device))?.1);
    noted.map_or(Ok(()), |MemoryInfo { total, free, live, cached }| {
        write!(out, " (total {total}, free {free}, live {live}, cached {cached})")
    })
}
