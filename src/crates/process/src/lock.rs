//! Mutexes that the child of a `fork` can use, whatever other threads were doing.

use crate::sync::{AtomicU32, AtomicUsize, RawMutex, yield_now};
use crate::{Finally, fork};
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;

struct Mutex<T> {
    raw: RawMutex,
    /// Twice the generation in which it was last found sound, plus one while a thread is looking.
    sound_in: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only by the thread that holds the mutex.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    const fn new(value: T) -> Self {
        Self { raw: RawMutex::new(), sound_in: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    /// `mend` gets a value that a thread of a parent process was changing. It must overwrite the
    /// parts that may be broken, without reading or dropping them.
    #[inline]
    fn with<R>(&self, mend: impl FnOnce(*mut T), work: impl FnOnce(&mut T) -> R) -> R {
        if self.sound_in.load(Acquire) != 2 * fork::generation() || !self.raw.try_lock() {
            self.wait(mend);
        }
        // SAFETY: this thread holds the mutex, and so has the value to itself until it unlocks it.
        unsafe {
            let _unlock = Finally(|| self.raw.unlock());
            work(&mut *self.value.get())
        }
    }

    /// Takes the mutex.
    #[cold]
    fn wait(&self, mend: impl FnOnce(*mut T)) {
        let try_again = |_| (std::hint::spin_loop(), self.raw.try_lock()).1;
        if self.sound_in.load(Acquire) != 2 * fork::generation() || !(0..RawMutex::SPINS).any(try_again) {
            self.make_sound(mend);
            self.raw.lock();
        }
    }

    fn make_sound(&self, mend: impl FnOnce(*mut T)) {
        fork::notice();
        let sound = 2 * fork::generation();
        let look = |seen: u32| (seen & !1 != sound).then_some(sound + 1);
        if self.sound_in.fetch_update(SeqCst, SeqCst, look).is_ok() {
            // SAFETY: no thread of this process has touched the mutex, and the others wait below.
            unsafe {
                if self.raw.try_lock() {
                    self.raw.unlock();
                } else {
                    mend(self.value.get());
                    self.raw.reset();
                }
            }
            self.sound_in.store(sound, Release);
        }
        while self.sound_in.load(Acquire) != sound {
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
        let mend = |copies: *mut [T; 2]| {
            let (copies, broken) = (copies.cast::<T>(), self.changing.load(SeqCst));
            // SAFETY: the pointer is to both copies, and the other one is whole.
            unsafe { copies.add(broken).write((*copies.add(1 - broken)).clone()) };
        };
        self.copies.with(mend, work)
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
                lock.0.sound_in = AtomicU32::new(2 * (fork::generation() + 1));
                lock.0.raw = RawMutex::left(was_held);
                assert_eq!(counted_twice(lock), expected);
            });
        }
    }
}
