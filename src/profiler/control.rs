//! Carries out the program's commands to the profiler: start, pause, flush, end, and the names of phases.
//!
//! The program's threads go on recording during a pause, because the checker, the peaks and the leaks need every
//! record. It is the collector that leaves operations out.

use super::clock::now;
use super::{course, session};
use collector::record::{Control, Fact};
use process::thread::without_signals;

/// Returns false if the command has no effect, because the profile has ended or could not start.
pub fn obey(command: Control) -> bool {
    let Some(session) = session::current() else { return false };
    let is_end = command == Control::End;
    let is_taken = without_signals(|| {
        let is_taken = course::follow(&command);
        if is_taken {
            session.ring.send(&Fact::Control { command, moment: now() });
        }
        is_taken
    });
    if is_taken && is_end {
        flush();
    }
    is_taken
}

/// Waits until the summary file and the trace have every call so far. Returns false if it has given up.
pub fn flush() -> bool {
    session::current().is_some_and(|session| session.ring.request_files())
}
