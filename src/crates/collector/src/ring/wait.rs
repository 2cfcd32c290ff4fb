//! A program's waits for its ring's reader. They use no heap and no lock.
//!
//! Giving up costs at most a part of the profile: nothing is freed or reused because a wait has run out.

use super::memory::{Ring, SLOTS, State, Wish};
use crate::life;
use process::thread::wait_until;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::{Duration, Instant};

/// How often a wait looks at what the reader is doing.
const LOOK: Duration = Duration::from_millis(10);

/// When a wait gives up on a reader that reads nothing.
struct Patience {
    /// If it is a thread of this process, and is asleep on a lock at every look.
    locked_out: Duration,
    /// If it does anything else, such as writing to a pipe that no one reads.
    busy: Duration,
}

/// The lock may be the heap's, and held by code that a signal's handler has interrupted and will never return to.
const AT_THE_END: Patience = Patience { locked_out: Duration::from_millis(200), busy: Duration::from_secs(60) };
/// A `fork` of a large process holds the heap's locks for seconds.
const FOR_ROOM: Patience = Patience { locked_out: Duration::from_secs(60), busy: Duration::MAX };

/// Waits until the reader has dealt with the last record in the slot of `ticket`. Returns false if the ring is closed.
#[cold]
pub fn wait_for_room(ring: &Ring, ticket: u64) -> bool {
    if !ring.wait_for(FOR_ROOM, || ticket < ring.memory().tail.0.load(Acquire) + SLOTS) {
        ring.close();
    }
    ring.state() != State::Closed
}

impl Ring {
    fn is_reader_locked_out(&self) -> bool {
        let futex = self.reader_thread().and_then(life::awaited_futex);
        futex.is_some_and(|futex| futex != self.memory().bell.as_ptr() as usize)
    }

    /// Waits until `done`, or until the ring is closed. Returns false if it has given up.
    fn wait_for(&self, patience: Patience, mut done: impl FnMut() -> bool) -> bool {
        self.wake();
        let (mut tail, mut last_advanced, mut last_ran) = (0, Instant::now(), Instant::now());
        while !wait_until(LOOK, || self.state() == State::Closed || done()) {
            if self.reader != std::process::id() && life::has_ended(self.reader) {
                self.close();
            }
            let before = std::mem::replace(&mut tail, self.memory().tail.0.load(Relaxed));
            if tail != before {
                last_advanced = Instant::now();
            }
            if tail != before || !self.is_reader_locked_out() {
                last_ran = Instant::now();
            }
            if last_ran.elapsed() > patience.locked_out || last_advanced.elapsed() > patience.busy {
                return false;
            }
        }
        true
    }

    /// Waits until the reader has dealt with the records so far.
    pub fn flush(&self) {
        let head = self.memory().head.0.load(Relaxed);
        self.wait_for(AT_THE_END, || head <= self.memory().tail.0.load(Acquire));
    }

    /// Waits until the reader has written everything as it would at the end. The ring stays open.
    pub fn request_report(&self) -> bool {
        self.request(Wish::Report)
    }

    /// Waits until the summary file and the trace have the records so far.
    pub fn request_files(&self) -> bool {
        self.request(Wish::Files)
    }

    fn request(&self, wish: Wish) -> bool {
        let request = self.memory().requests[wish as usize].fetch_add(1, SeqCst) + 1;
        self.wait_for(AT_THE_END, || self.memory().answers[wish as usize].load(Acquire) >= request)
    }

    /// Takes no more records, and waits until the reader has done its work. Returns false if it has given up.
    pub fn end(&self, state: State) -> bool {
        self.stop(state);
        self.wait_for(AT_THE_END, || false)
    }
}
