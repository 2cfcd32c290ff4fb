//! Starting the run's monitor, so that the program does not notice it and no signal for the program ends it.
//!
//! It blocks signals and has a session of its own, so it still writes the profiles when the job's group is killed.

use collector::gate::Gate;
use collector::link::{self, Run};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::ptr::null_mut;

/// Starts it with the descriptor `kept` open, and returns its folder in `/proc`. This process must have no other thread.
pub fn start(run: &Run, gate: Option<Gate>, kept: Option<RawFd>, never_called: &str) -> io::Result<PathBuf> {
    let (mut ours, theirs) = io::pipe()?;
    let serve = || {
        keep_only(&[libc::STDERR_FILENO, theirs.as_raw_fd(), kept.unwrap_or(-1)])?;
        link::serve(run, gate, || announce(theirs), never_called)
    };
    process::thread::without_signals(|| detach(serve))?;
    let mut folder = String::new();
    ours.read_to_string(&mut folder)?;
    if folder.is_empty() { Err(io::Error::other("it has ended at once")) } else { Ok(folder.into()) }
}

fn announce(mut command: PipeWriter) {
    let folder = std::fs::canonicalize("/proc/self").unwrap_or_else(|_| format!("/proc/{}", std::process::id()).into());
    let _ = command.write_all(folder.as_os_str().as_encoded_bytes());
}

/// Runs `work` in a process that `wait` does not find, and that sends no SIGCHLD while this one lives.
fn detach(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // The first process of a container gets every orphan as an ordinary child, so there the child stays as it is.
    let adopts_orphans = std::process::id() == 1;
    // SAFETY: with one thread, the children may do anything. They never return, so they drop nothing of this process's.
    unsafe {
        let mut is_subreaper = 0;
        libc::prctl(libc::PR_GET_CHILD_SUBREAPER, &mut is_subreaper);
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 0usize);
        // This is `fork` without a signal at the child's end, which also hides the child from a plain `wait`.
        let child = libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) as libc::pid_t;
        if child == 0 {
            libc::setsid();
            if adopts_orphans || libc::fork() == 0 {
                process::contain_panic(work);
            }
            libc::_exit(0);
        }
        let started = if child < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
        if child > 0 && !adopts_orphans {
            libc::waitpid(child, null_mut(), libc::__WCLONE);
        }
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, is_subreaper as usize);
        started
    }
}

/// Whoever waits for the program to close a pipe or to give up a lock is not to wait for the monitor.
fn keep_only(kept: &[RawFd]) -> io::Result<()> {
    let nothing = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    let listed = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open = Vec::from_iter(listed.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()));
    for number in open.into_iter().filter(|number| !kept.contains(number) && *number != nothing.as_raw_fd()) {
        // SAFETY: whatever owned it in the command is never used or dropped in this process.
        unsafe { if number < 3 { libc::dup2(nothing.as_raw_fd(), number) } else { libc::close(number) } };
    }
    Ok(())
}
