//! The records of the checker's findings on `map` clauses. They are [`Fact`](crate::record::Fact)s.

use crate::acc_call::AccCall;
use crate::level::Level;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

/// A wrong or missing `map` or `update`.
#[derive(Clone, Serialize, Deserialize)]
pub struct MapFinding {
    pub mistake: Mistake,
    /// Whether it is proved. The same finding may come first as a warning, and later as an error.
    pub is_error: bool,
    pub device: i32,
    pub data: HostData,
    /// From the data's first byte to the first that is affected.
    pub offset: u64,
    /// From there to the end of the last that is affected.
    pub bytes: u64,
    /// The stacks that are involved. The first is where the finding counts, and a role may have several.
    pub places: Vec<(Role, u64)>,
}

impl MapFinding {
    pub fn level(&self) -> Level {
        if self.is_error { Level::Error } else { Level::Warning }
    }

    /// The stack at which it counts.
    pub fn first_stack(&self) -> u64 {
        self.places.first().map_or(0, |place| place.1)
    }
}

/// What is known of a range of host data, to name it by.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HostData {
    /// The id of its list item, from a `Fact::Variable` or [`GccItems`]; or 0.
    pub variable: u64,
    /// The stack of the directive that has that item, or 0.
    pub stack: u64,
    /// 0 for a pointer without a section.
    pub bytes: u64,
    /// The stack of the `malloc`, `new` or `allocate` of its block, or 0.
    pub allocated: u64,
    /// For static data: the path of its object, and its address as that file has it.
    pub static_address: Option<(OsString, u64)>,
}

/// Each variant lists its roles. The first is always there, and the others are if they are known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mistake {
    /// A region uses old values of what the host has changed.
    /// `Region`, `HostWrite`, `Transfer`, `NoCopy` (a `to` of data that was present) and then each `Open`.
    /// Without `Transfer` it is a `declare target` variable that has never been uploaded.
    StaleOnDevice,
    /// The host uses old values of what a region has changed, while that is mapped. `HostRead`, `Region`, `Transfer`.
    StaleOnHost,
    /// A region's changes were unmapped without a download. `HostRead`, `Region`, `Unmap`, `Map`.
    /// If no read has been seen, it is `Unmap`, `Region`, `Map`.
    NotCopiedBack,
    /// An `exit data` with `from` has copied nothing, because of the reference count.
    /// `NoCopy`, `HostRead`, `Region`, and each `Open` at the time of that `exit data`.
    StillMapped,
    /// A download has overwritten what the host had written. `Transfer`, `HostWrite`, `HostRead`.
    HostWriteLost,
    /// `Free`, each `Open`, `Reuse`.
    FreedWhileMapped,
    /// The function that has the data on its stack has returned. Each `Open`, `Reuse`.
    FrameEnded,
    /// `Update`.
    UpdateNotMapped,
    /// OpenACC's `present` or `update` has ended the program. `Needed`.
    NotPresent,
    /// `Update`, `Map`. The affected bytes are those outside the mapping, and the data is the update's item.
    UpdatePartlyMapped,
    /// A section leaves its block on the host's heap, or its stack frame. `Map`. The affected bytes are those outside.
    PastAllocation,
    /// A region gets a host pointer that nothing maps. `Region`. The data is the pointer's item.
    UnmappedPointer,
    /// The same for a pointer in mapped data. `Region`, `Map`, `Allocation` (of what it points to). The data is the
    /// struct or descriptor, and the affected bytes are the pointer.
    UnmappedMember,
    /// What a region writes depends on bytes that nothing has written. `Region`, `Map`, and `Transfer` (the download of
    /// a result of that).
    UninitialisedRead,
    /// The same for the bytes after the data's end. The affected range is empty.
    ReadPastEnd,
    /// The same for the bytes before its start.
    ReadBeforeStart,
}

/// What has happened at a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The region that has used or changed the data.
    Region,
    HostRead,
    HostWrite,
    /// An upload or a download; the last one, unless the mistake says otherwise.
    Transfer,
    /// A `to` or a `from` that has copied nothing.
    NoCopy,
    /// The directive that has mapped the data.
    Map,
    /// An `enter data` or a data region that holds a reference to it.
    Open,
    Unmap,
    Update,
    /// A directive that needs the data to be present.
    Needed,
    Allocation,
    Free,
    /// A directive that has since mapped new memory, which has or may have the same address.
    Reuse,
}

/// The entries of one of GCC's directives, which have no names. The variable of the entry with index `i` has the id
/// `first_id + i`.
#[derive(Clone, Serialize, Deserialize)]
pub struct GccItems {
    pub first_id: u64,
    pub stack: u64,
    pub openacc: AccCall,
    /// Each entry's `enum gomp_map_kind` with the logarithm of its alignment in the high byte, and its size when the
    /// directive was first seen.
    pub entries: Vec<(u16, u64)>,
    /// The entries of static data that no clause names: the index, and as in [`HostData::static_address`].
    pub statics: Vec<(usize, (OsString, u64))>,
}

/// The program ends inside a directive, or is about to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Crash {
    pub cause: Cause,
    pub device: i32,
    pub stack: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The OpenMP runtime or a driver has called `abort` or `exit`.
    Abort,
    KernelFault,
    /// The same as `Abort`, after an allocation of so many bytes has failed.
    DeviceFull(u64),
}
