//! Extra threads for large fills and copies.
//!
//! Those of [`share`] live for one call, so none is left to meet a `fork`, `exit` or `dlclose`, and starting one
//! takes nothing from the heap. A driver's copies, which no `fork` survives, may use the [`crew`].
//!
//! All calls draw on one budget: `OMPMEM_THREADS`, or the CPUs that the process may use if those are fewer. Callers
//! count towards it, and a helper stops early when more callers have arrived.

use super::crew;
use crate::config;
use once_cell::race::OnceBox;
use process::thread::{self, Thread};
use std::mem::zeroed;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// What each thread runs, with the numbers of the pieces that fall to it.
pub type Work<'a> = &'a (dyn Fn(&mut dyn Iterator<Item = usize>) + Sync);

/// The threads at work on large operations, under the fork generation in which they were counted.
static BUSY: AtomicU64 = AtomicU64::new(0);

/// One thread's place in the budget, which it gives back when dropped.
struct Seat(());

impl Seat {
    fn count_in(busy: u64) -> usize {
        if (busy >> 32) as u32 == process::generation() { busy as u32 as usize } else { 0 }
    }

    /// Returns whether `change` had a new count.
    fn update(change: impl Fn(usize) -> Option<usize>) -> bool {
        let changed = |busy| Some(u64::from(process::generation()) << 32 | change(Self::count_in(busy))? as u64);
        BUSY.fetch_update(Relaxed, Relaxed, changed).is_ok()
    }

    fn take(limit: usize) -> Option<Self> {
        Self::update(|count| (count < limit).then_some(count + 1)).then(|| Self(()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        Self::update(|count| count.checked_sub(1));
    }
}

struct Job<'a> {
    work: Work<'a>,
    next: AtomicUsize,
    pieces: usize,
    panicked: AtomicBool,
}

impl<'a> Job<'a> {
    fn new(pieces: usize, work: Work<'a>) -> Self {
        Self { work, next: AtomicUsize::new(0), pieces, panicked: AtomicBool::new(false) }
    }

    /// A helper's part, which ends early when more callers have arrived.
    fn help(&self, _: Seat, limit: usize) {
        self.run(|| Seat::count_in(BUSY.load(Relaxed)) <= limit);
    }

    fn end(self) {
        assert!(!self.panicked.into_inner(), "a thread panicked during a fill or copy");
    }

    fn run(&self, mut may_go_on: impl FnMut() -> bool) {
        let next = || may_go_on().then(|| self.next.fetch_add(1, Relaxed)).filter(|&index| index < self.pieces);
        if catch_unwind(AssertUnwindSafe(|| (self.work)(&mut std::iter::from_fn(next).fuse()))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

/// Runs `work` on this thread and on up to `wanted - 1` others, handing out `0..pieces` once.
pub fn share(pieces: usize, wanted: usize, work: Work) {
    if wanted < 2 {
        return work(&mut (0..pieces));
    }
    let (cpus, wider) = process_cpus();
    let (limit, job) = (limit_on(&cpus, config::get().threads), Job::new(pieces, work));
    let seat = Seat::take(usize::MAX);
    // With the seat that was taken for this thread.
    let help = || job.help(Seat(()), limit);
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
    with_helpers(wanted.min(pieces).min(limit).saturating_sub(1), &start, || {
        job.run(|| true);
        drop(seat);
    });
    job.end();
}

/// As [`share`], on up to `of_crew` threads of the [`crew`], this one included. If another call has the crew, it is
/// [`share`] with `started` threads. `between` may be called on this thread, before it takes a piece.
pub fn share_with_crew(pieces: usize, [of_crew, started]: [usize; 2], between: &mut dyn FnMut(), work: Work) {
    let job = Job::new(pieces, work);
    let mut before_each_piece = || {
        between();
        true
    };
    let mut own_part = || job.run(&mut before_each_piece);
    if of_crew.min(pieces) < 2 {
        own_part();
        return job.end();
    }
    let (cpus, seat) = (crew_cpus(), Seat::take(usize::MAX));
    let limit = limit_on(&cpus, config::get().crew_threads);
    let help = || Seat::take(limit).into_iter().for_each(|seat| job.help(seat, limit));
    if !crew::try_with(of_crew.min(pieces).min(limit).saturating_sub(1) as u32, &cpus, &help, &mut own_part) {
        if started >= 2 {
            drop(seat);
            return share(pieces, started, work);
        }
        own_part();
    }
    job.end();
}

/// The most threads that may work at once, with the crew.
pub fn budget() -> usize {
    limit_on(&crew_cpus(), config::get().crew_threads)
}

type Places = fn() -> Option<Vec<i32>>;

static PLACES: OnceBox<Places> = OnceBox::new();

/// Says who knows the CPUs over which the program's runtime spreads its threads.
pub fn learn_places_from(places: Places) {
    let _ = PLACES.set(Box::new(places));
}

/// A runtime that binds its threads leaves the main one a single core, though the process has them all.
fn crew_cpus() -> libc::cpu_set_t {
    const CPUS_OF_A_CORE: usize = 2;
    static OF_PLACES: OnceBox<Vec<i32>> = OnceBox::new();
    let (mut cpus, _) = process_cpus();
    if count(&cpus) <= CPUS_OF_A_CORE {
        // Asking would make any other thread one of libomp's, which then minds its end.
        if OF_PLACES.get().is_none()
            && thread::id() == std::process::id()
            && let Some(places) = PLACES.get()
        {
            let _ = OF_PLACES.set(Box::new(thread::uncancelled(places).unwrap_or_default()));
        }
        for &cpu in OF_PLACES.get().into_iter().flatten().filter(|cpu| (0..libc::CPU_SETSIZE).contains(cpu)) {
            // SAFETY: it is within the set.
            unsafe { libc::CPU_SET(cpu as usize, &mut cpus) };
        }
    }
    cpus
}

fn count(cpus: &libc::cpu_set_t) -> usize {
    // SAFETY: the set is initialised.
    unsafe { libc::CPU_COUNT(cpus) as usize }
}

fn limit_on(cpus: &libc::cpu_set_t, most: usize) -> usize {
    if config::get().under_sanitizer { 1 } else { most.min(count(cpus)) }
}

/// Does `work` beside up to `count` threads, and joins them. Each takes a small frame, where a list
/// with room for all would be too much for a small stack.
fn with_helpers(count: usize, start: &dyn Fn() -> Option<Thread>, work: impl FnOnce()) {
    let started = if count > 0 { start() } else { None };
    let Some(thread) = started else { return work() };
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
    use std::time::Duration;

    /// Whether a second thread joins in. The caller holds its first piece for that, and tries again up to `tries` times,
    /// because other tests hold the budget or the crew at times.
    fn gets_a_helper(tries: usize, share: impl Fn(Work)) -> bool {
        let (caller, was_helped) = (thread::current().id(), AtomicBool::new(false));
        (0..tries).any(|_| {
            share(&|indices| {
                was_helped.fetch_or(thread::current().id() != caller, Relaxed);
                process::thread::wait_until(Duration::from_millis(100), || was_helped.load(Relaxed));
                indices.for_each(drop);
            });
            was_helped.load(Relaxed)
        })
    }

    #[test]
    fn a_caller_gets_help_if_there_is_a_second_cpu() {
        // SAFETY: a CPU set is plain bits, and the call gets its size.
        let has_second_cpu = unsafe {
            let mut cpus = zeroed();
            libc::sched_getaffinity(0, size_of_val(&cpus), &mut cpus) == 0 && libc::CPU_COUNT(&cpus) > 1
        };
        let tries = if has_second_cpu { 600 } else { 1 };
        assert_eq!(gets_a_helper(tries, |work| share(40, 2, work)), has_second_cpu);
        assert_eq!(gets_a_helper(tries, |work| share_with_crew(40, [2, 1], &mut || (), work)), has_second_cpu);
    }

    #[test]
    fn callers_that_compete_for_the_crew_get_each_piece_done_once_before_they_return() {
        let call = |pieces: usize| {
            let done = [const { AtomicUsize::new(0) }; 9];
            let work = |index: usize| _ = (thread::yield_now(), done[index].fetch_add(1, Relaxed));
            share_with_crew(pieces, [pieces, 1], &mut || (), &|indices| indices.for_each(work));
            assert_eq!(done.map(AtomicUsize::into_inner), std::array::from_fn(|index| usize::from(index < pieces)));
        };
        thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(|| (0..3000).for_each(|turn| call(turn % 10)))));
    }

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
        assert!(most_helping.into_inner() < limit_on(&process_cpus().0, config::get().threads));
    }
}
