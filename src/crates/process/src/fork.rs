//! Our fork handlers, and knowing that this process is a forked child.
//!
//! - State that a child must not trust is stamped with the [`generation`] in which it was made.
//! - `fork` and our walks of the loader's list wait for each other, each for a limited time.

use crate::gate::{self, Gate, Inside};
use crate::thread;
use crate::unwind::contain_panic;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Duration;

static GENERATION: AtomicU32 = AtomicU32::new(0);
/// The process in which the generation was counted; 0 until forks are watched.
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// The threads that are inside `fork`.
static FORKING: AtomicUsize = AtomicUsize::new(0);
/// Whether a thread has given up waiting for the fork that is under way.
static IS_OVERDUE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread is among them. The program's fork handlers may call us there.
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

/// How long `fork` and the readers of the loader's list wait for each other. The program's fork handlers may hold a lock
/// that a reader needs, or wait for a reader.
const PATIENCE: Duration = Duration::from_secs(2);

/// Registers our handlers before the program's threads exist: up to glibc 2.35, registering waits for a fork under way.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static CONSTRUCTOR: extern "C" fn() = register_handlers;

/// A number that is 0 in the process that loaded ompmem, and greater in a child than in its parent.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Has `handler` called in the child of every later `fork`, while the child has one thread.
pub fn in_every_child(handler: extern "C" fn()) {
    // SAFETY: the handler is safe to call, and libc forgets it if this library is unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Registers our fork handlers, once. Another library's constructor may get here before ours does.
extern "C" fn register_handlers() {
    extern "C" fn before() {
        IS_OVERDUE.store(false, SeqCst);
        IS_FORKING.set(true);
        FORKING.fetch_add(1, SeqCst);
        // If a reader stays, the child finds the list's lock taken, as it does after any other thread's visit.
        contain_panic(|| Gate::LoaderList.others_leave_within(PATIENCE));
    }
    extern "C" fn in_parent() {
        IS_FORKING.set(false);
        let _ = FORKING.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
    // This makes a linker take the constructor out of a static library.
    std::hint::black_box(&CONSTRUCTOR);
    if PROCESS.load(Relaxed) == 0 && PROCESS.compare_exchange(0, std::process::id(), SeqCst, SeqCst).is_ok() {
        // SAFETY: the handlers touch only statics, and libc forgets them if this library is unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

extern "C" fn in_child() {
    PROCESS.store(std::process::id(), SeqCst);
    GENERATION.fetch_add(1, SeqCst);
    FORKING.store(0, SeqCst);
    IS_FORKING.set(false);
    contain_panic(gate::forget_other_threads);
}

/// Brings the generation up to date before a wait: the program's handlers may run before ours.
pub(crate) fn update_generation() {
    register_handlers();
    if PROCESS.load(SeqCst) != std::process::id() {
        in_child();
    }
}

/// Enters [`Gate::LoaderList`] while no other thread forks, whose child would inherit the list's lock taken. `None` if
/// a fork does not end in time.
pub(crate) fn enter_loader_list() -> Option<Inside> {
    let is_forking = || FORKING.load(SeqCst) > usize::from(IS_FORKING.get());
    loop {
        if is_forking() {
            update_generation();
            if !thread::wait_until(PATIENCE, || !is_forking() || IS_OVERDUE.load(SeqCst)) {
                IS_OVERDUE.store(true, SeqCst);
            }
            if is_forking() && IS_OVERDUE.load(SeqCst) {
                return None;
            }
        }
        let inside = Gate::LoaderList.enter();
        if !is_forking() {
            return Some(inside);
        }
    }
}
