//! How ompmem lives in another program's process: first use, `fork`, `exit`, threads and the loader.
//!
//! # Lock order
//!
//! A caller may hold anything: its own mutexes, a runtime's, or the loader's lock, as a constructor
//! does. It may also be what the holder of one of them waits for. So our locks come last:
//!
//! | Order | What | Rule |
//! |---|---|---|
//! | 1 | The program's, the loader's, the runtimes' and the drivers' locks | Callers may hold them |
//! | 2 | [`Once`], [`Gate`] | Held across foreign code, which may take those of 1. See below |
//! | 3 | The loader's list, in [`loader::objects`] | Only the heap is used under it |
//! | 4 | [`Lock`], [`Durable`] | Only the heap is used under one, and never a second |
//!
//! `fork` holds none of them, because the program's own handlers run while it would. The child
//! mends what a missing thread has left behind.
//!
//! They are our own because the child of a `fork` must be able to use them: those of `std`, `parking_lot` and
//! `once_cell::sync` stay taken for ever if another thread held them.
//!
//! # Waits
//!
//! A wait for a thread that may be waiting for this one has a time limit. A wait that runs out proves nothing, so the
//! caller then takes the choice that is safe whatever the other thread does: it leaves a library unused, or a tool
//! unfinalised. Where there is no such choice, as before a driver's context is destroyed, the wait has no limit.
//!
//! # Cancellation
//!
//! A cancelled thread unwinds, which our frames do not bear. Whatever may reach a cancellation
//! point runs in [`thread::uncancelled`].

mod append_list;
pub mod descriptor;
mod fork;
mod gate;
pub mod loader;
mod lock;
mod once;
pub mod rank;
pub mod stack;
pub mod stderr;
pub mod sync;
pub mod thread;

pub use append_list::AppendList;
pub use fork::{generation, in_every_child};
pub use gate::{Gate, Inside, Sent, at_exit};
pub use lock::{Durable, Lock};
pub use once::Once;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `undo` when dropped, so also if a panic passes.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Runs `work` in a function that C calls, where a panic would abort the process. `None` means that it panicked, which
/// the panic hook has reported.
#[inline]
pub fn contain_panic<R>(work: impl FnOnce() -> R) -> Option<R> {
    // Dropping the payload can panic in turn.
    let discard = |payload| catch_unwind(AssertUnwindSafe(|| drop(payload))).unwrap_or_else(std::mem::forget);
    catch_unwind(AssertUnwindSafe(work)).map_err(discard).ok()
}

/// A visitor that a C function calls for each item. A panic ends the visit, and goes on once that function has returned.
struct Visit<'a, T> {
    wants_more: &'a mut dyn FnMut(&T) -> bool,
    panic: Option<Box<dyn std::any::Any + Send>>,
}

impl<'a, T> Visit<'a, T> {
    /// `iterate` gets the address of a `Visit`, for its callback to call [`Self::step`] on.
    fn run(wants_more: &'a mut dyn FnMut(&T) -> bool, iterate: impl FnOnce(*mut std::ffi::c_void)) {
        let mut visit = Self { wants_more, panic: None };
        iterate((&raw mut visit).cast());
        if let Some(payload) = visit.panic {
            std::panic::resume_unwind(payload);
        }
    }

    /// Whether to go on to the next item.
    fn step(&mut self, item: &T) -> bool {
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.wants_more)(item)));
        outcome.map_err(|payload| self.panic = Some(payload)).unwrap_or(false)
    }
}

/// The process and the user at the other end of a Unix socket. The process is 0 if this one cannot see it.
pub fn socket_peer(socket: BorrowedFd) -> std::io::Result<(u32, u32)> {
    let (mut peer, mut size) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the pointers are to locals, and the size is that of the first.
    match unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    } {
        0 => Ok((peer.pid as u32, peer.uid)),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// Whether a sanitizer, valgrind or compute-sanitizer is checking the process's memory.
pub fn has_sanitizer() -> bool {
    // A heap that is checked gives not one byte more than was asked for, and any other rounds up.
    // SAFETY: the block is from `malloc`, or NULL, which both functions take.
    let is_exact = unsafe {
        let block = std::hint::black_box(libc::malloc(1));
        let size = libc::malloc_usable_size(block);
        libc::free(block);
        size == 1
    };
    is_exact || std::env::var_os("NV_SANITIZER_INJECTION_PORT_BASE").is_some()
}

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
