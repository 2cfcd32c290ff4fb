//! What happens when the library is loaded, and at its first call.

use super::{exit, profiling};
use crate::manager::listener;
use crate::profiler::{self, blind_spots, gate, monitor, session};
use crate::{config, runtime};
use collector::link::Request;
use process::loader;

#[used]
#[unsafe(link_section = ".init_array.00101")]
static CONSTRUCTOR: extern "C" fn() = at_load;

/// Every way into ompmem calls this first, because another library's constructor may come before ours.
#[inline(always)]
pub fn connect() {
    listener::on_first_call(&(at_first_call as fn()));
}

/// Does what cannot wait for the first call. The program may close stderr before that, or never make it, and a program
/// built by GCC calls nothing of ours before its first directive.
extern "C" fn at_load() {
    super::hook::guarded(|| {
        profiler::course::note_load();
        connect();
        process::stderr::inherited();
        if !process::is_privileged() {
            prepare_reports();
            super::doctor::prepare();
        }
        #[cfg(feature = "c-api")]
        {
            // Any routine may be the first that its code calls.
            if runtime::left_alone::vendor().is_some() {
                runtime::search();
            }
            crate::memory::interceptor::set(super::libraries::redirect::intercept);
            super::gcc::plugins::redirect_libgomp();
            super::libraries::redirect::prepare_for_checker();
        }
    });
}

fn prepare_reports() {
    if monitor::current().is_none()
        && let Some(settings) = config::profiling().0
    {
        loader::pin_ourselves();
        process::stderr::keep_copy();
        settings.checking.and_then(|checking| checking.gate).inspect(gate::at_load);
    }
    if let Some(run) = monitor::if_first() {
        loader::pin_ourselves();
        // SAFETY: each hook makes the call that it replaces.
        unsafe { loader::redirect_everywhere(exit::immediate_exit_and_exec_hooks()) };
        run.send(Request::Loaded);
    }
}

/// Starts the profiler if it is wanted, and reports to `ompmem run` that the program has called ompmem.
fn at_first_call() {
    // This makes a linker take them out of a static library.
    std::hint::black_box((&CONSTRUCTOR, &profiler::exit::DESTRUCTOR));
    gate::note_call();
    if profiling::start_if_wanted() {
        if runtime::gcc_or_vendor_offload().is_some_and(|runtime| !runtime.library.defines(c"GOMP_target_ext")) {
            blind_spots::note("The directives of an OpenMP runtime that is neither LLVM's nor GCC's.");
        }
        session::current();
    } else if !process::is_privileged() {
        monitor::check_in();
    }
}
