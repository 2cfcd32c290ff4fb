//! The thread that a record names.

use std::cell::Cell;

thread_local! {
    /// Its number, with the fork generation in which that was read.
    static THREAD: Cell<Option<(u32, u32)>> = const { Cell::new(None) };
}

/// The kernel's number of this thread.
#[inline]
pub fn thread() -> u32 {
    if let Some((thread, _)) = THREAD.get().filter(|known| known.1 == process::generation()) {
        return thread;
    }
    let thread = process::thread::id();
    THREAD.set(Some((thread, process::generation())));
    thread
}

/// Runs `work` so that its records are those of `thread`.
pub fn on_behalf_of<R>(thread: u32, work: impl FnOnce() -> R) -> R {
    let own = THREAD.replace(Some((thread, process::generation())));
    let _restore = process::Finally(|| THREAD.set(own));
    work()
}
