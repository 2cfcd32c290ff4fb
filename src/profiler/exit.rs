//! Finishes the profile when the program ends by itself, with `exit`, `_exit` or `exec`.
//!
//! Any of them may be called in a signal handler or in the child of a `vfork`, so nothing here uses the heap or a
//! lock, and nothing touches the session of another process.

use super::{exit_hold, gate, monitor, session};
use crate::log;
use collector::link::{ERROR_STATUS, Request};
use collector::ring::State;
use process::descriptor::deferring_write_signals;
use std::ffi::c_int;

/// The priority puts it after the program's own destructors in a static link.
#[used]
#[unsafe(link_section = ".fini_array.00100")]
pub static DESTRUCTOR: extern "C" fn() = end_after_all_destructors;

/// The destructors of other libraries may still free memory, and a handler that is added now runs after them all.
extern "C" fn end_after_all_destructors() {
    unsafe extern "C" {
        safe fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    let has_work = session::own().is_some() || monitor::if_finishing().is_some() || gate::lacks_call();
    if has_work && on_exit(last_exit_handler, 0) != 0 {
        finish(State::Exited);
    }
}

extern "C" fn last_exit_handler(status: c_int, _: usize) {
    unsafe extern "C" {
        fn fcloseall() -> c_int;
    }
    let collector = session::own().and_then(|session| session.ring.reader_thread());
    let has_failed = exit_hold::other_threads(collector, || {
        deferring_write_signals(|| {
            flush_stdout();
            finish(State::Exited)
        })
    });
    if has_failed && status as u8 == 0 {
        // SAFETY: this is the last handler, and these two are what `exit` has left to do. `_exit` has a hook.
        unsafe {
            fcloseall();
            libc::syscall(libc::SYS_exit_group, c_int::from(ERROR_STATUS));
        }
    }
}

/// `exit` would do this next. A report to the same file would otherwise land in the middle of a buffered line.
fn flush_stdout() {
    unsafe extern "C" {
        static mut stdout: *mut libc::FILE;
        fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
        fn funlockfile(stream: *mut libc::FILE);
    }
    // SAFETY: it is the stream that `printf` would use, and it is locked.
    process::thread::uncancelled(|| unsafe {
        if !stdout.is_null() && ftrylockfile(stdout) == 0 {
            libc::fflush(stdout);
            funlockfile(stdout);
        }
    });
}

/// Waits for this process's profile, and in a run's first process for those of all that have ended. Returns whether
/// this process has to show that the check has failed by its status.
fn finish(state: State) -> bool {
    let session = session::own();
    if session.is_some_and(|session| !session.ring.end(state) && session.ring.reader_thread().is_some()) {
        log::say(format_args!(
            "ompmem: the end of the profile is missing, because its collector cannot go on: a signal's handler has \
             interrupted malloc, or no one reads its output. Under `ompmem run` it would be whole"
        ));
    }
    let has_failed = session.is_some_and(|session| session.outcome.fails_at_end(&session.ring));
    let has_run_failed = monitor::if_finishing().and_then(|run| run.ask(Request::Finish)) == Some(true);
    has_failed || has_run_failed || gate::fails_without_call()
}

/// For `_exit` and the like, which run no exit handler. Returns the status to end with.
pub fn before_immediate_exit(status: c_int) -> c_int {
    if finish(State::Killed) && status as u8 == 0 { ERROR_STATUS.into() } else { status }
}

/// The `exec` may fail, and the program go on.
pub fn before_exec() {
    if let Some(session) = session::own() {
        session.ring.request_report();
        session.outcome.read_mark(&session.ring);
    }
    if let Some(run) = monitor::if_first() {
        run.send(Request::Leaving);
    }
}
