//! The machine's own atomics, mutex and waits.

use crate::cancel::uncancelled;
use std::cell::UnsafeCell;
pub use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};
pub use std::thread::yield_now;
pub use std::thread_local;
use std::time::{Duration, Instant};

/// A count that many threads change is spread over so many cache lines.
pub const SHARDS: usize = 64;

/// It is libc's, which ThreadSanitizer understands, and which keeps no queue of waiters in user space.
pub(crate) struct RawMutex(UnsafeCell<libc::pthread_mutex_t>);

impl RawMutex {
    /// The tries before a thread sleeps. Most holders are done sooner than a sleep could begin.
    pub const SPINS: usize = 50;

    pub const fn new() -> Self {
        Self(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER))
    }

    #[inline]
    pub fn try_lock(&self) -> bool {
        // SAFETY: it is initialised.
        unsafe { libc::pthread_mutex_trylock(self.0.get()) == 0 }
    }

    pub fn lock(&self) {
        // SAFETY: it is initialised.
        unsafe { libc::pthread_mutex_lock(self.0.get()) };
    }

    /// # Safety
    /// This thread holds it.
    #[inline]
    pub unsafe fn unlock(&self) {
        // SAFETY: by the contract.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
    }

    /// Frees it from a holder that `fork` has left behind.
    ///
    /// # Safety
    /// No other thread of this process is using it.
    pub unsafe fn reset(&self) {
        // SAFETY: by the contract.
        unsafe { self.0.get().write(libc::PTHREAD_MUTEX_INITIALIZER) };
    }
}

/// Whether `done` came true in time. Polling leaves no queue of waiters for `fork` to break.
pub fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() >= patience {
            return false;
        }
        uncancelled(|| std::thread::sleep(Duration::from_micros(50)));
    }
    true
}

/// The kernel's number of this thread.
pub fn id() -> u32 {
    // SAFETY: gettid takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}
