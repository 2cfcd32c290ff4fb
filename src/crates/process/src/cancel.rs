//! Deferring `pthread_cancel`. A cancelled thread unwinds by force, which is undefined behaviour in Rust's frames.

use crate::unwind::Finally;
use std::ffi::c_int;

/// Runs `work` so that a request to cancel this thread waits for the program's own next cancellation point.
#[inline]
pub fn uncancelled<R>(work: impl FnOnce() -> R) -> R {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
    }
    let mut before = PTHREAD_CANCEL_DISABLE;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before);
    let _restore = Finally(|| _ = pthread_setcancelstate(before, &mut 0));
    work()
}
