//! A value that threads read and replace without locks.
//!
//! Readers neither allocate nor share a cache line, and nobody ever waits for another thread. So a
//! reader may replace the value, and a child of `fork` can use it whatever the other threads were
//! doing. An old value is dropped by whoever lets go of it last. (`arc-swap` may allocate in a reader, and keeps
//! its readers in thread-locals with destructors.)
//!
//! Values live in slots that are reused but never freed, which makes it safe to count oneself into
//! a slot first and ask afterwards whether it is still the current one.

use crate::ids;
use process::sync::{AtomicPtr, AtomicU64, AtomicUsize, SHARDS};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

// A slot's state only ever grows, and its phase is the remainder by PHASES. A thread that saw one
// retirement therefore cannot mistake a later one for it.
const FREE: u64 = 0;
const LIVE: u64 = 1;
const RETIRED: u64 = 2;
const PHASES: u64 = 4; // The last phase is the moment in which the value is taken out.

#[repr(align(128))]
struct Readers(AtomicUsize);

struct Slot<T> {
    readers: [Readers; SHARDS],
    state: AtomicU64,
    value: UnsafeCell<Option<T>>,
    next: AtomicPtr<Slot<T>>,
}

// SAFETY: `value` is written only by the thread that moved `state` out of FREE or RETIRED, while no
// reader holds it. Readers on other threads share `&T`, and any thread may drop it.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

impl<T> Slot<T> {
    fn advance_from(&self, state: u64) -> bool {
        self.state.compare_exchange(state, state + 1, SeqCst, SeqCst).is_ok()
    }

    /// Called once by the thread that took the slot out of `current`, or failed to put it there.
    fn retire(&self) {
        self.state.fetch_add(1, SeqCst);
        self.reclaim_if_unused();
    }

    #[inline]
    fn reclaim_if_unused(&self) {
        let state = self.state.load(SeqCst);
        if state % PHASES == RETIRED
            && self.readers.iter().all(|readers| readers.0.load(SeqCst) == 0)
            && self.advance_from(state)
        {
            // SAFETY: a retired slot gains no readers, those it had are gone, and only one thread
            // wins the exchange.
            let value = unsafe { (*self.value.get()).take() };
            self.state.fetch_add(1, SeqCst);
            drop(value);
        }
    }
}

/// The shared value. It starts empty.
pub(crate) struct Published<T> {
    current: AtomicPtr<Slot<T>>,
    /// Every slot ever made, linked through `next`.
    slots: AtomicPtr<Slot<T>>,
    _shares: PhantomData<T>,
}

impl<T: Send + Sync + 'static> Published<T> {
    pub(crate) const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), slots: AtomicPtr::new(ptr::null_mut()), _shares: PhantomData }
    }

    /// The current value, which stays alive and unchanged while the result does.
    #[inline]
    pub(crate) fn read(&self) -> Option<Reading<T>> {
        let shard = ids::thread() as usize % SHARDS;
        loop {
            // SAFETY: slots are never freed.
            let slot = unsafe { self.current.load(SeqCst).as_ref() }?;
            slot.readers[shard].0.fetch_add(1, SeqCst);
            let reading = Reading { slot, shard };
            if ptr::eq(self.current.load(SeqCst), slot) {
                return Some(reading);
            }
        }
    }

    /// Replaces the value with one made from it, and returns the one replaced. `make` runs again
    /// if the value changed meanwhile.
    pub(crate) fn update(&self, mut make: impl FnMut(Option<&T>) -> T) -> Option<Reading<T>> {
        loop {
            let old = self.read();
            let new = self.occupy(make(old.as_deref()));
            // `old` keeps its slot from being reused, so an equal pointer means an equal value.
            let expected = old.as_ref().map_or(ptr::null(), |old| old.slot).cast_mut();
            let replacement = ptr::from_ref(new).cast_mut();
            if self.current.compare_exchange(expected, replacement, SeqCst, SeqCst).is_ok() {
                if let Some(old) = &old {
                    old.slot.retire();
                }
                return old;
            }
            new.retire();
        }
    }

    fn occupy(&self, value: T) -> &'static Slot<T> {
        let slot = self.claim_free_slot().unwrap_or_else(|| self.add_slot());
        // SAFETY: this thread alone made the slot LIVE, and readers look at it only once it is current.
        unsafe { *slot.value.get() = Some(value) };
        slot
    }

    fn claim_free_slot(&self) -> Option<&'static Slot<T>> {
        // SAFETY: slots are never freed.
        let follow = |link: &AtomicPtr<Slot<T>>| unsafe { link.load(SeqCst).as_ref() };
        std::iter::successors(follow(&self.slots), |slot| follow(&slot.next)).find(|slot| {
            let state = slot.state.load(SeqCst);
            state % PHASES == FREE && slot.advance_from(state)
        })
    }

    fn add_slot(&self) -> &'static Slot<T> {
        // Made in place, because it is too large for a small stack.
        let slot = Box::leak(Box::<Slot<T>>::new_uninit()).as_mut_ptr();
        // SAFETY: zeroes are valid for every field but the value, which is written next.
        let slot: &'static Slot<T> = unsafe {
            slot.write_bytes(0, 1);
            (&raw mut (*slot).value).write(UnsafeCell::new(None));
            &*slot
        };
        slot.state.store(LIVE, SeqCst);
        let _always_ok = self.slots.fetch_update(SeqCst, SeqCst, |head| {
            slot.next.store(head, SeqCst);
            Some(ptr::from_ref(slot).cast_mut())
        });
        slot
    }
}

/// One reader's hold on a value.
pub(crate) struct Reading<T: 'static> {
    slot: &'static Slot<T>,
    shard: usize,
}

impl<T> std::ops::Deref for Reading<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the slot was current, and so had a value, after this reader counted itself in.
        // The value stays until the count is back at 0.
        unsafe { (*self.slot.value.get()).as_ref().unwrap_unchecked() }
    }
}

impl<T> Drop for Reading<T> {
    #[inline]
    fn drop(&mut self) {
        self.slot.readers[self.shard].0.fetch_sub(1, SeqCst);
        self.slot.reclaim_if_unused();
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::sync::Arc;

    #[test]
    fn an_old_value_lives_until_its_last_reader_leaves() {
        let published = Published::new();
        let first = Arc::new(1);
        published.update(|_| first.clone());
        let reading = published.read().unwrap();
        published.update(|_| Arc::new(2));
        assert_eq!((**reading, **published.read().unwrap()), (1, 2));
        assert_eq!(Arc::strong_count(&first), 2);
        drop(reading);
        assert_eq!(Arc::strong_count(&first), 1);
    }

    #[test]
    fn racing_updates_lose_nothing_and_leak_nothing() {
        let published = Published::<(Vec<usize>, Arc<()>)>::new();
        let alive = Arc::new(());
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for _ in 0..5000 {
                        published.update(|old| (vec![old.map_or(0, |old| old.0[0]) + 1; 16], alive.clone()));
                        let seen = published.read().unwrap();
                        assert!(seen.0.iter().all(|&n| n == seen.0[0]));
                    }
                });
            }
        });
        assert_eq!(published.read().unwrap().0[0], 40_000);
        assert_eq!(Arc::strong_count(&alive), 2);
    }
}

#[cfg(all(test, loom))]
mod models {
    use super::*;
    use process::sync::in_every_order;
    use process::sync::loom::cell::Cell;
    use process::sync::loom::sync::Arc;
    use process::sync::loom::thread::spawn;

    /// loom fails if it can be read while it is made or dropped, or if its `Arc` is lost.
    struct Value(Cell<u32>, #[expect(dead_code)] Arc<()>);

    // SAFETY: loom checks every access to the cell.
    unsafe impl Sync for Value {}

    impl Drop for Value {
        fn drop(&mut self) {
            self.0.set(0);
        }
    }

    /// Starts from 1, and runs `theirs` and `ours` side by side. Returns the last value.
    fn race(theirs: fn(&Published<Option<Value>>), ours: fn(&Published<Option<Value>>)) -> u32 {
        let published = &*Box::leak(Box::new(Published::new()));
        add_one(published);
        let other = spawn(move || theirs(published));
        ours(published);
        other.join().unwrap();
        number(published.update(|_| None).as_deref())
    }

    fn number(value: Option<&Option<Value>>) -> u32 {
        value.map_or(0, |value| value.as_ref().unwrap().0.get())
    }

    fn add_one(published: &Published<Option<Value>>) {
        published.update(|old| Some(Value(Cell::new(number(old) + 1), Arc::new(()))));
    }

    #[test]
    fn a_reader_holds_a_whole_value_while_slots_are_retired_and_used_again() {
        let read = |published: &Published<_>| assert_ne!(number(published.read().as_deref()), 0);
        in_every_order(move || assert_eq!(race(read, |published| (0..2).for_each(|_| add_one(published))), 3));
    }

    #[test]
    fn racing_updates_both_count() {
        in_every_order(|| assert_eq!(race(add_one, add_one), 3));
    }
}
