//! The ordinary lock: `parking_lot`'s, taken in a way that is safe on a thread of the program.
//!
//! A thread that finds it taken spins, then yields, then sleeps between tries. It never parks, for two reasons:
//!
//! - A thread's first parking registers a thread-local destructor, for which glibc takes the loader's lock. A
//!   constructor that waits for this thread holds that lock, and both would wait for ever.
//! - Parked threads are queued in one global table, which a forked child would inherit with dead entries.
//!
//! ThreadSanitizer sees the `malloc` and `memmove` under the lock, but not our atomics. So it is told of each lock and
//! unlock, or else it would report races in ompmem and fail the program.

use crate::sync::{self, wait_until, yield_now};
use parking_lot::lock_api::{self, GuardNoSend, RawMutex};
use std::time::Duration;

/// A mutex that a forked child does not use.
pub type Mutex<T> = lock_api::Mutex<Polling, T>;
/// Holds a [`Mutex`] until it is dropped.
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Polling, T>;

/// The tries before the first sleep. They outlast any holder that is not in a driver's call or preempted.
const BUSY_TRIES: usize = 250;

// Rust has no weak references. Each address is 0 unless the process has ThreadSanitizer.
std::arch::global_asm!(
    ".weak __tsan_acquire, __tsan_release",
    ".pushsection .data.rel.ro.ompmem_tsan, \"aw\"",
    ".balign 8",
    ".globl ompmem_tsan",
    ".hidden ompmem_tsan",
    "ompmem_tsan: .8byte __tsan_acquire, __tsan_release",
    ".popsection",
);

// SAFETY: it is the two addresses above, and both functions take any address.
unsafe extern "C" {
    safe static ompmem_tsan: [Option<extern "C" fn(&Polling)>; 2];
}

/// The raw lock of a [`Mutex`].
pub struct Polling(parking_lot::RawMutex);

// SAFETY: it is locked only by the inner mutex's `try_lock`, and so is as exclusive as that.
unsafe impl RawMutex for Polling {
    const INIT: Self = Self(RawMutex::INIT);
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        for tries in (0..).take_while(|_| !self.try_lock()) {
            match tries {
                ..sync::RawMutex::SPINS => std::hint::spin_loop(),
                sync::RawMutex::SPINS..BUSY_TRIES => yield_now(),
                BUSY_TRIES.. => _ = wait_until(Duration::MAX, || !self.0.is_locked()),
            }
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        let is_locked = self.0.try_lock();
        if let (true, [Some(acquire), _]) = (is_locked, ompmem_tsan) {
            acquire(self);
        }
        is_locked
    }

    #[inline]
    unsafe fn unlock(&self) {
        if let [_, Some(release)] = ompmem_tsan {
            release(self);
        }
        // SAFETY: the same contract.
        unsafe { self.0.unlock() }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn threads_that_lose_their_turn_while_they_hold_it_lose_no_count() {
        let count = Mutex::new(0);
        let add_one = || {
            let mut held = count.lock();
            let before = std::hint::black_box(*held);
            std::thread::yield_now();
            *held = before + 1;
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..100).for_each(|_| add_one()))));
        assert_eq!(*count.lock(), 400);
    }
}
