//! Our own two locks, which a forked child can use whatever other threads were doing.

use crate::fork;
use crate::sync::{AtomicU32, AtomicUsize, RawMutex, yield_now};
use crate::unwind::Finally;
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;

/// What [`Lock`] and [`Durable`] share: a mutex that the first thread to use it in a forked child repairs.
struct Mutex<T> {
    raw: RawMutex,
    /// Twice the fork generation in which it was last checked, plus one while a thread is checking it.
    checked_in: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only by the thread that holds the mutex.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    const fn new(value: T) -> Self {
        Self { raw: RawMutex::new(), checked_in: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    /// `repair` gets a value that a thread of a parent process was changing. It must overwrite the
    /// parts that may be broken, without reading or dropping them.
    #[inline]
    fn with<R>(&self, repair: impl FnOnce(*mut T), work: impl FnOnce(&mut T) -> R) -> R {
        if !(self.is_checked() && self.raw.try_lock()) {
            self.wait(repair);
        }
        // SAFETY: this thread holds the mutex, and so has the value to itself until it unlocks it.
        unsafe {
            let _unlock = Finally(|| self.raw.unlock());
            work(&mut *self.value.get())
        }
    }

    /// Whether it is known that no thread of a parent process holds it.
    #[inline]
    fn is_checked(&self) -> bool {
        self.checked_in.load(Acquire) == 2 * fork::generation()
    }

    /// Takes the mutex: by spinning if that is enough, and otherwise by sleeping.
    #[cold]
    fn wait(&self, repair: impl FnOnce(*mut T)) {
        let try_again = |_| {
            std::hint::spin_loop();
            self.raw.try_lock()
        };
        if !(self.is_checked() && (0..RawMutex::SPINS).any(try_again)) {
            self.check_after_fork(repair);
            self.raw.lock();
        }
    }

    /// Frees the mutex if a thread of a parent process holds it. One thread does that, and the others wait for it.
    fn check_after_fork(&self, repair: impl FnOnce(*mut T)) {
        fork::update_generation();
        let checked = 2 * fork::generation();
        let start_checking = |seen: u32| (seen & !1 != checked).then_some(checked + 1);
        if self.checked_in.fetch_update(SeqCst, SeqCst, start_checking).is_ok() {
            // SAFETY: no thread of this process has touched the mutex, and the others wait below.
            unsafe {
                if self.raw.try_lock() {
                    self.raw.unlock();
                } else {
                    repair(self.value.get());
                    self.raw.reset();
                }
            }
            self.checked_in.store(checked, Release);
        }
        while self.checked_in.load(Acquire) != checked {
            yield_now();
        }
    }
}

/// A mutex for a value that a process can do without, such as a cache. If `fork` comes while a
/// thread holds it, the child starts again from the default.
pub struct Lock<T>(Mutex<T>);

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Default> Lock<T> {
    /// One that holds `value`.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Runs `work` on the value. It must take no other lock, nor call a driver or a tool.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the pointer is to the value, which no one else is using.
        self.0.with(|broken| unsafe { broken.write(T::default()) }, work)
    }
}

/// A mutex for a value that the child of a `fork` needs. There are two copies, which are changed in
/// turn, so one of them is whole at any moment.
pub struct Durable<T> {
    copies: Mutex<[T; 2]>,
    changing: AtomicUsize,
}

impl<T: Default> Default for Durable<T> {
    fn default() -> Self {
        Self { copies: Mutex::new(Default::default()), changing: AtomicUsize::new(0) }
    }
}

impl<T: Clone> Durable<T> {
    fn with<R>(&self, work: impl FnOnce(&mut [T; 2]) -> R) -> R {
        let repair = |copies: *mut [T; 2]| {
            let (copies, broken) = (copies.cast::<T>(), self.changing.load(SeqCst));
            // SAFETY: the pointer is to both copies, and the other one is whole.
            unsafe { copies.add(broken).write((*copies.add(1 - broken)).clone()) };
        };
        self.copies.with(repair, work)
    }

    /// Looks at the value, under the rules of [`Lock::with`].
    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        self.with(|[copy, _]| look(copy))
    }

    /// Changes the value, under the rules of [`Lock::with`]. `change` runs twice, and must do the same each time.
    pub fn change<R>(&self, change: impl Fn(&mut T) -> R) -> R {
        self.with(|copies| {
            let [_, result] = [0, 1].map(|index| {
                self.changing.store(index, SeqCst);
                fence(SeqCst);
                change(&mut copies[index])
            });
            result
        })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::holds_in_child;
    use std::sync::Barrier;

    #[test]
    fn a_child_keeps_a_free_lock_and_starts_a_held_one_again() {
        let (lock, turn) = (Lock::new(7), Barrier::new(2));
        assert!(holds_in_child(|| lock.with(|value| *value) == 7));
        std::thread::scope(|scope| {
            scope.spawn(|| lock.with(|_| (turn.wait(), turn.wait())));
            turn.wait();
            let starts_again = holds_in_child(|| lock.with(|value| *value) == 0);
            turn.wait();
            assert!(starts_again);
        });
        assert_eq!(lock.with(|value| *value), 7);
    }

    #[test]
    fn a_child_finds_a_durable_value_before_or_after_a_change() {
        let (pair, turn) = (Durable::<[u8; 2]>::default(), Barrier::new(2));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                pair.change(|pair| {
                    pair[0] += 1;
                    turn.wait();
                    turn.wait();
                    pair[1] += 1;
                });
            });
            let whole = [[0, 0], [1, 1]].map(|expected| {
                turn.wait();
                let whole =
                    holds_in_child(|| pair.read(|pair| *pair) == expected && pair.change(|pair| *pair) == expected);
                turn.wait();
                whole
            });
            assert_eq!(whole, [true; 2]);
        });
    }
}

#[cfg(all(test, loom))]
mod models {
    use super::*;
    use crate::sync::in_every_order;
    use crate::sync::loom::cell::Cell;
    use crate::sync::loom::thread::spawn;
    use std::sync::Arc;

    /// Two threads add one each. loom fails if they can do so at once.
    fn counted_twice(lock: Lock<Cell<u32>>) -> u32 {
        let add = |lock: &Lock<Cell<u32>>| lock.with(|count| count.set(count.get() + 1));
        let lock = Arc::new(lock);
        let theirs = lock.clone();
        let other = spawn(move || add(&theirs));
        add(&lock);
        other.join().unwrap();
        lock.with(|count| count.get())
    }

    #[test]
    fn a_lock_has_one_holder() {
        in_every_order(|| assert_eq!(counted_twice(Lock::new(Cell::new(7))), 9));
    }

    #[test]
    fn threads_of_a_child_mend_a_held_lock_once_and_keep_a_free_one() {
        for (was_held, expected) in [(true, 2), (false, 9)] {
            in_every_order(move || {
                let mut lock = Lock::new(Cell::new(7));
                lock.0.checked_in = AtomicU32::new(2 * (fork::generation() + 1));
                lock.0.raw = RawMutex::left(was_held);
                assert_eq!(counted_twice(lock), expected);
            });
        }
    }
}
