//! Counts the threads that are inside the tool, so that its finalizer does not free what they use.
//!
//! A thread enters first and then checks that the tool is active; the finalizer does the reverse.

use crate::ids;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

const SHARDS: usize = 64;

#[repr(align(128))]
struct Shard(AtomicUsize);

static INSIDE: [Shard; SHARDS] = [const { Shard(AtomicUsize::new(0)) }; SHARDS];

thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

#[inline]
fn own_shard() -> &'static AtomicUsize {
    &INSIDE[ids::thread() as usize % SHARDS].0
}

/// Leaves when dropped, on the thread that entered.
pub(super) struct Inside(&'static AtomicUsize, PhantomData<*const ()>);

#[inline]
pub(super) fn enter() -> Inside {
    let shard = own_shard();
    shard.fetch_add(1, SeqCst);
    DEPTH.set(DEPTH.get() + 1);
    Inside(shard, PhantomData)
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        self.0.fetch_sub(1, SeqCst);
    }
}

pub(super) fn wait_for_other_threads(patience: Duration) {
    poll(patience, || INSIDE.iter().map(|shard| shard.0.load(SeqCst)).sum::<usize>() == DEPTH.get());
}

/// For a child of `fork`.
pub(super) fn forget_other_threads() {
    INSIDE.iter().for_each(|shard| shard.0.store(0, SeqCst));
    own_shard().store(DEPTH.get(), SeqCst);
}

/// Whether `done` came true in time. Polling leaves no queue of waiters for `fork` to break.
pub(super) fn poll(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() >= patience {
            return false;
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    true
}
