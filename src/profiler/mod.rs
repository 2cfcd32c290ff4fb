//! The profiler's part in the program: it notices operations, and passes them on with raw addresses.
//!
//! The `profile` crate does the rest. An operation at a known site takes no lock and no heap, and neither does the end
//! of the process; all else runs with signals blocked. So a signal's handler may call `exit` at any moment.
//!
//! | File | Knows |
//! |---|---|
//! | [`session`] | This process's ring and collector |
//! | [`stacks`] | Who is calling |
//! | [`recording`] | Which layer's account of an operation counts |
//! | [`directive`] | The directive that a thread is in |
//! | [`llvm`], [`gcc`] | A runtime's entry points, and how it shows its allocations and transfers |
//! | [`findings`] | What the checker tells the collector |
//! | [`unwritten`] | The pattern of fresh memory, and which bytes of a download still hold it |

mod directive;
pub mod findings;
pub mod gcc;
pub mod llvm;
mod recording;
mod session;
mod stacks;
pub mod unwritten;

pub use recording::{Origin, after_kernel, begin, programs_bytes, unrecorded};
pub use stacks::backtrace;

use crate::config::{self, Checking, Profiling};
use crate::error::Error;
use crate::host_runtime;
use once_cell::race::OnceBox;
use process::loader;
use process::thread::undisturbed;
use profile::rank;
use profile::record::Fact;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

static SETTINGS: OnceBox<Profiling> = OnceBox::new();

/// Turns the profiler on if a setting asks for it, and returns whether it is on.
fn enable() -> bool {
    if SETTINGS.get().is_none() && !is_privileged() {
        let (settings, has_problems) = config::profiling();
        has_problems.then(config::tell_problems);
        if let Some(settings) = settings {
            // Hooks and a thread will run this code for good, even if it is linked into a library that is closed.
            loader::libraries(|library| library.holds(&raw const SETTINGS as usize));
            let _ = SETTINGS.set(Box::new(settings));
            ompt::runtime::keep_active();
        }
    }
    SETTINGS.get().is_some()
}

/// The checker's settings, if it is on.
#[inline]
pub fn checking() -> Option<&'static Checking> {
    SETTINGS.get()?.checking.as_ref()
}

/// Runs our part of a hook. `None` means that it panicked. Whatever in it may be cancelled sees to that itself.
#[inline]
fn contained<R>(work: impl FnOnce() -> R) -> Option<R> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).ok()
}

/// A set-user-ID program must not write where its caller says.
fn is_privileged() -> bool {
    // SAFETY: getauxval takes any number.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// At the first call of a routine: starts the profiler if it is wanted, and tells `ompmem run` that the program has called.
pub fn start() {
    if enable() {
        watch_directives();
        if host_runtime::other_offload().is_some_and(|runtime| !runtime.library.defines(c"GOMP_target_ext")) {
            session::share(Fact::Unseen(
                "The directives of an OpenMP runtime that is neither LLVM's nor GCC's.".into(),
            ));
        }
        session::current();
    } else if !is_privileged() {
        session::check_in();
    }
}

/// If the profiler is wanted, makes the directives of all code that is loaded come to it, and returns true.
pub fn watch_directives() -> bool {
    static WATCHED: AtomicU64 = AtomicU64::new(0);
    let loads = enable().then(loader::loads);
    if loads.is_some_and(|loads| WATCHED.swap(loads, SeqCst) != loads) {
        // SAFETY: each hook makes the call that it stands for.
        undisturbed(|| unsafe {
            loader::redirect_everywhere(llvm::directives().into_iter().chain(gcc::directives()).collect())
        });
    }
    loads.is_some()
}

pub fn name_device(number: i32, name: &str) {
    if SETTINGS.get().is_some() {
        session::share(Fact::Device { number, name: name.into() });
    }
}

/// Notes that a C routine has returned an error. Returns whether the checker reports that.
#[inline(never)]
pub fn refusal(routine: &str, caller: usize, error: &Error) -> bool {
    let Some(session) = session::current() else { return false };
    let stack = session.stacks.identify(&session.ring, caller, 0);
    undisturbed(|| session.ring.tell(&Fact::Refusal { stack, routine: routine.into(), message: error.to_string() }));
    findings::refused(routine, caller, error)
}

/// The device that `OMPMEM_DEVICE_BY_RANK` makes the default among `count`, if it applies.
pub fn device_by_rank(count: usize) -> Option<i32> {
    let config = config::get();
    (config.device_by_rank && config.default_device.is_empty()).then(|| rank::job().device(count))?
}
