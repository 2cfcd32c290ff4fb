//! Intercepting the calls by which other code in the process allocates, counts and frees device memory.
//!
//! The cache holds memory that the CUDA runtime, HIP or MPI would have if the program ran alone. Their calls go to the
//! driver as they came. Only one that finds no memory is made again, after the caches have been emptied.
//!
//! | The caller | Is reached by |
//! |---|---|
//! | Looks the function up, as the CUDA runtime does, static or shared | Our `dlsym` and `cuGetProcAddress` |
//! | Is linked with the driver, as HIP is with HSA | Its global offset table, from when ompmem uses a GPU |
//!
//! | File | Has |
//! |---|---|
//! | [`functions`] | Which functions of the drivers are wrapped, and what for |
//! | [`wrappers`] | The code that stands for them |
//! | [`loading`] | `dlsym` and `dlopen` |
//! | [`heap`] | `free` and `realloc` |

#[path = "../driver/functions.rs"]
mod functions;
#[path = "heap.rs"]
mod heap;
#[path = "dlsym.rs"]
mod loading;
#[path = "../driver/wrappers.rs"]
pub mod wrappers;

use super::directives;
use crate::manager::other_libraries::Calls;
pub use functions::wrapped;
use process::Once;
use process::loader::{self, Library, Redirection};
use process::thread::undisturbed;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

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
        let is_seen = loading::is_first_dlsym_ours();
        if !is_seen {
            tracing::info!("another dlsym comes before ompmem's, so in front of a runtime no GPU has a cache");
        }
        is_seen
    };
    SEES_LOOKUPS.get_or_make(first_look) == Some(&true) && !wrappers::have_run_out()
}

#[cold]
#[inline(never)]
fn redirect(calls: Calls, loads: u64) {
    undisturbed(|| {
        if BEGUN_AT[calls as usize].swap(loads, SeqCst) == 0 {
            loader::pin_ourselves();
        }
        let mut is_complete = true;
        let table: Vec<Redirection> = match calls {
            Calls::OfDrivers => {
                let (drivers, unready): (Vec<_>, _) = functions::drivers().into_iter().partition(Library::is_usable);
                is_complete = unready.is_empty();
                let wrappers = functions::redirections(&drivers).into_iter();
                wrappers.chain([loading::dlopen()]).chain(directives::all()).collect()
            }
            Calls::OfTheHeap => heap::redirections(),
        };
        // SAFETY: each hook makes the call that it stands for, and this code stays loaded.
        unsafe { loader::redirect_everywhere(table) };
        if is_complete {
            ENDED_AT[calls as usize].store(loads, SeqCst);
        }
    });
}

/// Before a look-up in a library that may be new. Its code is about to be called, and may free a block of the heap.
fn before_lookup() {
    // A redirection looks symbols up too, and must not start another.
    let begun_at = BEGUN_AT[Calls::OfTheHeap as usize].load(SeqCst);
    if begun_at != 0 && begun_at != loader::loads() {
        intercept(Calls::OfTheHeap);
    }
}
