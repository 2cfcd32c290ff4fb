//! Using file descriptors inside another program's process. Nothing here uses the heap or can cancel the thread.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::null_mut;
use std::time::Duration;

/// A file's device and inode.
pub type Identity = (u64, u64);

/// `None` if the descriptor is closed.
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
    // SAFETY: zeroes are an empty set, and every pointer is to a local.
    unsafe {
        let [mut blocked, mut before] = std::mem::zeroed::<[libc::sigset_t; 2]>();
        WRITE_SIGNALS.iter().for_each(|&signal| _ = libc::sigaddset(&mut blocked, signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let _restore = crate::Finally(|| _ = libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut()));
        work()
    }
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
        crate::thread::uncancelled(|| while libc::sigtimedwait(&raised, null_mut(), &std::mem::zeroed()) > 0 {});
        result
    })
}
