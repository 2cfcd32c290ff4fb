//! The process that collects the profiles of a run.
//!
//! It has a session of its own, so it still writes them when the command is killed together with the program.

use profile::link;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// Signals that were meant for the program do not end the wait for its profile, unless that is longer.
const DEAF_FOR: Duration = Duration::from_secs(10);

pub struct Collector(UnixStream);

impl Collector {
    /// This process must have no other thread.
    pub fn start(run_folder: &Path) -> io::Result<Self> {
        let (mut ours, theirs) = UnixStream::pair()?;
        let nothing = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        // SAFETY: with one thread, the child may do anything. It never returns, so it drops nothing of its parent's.
        unsafe {
            match libc::fork() {
                ..0 => Err(io::Error::last_os_error()),
                1.. => {
                    drop(theirs);
                    ours.read_exact(&mut [0]).map(|()| Self(ours))
                }
                0 => {
                    libc::setsid();
                    drop(ours);
                    // Whoever reads the program's output is not to wait for us.
                    libc::dup2(nothing.as_raw_fd(), libc::STDIN_FILENO);
                    libc::dup2(nothing.as_raw_fd(), libc::STDOUT_FILENO);
                    let serve = || process::thread::undisturbed(|| link::serve(run_folder, theirs));
                    libc::_exit(std::panic::catch_unwind(serve).is_err().into())
                }
            }
        }
    }

    /// Waits until the profiles of the processes that have ended are written.
    pub fn finish(mut self) {
        let _ = self.0.shutdown(Shutdown::Write).and_then(|()| self.0.set_read_timeout(Some(DEAF_FOR)));
        if self.0.read(&mut [0]).is_err() {
            // SAFETY: zeroes are an empty set.
            unsafe { libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
            let _ = self.0.set_read_timeout(None).and_then(|()| self.0.read_to_end(&mut Vec::new()));
        }
    }
}
