//! A queue of records in memory that processes can share, for any number of writers and one reader.
//!
//! A writer takes no lock and uses no heap, so a signal may interrupt it anywhere, for any time or for ever. It draws a
//! ticket, which names a slot, claims that slot, fills it and marks it done. The reader never waits for a writer:
//!
//! | The ticket's slot is | The reader | The writer, when it goes on |
//! |---|---|---|
//! | Done | Reads it | |
//! | Not claimed | Claims it itself | Fails to claim it, and draws another ticket |
//! | Claimed | Pins it, so that no later ticket can claim it, and reads it once it is done | Finishes |
//!
//! So a slot is written only by the one writer that has claimed it, and no finished record is lost.

mod reader;
mod wait;

use crate::id_set::{self, IdSet};
use crate::record::{Fact, Op};
pub use reader::{Entry, Reader};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::thread::futex;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

const SLOTS: u64 = 3 << 13;
/// The reader is woken whenever this many tickets have been drawn.
const BATCH: u64 = SLOTS / 4;
const WORDS: usize = size_of::<Op>() / 8;

/// The longest that the reader sleeps.
pub const TICK: Duration = Duration::from_millis(100);

// What a slot holds. A fact is JSON text in pieces, each of which starts with a number that they share.
const OP: u64 = 1;
const PIECE: u64 = 2;
const LAST_PIECE: u64 = 3;
const PIECE_BYTES: usize = (WORDS - 1) * 8;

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

#[repr(C, align(128))]
struct Apart<T>(T);

#[repr(C)]
struct Slot {
    /// Tickets from this one on may claim it.
    free_from: AtomicU64,
    /// The ticket of its last finished record, above two bits for what that is.
    done: AtomicU64,
    words: [AtomicU64; WORDS],
}

/// Tickets count from 0, and never wrap.
#[repr(C)]
struct Shared {
    /// The next ticket.
    head: Apart<AtomicU64>,
    /// The first ticket that the reader has not dealt with.
    tail: Apart<AtomicU64>,
    state: Apart<AtomicU32>,
    bell: AtomicU32,
    /// The kernel's number of the reader's thread.
    reader_thread: AtomicU32,
    /// The facts that have been begun.
    facts: AtomicU64,
    /// The reports that writers have asked for, and how many of those the reader has made.
    requests: AtomicU64,
    answers: AtomicU64,
    deciding_stacks: id_set::Places,
    slots: Apart<[Slot; SLOTS as usize]>,
}

pub struct Ring {
    /// The address of its own mapping.
    memory: usize,
    /// The process that reads it.
    reader: u32,
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the mapping is this ring's, and nothing borrows it any more.
        let _ = unsafe { mm::munmap(self.memory as *mut _, size_of::<Shared>()) };
    }
}

impl Ring {
    const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

    /// One for a reader in this process.
    pub fn private() -> io::Result<Self> {
        // SAFETY: the kernel chooses the address.
        let memory = unsafe { mm::mmap_anonymous(null_mut(), size_of::<Shared>(), Self::ACCESS, MapFlags::PRIVATE) }?;
        Ok(Self { memory: memory as usize, reader: std::process::id() })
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
        Ok(Self { memory: memory as usize, reader })
    }

    #[inline]
    fn get(&self) -> &Shared {
        // SAFETY: the mapping has that size and starts at a page, and any bytes are valid atomics.
        unsafe { &*(self.memory as *const Shared) }
    }

    #[inline]
    fn slot(&self, ticket: u64) -> &Slot {
        &self.get().slots.0[(ticket % SLOTS) as usize]
    }

    /// The stacks whose frames decide a site, so that a writer need not unwind beyond them. The reader adds to these.
    #[inline]
    pub fn deciding_stacks(&self) -> IdSet<'_> {
        IdSet(&self.get().deciding_stacks)
    }

    /// The kernel's number of the thread that reads it, if that is in this process and has begun.
    pub fn reader_thread(&self) -> Option<u32> {
        Some(self.get().reader_thread.load(Relaxed)).filter(|&thread| thread != 0 && self.reader == std::process::id())
    }

    #[inline]
    pub fn push(&self, op: &Op) {
        self.write(OP, bytemuck::cast_ref(op));
    }

    /// This uses the heap.
    pub fn tell(&self, fact: &Fact) {
        let mut text = serde_json::to_vec(fact).unwrap_or_default();
        let pieces = text.len().div_ceil(PIECE_BYTES);
        text.resize(pieces * PIECE_BYTES, b' ');
        let mut words = [self.get().facts.fetch_add(1, Relaxed); WORDS];
        for (index, piece) in text.chunks(PIECE_BYTES).enumerate() {
            bytemuck::cast_slice_mut(&mut words[1..]).copy_from_slice(piece);
            self.write(if index + 1 == pieces { LAST_PIECE } else { PIECE }, &words);
        }
    }

    #[inline]
    fn write(&self, kind: u64, words: &[u64; WORDS]) {
        while let Some(ticket) = self.draw() {
            if self.claim(ticket) {
                return self.fill(ticket, kind, words);
            }
        }
    }

    /// A ticket whose slot the reader has dealt with in the lap before, unless the ring takes no more.
    #[inline]
    fn draw(&self) -> Option<u64> {
        let shared = self.get();
        if shared.state.0.load(Relaxed) != State::Running as u32 {
            return None;
        }
        // A reader that sees this ticket also sees every record that was finished before it.
        let ticket = shared.head.0.fetch_add(1, Release);
        if ticket % BATCH == BATCH - 1 {
            self.wake();
        }
        (ticket < shared.tail.0.load(Acquire) + SLOTS || self.wait_for_room(ticket)).then_some(ticket)
    }

    #[inline]
    fn claim(&self, ticket: u64) -> bool {
        self.slot(ticket).free_from.fetch_max(ticket + 1, AcqRel) <= ticket
    }

    #[inline]
    fn fill(&self, ticket: u64, kind: u64, words: &[u64; WORDS]) {
        let slot = self.slot(ticket);
        slot.words.iter().zip(words).for_each(|(place, &word)| place.store(word, Relaxed));
        slot.done.store(ticket << 2 | kind, Release);
        // The reader's processor has had the next slots last, and their writers would wait for them.
        #[cfg(target_arch = "x86_64")]
        for ahead in [256, 320] {
            use std::arch::x86_64::{_MM_HINT_ET0, _mm_prefetch};
            // SAFETY: it is only a hint, which any address will do for.
            unsafe { _mm_prefetch::<_MM_HINT_ET0>(std::ptr::from_ref(slot).cast::<i8>().wrapping_add(ahead)) };
        }
    }

    fn wake(&self) {
        self.get().bell.fetch_add(1, SeqCst);
        let _ = futex::wake(&self.get().bell, futex::Flags::empty(), 1);
    }

    pub fn state(&self) -> State {
        let states = [State::Running, State::Exited, State::Killed];
        states.get(self.get().state.0.load(Acquire) as usize).copied().unwrap_or(State::Closed)
    }

    /// Takes no more records, and has the reader finish. The first `state` that is given holds.
    pub fn stop(&self, state: State) {
        let _ = self.get().state.0.compare_exchange(State::Running as u32, state as u32, SeqCst, SeqCst);
        self.wake();
    }

    /// Lets no one wait for the reader any more.
    pub fn close(&self) {
        self.get().state.0.store(State::Closed as u32, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `write` beside a reader, and returns the `bytes` of the operations and the lengths of the notes.
    fn received(write: impl FnOnce(&Ring) + Send) -> Vec<u64> {
        let ring = Ring::private().unwrap();
        let (mut reader, mut all) = (Reader::new(&ring), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _stop = process::Finally(|| ring.stop(State::Exited));
                write(&ring)
            });
            let mut is_last = false;
            while !is_last {
                reader.sleep();
                is_last = ring.state() != State::Running;
                reader.read(|record| match record {
                    Entry::Op(op) => all.push(op.bytes),
                    Entry::Fact(Fact::BlindSpot(note)) => all.push(note.len() as u64),
                    _ => all.push(u64::MAX),
                });
            }
        });
        all
    }

    fn numbered(bytes: u64) -> Op {
        Op { bytes, ..Op::default() }
    }

    fn push_all(ring: &Ring, numbers: std::ops::Range<u64>) {
        numbers.for_each(|number| ring.push(&numbered(number)));
    }

    /// Has four threads `write` their own `each` numbers, which must all arrive in each thread's order.
    fn assert_in_order(each: u64, write: fn(&Ring, std::ops::Range<u64>)) {
        let mut all = received(|ring| {
            std::thread::scope(|scope| {
                (0..4).for_each(|n| _ = scope.spawn(move || write(ring, n * each..(n + 1) * each)))
            })
        });
        all.sort_by_key(|number| number / each);
        assert!(all.into_iter().eq(0..4 * each));
    }

    #[test]
    fn each_writers_records_arrive_in_order_over_many_laps() {
        assert_in_order(100_000, push_all);
    }

    #[test]
    fn facts_of_many_pieces_arrive_whole() {
        assert_in_order(700, |ring, lengths| lengths.for_each(|n| ring.tell(&Fact::BlindSpot("x".repeat(n as usize)))));
    }

    #[test]
    fn a_writer_may_stall_for_any_number_of_laps() {
        const LATE: u64 = 1 << 40;
        // With the last, its slot holds another's record that may still be unread when it goes on.
        for later in [0, 10, 3 * SLOTS, 2 * SLOTS + 5] {
            let all = received(|ring| {
                let [unclaimed, claimed, never_done] = [(); 3].map(|()| ring.draw().unwrap());
                let has_claimed = ring.claim(claimed);
                ring.claim(never_done);
                push_all(ring, 0..later);
                assert!(later < SLOTS || !ring.claim(unclaimed));
                match has_claimed {
                    true => ring.fill(claimed, OP, bytemuck::cast_ref(&numbered(LATE))),
                    false => ring.push(&numbered(LATE)),
                }
                push_all(ring, later..later + 2 * SLOTS);
            });
            let place = all.iter().position(|&number| number == LATE).unwrap();
            assert!(place as u64 <= later, "it comes after a record that its thread wrote later");
            assert!(all.into_iter().filter(|&number| number != LATE).eq(0..later + 2 * SLOTS));
        }
    }
}
