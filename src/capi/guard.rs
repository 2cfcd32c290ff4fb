//! The panic guard: what happens to an error or a panic on its way to C.

use crate::config::{self, OffloadPolicy};
use crate::error::{Error, Result};
use crate::{checker, intercept, log, profiler};
use collector::text::Plain;
use process::contain_panic;
use process::thread::without_signals;
use std::any::Any;
use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::fmt::Arguments;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

const MESSAGE_BYTES: usize = 512;

thread_local! {
    // Without a destructor, so that it works while the thread or the process ends.
    static LAST_ERROR: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

#[unsafe(no_mangle)]
extern "C" fn ompx_target_last_error() -> *const c_char {
    LAST_ERROR.with(|message| message.as_ptr().cast())
}

/// The result of a routine.
pub trait Returned {
    /// What it is if the fallback panics too.
    const LAST_RESORT: Self;
}

impl Returned for c_int {
    /// As a status it is a failure, and as a device's number it is not the host's.
    const LAST_RESORT: Self = -2;
}

impl Returned for usize {
    const LAST_RESORT: Self = 0;
}

impl Returned for () {
    const LAST_RESORT: Self = ();
}

impl<T> Returned for *mut T {
    const LAST_RESORT: Self = std::ptr::null_mut();
}

impl<T> Returned for *const T {
    const LAST_RESORT: Self = std::ptr::null();
}

/// Runs the body of `routine`. If it fails or panics, says why and returns what `fallback` gives.
#[inline(always)]
pub fn guard<T: Returned>(
    routine: &'static str,
    caller: usize,
    fallback: impl FnOnce() -> T,
    body: impl FnOnce() -> Result<T>,
) -> T {
    intercept::connect();
    let outcome = catch_unwind(AssertUnwindSafe(|| body().map_err(|error| refuse(routine, caller, &error)).ok()));
    let result = outcome.map_err(|panic| report_panic(routine, caller, panic)).ok().flatten();
    result.unwrap_or_else(|| contain_panic(fallback).unwrap_or(T::LAST_RESORT))
}

#[cold]
fn report_panic(routine: &str, caller: usize, panic: Box<dyn Any + Send>) {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    contain_panic(|| refuse(routine, caller, &Error::Internal(text.unwrap_or("panic").into())));
    contain_panic(|| drop(panic));
}

#[cold]
fn refuse(routine: &str, caller: usize, error: &Error) {
    // On the stack, because the error may be that the heap is full.
    let message = format_args!("{routine}: {error}");
    let mut bytes = [0; MESSAGE_BYTES];
    let _ = (&mut bytes[..MESSAGE_BYTES - 1]).write_fmt(message);
    LAST_ERROR.set(bytes);
    profiler::note_refusal(routine, caller, error);
    let is_reported = checker::report_refusal(routine, caller, error);
    // Whether a pointer is known is a question, and no is an answer.
    if config::get().aborts && !matches!(error, Error::NoAllocation { .. }) {
        abort(message, caller);
    }
    // The two cases in which OpenMP demands runtime error termination.
    let fatal = match error {
        Error::InvalidDevice { .. } => "",
        Error::NoSuchDevice { .. } | Error::Forked { .. } if config::get().offload == OffloadPolicy::Mandatory => {
            ", and OMP_TARGET_OFFLOAD is mandatory"
        }
        _ if is_reported => return,
        _ => return log::refusal(message),
    };
    log::write_line(format!("{message}{fatal}; OpenMP requires that the program ends"));
    // SAFETY: C callers allow for `exit`, and no lock of ours is held here.
    unsafe { libc::exit(1) }
}

#[cold]
#[inline(never)]
fn abort(message: Arguments, caller: usize) -> ! {
    let frames = without_signals(|| profiler::backtrace(caller));
    let stack = String::from_iter(frames.iter().map(|frame| format!("\n    in {}", Plain(frame))));
    log::write_line(format!("{message}\nompmem: the program ends, because OMPMEM_ERRORS is abort{stack}"));
    std::process::abort()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ffi::CStr;

    #[test]
    fn a_panic_becomes_the_fallback_and_a_message() {
        assert_eq!(guard("routine", 0, || 7, || panic!("{}", "x".repeat(600))), 7);
        // SAFETY: the message is this thread's, and ends with a zero.
        let message = unsafe { CStr::from_ptr(ompx_target_last_error()) }.to_str().unwrap();
        assert!(message.starts_with("routine: internal error: xxx") && message.len() == MESSAGE_BYTES - 1);
    }

    #[test]
    fn no_panic_leaves_the_fallback_or_the_report_of_a_panic() {
        struct Payload;
        impl Drop for Payload {
            fn drop(&mut self) {
                panic!("in the payload's drop");
            }
        }
        assert_eq!(guard("routine", 0, || -> c_int { panic!("in the fallback") }, || Err(Error::EmptyPattern)), -2);
        assert_eq!(guard("routine", 0, || 7, || std::panic::panic_any(Payload)), 7);
    }
}
