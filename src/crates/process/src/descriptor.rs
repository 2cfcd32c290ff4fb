//! Using file descriptors inside another program's process. Nothing here uses the heap or can cancel the thread.

use crate::thread;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::null_mut;
use std::time::Duration;

/// A file's device and inode.
pub type Identity = (u64, u64);

/// The file that a descriptor refers to. `None` if the descriptor is closed.
pub fn identity(file: impl AsFd) -> Option<Identity> {
    rustix::fs::fstat(file).ok().map(|status| (status.st_dev, status.st_ino))
}

/// A descriptor of the program's, which may be closed.
pub fn by_number(number: RawFd) -> BorrowedFd<'static> {
    // SAFETY: it is used only in system calls, which refuse a closed one, and is never closed through this.
    unsafe { BorrowedFd::borrow_raw(number.max(0)) }
}

/// Whether a descriptor is open and would survive `exec`, as every inherited one does.
pub fn is_inheritable(file: BorrowedFd) -> bool {
    rustix::io::fcntl_getfd(file).is_ok_and(|flags| flags.is_empty())
}

/// A duplicate above the standard streams. In the place of a closed one, it would get the program's output.
pub fn duplicate(file: impl AsFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(file, 3)?)
}

/// Writes `bytes` and takes them off the slice. A full non-blocking file is waited for, for `patience` at a time.
pub fn write_all(file: BorrowedFd, bytes: &mut &[u8], patience: Option<Duration>) -> io::Result<()> {
    let patience = patience.and_then(|it| Timespec::try_from(it).ok());
    while !bytes.is_empty() {
        match rustix::io::write(file, bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => *bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) if poll(&mut [PollFd::new(&file, PollFlags::OUT)], patience.as_ref()) != Ok(0) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// The signals that a failed write raises. Each ends a program by default.
const WRITE_SIGNALS: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// Runs `work` with the signals of a failed write blocked. One that it raises is delivered afterwards.
pub fn deferring_write_signals<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: zeroes are an empty set.
    let mut blocked = unsafe { std::mem::zeroed() };
    for signal in WRITE_SIGNALS {
        // SAFETY: the set is initialised, and the signal exists.
        unsafe { libc::sigaddset(&mut blocked, signal) };
    }
    thread::with_signals_blocked(&blocked, work)
}

/// Runs `work` so that a closed pipe or a limit on file size is only an error, and raises no signal.
pub fn without_write_signals<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: zeroes are an empty set and no time, and every pointer is to a local.
    deferring_write_signals(|| unsafe {
        let [mut pending, mut raised] = std::mem::zeroed::<[libc::sigset_t; 2]>();
        libc::sigpending(&mut pending);
        for signal in WRITE_SIGNALS.into_iter().filter(|&signal| libc::sigismember(&pending, signal) == 0) {
            libc::sigaddset(&mut raised, signal);
        }
        let result = work();
        // This takes the signals that `work` has raised, and leaves those that were pending before.
        thread::uncancelled(|| while libc::sigtimedwait(&raised, null_mut(), &std::mem::zeroed()) > 0 {});
        result
    })
}

/// The process and the user at the other end of a Unix socket. The process is 0 if this one cannot see it.
pub fn socket_peer(socket: BorrowedFd) -> io::Result<(u32, u32)> {
    let (mut peer, mut size) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    let (socket, room) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the pointers are to locals, and the size is that of the first.
    let status = unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, room, &mut size) };
    if status == 0 { Ok((peer.pid as u32, peer.uid)) } else { Err(io::Error::last_os_error()) }
}
