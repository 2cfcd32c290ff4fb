//! The ways in which a program ends by itself: `exit`, `_exit` and `exec`. Each waits for the profile first.
//!
//! Any of them may be called in a signal's handler or in the child of a `vfork`, so nothing here uses the heap or a
//! lock, and nothing touches the session of another process.

use super::{hold, run, session};
use crate::log;
use collector::link::{ERROR_STATUS, Request};
use collector::ring::State;
use process::descriptor::deferring_write_signals;
use process::loader::{self, Redirection};
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// The priority puts it after the program's own destructors in a static link.
#[used]
#[unsafe(link_section = ".fini_array.00100")]
pub(super) static DESTRUCTOR: extern "C" fn() = end_after_all_destructors;

/// The destructors of other libraries may still free memory, and a handler that is added now runs after them all.
extern "C" fn end_after_all_destructors() {
    unsafe extern "C" {
        safe fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    if (session::own().is_some() || run::if_finishing().is_some()) && on_exit(last_exit_handler, 0) != 0 {
        finish(State::Exited);
    }
}

extern "C" fn last_exit_handler(status: c_int, _: usize) {
    unsafe extern "C" {
        fn fcloseall() -> c_int;
    }
    let collector = session::own().and_then(|session| session.ring.reader_thread());
    let has_failed = hold::other_threads(collector, || {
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
/// this process has to show an error of the checker's by its status.
fn finish(state: State) -> bool {
    let session = session::own();
    if session.is_some_and(|session| !session.ring.end(state) && session.ring.reader_thread().is_some()) {
        log::say(format_args!(
            "ompmem: the end of the profile is missing, because its collector cannot go on: a signal's handler has \
             interrupted malloc, or no one reads its output. Under `ompmem run` it would be whole"
        ));
    }
    let has_run_failed = run::if_finishing().and_then(|run| run.ask(Request::Finish)) == Some(true);
    has_run_failed || session.is_some_and(|session| session.fails())
}

/// The call may fail, and the program go on.
fn before_exec() {
    session::own().inspect(|session| _ = session.ring.request_report());
    run::if_first().inspect(|run| run.tell(Request::Leaving));
}

/// A hook for a function that ends the process with a status, and runs none of `exit`'s handlers.
macro_rules! exit_hook {
    ($name:literal) => {{
        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
        unsafe extern "C" fn hook(status: c_int) {
            let has_failed = process::contain_panic(|| finish(State::Killed)).unwrap_or(false);
            let status = if has_failed && status as u8 == 0 { ERROR_STATUS.into() } else { status };
            // SAFETY: it is the function that the program meant to call.
            unsafe { loader::function_at::<unsafe extern "C" fn(c_int)>(ORIGINAL.load(SeqCst))(status) }
        }
        Redirection { name: $name, hook: hook as unsafe extern "C" fn(c_int) as usize, original: &ORIGINAL }
    }};
}

/// A hook for one of the `exec` functions. Some take any number of arguments, so it jumps to the function.
macro_rules! exec_hook {
    ($name:literal) => {{
        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
        extern "C" fn prepare() -> usize {
            process::contain_panic(before_exec);
            ORIGINAL.load(SeqCst)
        }
        // SAFETY: it restores the stack and every register that can hold an argument of these functions.
        #[unsafe(naked)]
        unsafe extern "C" fn hook() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "push rdi", "push rsi", "push rdx", "push rcx", "push r8", "push r9", "push rax",
                "call {}", "mov r11, rax",
                "pop rax", "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi",
                "jmp r11",
                sym prepare,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "stp x29, x30, [sp, -80]!",
                "stp x0, x1, [sp, 16]", "stp x2, x3, [sp, 32]", "stp x4, x5, [sp, 48]", "stp x6, x7, [sp, 64]",
                "bl {}", "mov x16, x0",
                "ldp x0, x1, [sp, 16]", "ldp x2, x3, [sp, 32]", "ldp x4, x5, [sp, 48]", "ldp x6, x7, [sp, 64]",
                "ldp x29, x30, [sp], 80",
                "br x16",
                sym prepare,
            );
        }
        Redirection { name: $name, hook: hook as unsafe extern "C" fn() as usize, original: &ORIGINAL }
    }};
}

/// The hooks for the ends that run no destructor.
pub(super) fn hooks() -> Vec<Redirection> {
    vec![
        exit_hook!(c"_exit"),
        exit_hook!(c"_Exit"),
        exit_hook!(c"quick_exit"),
        exec_hook!(c"execl"),
        exec_hook!(c"execle"),
        exec_hook!(c"execlp"),
        exec_hook!(c"execv"),
        exec_hook!(c"execve"),
        exec_hook!(c"execveat"),
        exec_hook!(c"execvp"),
        exec_hook!(c"execvpe"),
        exec_hook!(c"fexecve"),
    ]
}
