//! A ring's shared memory, and its state.

use crate::id_set::{self, IdSet};
use crate::record::Op;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::thread::futex;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

pub const SLOTS: u64 = 3 << 13;
pub const WORDS: usize = size_of::<Op>() / 8;

// What a slot holds. A fact is JSON text in pieces, each of which starts with a number that they share.
pub const OP: u64 = 1;
pub const PIECE: u64 = 2;
pub const LAST_PIECE: u64 = 3;

/// Only a running ring takes records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// The program has called `exit`.
    Exited,
    /// The program has ended in another way.
    Killed,
    /// The reader has finished, or is gone.
    Closed,
}

/// What the reader tells of the checker's findings. A mark is set before its record counts as read, and stays.
#[derive(Clone, Copy)]
pub enum Mark {
    /// A finding that is not suppressed has the level that fails the run.
    Failed = 1,
    /// A block has been checked.
    Checked = 2,
    /// The reader has come to the end, so no finding is left unjudged.
    Judged = 4,
}

/// What a writer can ask of the reader, and wait for.
#[derive(Clone, Copy)]
pub enum Wish {
    /// Everything that it writes and prints at the end.
    Report,
    /// A summary file and a trace that are up to date.
    Files,
}

#[repr(C, align(128))]
pub struct OwnCacheLine<T>(pub T);

#[repr(C)]
pub struct Slot {
    /// Tickets from this one on may claim it.
    pub free_from: AtomicU64,
    /// The ticket of its last finished record, above two bits for what that is.
    pub done: AtomicU64,
    pub words: [AtomicU64; WORDS],
}

/// Tickets count from 0, and never wrap.
#[repr(C)]
pub struct Shared {
    /// The next ticket.
    pub head: OwnCacheLine<AtomicU64>,
    /// The first ticket that the reader has not dealt with.
    pub tail: OwnCacheLine<AtomicU64>,
    pub state: OwnCacheLine<AtomicU32>,
    /// The futex on which the reader sleeps. A writer changes it to wake the reader.
    pub bell: AtomicU32,
    /// The kernel's number of the reader's thread.
    pub reader_thread: AtomicU32,
    marks: AtomicU32,
    /// The facts that have been begun.
    pub facts: AtomicU64,
    /// For each [`Wish`], how often writers have asked for it, and how many of those requests the reader has answered.
    pub requests: [AtomicU64; 2],
    pub answers: [AtomicU64; 2],
    deciding_stacks: id_set::Places,
    slots: OwnCacheLine<[Slot; SLOTS as usize]>,
}

/// One process's mapping of a ring.
pub struct Ring {
    /// The address of its own mapping.
    address: usize,
    /// The process that reads it.
    pub(super) reader: u32,
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the mapping is this ring's, and nothing borrows it any more.
        let _ = unsafe { mm::munmap(self.address as *mut _, size_of::<Shared>()) };
    }
}

impl Ring {
    const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

    /// One for a reader in this process.
    pub fn private() -> io::Result<Self> {
        // SAFETY: the kernel chooses the address.
        let memory = unsafe { mm::mmap_anonymous(null_mut(), size_of::<Shared>(), Self::ACCESS, MapFlags::PRIVATE) }?;
        Ok(Self { address: memory as usize, reader: std::process::id() })
    }

    /// A file for [`Self::shared`].
    pub fn file() -> io::Result<OwnedFd> {
        let file = rustix::fs::memfd_create("ompmem-profile", rustix::fs::MemfdFlags::CLOEXEC)?;
        rustix::fs::ftruncate(&file, size_of::<Shared>() as u64)?;
        Ok(file)
    }

    pub fn shared(file: &OwnedFd, reader: u32) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address.
        let memory = unsafe { mm::mmap(null_mut(), size_of::<Shared>(), Self::ACCESS, MapFlags::SHARED, file, 0) }?;
        Ok(Self { address: memory as usize, reader })
    }

    #[inline]
    pub(super) fn memory(&self) -> &Shared {
        // SAFETY: the mapping has that size and starts at a page, and any bytes are valid atomics.
        unsafe { &*(self.address as *const Shared) }
    }

    #[inline]
    pub(super) fn slot(&self, ticket: u64) -> &Slot {
        &self.memory().slots.0[(ticket % SLOTS) as usize]
    }

    /// The stacks whose frames decide a site, so that a writer need not unwind beyond them. The reader adds to these.
    #[inline]
    pub fn deciding_stacks(&self) -> IdSet<'_> {
        IdSet(&self.memory().deciding_stacks)
    }

    /// The kernel's number of the thread that reads it, if that is in this process and has begun.
    pub fn reader_thread(&self) -> Option<u32> {
        Some(self.memory().reader_thread.load(Relaxed))
            .filter(|&thread| thread != 0 && self.reader == std::process::id())
    }

    pub(super) fn wake(&self) {
        self.memory().bell.fetch_add(1, SeqCst);
        let _ = futex::wake(&self.memory().bell, futex::Flags::empty(), 1);
    }

    pub fn state(&self) -> State {
        let states = [State::Running, State::Exited, State::Killed];
        states.get(self.memory().state.0.load(Acquire) as usize).copied().unwrap_or(State::Closed)
    }

    pub(crate) fn mark(&self, mark: Mark) {
        self.memory().marks.fetch_or(mark as u32, SeqCst);
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.memory().marks.load(SeqCst) & mark as u32 != 0
    }

    /// Takes no more records, and has the reader finish. The first `state` that is given holds.
    pub fn stop(&self, state: State) {
        let _ = self.memory().state.0.compare_exchange(State::Running as u32, state as u32, SeqCst, SeqCst);
        self.wake();
    }

    /// Lets no one wait for the reader any more.
    pub fn close(&self) {
        self.memory().state.0.store(State::Closed as u32, Release);
    }
}
