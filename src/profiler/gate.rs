//! Whether the checker's findings fail this process, and the start of a checked run that has no monitor.
//!
//! Only the collector knows whether a finding is suppressed, because that takes names. It sets a mark in the ring,
//! which the process reads after each finding that it has waited for, and at its end. That uses no heap and no lock.

use super::monitor;
use collector::gate::Gate;
use collector::ring::{Mark, Ring};
use collector::summary::{CheckFinding, Level};
use collector::text::Plain;
use process::{loader, stderr};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// The program waits until its first errors and its first warnings are printed, because it may crash next.
const AWAITED: u64 = 100;
const NEVER_CALLED: &str = "ompmem: error: nothing checked: the program never called ompmem. It calls no device memory \
    routine and maps nothing to a GPU that ompmem serves (OMPMEM_LOG=info tells more), or its OpenMP runtime comes \
    before ompmem in the link order.\n";

/// The linked program that fails unless it calls ompmem, or 0.
static MUST_CALL: AtomicU32 = AtomicU32::new(0);
static HAS_CALLED: AtomicBool = AtomicBool::new(false);

/// What one process's findings have led to.
#[derive(Default)]
pub struct Outcome {
    /// How many it has sent, by [`Level`].
    sent: [AtomicU64; 2],
    /// Whether one of them fails the run unless it is suppressed.
    may_fail: AtomicBool,
    /// Whether the monitor has been told of the failure, and whether this process has to show that by its own status.
    is_reported: AtomicBool,
    fails: AtomicBool,
}

impl Outcome {
    /// Follows the sending of a finding. If that `is_last` before a crash, it waits however many came before.
    pub fn count(&self, ring: &Ring, gate: &Gate, level: Level, is_last: bool) {
        self.may_fail.fetch_or(level >= gate.fail_on, SeqCst);
        if level >= gate.fail_on && gate.suppressions.is_none() {
            self.fail();
        }
        if self.sent[level as usize].fetch_add(1, SeqCst) < AWAITED || is_last {
            ring.flush();
        }
        self.read_mark(ring);
    }

    pub fn read_mark(&self, ring: &Ring) {
        if ring.has(Mark::Failed) {
            self.fail();
        }
    }

    /// After the ring's end: whether this process has to show a failure by its status. If the collector could not
    /// finish, a finding that it might have suppressed counts.
    pub fn fails_at_end(&self, ring: &Ring) -> bool {
        if ring.has(Mark::Failed) || (self.may_fail.load(SeqCst) && !ring.has(Mark::Judged)) {
            self.fail();
        }
        self.fails.load(SeqCst)
    }

    /// Makes `ompmem run` fail, or else this process.
    fn fail(&self) {
        if !self.is_reported.load(SeqCst) {
            self.fails.fetch_or(!monitor::fail(), SeqCst);
            self.is_reported.store(true, SeqCst);
        }
    }
}

/// Begins the run of a program that is linked with the shared library.
///
/// A preloaded library is in every shell and tool too, and the static one is in the `ompmem` command. With those, a run
/// begins at the first call.
pub fn at_load(gate: &Gate) {
    let ourselves = loader::objects().into_iter().find(|object| object.holds(at_load as fn(_) as usize));
    let is_preloaded = std::env::var_os("LD_PRELOAD").is_some_and(|list| list.to_string_lossy().contains("libompmem"));
    if ourselves.is_some_and(|it| it.file_starts_with("libompmem")) && !is_preloaded && begin(gate) {
        MUST_CALL.store(std::process::id(), SeqCst);
    }
}

pub(super) fn at_first_call(gate: &Gate) {
    if monitor::current().is_none() {
        begin(gate);
    }
}

/// Does its work once, and ends the process if a file is bad. Returns whether the run has to check a block.
fn begin(gate: &Gate) -> bool {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    !HAS_BEGUN.swap(true, SeqCst)
        && match gate.begin() {
            Ok(suppressions) => !suppressions.has(&CheckFinding::nothing_checked("")),
            Err(problem) => {
                stderr::write(format!("ompmem: {}\n", Plain(&problem)).as_bytes());
                // SAFETY: it takes no pointer. A hook on `_exit` would wait for the session that is starting.
                unsafe { libc::syscall(libc::SYS_exit_group, 1) == 0 }
            }
        }
}

/// The program has called ompmem. Another library's constructor may do that before [`at_load`].
pub fn note_call() {
    HAS_CALLED.store(true, SeqCst);
}

/// Whether this is a checked program that has never called ompmem.
pub(super) fn lacks_call() -> bool {
    !HAS_CALLED.load(SeqCst) && MUST_CALL.load(SeqCst) == std::process::id()
}

/// The same at its end, where it says so.
pub(super) fn fails_without_call() -> bool {
    let lacks_call = lacks_call();
    if lacks_call {
        stderr::write(NEVER_CALLED.as_bytes());
    }
    lacks_call
}
