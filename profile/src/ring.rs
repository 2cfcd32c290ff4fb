//! A queue of records in memory that processes can share, for any number of writers and one reader.
//!
//! A writer takes no lock and uses no heap, so a signal may interrupt it anywhere and never return. It reserves words
//! by moving the head, and marks the first when all are written. The reader passes over what is never finished.

use crate::life;
use crate::record::{Fact, Op};
use process::thread::wait_until;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::thread::futex;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

const WORDS: u64 = 1 << 18;
/// The reader is woken whenever this many words have been written.
const BATCH: u64 = WORDS / 4;
const LONGEST: usize = (1 << 16) - 1;

/// How often a side that waits looks whether the other is still there.
pub const TICK: Duration = Duration::from_millis(100);
/// How long an unfinished record may hold up a full ring, and one that is ending.
const STALLED: [Duration; 2] = [Duration::from_secs(2), Duration::from_millis(20)];
/// How long the end of a program waits for a reader that reads nothing.
const PATIENCE: Duration = Duration::from_secs(60);
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

// The states of a ring, after the first.
const ENDING: u32 = 1;
const CLOSED: u32 = 2;

// The states of a record.
const UNFINISHED: u64 = 1;
const OP: u64 = 2;
const FACT: u64 = 3;

#[repr(C, align(128))]
struct Apart<T>(T);

/// Positions count words, and never wrap.
#[repr(C)]
struct Shared {
    head: Apart<AtomicU64>,
    tail: Apart<AtomicU64>,
    state: AtomicU32,
    bell: AtomicU32,
    words: Apart<[AtomicU64; WORDS as usize]>,
}

/// A record's first word. It holds the position, so that no word of an earlier lap passes for it.
#[inline]
fn mark(position: u64, state: u64, length: usize) -> u64 {
    (position ^ 0x2d4b_7e15_1628) << 18 | state << 16 | length as u64
}

pub struct Ring {
    /// The address of its own mapping.
    memory: usize,
    /// The process that reads it.
    reader: u32,
}

pub enum Entry {
    Op(Op),
    Fact(Fact),
    /// One that its writer did not finish, though the program went on.
    Lost,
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
    fn word(&self, position: u64) -> &AtomicU64 {
        &self.get().words.0[(position % WORDS) as usize]
    }

    #[inline]
    pub fn push(&self, op: &Op) {
        self.write(OP, bytemuck::cast_slice(std::slice::from_ref(op)));
    }

    /// This uses the heap.
    pub fn tell(&self, fact: &Fact) {
        let mut text = serde_json::to_vec(fact).unwrap_or_default();
        text.resize(text.len().next_multiple_of(8), b' ');
        let words = Vec::from_iter(text.chunks(8).take(LONGEST).map(bytemuck::pod_read_unaligned));
        self.write(FACT, &words);
    }

    #[inline]
    fn write(&self, state: u64, words: &[u64]) {
        let shared = self.get();
        if shared.state.load(Relaxed) != 0 {
            return;
        }
        let start = shared.head.0.fetch_add(1 + words.len() as u64, Relaxed);
        let end = start + 1 + words.len() as u64;
        if end > shared.tail.0.load(Acquire) + WORDS && !self.wait_for_room(end) {
            return;
        }
        self.word(start).store(mark(start, UNFINISHED, words.len()), Relaxed);
        (start + 1..).zip(words).for_each(|(position, &word)| self.word(position).store(word, Relaxed));
        self.word(start).store(mark(start, state, words.len()), Release);
        // The reader's processor has had these words last, and the next writer would wait for them.
        #[cfg(target_arch = "x86_64")]
        for ahead in [16, 24] {
            use std::arch::x86_64::{_MM_HINT_ET0, _mm_prefetch};
            // SAFETY: it is only a hint.
            unsafe { _mm_prefetch::<_MM_HINT_ET0>(self.word(end + ahead).as_ptr().cast()) };
        }
        if start / BATCH != end / BATCH {
            self.wake();
        }
    }

    fn wake(&self) {
        self.get().bell.fetch_add(1, SeqCst);
        let _ = futex::wake(&self.get().bell, futex::Flags::empty(), 1);
    }

    fn is_closed(&self) -> bool {
        self.get().state.load(Acquire) == CLOSED
    }

    /// Waits until `done`, until the ring is closed, or until the reader is gone.
    fn wait_for(&self, mut done: impl FnMut() -> bool) {
        self.wake();
        while !wait_until(TICK, || self.is_closed() || done()) {
            if self.reader != std::process::id() && life::has_ended(self.reader) {
                self.close();
            }
        }
    }

    #[cold]
    fn wait_for_room(&self, end: u64) -> bool {
        self.wait_for(|| end <= self.get().tail.0.load(Acquire) + WORDS);
        !self.is_closed()
    }

    /// Waits until the reader has dealt with the records so far, or for a few seconds.
    pub fn flush(&self) {
        let (head, start) = (self.get().head.0.load(Relaxed), Instant::now());
        self.wait_for(|| head <= self.get().tail.0.load(Acquire) || start.elapsed() > FLUSH_PATIENCE);
    }

    /// Takes no more records, and waits until the reader has done its work.
    pub fn end(&self) {
        self.get().state.fetch_max(ENDING, SeqCst);
        let mut last = (0, Instant::now());
        self.wait_for(|| {
            let tail = self.get().tail.0.load(Relaxed);
            if tail != last.0 {
                last = (tail, Instant::now());
            }
            last.1.elapsed() > PATIENCE
        });
    }

    pub fn is_ending(&self) -> bool {
        self.get().state.load(Acquire) != 0
    }

    /// Lets no one wait for the reader any more.
    pub fn close(&self) {
        self.get().state.store(CLOSED, Release);
    }
}

pub struct Reader<'a> {
    ring: &'a Ring,
    position: u64,
    /// What the bell was before the last reading.
    bell: u32,
    /// The unfinished record that it has met, and when.
    stalled: Option<(u64, Instant)>,
    words: Vec<u64>,
}

impl<'a> Reader<'a> {
    pub fn new(ring: &'a Ring) -> Self {
        Self { ring, position: 0, bell: 0, stalled: None, words: Vec::new() }
    }

    /// Sleeps until there is much to read, or for a [`TICK`].
    pub fn sleep(&self) {
        // The writer that holds up a full ring is about to finish, and will not ring again.
        let is_full = self.ring.get().head.0.load(Relaxed) > self.position + WORDS - BATCH;
        let time = futex::Timespec::try_from(if is_full { TICK / 100 } else { TICK }).ok();
        let _ = futex::wait(&self.ring.get().bell, futex::Flags::empty(), self.bell, time.as_ref());
    }

    /// Gives `each` the records that have been begun. Unless this `is_last`, it may stop at an unfinished one.
    pub fn read(&mut self, is_last: bool, mut each: impl FnMut(Entry)) {
        let shared = self.ring.get();
        self.bell = shared.bell.load(SeqCst);
        // Writers beyond that wait for room.
        let head = shared.head.0.load(Relaxed);
        let (end, mut is_passing) = (head.min(self.position + WORDS), false);
        while self.position < end {
            let (start, (state, length)) = (self.position, self.next());
            if state > UNFINISHED {
                is_passing &= is_last;
                self.words.clear();
                self.words.extend((start + 1..).take(length).map(|position| self.ring.word(position).load(Relaxed)));
                let bytes = bytemuck::cast_slice(&self.words);
                each(match state {
                    OP => bytemuck::checked::try_pod_read_unaligned(bytes).map_or(Entry::Lost, Entry::Op),
                    _ => serde_json::from_slice(bytes).map_or(Entry::Lost, Entry::Fact),
                });
            } else if !is_passing {
                if is_last {
                    is_passing = !wait_until(STALLED[1], || self.next().0 > UNFINISHED);
                    continue;
                }
                let since = self.stalled.filter(|stalled| stalled.0 == start).unwrap_or((start, Instant::now()));
                self.stalled = Some(since);
                if head <= start + WORDS || since.1.elapsed() < STALLED[0] {
                    break;
                }
                is_passing = true;
                each(Entry::Lost);
            }
            self.position += 1 + length as u64;
            if start / 4096 != self.position / 4096 {
                shared.tail.0.store(self.position, Release);
            }
        }
        shared.tail.0.store(self.position, Release);
    }

    /// The state and length of the next record; zeroes if it has no mark.
    fn next(&self) -> (u64, usize) {
        let word = self.ring.word(self.position).load(Acquire);
        let (state, length) = (word >> 16 & 3, word as usize & LONGEST);
        if word == mark(self.position, state, length) { (state, length) } else { (0, 0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `write` beside a reader, and returns the `bytes` of what that got; `None` for a lost record.
    fn received(write: impl FnOnce(&Ring) + Send) -> Vec<Option<u64>> {
        let ring = Ring::private().unwrap();
        let (mut reader, mut all) = (Reader::new(&ring), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| (write(&ring), ring.end()));
            while !ring.is_closed() {
                reader.sleep();
                let is_last = ring.is_ending();
                reader.read(is_last, |record| all.push(if let Entry::Op(op) = record { Some(op.bytes) } else { None }));
                is_last.then(|| ring.close());
            }
        });
        all
    }

    fn push_all(ring: &Ring, numbers: std::ops::Range<u64>) {
        numbers.for_each(|bytes| ring.push(&Op { bytes, ..Op::default() }));
    }

    #[test]
    fn each_writers_records_arrive_in_order_over_many_laps() {
        const EACH: u64 = 100_000;
        let all = received(|ring| {
            std::thread::scope(|scope| {
                (0..4).for_each(|n| _ = scope.spawn(move || push_all(ring, n * EACH..(n + 1) * EACH)))
            })
        });
        let mut all = Vec::from_iter(all.into_iter().map(Option::unwrap));
        all.sort_by_key(|number| number / EACH);
        assert!(all.into_iter().eq(0..4 * EACH));
    }

    #[test]
    fn a_writer_that_never_returns_costs_only_its_record() {
        for (is_marked, later) in [(false, 10), (true, 10), (false, WORDS / 4), (true, WORDS / 4)] {
            let all = received(|ring| {
                push_all(ring, 0..5);
                let start = ring.get().head.0.fetch_add(10, Relaxed);
                is_marked.then(|| ring.word(start).store(mark(start, UNFINISHED, 9), Relaxed));
                push_all(ring, 5..later);
            });
            assert_eq!(all.iter().filter(|record| record.is_none()).count(), usize::from(later > 10));
            assert!(all.into_iter().flatten().eq(0..later));
        }
    }
}
