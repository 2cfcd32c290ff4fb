//! The *crew*: a pool of helper threads that are kept between calls, for copies that take less time than starting a
//! thread.
//!
//! They work for one call at a time. After it they poll for the next, then sleep, and then end. The
//! caller offers tickets and starts on the work; it waits only for helpers that took one in time.

use crate::plugin::poll;
use parking_lot::Mutex;
use process::{Finally, Once, thread};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::time::{Duration, Instant};

const POLL_FOR: Duration = Duration::from_millis(1);
const SLEEP_FOR: Duration = Duration::from_secs(1);

type Help<'a> = &'a (dyn Fn() + Sync);

/// Whether a call has the crew.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static IS_STOPPED: AtomicBool = AtomicBool::new(false);
static HELP: AtomicPtr<Help> = AtomicPtr::new(ptr::null_mut());
static TICKETS: Count = Count::new();
static FINISHED: Count = Count::new();
static HELPERS: AtomicU32 = AtomicU32::new(0);
/// The fork generation that has the threads.
static GENERATION: Once<u32> = Once::new();

/// A number whose change threads can wait for.
#[repr(align(128))]
struct Count {
    value: AtomicU32,
    sleepers: AtomicU32,
}

impl Count {
    const fn new() -> Self {
        Self { value: AtomicU32::new(0), sleepers: AtomicU32::new(0) }
    }

    fn futex(&self, operation: i32, value: u32) {
        let timeout = libc::timespec { tv_sec: SLEEP_FOR.as_secs() as _, tv_nsec: 0 };
        // SAFETY: the word is a static, and the timeout a local. Unlike a condition variable, it cancels no thread.
        unsafe { libc::syscall(libc::SYS_futex, &self.value, operation | libc::FUTEX_PRIVATE_FLAG, value, &timeout) };
    }

    fn add(&self, count: u32) {
        self.value.fetch_add(count, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            self.futex(libc::FUTEX_WAKE, count);
        }
    }

    /// Waits while the value is `seen`, for [`SLEEP_FOR`] at most. It may return early.
    fn wait(&self, seen: u32) {
        if poll::briefly(POLL_FOR, || (self.value.load(SeqCst) != seen).then_some(())).is_none() {
            self.sleepers.fetch_add(1, SeqCst);
            self.futex(libc::FUTEX_WAIT, seen);
            self.sleepers.fetch_sub(1, SeqCst);
        }
    }
}

/// Notes a call that is over before sleeping helpers are awake. Returns whether it follows another so closely that
/// they are awake still, or are worth waking for the next.
pub fn is_in_demand() -> bool {
    static LAST_CALL: Mutex<Option<Instant>> = Mutex::new(None);
    let now = Instant::now();
    // If another thread has the lock, its call is as close as can be.
    let Some(mut last_call) = LAST_CALL.try_lock() else { return true };
    last_call.replace(now).is_some_and(|last| now - last < POLL_FOR)
}

fn is_in_this_process() -> bool {
    let first_use = || {
        process::at_exit(stop_helpers);
        process::generation()
    };
    GENERATION.get_or_make(first_use) == Some(&process::generation())
}

/// Does `work` while up to `count` helpers do `help`. Returns `false`, having done neither, if the crew is not free.
/// New helpers run on `cpus`.
pub fn try_with(count: u32, cpus: &libc::cpu_set_t, help: Help, work: impl FnOnce()) -> bool {
    if !is_in_this_process() || IS_STOPPED.load(SeqCst) || IS_TAKEN.swap(true, SeqCst) {
        return false;
    }
    HELP.store((&raw const help).cast_mut().cast(), SeqCst);
    TICKETS.add(count);
    let _collect = Finally(|| {
        let helping = count.saturating_sub(TICKETS.value.swap(0, SeqCst));
        while let finished = FINISHED.value.load(SeqCst)
            && finished < helping
        {
            FINISHED.wait(finished);
        }
        FINISHED.value.store(0, SeqCst);
        IS_TAKEN.store(false, SeqCst);
    });
    for _ in HELPERS.load(SeqCst)..count {
        let cpus = *cpus;
        HELPERS.fetch_add(1, SeqCst);
        if thread::detach(Box::new(move || serve(&cpus))).is_err() {
            HELPERS.fetch_sub(1, SeqCst);
            break;
        }
    }
    work();
    true
}

fn serve(cpus: &libc::cpu_set_t) {
    let _leave = Finally(|| _ = HELPERS.fetch_sub(1, SeqCst));
    // SAFETY: the size is the set's.
    unsafe { libc::sched_setaffinity(0, size_of_val(cpus), cpus) };
    let mut last_work = Instant::now();
    while last_work.elapsed() < SLEEP_FOR && !IS_STOPPED.load(SeqCst) {
        if TICKETS.value.fetch_update(SeqCst, SeqCst, |tickets| tickets.checked_sub(1)).is_err() {
            TICKETS.wait(0);
            continue;
        }
        let _report = Finally(|| FINISHED.add(1));
        // SAFETY: the caller that offered the ticket keeps its closure until that report.
        unsafe { (*HELP.load(SeqCst))() };
        last_work = Instant::now();
    }
}

/// At `exit`, or when a module that has linked us statically is unloaded.
extern "C" fn stop_helpers() {
    IS_STOPPED.store(true, SeqCst);
    if is_in_this_process() {
        thread::wait_until(SLEEP_FOR, || {
            TICKETS.futex(libc::FUTEX_WAKE, i32::MAX as u32);
            HELPERS.load(SeqCst) == 0
        });
    }
}
