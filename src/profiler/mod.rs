//! The profiler's part in the program: it notices operations, and passes them on with raw addresses.
//!
//! The `profile` crate does the rest. An operation at a known site takes no lock and no heap, and neither does the end
//! of the process; our locks are taken with signals blocked. So a signal's handler may call `exit` at any moment.
//! If the interrupted code holds a lock that a collector's thread needs, such as the heap's, `exit` goes on without it.
//!
//! | File | Knows |
//! |---|---|
//! | [`settings`] | Whether it is on |
//! | [`session`] | This process's ring and collector |
//! | [`run`] | Its part in an `ompmem run` |
//! | [`ending`] | How it ends |
//! | [`hold`] | What its other threads may do meanwhile |
//! | [`interrupted`] | Whether an exit handler may use the heap |
//! | [`stacks`] | Who is calling |
//! | [`recording`] | Which layer's account of an operation counts |
//! | [`directive`] | The directive that a thread is in |
//! | [`items`] | What its clauses list |
//! | [`hooks`] | How a directive's start and end come to us |
//! | [`llvm`], [`gcc`] | A runtime's entry points, and how it shows its allocations and transfers |
//! | [`findings`] | What the checker tells the collector |
//! | [`unwritten`] | The pattern of fresh memory, and which bytes of a download still hold it |

#[path = "../directive/current.rs"]
mod directive;
#[path = "../intercept/exit.rs"]
mod ending;
#[path = "../checker/findings.rs"]
pub mod findings;
#[path = "../intercept/gcc/entry_points.rs"]
pub mod gcc;
#[path = "exit_hold.rs"]
mod hold;
#[path = "directives.rs"]
mod hooks;
#[path = "../checker/signal_safety.rs"]
mod interrupted;
#[path = "../directive/items.rs"]
mod items;
#[path = "../intercept/llvm/entry_points.rs"]
pub mod llvm;
#[path = "operations.rs"]
mod recording;
#[path = "monitor.rs"]
mod run;
mod session;
mod settings;
mod stacks;
mod thread;
#[path = "../checker/uninitialised.rs"]
pub mod unwritten;

use crate::config::{self};
use crate::error::Error;
use crate::host_runtime;
use collector::link::Request;
use collector::record::Fact;
pub use interrupted::may_hold_heap;
use process::loader;
use process::rank;
use process::thread::undisturbed;
pub use recording::{Origin, after_kernel, begin, programs_bytes, unrecorded};
pub use settings::checking;
use settings::{SETTINGS, enable, is_privileged};
pub use stacks::backtrace;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

#[used]
#[unsafe(link_section = ".init_array.00101")]
static CONSTRUCTOR: extern "C" fn() = at_load;

/// Does what cannot wait for the first call, because the program may close stderr before it, or never make it.
extern "C" fn at_load() {
    process::contain_panic(|| {
        process::stderr::inherited();
        if is_privileged() {
            return;
        }
        if run::current().is_none() && config::profiling().0.is_some() {
            loader::pin_ourselves();
            process::stderr::keep_copy();
        }
        if let Some(run) = run::if_first() {
            loader::pin_ourselves();
            // SAFETY: each hook makes the call that it stands for.
            unsafe { loader::redirect_everywhere(ending::hooks()) };
            run.tell(Request::Loaded);
        }
    });
}

/// At the first call of a routine: starts the profiler if it is wanted, and tells `ompmem run` that the program has called.
pub fn start() {
    // This makes a linker take them out of a static library.
    std::hint::black_box((&CONSTRUCTOR, &ending::DESTRUCTOR));
    if enable() {
        watch_directives();
        if host_runtime::other_offload().is_some_and(|runtime| !runtime.library.defines(c"GOMP_target_ext")) {
            session::share(Fact::BlindSpot(
                "The directives of an OpenMP runtime that is neither LLVM's nor GCC's.".into(),
            ));
        }
        session::current();
    } else if !is_privileged() {
        run::check_in();
    }
}

/// If the profiler is wanted, makes the directives and exits of all code that is loaded come to it, and returns true.
pub fn watch_directives() -> bool {
    static WATCHED: AtomicU64 = AtomicU64::new(0);
    let loads = enable().then(loader::loads);
    if loads.is_some_and(|loads| WATCHED.swap(loads, SeqCst) != loads) {
        directive::when_missed(|| _ = watch_directives());
        let groups = || [llvm::directives(), gcc::directives(), ending::hooks(), vec![hold::exit_hook()]];
        let hooks = || groups().into_iter().flatten().collect();
        // SAFETY: each hook makes the call that it stands for.
        undisturbed(|| unsafe { loader::redirect_everywhere(hooks()) });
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
    findings::refused(routine, stack, error)
}

/// The device that `OMPMEM_DEVICE_BY_RANK` makes the default among `count`, if it applies.
pub fn device_by_rank(count: usize) -> Option<i32> {
    let config = config::get();
    (config.device_by_rank && config.default_device.is_empty()).then(|| rank::job().device(count))?
}
