//! Holds the program's other threads while `exit` waits for the profile.
//!
//! By then the destructors have torn the OpenMP runtime and the program's globals down, and without that wait the
//! process would be gone. So a thread that comes to a directive, faults or also calls `exit` sleeps until the
//! process ends.

use collector::record::now;
use process::thread::{self, wait_until};
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

const FAULTS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGABRT];
/// If the process still runs so long after the wait, its end may need a held thread. That goes on as it would alone.
const GRACE_NANOSECONDS: u64 = 1_000_000_000;

/// When the held threads go on; 0 before `exit`.
static RELEASE: AtomicU64 = AtomicU64::new(0);
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// The thread that waits, and the one that it waits for.
static EXEMPT: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

/// Holds the other threads, except `collector`, from now until the process ends or soon after `wait`.
pub(super) fn other_threads<R>(collector: Option<u32>, wait: impl FnOnce() -> R) -> R {
    PROCESS.store(std::process::id(), SeqCst);
    EXEMPT.iter().zip([thread::id(), collector.unwrap_or(0)]).for_each(|(place, thread)| place.store(thread, SeqCst));
    RELEASE.store(u64::MAX, SeqCst);
    // SAFETY: zeroes are a valid action, the handler has the form for `SA_SIGINFO`, and the pointers are to locals.
    unsafe {
        let mut ours = std::mem::zeroed::<libc::sigaction>();
        ours.sa_sigaction = on_fault as extern "C" fn(_, _, _) as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        let programs = FAULTS.map(|signal| {
            let mut before = std::mem::zeroed();
            libc::sigaction(signal, &ours, &mut before);
            (signal, before)
        });
        let result = wait();
        programs.iter().for_each(|(signal, action)| _ = libc::sigaction(*signal, action, null_mut()));
        RELEASE.store(now() + GRACE_NANOSECONDS, SeqCst);
        result
    }
}

/// Holds a thread that finds its runtime shut down, and would fail. If that was part of `exit`, the process ends first.
#[cold]
pub fn after_runtime() {
    if RELEASE.load(SeqCst) == 0 {
        PROCESS.store(std::process::id(), SeqCst);
        let _ = RELEASE.compare_exchange(0, now() + GRACE_NANOSECONDS, SeqCst, SeqCst);
    }
    hold();
}

/// Adds an exit handler that notes the exiting thread, before the handlers registered so far shut a runtime down.
pub fn notice_exit() {
    extern "C" fn note() {
        PROCESS.store(std::process::id(), SeqCst);
        EXEMPT[0].store(thread::id(), SeqCst);
    }
    static HAS_EXIT_HANDLER: process::Once<()> = process::Once::new();
    HAS_EXIT_HANDLER.run(|| process::at_exit(note));
}

/// For a thread that calls `exit`: holds it if another has done so before. libgomp calls `exit` on a thread that has
/// waited for a device while that was shut down.
pub fn before_exit() {
    if PROCESS.load(SeqCst) == std::process::id() && !is_exempt() {
        after_runtime();
    }
}

fn is_exempt() -> bool {
    EXEMPT.iter().any(|exempt| exempt.load(SeqCst) == thread::id())
}

/// Sleeps if this thread is to be held.
#[inline]
pub fn wait_if_exiting() {
    if RELEASE.load(Relaxed) != 0 {
        hold();
    }
}

/// Returns whether this thread is one that is held.
#[cold]
fn hold() -> bool {
    let is_held = !is_exempt() && PROCESS.load(SeqCst) == std::process::id();
    is_held && wait_until(Duration::MAX, || now() > RELEASE.load(SeqCst))
}

/// When it returns, the instruction faults again, or the signal is raised again, under the program's own action.
extern "C" fn on_fault(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    let was_held = hold();
    // SAFETY: both may be called in a handler.
    unsafe {
        if !was_held {
            libc::signal(signal, libc::SIG_DFL);
        }
        if info.si_code <= 0 || signal == libc::SIGTRAP {
            libc::raise(signal);
        }
    }
}
