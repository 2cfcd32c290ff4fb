//! This process's requests to the monitor of `ompmem run`.
//!
//! The command becomes the program by `exec`, so no parent waits for it. What is left to do at the end of the run is
//! asked of the run's monitor by the library in that first process, which may be a script or a launcher.

use collector::link::{Request, Run};
use once_cell::race::OnceBox;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

static RUN: OnceBox<Option<Run>> = OnceBox::new();
/// Whether this process uses ompmem without a profile. It then has nothing to ask at its end.
static HAS_CHECKED_IN: AtomicBool = AtomicBool::new(false);

/// The library's constructor makes the first call, before the program can change its environment.
pub fn current() -> Option<&'static Run> {
    RUN.get_or_init(|| Box::new(Run::from_environment())).as_ref()
}

/// The run, if this is its first process. It uses no heap.
pub fn if_first() -> Option<&'static Run> {
    RUN.get()?.as_ref().filter(|run| run.first_process == std::process::id())
}

/// The same, if it is to ask for the run's result at its end.
pub fn if_finishing() -> Option<&'static Run> {
    if_first().filter(|_| !HAS_CHECKED_IN.load(SeqCst))
}

/// Reports that a process without a profile has called ompmem.
pub fn check_in() {
    HAS_CHECKED_IN.store(true, SeqCst);
    if let Some(run) = current() {
        run.send(Request::Called);
    }
}

/// Whether no earlier process of this run and rank has taken the files' plain names.
pub fn claim_names(rank: Option<u32>) -> bool {
    current().and_then(|run| run.ask(Request::Claim { rank })).unwrap_or(true)
}

/// Reports a finding that fails the run. Returns whether another process will show that by its status.
pub fn fail() -> bool {
    current().and_then(|run| run.ask(Request::Fail)) == Some(true) && if_first().is_none()
}
