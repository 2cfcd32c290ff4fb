//! Knowing that this process is the child of a `fork`.

use crate::{Gate, gate, thread};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

static GENERATION: AtomicU32 = AtomicU32::new(0);
/// The process in which the generation was counted; 0 until forks are watched.
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// The threads that are inside `fork`.
static FORKING: AtomicUsize = AtomicUsize::new(0);

/// Before the program's threads exist: up to glibc 2.35, registering waits for a fork under way.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static CONSTRUCTOR: extern "C" fn() = watch;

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

/// A constructor that runs before ours can get here first.
pub(crate) extern "C" fn watch() {
    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        Gate::LoaderList.wait_for_others();
    }
    extern "C" fn in_parent() {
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
    gate::forget_other_threads();
}

/// Brings the generation up to date before a wait: the program's handlers may run before ours.
pub(crate) fn notice() {
    watch();
    if PROCESS.load(SeqCst) != std::process::id() {
        in_child();
    }
}

/// Lets a fork that is under way go first, but not for long: its handlers may be waiting for us.
pub(crate) fn give_way() {
    if FORKING.load(SeqCst) > 0 {
        notice();
        thread::wait_until(std::time::Duration::from_millis(20), || FORKING.load(SeqCst) == 0);
    }
}
