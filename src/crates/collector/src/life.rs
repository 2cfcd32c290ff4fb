//! Whether processes and threads are alive, from `/proc` and pidfds.
//!
//! The `pub` functions use no heap, so they work in a signal handler.

use process::thread::stat_field;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::ffi::CStr;
use std::fmt::Arguments;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// How often a process is looked for where the kernel, before Linux 5.3, has no pidfd to signal its end.
const LOOK_AGAIN: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

fn read<'a>(path: Arguments, text: &'a mut [u8]) -> Result<&'a [u8], Errno> {
    let mut name = [0; 48];
    let _ = name[..].as_mut().write_fmt(path);
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    let length = rustix::io::read(rustix::fs::open(name, OFlags::CLOEXEC, Mode::empty())?, &mut *text)?;
    Ok(&text[..length])
}

/// The threads that have not ended; 0 for a process that is gone, or that `/proc` does not show.
fn threads(pid: u32) -> u32 {
    match read(format_args!("/proc/{pid}/stat"), &mut [0; 512]) {
        Ok(stat) => {
            // The first thread is counted until the process is reaped.
            let is_first_gone = matches!(stat_field(stat, 3), Some("Z" | "X"));
            let count: u32 = stat_field(stat, 20).and_then(|count| count.parse().ok()).unwrap_or(0);
            count.saturating_sub(is_first_gone.into())
        }
        // A process that is out of descriptors learns nothing.
        Err(Errno::MFILE | Errno::NFILE) => u32::MAX,
        Err(_) => 0,
    }
}

pub fn has_ended(pid: u32) -> bool {
    threads(pid) == 0
}

/// Whether this thread, which is not the process's first, is the only one left.
pub fn is_last_thread() -> bool {
    // The link goes with the first thread. Reading it takes no descriptor, whose number the program may count on.
    let has_first = rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self/cwd", &mut [0u8; 1][..]).is_ok();
    !has_first && threads(std::process::id()) == 1
}

/// When this process began, in clock ticks since boot. `exec` does not change it.
pub fn start_ticks() -> Option<u64> {
    stat_field(read(format_args!("/proc/self/stat"), &mut [0; 512]).ok()?, 22)?.parse().ok()
}

/// The address of the futex on which a thread of this process sleeps.
pub(crate) fn awaited_futex(thread: u32) -> Option<usize> {
    let mut text = [0; 48];
    let text = read(format_args!("/proc/self/task/{thread}/syscall"), &mut text).ok()?;
    let mut words = str::from_utf8(text).ok()?.split(' ');
    let (call, address) = (words.next()?.parse::<libc::c_long>().ok()?, words.next()?.strip_prefix("0x")?);
    usize::from_str_radix(address, 16).ok().filter(|_| call == libc::SYS_futex)
}

/// Another process, whose end can be waited for.
pub(crate) struct Watched {
    pub pid: u32,
    handle: Option<OwnedFd>,
}

impl Watched {
    pub fn new(pid: u32) -> Self {
        Self { pid, handle: Pid::from_raw(pid as i32).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()) }
    }

    pub fn has_ended(&self) -> bool {
        match &self.handle {
            Some(handle) => poll(&mut [PollFd::new(handle, PollFlags::IN)], Some(&Timespec::default())) == Ok(1),
            None => has_ended(self.pid),
        }
    }
}

/// Sleeps until one of the processes may have ended, or one of the sockets can be read.
pub(crate) fn wait<'a>(processes: &[&'a Watched], sockets: impl Iterator<Item = BorrowedFd<'a>>) {
    let handles = processes.iter().filter_map(|process| process.handle.as_ref().map(AsFd::as_fd));
    let mut awaited = Vec::from_iter(handles.chain(sockets).map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
    let _ = poll(&mut awaited, processes.iter().any(|process| process.handle.is_none()).then_some(&LOOK_AGAIN));
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_process_has_ended_before_it_is_reaped() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let watched = Watched::new(child.id());
        assert!(threads(child.id()) == 1 && !watched.has_ended());
        child.kill().unwrap();
        while !watched.has_ended() {
            wait(&[&watched], std::iter::empty());
        }
        assert!(process::thread::wait_until(Duration::from_secs(60), || has_ended(child.id())));
        child.wait().unwrap();
        assert!(has_ended(child.id()) && !has_ended(std::process::id()));
    }
}
