//! The collector's side of a ring.

use super::memory::{LAST_PIECE, OP, Ring, SLOTS, Wish};
use crate::record::{Fact, Op};
use rustc_hash::FxHashMap;
use rustix::thread::futex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

/// The longest that the reader sleeps.
pub const TICK: Duration = Duration::from_millis(100);

/// In a slot's `free_from`: no ticket may claim it.
const PINNED: u64 = u64::MAX;
/// Writers learn of new room after so many slots.
const STEP: u64 = 512;

/// A record as it is read.
pub enum Entry {
    Op(Op),
    Fact(Fact),
    /// A stray store of the program's has hit it.
    Damaged,
}

pub struct Reader<'a> {
    ring: &'a Ring,
    /// The next ticket.
    position: u64,
    /// What the bell was before the state and the requests were last looked at.
    bell: u32,
    /// The tickets whose writers were still filling their slots, the oldest first.
    pinned: Vec<u64>,
    /// The facts whose last piece is still to come.
    texts: FxHashMap<u64, Vec<u8>>,
}

impl<'a> Reader<'a> {
    /// For the calling thread.
    pub fn new(ring: &'a Ring) -> Self {
        ring.memory().reader_thread.store(process::thread::id(), Relaxed);
        Self { ring, position: 0, bell: 0, pinned: Vec::new(), texts: Default::default() }
    }

    /// Sleeps until there is much to read or a writer waits, or for a [`TICK`].
    pub fn sleep(&mut self) {
        let bell = &self.ring.memory().bell;
        let _ = futex::wait(bell, futex::Flags::empty(), self.bell, futex::Timespec::try_from(TICK).ok().as_ref());
        self.bell = bell.load(SeqCst);
    }

    /// The number of the last request for `wish`, if that waits for an [answer](Self::answer).
    pub fn unanswered_request(&self, wish: Wish) -> Option<u64> {
        let answered = self.ring.memory().answers[wish as usize].load(Relaxed);
        Some(self.ring.memory().requests[wish as usize].load(SeqCst)).filter(|&last| last != answered)
    }

    pub fn answer(&self, wish: Wish, request: u64) {
        self.ring.memory().answers[wish as usize].store(request, Release);
    }

    /// Gives `each` every record that was finished before this call. One that was finished before another was begun
    /// comes before that one.
    pub fn read(&mut self, mut each: impl FnMut(Entry)) {
        let ring = self.ring;
        // The writers of later tickets still wait for room.
        let end = ring.memory().head.0.load(Acquire).min(self.position + SLOTS);
        for ticket in std::mem::take(&mut self.pinned) {
            if self.take(ticket, &mut each) {
                // The tickets that have been passed over meanwhile must still fail.
                ring.slot(ticket).free_from.store(self.position, Release);
            } else {
                self.pinned.push(ticket);
            }
        }
        while self.position < end {
            let ticket = self.position;
            if !self.take(ticket, &mut each) {
                let free_from = &ring.slot(ticket).free_from;
                let is_claimed = free_from.fetch_max(ticket + 1, AcqRel) == ticket + 1;
                if is_claimed {
                    free_from.store(PINNED, Relaxed);
                    self.pinned.push(ticket);
                }
            }
            self.position += 1;
            if self.position.is_multiple_of(STEP) {
                ring.memory().tail.0.store(self.position, Release);
            }
        }
        ring.memory().tail.0.store(self.position, Release);
    }

    /// Reads a ticket's slot and returns true, if that is done.
    #[inline]
    fn take(&mut self, ticket: u64, each: &mut impl FnMut(Entry)) -> bool {
        let slot = self.ring.slot(ticket);
        let done = slot.done.load(Acquire);
        let kind = done & 3;
        if done >> 2 != ticket || kind == 0 {
            return false;
        }
        let words = slot.words.each_ref().map(|word| word.load(Relaxed));
        if kind == OP {
            each(bytemuck::checked::try_cast(words).map_or(Entry::Damaged, Entry::Op));
            return true;
        }
        let text = self.texts.entry(words[0]).or_default();
        text.extend_from_slice(bytemuck::cast_slice(&words[1..]));
        if kind == LAST_PIECE {
            each(serde_json::from_slice(text).map_or(Entry::Damaged, Entry::Fact));
            self.texts.remove(&words[0]);
        }
        true
    }
}
