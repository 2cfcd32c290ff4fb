//! How ompmem lives in another program's process: first use, `fork`, `exit`, threads, locks and the dynamic loader.
//!
//! It calls only libc and the unwinder, and every other part of ompmem may call it. Its files, from the bottom up:
//!
//! | Files | Have |
//! |---|---|
//! | `unwind`, `cancel` | Clean-up and containment of panics, and deferring `pthread_cancel` |
//! | [`sync`], `append_list`, [`thread`] | Atomics and polling waits, a lock-free list, and threads of our own |
//! | `helper` | Calling the loader on another thread, and waiting for that |
//! | `gate`, `fork` | Counting the threads that use something, and noticing a `fork` |
//! | `mutex`, `lock`, `link_map` | Mutexes, and the walk over the loader's list |
//! | [`stack`], [`loader`] | The caller's frames, and the loaded objects with their symbols |
//! | `once`, `exit` | First use, and exit handlers |
//! | [`descriptor`], [`stderr`], [`rank`], `environment` | Files, and what the environment shows |
//!
//! # Which lock
//!
//! | The value is | Use |
//! |---|---|
//! | Never used by a forked child, such as the state of a GPU | [`Mutex`], which is `parking_lot`'s |
//! | Used by a child, which can start again from the default | [`Lock`] |
//! | Used by a child, which needs its contents | [`Durable`] |
//! | Made at first use, also in a child | [`Once`] |
//!
//! The last three are our own because the locks of `std`, `parking_lot` and `once_cell::sync` stay taken for ever in a
//! child if another thread held them at the `fork`.
//!
//! # Lock order
//!
//! A caller may hold anything: its own mutexes, a runtime's, or the loader's lock, as a constructor
//! does. It may also be what the holder of one of them waits for. So our locks come last:
//!
//! | Order | What | Rule |
//! |---|---|---|
//! | 1 | The program's, the loader's, the runtimes' and the drivers' locks | Callers may hold them |
//! | 2 | [`Once`], [`Gate`] | Held across foreign code, which may take those of 1. See "Waits" |
//! | 3 | The loader's list, in [`loader::objects`] | Only the heap is used under it |
//! | 4 | [`Lock`], [`Durable`], [`Mutex`] | Only the heap is used under one, and never a second |
//!
//! A [`Mutex`] that exists to serialise certain calls of a driver is held across those calls and no others.
//! Its declaration says so.
//!
//! `fork` holds none of our locks, because the program's own fork handlers would run under them. Instead the child
//! repairs what a missing thread has left behind.
//!
//! # Waits
//!
//! A wait for a thread that may be waiting for this one has a time limit, called its *patience*. A wait that runs out
//! proves nothing, so the caller then takes the choice that is safe whatever the other thread does: it leaves a library
//! unused, or a tool unfinalised. Where there is no such choice, as before a driver's context is destroyed, the wait
//! has no limit. A helper thread of ours uses patience up only if it is blocked, and not if it is merely slow.
//!
//! # Cancellation
//!
//! A cancelled thread unwinds by force, which Rust's frames do not allow. Whatever may reach a cancellation point runs
//! in [`thread::uncancelled`].

mod append_list;
mod cancel;
pub mod descriptor;
mod environment;
mod exit;
mod fork;
mod gate;
mod helper;
mod link_map;
pub mod loader;
mod lock;
mod mutex;
mod once;
pub mod rank;
pub mod stack;
pub mod stderr;
pub mod sync;
pub mod thread;
mod unwind;

pub use append_list::AppendList;
pub use environment::{has_sanitizer, is_privileged};
pub use exit::at_exit;
pub use fork::{generation, in_every_child};
pub use gate::{Gate, Inside, SendablePlace};
pub use lock::{Durable, Lock};
pub use mutex::{Mutex, MutexGuard};
pub use once::Once;
pub use unwind::{Finally, contain_panic};

/// Whether `check` holds in the child of a fork.
#[cfg(all(test, not(loom)))]
fn holds_in_child(check: impl FnOnce() -> bool) -> bool {
    // SAFETY: the child runs only `check`, on what this crate promises to keep usable, and then ends.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            libc::_exit((!check()).into());
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::panic::resume_unwind;

    /// A panic without the hook, whose backtrace would hold the loader's list while other tests fork.
    fn unwind() -> ! {
        resume_unwind(Box::new(()))
    }

    #[test]
    fn a_panic_whose_payload_panics_is_contained() {
        struct Payload;
        impl Drop for Payload {
            fn drop(&mut self) {
                unwind();
            }
        }
        assert_eq!(contain_panic(|| resume_unwind(Box::new(Payload))), None::<()>);
    }

    #[test]
    fn a_visitors_panic_passes_round_the_c_function() {
        assert!(contain_panic(|| loader::libraries(|_| unwind())).is_none());
        assert!(contain_panic(|| stack::walk(|_| unwind())).is_none());
        // The list's lock has been released.
        assert!(std::thread::spawn(loader::objects).join().unwrap().len() > 2);
    }
}
