//! Writes the hooks into the global offset table of every object, and again when more objects have been loaded.

use super::{allocations, buffers, dlopen, heap, signals};
use crate::checker::maps;
use crate::config::{self, Scope};
use crate::intercept::driver::functions::{self, DRIVERS};
use crate::intercept::driver::wrappers;
use crate::intercept::{gcc, profiling};
use crate::memory::interceptor::Calls;
use process::loader::{self, Library, Object, Redirection};
use process::thread::without_signals;
use process::{Lock, Once};
use std::ffi::CString;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// For each group of [`Calls`], [`loader::loads`] as of the last redirection that has begun, and that has ended; or 0.
static BEGUN_AT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static ENDED_AT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Intercepts these calls in all code that is loaded now. Returns whether it will also be so for their look-ups.
pub fn intercept(calls: Calls) -> bool {
    static SEES_LOOKUPS: Once<bool> = Once::new();
    let loads = loader::loads();
    if ENDED_AT[calls as usize].load(SeqCst) != loads {
        redirect(calls, loads);
    }
    let first_look = || {
        let is_seen = is_first_dlsym_ours();
        if !is_seen {
            tracing::info!("another dlsym comes before ompmem's, so in front of a runtime no GPU has a cache");
        }
        is_seen
    };
    SEES_LOOKUPS.get_or_make(first_look) == Some(&true) && !wrappers::are_all_in_use()
}

/// If map clauses are to be checked, intercepts the heap before the program allocates its first array.
pub fn prepare_for_checker() {
    let is_wanted = || config::profiling().0.and_then(|it| it.checking).is_some_and(|it| it.scope >= Scope::Maps);
    let has_runtime =
        !loader::candidates(|it| it.file_starts_with("libomptarget") || it.file_starts_with("libgomp")).is_empty();
    if has_runtime
        && is_wanted()
        && allocations::is_offloading()
        && !config::get().under_sanitizer
        && profiling::start_if_wanted()
    {
        intercept(Calls::OfTheHeap);
    }
}

#[cold]
#[inline(never)]
fn redirect(calls: Calls, loads: u64) {
    without_signals(|| {
        if BEGUN_AT[calls as usize].swap(loads, SeqCst) == 0 {
            loader::pin_ourselves();
        }
        let mut is_complete = true;
        let table: Vec<Redirection> = match calls {
            Calls::OfDrivers => {
                // A driver that another thread is still loading is not usable yet.
                let drivers = loader::candidates(|library| DRIVERS.iter().any(|file| library.file_starts_with(file)));
                let (drivers, unready): (Vec<_>, _) = drivers.into_iter().partition(Library::is_usable);
                is_complete = unready.is_empty();
                let directives =
                    profiling::zeroing_wants_directives().then(profiling::directive_hooks).into_iter().flatten();
                driver_wrappers(&drivers).chain([dlopen::redirection()]).chain(directives).collect()
            }
            Calls::OfTheHeap if maps::directives::are_checked() => {
                let for_guards = buffers::hooks().chain(signals::hooks()).chain(gcc::images::redirections());
                heap::redirections().into_iter().chain(for_guards).chain(allocations::hooks()).collect()
            }
            Calls::OfTheHeap => heap::redirections(),
        };
        // SAFETY: each hook makes the call that it replaces, and this code stays loaded.
        unsafe { loader::redirect_everywhere(table) };
        if is_complete {
            ENDED_AT[calls as usize].store(loads, SeqCst);
        }
    });
}

/// Whether the look-ups of other code reach our `dlsym`.
fn is_first_dlsym_ours() -> bool {
    let has_both = |first, object: &Object| object.holds(first) && object.holds(&raw const BEGUN_AT as usize);
    loader::first_definition(c"dlsym").is_some_and(|first| loader::objects().iter().any(|it| has_both(first, it)))
}

/// One wrapped function of a driver that is loaded.
struct Import {
    name: CString,
    wrapper: usize,
    original: AtomicUsize,
}

/// The hooks for the code that is linked with one of the `drivers`.
fn driver_wrappers(drivers: &[Library]) -> impl Iterator<Item = Redirection> {
    /// A forked child takes the lock when it loads code.
    static IMPORTS: Lock<Vec<&Import>> = Lock::new(Vec::new());
    for name in functions::names() {
        let Some(original) = drivers.iter().find_map(|driver| driver.address(&name)) else { continue };
        let import = Import { wrapper: wrappers::for_name(&name, original), original: original.into(), name };
        IMPORTS.with(|imports| {
            if imports.iter().all(|listed| listed.name != import.name) {
                imports.push(Box::leak(Box::new(import)));
            }
        });
    }
    let imports = IMPORTS.with(|imports| imports.clone());
    imports.into_iter().map(|it| Redirection { name: &it.name, hook: it.wrapper, original: &it.original })
}

/// Before a look-up in a library that may be new. Its code is about to be called, and may free a block of the heap.
pub(super) fn before_lookup() {
    // A redirection looks symbols up too, and must not start another.
    let begun_at = BEGUN_AT[Calls::OfTheHeap as usize].load(SeqCst);
    if begun_at != 0 && begun_at != loader::loads() {
        intercept(Calls::OfTheHeap);
    }
}
