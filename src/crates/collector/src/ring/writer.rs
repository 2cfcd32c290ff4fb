//! The program's side of a ring: writing records.

use super::memory::{LAST_PIECE, OP, PIECE, Ring, SLOTS, State, WORDS};
use super::wait::wait_for_room;
use crate::record::{Fact, Op};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// The reader is woken whenever this many tickets have been drawn.
const BATCH: u64 = SLOTS / 4;
/// The text in one piece of a fact.
const PIECE_BYTES: usize = (WORDS - 1) * 8;

impl Ring {
    /// Sends an operation. It uses no heap and no lock, and waits only if the ring is full.
    #[inline]
    pub fn push(&self, op: &Op) {
        self.write(OP, bytemuck::cast_ref(op));
    }

    /// Sends a fact. This uses the heap.
    pub fn send(&self, fact: &Fact) {
        let mut text = serde_json::to_vec(fact).unwrap_or_default();
        let pieces = text.len().div_ceil(PIECE_BYTES);
        text.resize(pieces * PIECE_BYTES, b' ');
        let mut words = [self.memory().facts.fetch_add(1, Relaxed); WORDS];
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
        let shared = self.memory();
        if shared.state.0.load(Relaxed) != State::Running as u32 {
            return None;
        }
        // A reader that sees this ticket also sees every record that was finished before it.
        let ticket = shared.head.0.fetch_add(1, Release);
        if ticket % BATCH == BATCH - 1 {
            self.wake();
        }
        let has_room = ticket < shared.tail.0.load(Acquire) + SLOTS;
        (has_room || wait_for_room(self, ticket)).then_some(ticket)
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ring::{Entry, Reader};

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
        assert_in_order(700, |ring, lengths| lengths.for_each(|n| ring.send(&Fact::BlindSpot("x".repeat(n as usize)))));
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
