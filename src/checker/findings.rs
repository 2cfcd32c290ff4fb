//! Sends the checker's findings to the collector, which knows where each block was allocated and freed, and prints them.
//!
//! To add a kind of finding:
//!
//! 1. In `src/crates/collector/src/record.rs`, add a variant: to [`Violation`] for wrong bytes in memory, or to
//!    [`Verdict`] for a wrong call. Say in `level` there whether it is an error or a warning. Add a [`Moment`] if it is
//!    found at a new one. For a wrong `map` clause, add a `Mistake` in `map_record.rs` instead. Raise `PROTOCOL` in that
//!    crate's `link/protocol.rs`.
//! 2. Give it a title in that crate's `summary/check.rs`, and a message in its `checker/finding.rs`, or for a wrong
//!    `map` clause in its `checker/mistakes.rs`.
//! 3. Detect it in this folder, and call [`report`] or [`report_call`]; or in [`maps`](super::maps), with that folder's
//!    `report`. The checker runs at the moments in the table below, and `directive::current` has the items of the
//!    directive that the thread is in.
//! 4. Plant the bug in a program under `tests/check/bugs`, as `bug.h` there shows, and list it in
//!    `tests/check/planted.rs`; or in `tests/check/maps` and `maps.rs`. Add a row to the table in `docs/check.md`.
//!
//! | Moment | Called from | Runs |
//! |---|---|---|
//! | An allocation or a free | The manager | The `Allocator` in `allocator.rs` |
//! | The end of a directive | `intercept/directives.rs` | `after_directive` in `allocator.rs` |
//! | After a download | `profiler/operations.rs` | [`inspect_download`] |
//! | A refused or tolerated call | `capi/guard.rs`, the manager | [`report_refusal`], [`report_tolerated`] |
//! | Before and after a directive, and before each operation | `intercept/checks.rs`, `profiler/operations.rs` | `maps/directives.rs` |
//! | Exit | | `at_exit` in `allocator.rs` |

use super::uninitialised;
use crate::error::{DriverError, Error};
use crate::profiler::session::{self, Session};
use crate::profiler::thread::thread;
use crate::profiler::{checking, is_check_asked_for};
use collector::record::{Fact, Fault, Kind, Misuse, Moment, Op, Verdict, Violation};
use process::thread::without_signals;
use process::{AppendList, Lock};
use std::collections::VecDeque;
use std::fmt::Arguments;
use std::ops::Range;

const MOST_EXPLAINED: usize = 256;

static EXPLAINED: Lock<VecDeque<Range<usize>>> = Lock::new(VecDeque::new());

/// Returns false if the checker is off. The program waits until each of its first findings is printed.
pub(super) fn send(fact: impl FnOnce(&Session) -> Fact) -> bool {
    let Some((checking, session)) = checking().and_then(|it| Some((it, session::current()?))) else { return false };
    without_signals(|| {
        let fact = fact(session);
        session.ring.send(&fact);
        if let Some((level, gate)) = fact.level().zip(checking.gate.as_ref()) {
            session.outcome.count(&session.ring, gate, level, matches!(fact, Fact::Crash(_)));
        }
    });
    true
}

/// Reports the `affected` addresses in or beside a block or a download, which has the addresses `whole`.
pub(super) fn report(violation: Violation, moment: Moment, whole: Range<usize>, affected: Range<usize>) {
    let [address, size, bytes] = [whole.start, whole.len(), affected.len()].map(|it| it as u64);
    let offset = affected.start.wrapping_sub(whole.start) as i64;
    send(|_| Fact::Fault(Fault { violation, moment, thread: thread(), address, size, offset, bytes }));
}

/// Reports the uninitialised bytes of what was downloaded from `address`.
pub(super) fn inspect_download(address: usize, download: &[u8]) {
    let is_explained = || EXPLAINED.with(|explained| explained.iter().any(|range| range.contains(&address)));
    if let Some(found) = uninitialised::find(address, download).filter(|_| !is_explained()) {
        let (whole, first) = (address..address + download.len(), address + found.offset);
        report(Violation::Uninitialised, Moment::Download, whole, first..first + found.bytes);
    }
}

/// Notes that a finding on map clauses has said where the poison in this range of a device comes from.
pub(super) fn note_explained(range: Range<usize>) {
    EXPLAINED.with(|explained| {
        explained.push_front(range);
        explained.truncate(MOST_EXPLAINED);
    });
}

/// Reports the call that returns to `caller`. Returns whether the checker prints it.
pub(super) fn report_call(verdict: Verdict, caller: usize, message: Arguments, error: &Error) -> bool {
    is_check_asked_for()
        && send(|session| {
            let (stack, address) = (session.stack_id(caller, 0), error.allocation().map(|it| it as u64));
            Fact::Misuse(Misuse { verdict, stack, message: message.to_string(), address })
        })
}

/// Reports a C routine's error, and returns whether the checker prints it.
#[inline(never)]
pub fn report_refusal(routine: &str, caller: usize, error: &Error) -> bool {
    let verdict = if may_be_handled(routine, error) { Verdict::Failed } else { Verdict::Refused };
    report_call(verdict, caller, format_args!("{routine}: {error}"), error)
}

/// Whether a correct program may meet this failure, as it would under its runtime alone, and handle it.
fn may_be_handled(routine: &str, error: &Error) -> bool {
    let is_any = |parts: &[&str]| parts.iter().any(|part| routine.contains(part));
    let is_association = is_any(&["associate_ptr"]);
    let is_query = is_any(&["omp_get_", "_is_", "_info", "_trim"]);
    match error {
        Error::Driver { cause: DriverError::OutOfMemory | DriverError::Unsupported(_), .. }
        | Error::OutOfMemory { .. }
        | Error::NoAllocation { .. }
        | Error::HostAssociation { .. }
        | Error::AlreadyAssociated { .. }
        | Error::NotAssociated { .. } => true,
        // The runtime's own table has refused, as it does for data that a directive has mapped.
        Error::Driver { .. } | Error::Misuse(_) => is_association,
        // A program may try a device, but cannot have a block to free, fill or copy on one that is missing.
        Error::NoSuchDevice { .. } | Error::Forked { .. } => is_association || is_query || is_any(&["_alloc"]),
        Error::Freed { .. } | Error::UnknownPointer { .. } | Error::Overrun { .. } => is_query,
        _ => false,
    }
}

/// The same for a call that is carried out in spite of `error`.
pub(super) fn report_tolerated(caller: usize, message: Arguments, error: &Error) -> bool {
    report_call(Verdict::Tolerated, caller, message, error)
}

/// Reports what the checker has had to leave out.
pub(super) fn note_unchecked(note: Arguments) {
    send(|_| Fact::Unchecked(note.to_string()));
}

/// The same for `what`, which is the start of a sentence, and its `end`. It is sent once.
pub(super) fn note_unchecked_once(end: &'static str, what: &'static str) {
    static NOTED: AppendList<&str> = AppendList::new();
    if !NOTED.iter().any(|&noted| noted == end) {
        NOTED.insert(end, PartialEq::eq);
        note_unchecked(format_args!("{what} {end}."));
    }
}

/// Records the variable of the block that holds `address`, which its allocation may not have shown.
pub(super) fn note_variable(address: usize, variable: u64) {
    if let Some(session) = session::current().filter(|_| variable != 0) {
        session.ring.push(&Op { kind: Kind::Variable, address: address as u64, variable, ..Op::default() });
    }
}

/// Records that the block which this thread is allocating has redzones around `bytes`.
pub(super) fn note_redzones(bytes: usize) {
    if let Some(session) = session::current() {
        session.ring.push(&Op { kind: Kind::Redzones, thread: thread(), bytes: bytes as u64, ..Op::default() });
    }
}
