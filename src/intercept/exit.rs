//! Intercepts the ways in which a program ends by itself, so that its profile is finished first.

use super::trampoline::{Outcome, decide_and_jump};
use crate::checker::maps::crash;
use crate::profiler::{exit, exit_hold};
use process::loader::{self, Redirection};
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// The hook for `exit`.
pub fn exit_hook() -> Redirection {
    type Exit = unsafe extern "C-unwind" fn(c_int);
    static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C-unwind" fn hook(status: c_int) {
        // libgomp ends the program so after any failure.
        process::contain_panic(|| status != 0 && crash::note_abort());
        process::contain_panic(exit_hold::before_exit);
        // SAFETY: it is the function that the program meant to call.
        unsafe { loader::function_at::<Exit>(ORIGINAL.load(SeqCst))(status) }
    }
    Redirection { name: c"exit", hook: hook as Exit as usize, original: &ORIGINAL }
}

/// The hook for `abort`, for the checker.
pub fn abort_hook() -> Redirection {
    static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn prepare(caller: f64) -> Outcome {
        // AMD's runtime aborts on a thread of its own when a kernel has faulted.
        let is_hsa = |object: &loader::Object| {
            object.holds(caller.to_bits() as usize) && object.file_starts_with("libhsa-runtime")
        };
        process::contain_panic(|| {
            if !crash::note_abort() && crash::is_region_running() && loader::objects().iter().any(is_hsa) {
                crash::note_kernel_fault();
            }
        });
        Outcome::jump_to(ORIGINAL.load(SeqCst))
    }
    // SAFETY: it takes no argument, and jumps to the function that the caller meant to call.
    #[unsafe(naked)]
    unsafe extern "C" fn hook() {
        decide_and_jump!(prepare)
    }
    Redirection { name: c"abort", hook: hook as unsafe extern "C" fn() as usize, original: &ORIGINAL }
}

/// A hook for a function that ends the process with a status, and runs none of `exit`'s handlers.
macro_rules! immediate_exit_hook {
    ($name:literal) => {{
        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
        unsafe extern "C" fn hook(status: c_int) {
            let status = process::contain_panic(|| exit::before_immediate_exit(status)).unwrap_or(status);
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
        extern "C" fn prepare() -> Outcome {
            process::contain_panic(exit::before_exec);
            Outcome::jump_to(ORIGINAL.load(SeqCst))
        }
        // SAFETY: these functions take only pointers and integers, and it jumps to the one that the program meant to call.
        #[unsafe(naked)]
        unsafe extern "C" fn hook() {
            decide_and_jump!(prepare)
        }
        Redirection { name: $name, hook: hook as unsafe extern "C" fn() as usize, original: &ORIGINAL }
    }};
}

/// The hooks for the ends that run no exit handler and no destructor.
pub fn immediate_exit_and_exec_hooks() -> Vec<Redirection> {
    vec![
        immediate_exit_hook!(c"_exit"),
        immediate_exit_hook!(c"_Exit"),
        immediate_exit_hook!(c"quick_exit"),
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
