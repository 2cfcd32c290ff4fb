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
//! | 2 | [`Once`], [`Gate`] | Held across foreign code, which may take those of 1. So no one waits for them for ever |
//! | 3 | The loader's list, in [`loader::objects`] | Only the heap is used under it |
//! | 4 | [`Lock`], [`Durable`] | Only the heap is used under one, and never a second |
//!
//! `fork` holds none of them, because the program's own handlers run while it would. The child
//! mends what a missing thread has left behind.
//!
//! They are our own because the child of a `fork` must be able to use them: those of `std`, `parking_lot` and
//! `once_cell::sync` stay taken for ever if another thread held them.
//!
//! # Cancellation
//!
//! A cancelled thread unwinds, which our frames do not bear. Whatever may reach a cancellation
//! point runs in [`thread::uncancelled`].

mod fork;
mod gate;
pub mod loader;
mod lock;
mod once;
pub mod stack;
pub mod sync;
pub mod thread;

pub use fork::{generation, in_every_child};
pub use gate::{Gate, Inside, Sent, at_exit};
pub use lock::{Durable, Lock};
pub use once::Once;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Runs `undo` when dropped, so also if a panic passes.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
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
pub fn has_memory_checker() -> bool {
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
