//! The records that a program sends to its collector: an [`Op`] for each operation, and a [`Fact`] for all else.
//!
//! A program may be linked with another release than the command's, so any change here raises `PROTOCOL` in
//! `link/protocol.rs`.

use crate::acc_call::AccCall;
use crate::level::Level;
use crate::map_record::{Crash, GccItems, MapFinding};
use bytemuck::{CheckedBitPattern, NoUninit};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

/// The host's number in records and files.
pub const HOST: i32 = -1;

/// In [`Op::stack`], stands for the stack of the innermost data region that the thread has opened. Real ids are odd.
pub const OPEN_REGION: u64 = 2;

/// Nanoseconds of `CLOCK_MONOTONIC`.
#[inline]
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local. It is libc's call because rustix's looks for the vDSO that valgrind has unmapped.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub enum Kind {
    #[default]
    Other,
    Alloc,
    Free,
    Associate,
    Disassociate,
    Memcpy,
    MemcpyRect,
    Memset,
    // What a runtime does for a directive.
    Map,
    Unmap,
    Upload,
    Download,
    // The directives.
    Target,
    EnterData,
    ExitData,
    Update,
    /// Any other directive or routine of OpenACC's.
    Call,
    /// The start of a free. By its end, another thread may have been given the same address.
    Release,
    /// The contents of a transfer that has a record of its own.
    Digest,
    /// The checker has put redzones around the program's bytes of the allocation whose record follows.
    Redzones,
    /// The block at the address is for the variable, unless its allocation has named one.
    Variable,
    /// The bytes at the address are for the variable, until their block is freed.
    Part,
    /// The block whose record follows may be for the host data at the address.
    Item,
    /// The program has asked for the device's address of mapped data, which any library may use from now on.
    Exposure,
    /// What `--advice` has [seen](crate::usage) of a transfer's data.
    Usage,
    /// For `--advice`: the program frees the host's bytes at the address.
    HostFree,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alloc => "alloc",
            Self::Free => "free",
            Self::Associate => "associate",
            Self::Disassociate => "disassociate",
            Self::Memcpy => "memcpy",
            Self::MemcpyRect => "memcpy_rect",
            Self::Memset => "memset",
            Self::Map => "map",
            Self::Unmap => "unmap",
            Self::Upload => "upload",
            Self::Download => "download",
            Self::Target => "target",
            Self::EnterData => "enter_data",
            Self::ExitData => "exit_data",
            Self::Update => "update",
            _ => "other",
        }
    }

    pub fn is_directive(self) -> bool {
        matches!(self, Self::Target | Self::EnterData | Self::ExitData | Self::Update | Self::Call)
    }

    pub fn is_copy(self) -> bool {
        matches!(self, Self::Memcpy | Self::MemcpyRect | Self::Upload | Self::Download)
    }
}

/// The bits of [`Op::flags`].
pub mod flag {
    pub const FAILED: u8 = 1;
    pub const ASYNC: u8 = 2;
    /// An allocation of pinned host memory.
    pub const PINNED: u8 = 4;
    /// The runtime does it for itself, as with a kernel's stacks and arguments.
    pub const RUNTIME: u8 = 8;
    /// The host address is in none of the directive's items.
    pub const UNLISTED: u8 = 16;
    /// The start of a data region whose end has the stack [`OPEN_REGION`](super::OPEN_REGION).
    pub const OPENS: u8 = 32;
    /// An item has the map type `to` or `tofrom`.
    pub const TO: u8 = 64;
    /// A transfer's item has the modifier `always`.
    pub const ALWAYS: u8 = 128;
}

/// An operation that is over.
#[derive(Debug, Clone, Copy, Default, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Op {
    pub kind: Kind,
    /// The directive that it is part of, or for a digest the kind of its transfer.
    pub within: Kind,
    pub flags: u8,
    /// What it is, or is part of, in OpenACC's terms.
    pub openacc: AccCall,
    pub thread: u32,
    /// Where a copy comes from.
    pub source: i32,
    pub device: i32,
    /// The `id` of a [`Fact::Stack`].
    pub stack: u64,
    /// The `id` of a [`Fact::Variable`], or 0.
    pub variable: u64,
    /// On the device. For a directive, how far the clock has fallen behind during the work of `--advice`.
    pub address: u64,
    pub bytes: u64,
    pub start: u64,
    pub duration: u64,
    /// For an allocation, a number that identifies its host data. For a directive, its time outside its operations.
    /// For a directive's transfer, its address on the host. For a digest, the hash.
    pub detail: u64,
}

impl Op {
    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Whether a runtime may have sent it from a buffer of its own while it maps, as it does a pointer or a kernel's
    /// arguments.
    #[inline]
    pub fn is_unlisted_upload(&self) -> bool {
        self.has(flag::UNLISTED) && self.kind == Kind::Upload && self.within != Kind::Update
    }
}

/// A record that is rare and of any length. It is sent before any [`Op`] that refers to it.
#[derive(Clone, Serialize, Deserialize)]
pub enum Fact {
    /// Defines the id of a call stack.
    Stack { id: u64, stack: Stack },
    /// Defines the id of a variable, with its place as the compiler passes it.
    Variable { id: u64, place: String },
    /// Names a device.
    Device { number: i32, name: String },
    /// A routine has returned an error.
    Refusal { stack: u64, routine: String, message: String },
    /// The allocations and transfers of the OpenMP runtime with this name are recorded.
    Watched(String),
    /// A sentence on something that is not recorded.
    BlindSpot(String),
    /// The checker has found wrong bytes.
    Fault(Fault),
    /// The checker has found a wrong call.
    Misuse(Misuse),
    /// The checker has found a wrong or missing `map` or `update`.
    Map(MapFinding),
    /// The checker has seen the program fail inside a directive.
    Crash(Crash),
    /// Defines the ids of the variables of one of GCC's directives.
    GccItems(GccItems),
    /// The checker has had to leave something out.
    Unchecked(String),
    /// When the program started. It is the first record.
    Began { moment: u64 },
    /// The program has called `omp_control_tool`.
    Control { command: Control, moment: u64 },
}

/// A command that decides what the operations after it count for.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    Start,
    Pause,
    /// A pause for good.
    End,
    /// Ends the current phase, and begins the one with this name.
    Phase(Option<String>),
}

/// What the checker has seen in a block or in a download. It was found in the operation of its thread's last record.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fault {
    pub violation: Violation,
    pub moment: Moment,
    pub thread: u32,
    /// The block's first byte, or the download's on the device.
    pub address: u64,
    /// The bytes of that block or download.
    pub size: u64,
    /// From `address` to the first byte that is affected.
    pub offset: i64,
    pub bytes: u64,
}

/// What is wrong with the bytes. ompmem's `src/checker/findings.rs` says how to add a kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Violation {
    /// The redzone before the block was written.
    Underrun,
    /// The redzone after the block was written.
    Overrun,
    /// The block was written while it was in the quarantine.
    WriteAfterFree,
    /// Downloaded bytes still hold the poison that a new block is filled with.
    Uninitialised,
}

/// When the checker has looked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    Free,
    Region,
    Download,
    /// The frees of other blocks have pushed this one out of the quarantine.
    Eviction,
    /// The quarantine's memory was wanted.
    Flush,
    Exit,
}

/// A call that the checker counts as a finding.
#[derive(Clone, Serialize, Deserialize)]
pub struct Misuse {
    pub verdict: Verdict,
    pub stack: u64,
    pub message: String,
    /// An address in the block that the message is about.
    pub address: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Refused,
    /// A correct program may meet this failure, and handle it.
    Failed,
    /// It was carried out, as the program's runtime would.
    Tolerated,
}

impl Fact {
    /// `None` unless it is a finding of the checker's.
    pub fn level(&self) -> Option<Level> {
        match self {
            Self::Fault(fault) => Some(fault.level()),
            Self::Misuse(misuse) => Some(misuse.level()),
            Self::Map(finding) => Some(finding.level()),
            Self::Crash(_) => Some(Level::Error),
            _ => None,
        }
    }
}

impl Fault {
    pub fn level(&self) -> Level {
        if self.violation == Violation::Uninitialised { Level::Warning } else { Level::Error }
    }
}

impl Misuse {
    pub fn level(&self) -> Level {
        if self.verdict == Verdict::Refused { Level::Error } else { Level::Warning }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stack {
    /// The paths of the objects that the frames are in.
    pub objects: Vec<OsString>,
    /// An index of those, an address in the call as that file has it, and the `id` of the stack that ends with this
    /// frame. The innermost comes first.
    pub frames: Vec<(usize, u64, u64)>,
    /// Whether it starts in ompmem, in a call from an OpenMP runtime.
    pub is_from_runtime: bool,
    /// The place of a directive as clang and flang pass it: `;file;function;line;column;;`.
    pub directive: Option<String>,
}
