//! Turns the profiler and the checker on, and sets the hooks that they need.

use super::{exit, gcc, llvm};
use crate::{checker, profiler};
use process::loader::{self, Redirection};
use process::thread::without_signals;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The hooks for the directives of every compiler.
pub fn directive_hooks() -> impl Iterator<Item = Redirection> {
    llvm::entry_points::redirections().into_iter().chain(gcc::entry_points::redirections())
}

/// If a setting asks for the profiler, intercepts the directives and exits of all code that is loaded, and returns true.
pub fn start_if_wanted() -> bool {
    static INTERCEPTED_AT: AtomicU64 = AtomicU64::new(0);
    if !profiler::enable() {
        return false;
    }
    checker::enable();
    let loads = loader::loads();
    if INTERCEPTED_AT.swap(loads, SeqCst) != loads {
        profiler::blind_spots::on_missed_directive(|| _ = start_if_wanted());
        let exits = || [exit::exit_hook()].into_iter().chain(profiler::checking().map(|_| exit::abort_hook()));
        let tasks =
            || checker::maps::directives::are_checked().then(llvm::target_tasks::redirections).into_iter().flatten();
        let hooks =
            || directive_hooks().chain(exit::immediate_exit_and_exec_hooks()).chain(exits()).chain(tasks()).collect();
        // SAFETY: each hook makes the call that it replaces.
        without_signals(|| unsafe { loader::redirect_everywhere(hooks()) });
    }
    true
}
