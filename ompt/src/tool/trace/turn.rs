//! The right to call the tool's buffer callbacks. One thread has it at a time, because tools are
//! written for runtimes that call them from one helper thread. Nobody waits for it without a limit.

use process::thread::wait_until;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

static TAKEN: AtomicBool = AtomicBool::new(false);
static WAITING: AtomicUsize = AtomicUsize::new(0);

thread_local!(static MINE: Cell<bool> = const { Cell::new(false) });

pub(super) struct Turn(PhantomData<*const ()>);

impl Turn {
    /// Gives way to threads that wait, so that a busy one cannot starve a flush.
    pub(super) fn take_if_free() -> Option<Self> {
        (WAITING.load(SeqCst) == 0 && grab()).then(|| Self(PhantomData))
    }

    /// `None` if the time ran out, or this thread has the turn already.
    pub(super) fn take(patience: Duration) -> Option<Self> {
        if is_mine() {
            return None;
        }
        WAITING.fetch_add(1, SeqCst);
        let taken = wait_until(patience, grab);
        WAITING.fetch_sub(1, SeqCst);
        taken.then(|| Self(PhantomData))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        MINE.set(false);
        TAKEN.store(false, SeqCst);
    }
}

fn grab() -> bool {
    let free = !TAKEN.swap(true, SeqCst);
    if free {
        MINE.set(true);
    }
    free
}

/// Whether this thread is inside a buffer callback.
pub(super) fn is_mine() -> bool {
    MINE.get()
}

/// For a child of `fork`.
pub(super) fn forget_other_threads() {
    TAKEN.store(is_mine(), SeqCst);
    WAITING.store(0, SeqCst);
}
