//! Standing in for a child process: it gets our signals, and we end as it does.

use libc::{c_int, sigset_t};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// These stop us, as they stop the child, when the terminal or the shell sends them to the job.
const JOB_CONTROL: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
/// The terminal sends these to the child too.
const FROM_TERMINAL: [c_int; 3] = [libc::SIGINT, libc::SIGQUIT, libc::SIGWINCH];

// What this process inherited, before Rust's start-up ignored SIGPIPE and opened the closed standard streams.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = note_inheritance;

extern "C" fn note_inheritance() {
    // SAFETY: both calls only ask, and zeroes are a valid action.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(libc::SIGPIPE, null(), &mut action);
        PIPE_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        (0..)
            .zip(&WAS_CLOSED)
            .for_each(|(stream, closed)| closed.store(libc::fcntl(stream, libc::F_GETFD) < 0, Relaxed));
    }
}

/// Runs `command` to its end. This process must have no other thread.
pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
    // SAFETY: zeroes are an empty set, and every pointer is to a local.
    let (awaited, mask, on_child) = unsafe {
        let [mut awaited, mut mask] = std::mem::zeroed::<[sigset_t; 2]>();
        libc::sigfillset(&mut awaited);
        for signal in JOB_CONTROL {
            libc::sigdelset(&mut awaited, signal);
        }
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut mask);
        // While SIGCHLD is ignored, a child leaves no status.
        (awaited, mask, libc::signal(libc::SIGCHLD, libc::SIG_DFL))
    };
    let us = std::process::id() as libc::pid_t;
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL is the one signal that cannot be passed on.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if libc::getppid() != us {
                libc::raise(libc::SIGKILL);
            }
            libc::signal(libc::SIGCHLD, on_child);
            libc::signal(libc::SIGPIPE, if PIPE_WAS_IGNORED.load(Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL });
            for (stream, _) in (0..).zip(&WAS_CLOSED).filter(|(_, closed)| closed.load(Relaxed)) {
                libc::close(stream);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &mask, null_mut());
            Ok(())
        })
    };
    let mut child = command.spawn()?;
    let pid = child.id() as libc::pid_t;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // SAFETY: the pointers are to locals, and the child has not been reaped, so `pid` is still its own.
        unsafe {
            let mut info = std::mem::zeroed::<libc::siginfo_t>();
            let signal = libc::sigwaitinfo(&awaited, &mut info);
            let has_it = match info.si_code {
                libc::SI_KERNEL => FROM_TERMINAL.contains(&signal),
                _ => info.si_pid() == pid,
            };
            if signal > 0 && signal != libc::SIGCHLD && !has_it {
                libc::kill(pid, signal);
            }
        }
    }
}

/// Dies of the child's signal, or returns its exit code.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    // SAFETY: zeroes are an empty set, and every pointer is to a local.
    unsafe {
        // Our core file would replace the child's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        let mut only = std::mem::zeroed::<sigset_t>();
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, null_mut());
        libc::raise(signal);
    }
    // The first process of a container cannot die of its own signal.
    ExitCode::from(128 + signal as u8)
}
