//! Extra threads for large fills and copies.
//!
//! They live for one call, so none is left to meet a `fork`, `exit` or `dlclose`, and starting one
//! takes nothing from the heap. All calls draw on one budget:
//! `OMPMEM_THREADS`, or the CPUs that the process may use if those are fewer. Callers count
//! towards it, and a helper stops early when more callers have arrived.

use crate::config;
use process::Lock;
use process::thread::Thread;
use std::mem::zeroed;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// What each thread runs, with the numbers of the pieces that fall to it.
pub type Work<'a> = &'a (dyn Fn(&mut dyn Iterator<Item = usize>) + Sync);

/// The threads at work on large operations, and the fork generation in which they were counted.
static BUSY: Lock<(usize, u32)> = Lock::new((0, 0));

/// One thread's place in the count.
struct Seat(());

impl Seat {
    fn with_count<R>(work: impl FnOnce(&mut usize) -> R) -> R {
        BUSY.with(|busy| {
            if busy.1 != process::generation() {
                *busy = (0, process::generation());
            }
            work(&mut busy.0)
        })
    }

    fn take(limit: usize) -> Option<Self> {
        Self::with_count(|busy| (*busy < limit).then(|| *busy += 1)).map(Self)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        Self::with_count(|busy| *busy -= 1);
    }
}

struct Job<'a> {
    work: Work<'a>,
    next: AtomicUsize,
    pieces: usize,
    panicked: AtomicBool,
}

impl Job<'_> {
    fn run(&self, may_go_on: impl Fn() -> bool) {
        let next = || may_go_on().then(|| self.next.fetch_add(1, Relaxed)).filter(|&index| index < self.pieces);
        if catch_unwind(AssertUnwindSafe(|| (self.work)(&mut std::iter::from_fn(next).fuse()))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

/// Runs `work` on this thread and on up to `wanted - 1` others, handing out `0..pieces` once.
pub fn share(pieces: usize, wanted: usize, work: Work) {
    if wanted < 2 || config::get().checked {
        return work(&mut (0..pieces));
    }
    let (cpus, wider) = process_cpus();
    // SAFETY: the set is initialised.
    let limit = config::get().threads.min(unsafe { libc::CPU_COUNT(&cpus) } as usize);
    let job = Job { work, next: AtomicUsize::new(0), pieces, panicked: AtomicBool::new(false) };
    let seat = Seat::take(usize::MAX);
    let help = || {
        // The seat that was taken for this thread.
        let _seat = Seat(());
        job.run(|| Seat::with_count(|busy| *busy <= limit));
    };
    let start = || {
        let seat = Seat::take(limit)?;
        // SAFETY: `with_helpers` joins the thread, and nothing before that panics.
        let thread = unsafe { Thread::start(&help) }?;
        std::mem::forget(seat);
        if wider {
            thread.set_cpus(&cpus);
        }
        Some(thread)
    };
    with_helpers(wanted.min(pieces) - 1, &start, || {
        job.run(|| true);
        drop(seat);
    });
    assert!(!job.panicked.into_inner(), "a thread panicked during a fill or copy");
}

/// Does `work` beside up to `count` threads, and joins them. Each takes a small frame, where a list
/// with room for all would be too much for a small stack.
fn with_helpers(count: usize, start: &dyn Fn() -> Option<Thread>, work: impl FnOnce()) {
    let Some(thread) = (count > 0).then(start).flatten() else { return work() };
    with_helpers(count - 1, start, work);
    thread.join();
}

/// The CPUs that this thread or the main thread may use, and whether that is more than this one may.
fn process_cpus() -> (libc::cpu_set_t, bool) {
    // SAFETY: a CPU set is plain bits, and each call gets the size of the set that it writes.
    unsafe {
        let (mut mine, mut main): (libc::cpu_set_t, libc::cpu_set_t) = (zeroed(), zeroed());
        libc::sched_getaffinity(0, size_of_val(&mine), &mut mine);
        libc::sched_getaffinity(libc::getpid(), size_of_val(&main), &mut main);
        let mut both = mine;
        if !libc::CPU_EQUAL(&mine, &main) {
            (0..libc::CPU_SETSIZE as usize)
                .filter(|&cpu| libc::CPU_ISSET(cpu, &main))
                .for_each(|cpu| libc::CPU_SET(cpu, &mut both));
        }
        (both, !libc::CPU_EQUAL(&both, &mine))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::thread;

    #[test]
    fn many_callers_do_each_piece_once_and_keep_helpers_within_the_budget() {
        let (helping, most_helping) = (AtomicUsize::new(0), AtomicUsize::new(0));
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let caller = thread::current().id();
                    let done = [const { AtomicUsize::new(0) }; 40];
                    share(done.len(), 16, &|indices| {
                        let helper = usize::from(thread::current().id() != caller);
                        most_helping.fetch_max(helping.fetch_add(helper, Relaxed) + helper, Relaxed);
                        for index in indices {
                            done[index].fetch_add(1, Relaxed);
                            thread::sleep(std::time::Duration::from_micros(200));
                        }
                        helping.fetch_sub(helper, Relaxed);
                    });
                    assert_eq!(done.map(AtomicUsize::into_inner), [1; 40]);
                });
            }
        });
        // SAFETY: the set is initialised.
        let cpus = unsafe { libc::CPU_COUNT(&process_cpus().0) } as usize;
        assert!(most_helping.into_inner() < cpus.min(config::get().threads));
    }
}
