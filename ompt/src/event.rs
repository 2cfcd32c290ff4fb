//! The events that a subscriber gets.

use std::time::{Duration, Instant};

/// The kind of a data operation.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Op {
    /// An allocation. The destination's address is known at the end, and 0 if it failed.
    Alloc,
    /// The release of the allocation at the destination.
    Delete,
    /// The host address at the source is mapped to the destination.
    Associate,
    /// The mapping of the host address at the source is removed.
    Disassociate,
    /// A contiguous copy.
    Transfer,
    /// A rectangular copy.
    TransferRect,
    /// A fill of the destination.
    Memset,
}

/// An address on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The address, or 0 where the operation has none.
    pub address: usize,
    /// The device's OpenMP number.
    pub device: i32,
}

/// One side of a rectangular copy. The slices have one entry a dimension, outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subvolume<'a> {
    /// The bytes in an element.
    pub element_size: usize,
    /// The elements copied.
    pub volume: &'a [usize],
    /// The index of the first element copied.
    pub offsets: &'a [usize],
    /// The elements in the whole array.
    pub dimensions: &'a [usize],
}

/// A data operation, in OpenMP 6.0's form.
///
/// An operation with one address has it in `destination`; `source` is then address 0 on the host.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataOp<'a> {
    /// What is done.
    pub op: Op,
    /// Whether an `_async` routine asked for it.
    pub asynchronous: bool,
    /// Where the bytes come from. For a rectangular copy, the start of the whole array.
    pub source: Place,
    /// Where the bytes go. For a rectangular copy, the start of the whole array.
    pub destination: Place,
    /// The bytes allocated, copied, filled or mapped.
    pub bytes: usize,
    /// The return address of the program's call (OMPT's `codeptr_ra`), or 0 if it is not known.
    pub caller: usize,
    /// The source's and the destination's shape, for [`Op::TransferRect`] only.
    pub subvolumes: Option<(Subvolume<'a>, Subvolume<'a>)>,
}

impl DataOp<'_> {
    /// A blocking operation without subvolumes.
    #[inline]
    pub fn new(op: Op, source: Place, destination: Place, bytes: usize, caller: usize) -> Self {
        Self { op, asynchronous: false, source, destination, bytes, caller, subvolumes: None }
    }
}

/// What a closure given to [`subscribe`](crate::subscribe) is called with.
#[non_exhaustive]
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// An offload device is in use. A new subscriber first gets this for each device that already is.
    #[non_exhaustive]
    DeviceInitialize {
        /// The device's OpenMP number.
        device: i32,
        /// The device's name, for people.
        description: &'a str,
    },
    /// The process is ending, and the device has no more events.
    #[non_exhaustive]
    DeviceFinalize {
        /// The device's OpenMP number.
        device: i32,
    },
    /// An operation is about to start.
    #[non_exhaustive]
    Begin {
        /// Unique in the process, and never 0.
        id: u64,
        /// The operation.
        op: &'a DataOp<'a>,
    },
    /// An operation is over.
    #[non_exhaustive]
    End {
        /// The same as at the begin.
        id: u64,
        /// The operation. An allocation now has its address.
        op: &'a DataOp<'a>,
        /// Whether it did what was asked.
        succeeded: bool,
        /// When the work started, after every listener had seen the begin.
        started: Instant,
        /// The time that the device spent, if the driver measured it for a tracing tool.
        device_time: Option<Duration>,
    },
    /// An operation without a duration: an association or its removal.
    #[non_exhaustive]
    Instant {
        /// Unique in the process, and never 0.
        id: u64,
        /// The operation.
        op: &'a DataOp<'a>,
    },
    /// The process is ending: its `atexit` handlers have run and no further operation is reported.
    Exit,
}
