//! Turns the profiler and the checker on, and sets the hooks that they need.

use super::driver::devices;
use super::{exit, gcc, llvm};
use crate::memory::interceptor::{self, Calls};
use crate::runtime::{self, OffloadRuntime};
use crate::{checker, config, profiler};
use process::loader::{self, Redirection};
use process::thread::without_signals;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The hooks for the directives of every compiler.
pub fn directive_hooks() -> impl Iterator<Item = Redirection> {
    let hooks = llvm::entry_points::redirections().into_iter().chain(gcc::entry_points::redirections());
    let vendors = runtime::left_alone::vendors_libraries();
    // Their functions may have these names and other arguments.
    hooks.filter(move |hook| !vendors.iter().any(|library| library.defines(hook.name)))
}

/// Whether to intercept directives for the sake of zeroing. Without that, each block is zeroed as it is allocated.
pub fn zeroing_wants_directives() -> bool {
    // The profiler sets the same hooks. And libomptarget gives a tool its caller's address, which would be ours.
    devices::all().next().is_some()
        && !start_if_wanted()
        && !runtime::offload().is_some_and(OffloadRuntime::reports_to_tool)
}

/// Sets the hooks that the profiler and the checker need in code with directives that has just been loaded. Returns
/// whether the profiler is on.
pub fn for_new_code() -> bool {
    let is_on = start_if_wanted();
    if checker::maps::directives::are_checked() && !config::get().under_sanitizer {
        interceptor::intercept(Calls::OfTheHeap);
    }
    is_on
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
        let directives = || directive_hooks().chain(gcc::openacc::redirections());
        let hooks =
            || directives().chain(exit::immediate_exit_and_exec_hooks()).chain(exits()).chain(tasks()).collect();
        // SAFETY: each hook makes the call that it replaces.
        without_signals(|| unsafe { loader::redirect_everywhere(hooks()) });
    }
    true
}
