//! Why a call was refused or failed.

use crate::memory_info::MemoryInfo;
use std::fmt;

/// The result of a call into ompmem.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused or failed.
///
/// Every variant but [`Error::Driver`] and [`Error::Internal`] is a refusal: no byte was changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    #[error(fmt = no_such_device)]
    NoSuchDevice { device: i32, count: i32, hint: Option<&'static str> },

    #[error("device number {device} is omp_invalid_device")]
    InvalidDevice { device: i32 },

    #[error("device {device} cannot be used after fork: its driver does not survive it")]
    Forked { device: i32 },

    #[error("{argument} is NULL")]
    Null { argument: &'static str },

    #[error("{bytes} bytes at offset {offset} overrun the {size}-byte allocation {base:#x} on device {device}")]
    Overrun { bytes: usize, offset: u128, size: usize, base: usize, device: i32 },

    #[error("{bytes} bytes at offset {offset} from {address:#x} run past the memory of device {device}")]
    OutOfRange { bytes: usize, offset: usize, address: usize, device: i32 },

    #[error("{address:#x} is not in any allocation on device {device}")]
    UnknownPointer { address: usize, device: i32 },

    #[error("{argument} at {address:#x} is neither mapped to device {device} nor in its memory")]
    NotPresent { argument: &'static str, address: usize, device: i32 },

    #[error("only a part of {argument} at {address:#x} is mapped to device {device}")]
    PartlyMapped { argument: &'static str, address: usize, device: i32 },

    #[error("{address:#x} is not in any allocation that ompmem or a driver knows")]
    NoAllocation { address: usize },

    #[error("{address:#x} was not allocated by ompmem on device {device}, or was already freed")]
    NotAllocated { address: usize, device: i32 },

    #[error("{address:#x} is in an allocation on device {device} that was already freed")]
    Freed { address: usize, device: i32 },

    #[error("{address:#x} belongs to device {owner}, not to device {device}")]
    WrongDevice { address: usize, owner: i32, device: i32 },

    #[error("{address:#x} is {} bytes into the allocation {base:#x} on device {device}, not at its start", address - base)]
    InteriorPointer { address: usize, base: usize, device: i32 },

    #[error("the pattern is empty")]
    EmptyPattern,

    #[error("{bytes} bytes are not a whole number of {pattern}-byte patterns")]
    PartialPattern { bytes: usize, pattern: usize },

    #[error("{rank} dimensions were given; 1 to {} are supported", crate::limits::MAX_DIMENSIONS)]
    Rank { rank: i64 },

    #[error("{argument} has {found} entries where {expected} are needed")]
    LengthMismatch { argument: &'static str, found: usize, expected: usize },

    #[error("the element size is 0")]
    EmptyElement,

    #[error(
        "offset {offset} + volume {volume} runs past the {extent} elements of dimension {dimension} of the {array}"
    )]
    PastDimension { array: &'static str, dimension: usize, offset: usize, volume: usize, extent: usize },

    #[error("the size of the {what} overflows the address space")]
    Overflow { what: &'static str },

    #[error("the source at {from:#x} and the destination at {to:#x} overlap")]
    Overlap { from: usize, to: usize },

    #[error("the ranges at {first:#x} and {second:#x} overlap, and would get different bytes of the pattern there")]
    BatchConflict { first: usize, second: usize },

    #[error("{count} ranges were given; at most {} are supported", crate::limits::MAX_BATCH)]
    BatchTooLong { count: usize },

    #[error("range {index}: {cause}")]
    InBatch { index: usize, cause: Box<Error> },

    #[error(
        "{bytes} bytes at {address:#x} overlap the {size} bytes at {base:#x} that are already associated on device {device}"
    )]
    AlreadyAssociated { bytes: usize, address: usize, size: usize, base: usize, device: i32 },

    #[error("{address:#x} is not the start of an association on device {device}")]
    NotAssociated { address: usize, device: i32 },

    #[error("device {device} is the host, whose pointers cannot be associated")]
    HostAssociation { device: i32 },

    #[error("{argument} is {value}, which is negative")]
    Negative { argument: &'static str, value: i64 },

    /// `memory` is how full the device was, where that is known.
    #[error(fmt = out_of_memory)]
    OutOfMemory { bytes: usize, device: i32, memory: Option<MemoryInfo> },

    #[error("device {device}: {cause}")]
    Driver { device: i32, cause: DriverError },

    #[error("{0}")]
    Misuse(String),

    #[error("internal error: {0}")]
    Internal(String),
}

impl Error {
    pub(crate) fn is_missing_device(&self) -> bool {
        matches!(self, Self::NoSuchDevice { .. } | Self::InvalidDevice { .. })
    }

    /// An address in the allocation that it is about.
    pub(crate) fn allocation(&self) -> Option<usize> {
        match *self {
            Self::Overrun { base, .. } | Self::InteriorPointer { base, .. } => Some(base),
            Self::Freed { address, .. }
            | Self::WrongDevice { address, .. }
            | Self::NotAllocated { address, .. }
            | Self::UnknownPointer { address, .. } => Some(address),
            Self::InBatch { ref cause, .. } => cause.allocation(),
            _ => None,
        }
    }
}

/// An empty vector with room for `count` items; a full heap is an error, not an abort.
pub fn reserved<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let bytes = count.saturating_mul(size_of::<T>());
    items.try_reserve_exact(count).map_err(|_| Error::OutOfMemory { bytes, device: -1, memory: None })?;
    Ok(items)
}

/// Builds no string, because the heap may be full.
fn no_such_device(device: &i32, count: &i32, hint: &Option<&str>, out: &mut fmt::Formatter) -> fmt::Result {
    write!(out, "there is no device {device}: ")?;
    match count {
        0 => write!(out, "there is no offload device"),
        1 => write!(out, "the offload device is 0"),
        _ => write!(out, "the offload devices are 0 to {}", count - 1),
    }?;
    write!(out, ", and the host is {count} or -1")?;
    hint.map_or(Ok(()), |hint| write!(out, " ({hint})"))
}

/// Builds no string, because the heap may be full.
fn out_of_memory(bytes: &usize, device: &i32, memory: &Option<MemoryInfo>, out: &mut fmt::Formatter) -> fmt::Result {
    write!(out, "device {device} has no room for {bytes} bytes")?;
    let Some(MemoryInfo { total, free, live, cached }) = memory else { return Ok(()) };
    write!(out, " (total {total}, free {free}, live {live}, cached {cached})")
}

/// What went wrong below the device manager.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DriverError {
    /// The device or the host had no memory left for the work.
    #[error("out of memory")]
    OutOfMemory,

    /// A call into the vendor's driver failed.
    #[error("{call} failed with {name} ({code})")]
    Call {
        /// The driver's function.
        call: &'static str,
        /// The status that it returned.
        code: i64,
        /// The vendor's name for that status.
        name: String,
    },

    /// The device cannot do what was asked.
    #[error("{0}")]
    Unsupported(String),
}
