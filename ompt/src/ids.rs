//! Numbers for threads and operations.
//!
//! The thread-locals have no destructors, so they work at any point of a thread's life.

use process::sync;
use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A thread takes this many ids at a time, so that threads rarely touch the shared counter.
const BLOCK: u64 = 1 << 12;
static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);

/// A number for the calling thread, counted from 1 and never given out again.
#[inline]
pub(crate) fn thread() -> u64 {
    static NEXT: sync::AtomicU64 = sync::AtomicU64::new(1);
    sync::thread_local!(static ID: Cell<u64> = const { Cell::new(0) });
    ID.with(|id| {
        if id.get() == 0 {
            id.set(NEXT.fetch_add(1, Relaxed));
        }
        id.get()
    })
}

/// A number that is unique in the process and not 0.
#[inline]
pub(crate) fn unique() -> u64 {
    thread_local!(static LAST: Cell<u64> = const { Cell::new(0) });
    LAST.with(|last| {
        if last.get().is_multiple_of(BLOCK) {
            last.set(NEXT_BLOCK.fetch_add(BLOCK, Relaxed));
        }
        last.set(last.get() + 1);
        last.get()
    })
}

/// As [`unique`], and safe in a signal handler that interrupts it.
pub(crate) fn unique_in_any_context() -> u64 {
    NEXT_BLOCK.fetch_add(BLOCK, Relaxed) + 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn ids_stay_unique_across_threads_and_blocks() {
        let each = 2 * BLOCK as usize + 5;
        let draw = move || {
            (0..each).map(|n| if n % 1000 == 0 { unique_in_any_context() } else { unique() }).collect::<Vec<_>>()
        };
        let threads: Vec<_> = (0..4).map(|_| std::thread::spawn(draw)).collect();
        let ids: HashSet<u64> = threads.into_iter().flat_map(|t| t.join().unwrap()).collect();
        assert_eq!(ids.len(), 4 * each);
        assert!(!ids.contains(&0));
    }
}
