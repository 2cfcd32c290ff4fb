//! Keeps calls away from drivers that have shut down.
//!
//! Drivers and their compilers tear themselves down in exit handlers, and crash if they are called
//! afterwards. A program's own handlers and destructors can run later still.

use crate::plugin::{DriverError, Result};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

/// How long exit waits for other threads to leave the driver.
const PATIENCE: Duration = Duration::from_secs(5);

static CLOSED: AtomicBool = AtomicBool::new(false);
static CALLS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Whether this thread is in a call. Nested ones pass, so that the outer one can finish.
    static INSIDE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Makes calls stop before the exit handlers that drivers have registered so far.
pub fn watch() {
    extern "C" fn close() {
        CLOSED.store(true, SeqCst);
        let (started, own) = (Instant::now(), usize::from(INSIDE.get()));
        // The child of a fork has the count, but not the threads.
        while CALLS.load(SeqCst) > own && crate::sync::generation() == 0 && started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    // SAFETY: the handler touches only statics, and libc runs it if this library is unloaded.
    unsafe { libc::atexit(close) };
}

/// Runs `work`, unless drivers may have shut down.
pub fn while_open<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            INSIDE.set(false);
            CALLS.fetch_sub(1, SeqCst);
        }
    }
    if INSIDE.replace(true) {
        return work();
    }
    CALLS.fetch_add(1, SeqCst);
    let _leave = Leave;
    if is_closed() {
        return Err(DriverError::Unsupported("the process is exiting, and its OpenCL driver has shut down".into()));
    }
    work()
}

pub fn is_closed() -> bool {
    CLOSED.load(SeqCst)
}
