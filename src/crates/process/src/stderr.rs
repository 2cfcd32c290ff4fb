//! Where ompmem's messages may go.
//!
//! Once a program's stderr is closed, the next file that it opens gets descriptor 2, and a message there would damage
//! its data. So the standard streams are noted when the library is loaded, and compared before each use.

use crate::descriptor::{self, Identity, by_number, identity};
use once_cell::race::OnceBox;
use std::ffi::c_int;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// How long a line waits for room in a non-blocking stderr, which may never be read.
const PATIENCE: Duration = Duration::from_secs(1);
/// The descriptors that are searched for the source of a `dup2`.
const SEARCHED: RawFd = 64;

/// The duplicate that [`keep_copy`] has made, or -1.
static COPY: AtomicI32 = AtomicI32::new(-1);

/// What the three standard streams were at the first call, which the library's constructor makes.
pub fn inherited() -> &'static [Option<Identity>; 3] {
    static INHERITED: OnceBox<[Option<Identity>; 3]> = OnceBox::new();
    let look = |number| Some(by_number(number)).filter(|&file| descriptor::is_inheritable(file)).and_then(identity);
    INHERITED.get_or_init(|| Box::new([0, 1, 2].map(look)))
}

fn is_original(file: BorrowedFd) -> bool {
    inherited()[2].is_some() && identity(file) == inherited()[2]
}

/// Whether the program has opened this descriptor as C's `stdout` or `stderr`, as `freopen` does.
fn is_reopened(number: RawFd) -> bool {
    /// `_IO_TIED_PUT_GET`, which glibc gives every stream that it opens, and not the three that it starts with.
    const WAS_OPENED: c_int = 0x400;
    unsafe extern "C" {
        static mut stdout: *mut libc::FILE;
        static mut stderr: *mut libc::FILE;
    }
    // SAFETY: they are the streams that `puts` and `perror` would use, and glibc's ABI has the flags at their start.
    unsafe {
        let mut streams = [stdout, stderr].into_iter().filter(|stream| !stream.is_null());
        streams.any(|stream| libc::fileno(stream) == number && stream.cast::<c_int>().read() & WAS_OPENED != 0)
    }
}

/// Whether descriptor 0, 1 or 2 is the stream that the program began with, or one that it has put there on purpose.
pub fn is_standard_stream(number: RawFd) -> bool {
    let (file, original) = (by_number(number), inherited()[number as usize]);
    let Some(present) = identity(file) else { return false };
    // What `dup2` has put there, the program may still have under its first number.
    let has_source = || (0..SEARCHED).any(|other| other != number && identity(by_number(other)) == Some(present));
    let is_redirected = || descriptor::is_inheritable(file) && (rustix::termios::isatty(file) || has_source());
    let is_unchanged = original == Some(present);
    is_unchanged || is_reopened(number) || (original.is_some() && is_redirected())
}

/// Descriptor 2 if that is the program's stderr, or else the copy of what it was.
pub fn current() -> Option<BorrowedFd<'static>> {
    if is_standard_stream(2) {
        return Some(by_number(2));
    }
    Some(COPY.load(SeqCst)).filter(|&copy| copy >= 0).map(by_number).filter(|&copy| is_original(copy))
}

/// Keeps stderr open, for a report at the end of a program that closes it.
pub fn keep_copy() {
    /// Whoever reads stderr to its end is not to wait for a child that has closed it.
    extern "C" fn close_copy() {
        let copy = COPY.swap(-1, SeqCst);
        if copy >= 0 && is_original(by_number(copy)) && !descriptor::is_inheritable(by_number(copy)) {
            // SAFETY: it is still the duplicate, and no one has its number any more.
            unsafe { rustix::io::close(copy) };
        }
    }
    if COPY.load(SeqCst) < 0
        && is_original(by_number(2))
        && let Ok(copy) = descriptor::duplicate(by_number(2))
    {
        COPY.store(copy.into_raw_fd(), SeqCst);
        crate::in_every_child(close_copy);
    }
}

/// Writes on a thread of the program. It uses no heap and no lock, and raises no signal.
pub fn write(mut bytes: &[u8]) {
    if let Some(file) = current() {
        let _ = descriptor::without_write_signals(|| descriptor::write_all(file, &mut bytes, Some(PATIENCE)));
    }
}
