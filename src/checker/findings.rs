//! What the checker tells the collector, which knows where each block was allocated and freed.

use super::directive;
use super::session::{self, Session};
pub use super::thread::{in_the_name_of, thread};
use super::unwritten::{self, Unwritten};
use crate::error::{DriverError, Error};
use collector::record::{Fact, Fault, Kind, Misuse, Moment, Op, Verdict, Violation};
use once_cell::race::OnceBox;
use process::thread::undisturbed;
use std::fmt::Arguments;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

/// The program waits until each of its first errors is printed, because it may crash next.
const AWAITED: u64 = 100;

static AFTER_DIRECTIVES: OnceBox<fn(u32, bool)> = OnceBox::new();

fn session() -> Option<&'static Session> {
    session::current().filter(|session| session.checks)
}

fn tell(session: &Session, is_error: bool, fact: impl FnOnce() -> Fact) {
    undisturbed(|| {
        session.ring.tell(&fact());
        match is_error.then(|| session.errors.fetch_add(1, SeqCst)) {
            Some(0) => (session.fail(), session.ring.flush()).1,
            Some(..AWAITED) => session.ring.flush(),
            _ => {}
        }
    });
}

/// Says that the block which this thread is allocating has guards around `bytes`.
pub fn guarded(bytes: usize) {
    let op = Op { kind: Kind::Redzones, thread: thread(), bytes: bytes as u64, ..Op::default() };
    session().inspect(|session| session.ring.push(&op));
}

/// Reports the `affected` addresses in or beside a block or a download.
pub fn fault(violation: Violation, moment: Moment, whole: Range<usize>, affected: Range<usize>) {
    let [address, size, bytes] = [whole.start, whole.len(), affected.len()].map(|it| it as u64);
    let offset = affected.start.wrapping_sub(whole.start) as i64;
    let fault = Fault { violation, moment, thread: thread(), address, size, offset, bytes };
    session().inspect(|session| tell(session, fault.is_error(), || Fact::Fault(fault)));
}

/// Looks through what was downloaded from `address`.
pub(super) fn downloaded(address: usize, download: &[u8]) {
    if let Some(Unwritten { offset, bytes }) = unwritten::find(address, download) {
        let first = address + offset;
        fault(Violation::Uninitialised, Moment::Download, address..address + download.len(), first..first + bytes);
    }
}

/// Returns whether the checker is on.
fn misuse(verdict: Verdict, stack: impl FnOnce(&Session) -> u64, message: Arguments, error: &Error) -> bool {
    let Some(session) = session() else { return false };
    let (stack, address) = (stack(session), error.allocation().map(|it| it as u64));
    tell(session, verdict == Verdict::Refused, || {
        Fact::Misuse(Misuse { verdict, stack, message: message.to_string(), address })
    });
    true
}

/// Reports a routine's error, and returns whether the checker is on.
pub(super) fn refused(routine: &str, stack: u64, error: &Error) -> bool {
    let is_lacking =
        matches!(error, Error::Driver { cause: DriverError::OutOfMemory | DriverError::Unsupported(_), .. });
    let is_legal = is_lacking || matches!(error, Error::OutOfMemory { .. } | Error::NoAllocation { .. });
    misuse(
        if is_legal { Verdict::Failed } else { Verdict::Refused },
        |_| stack,
        format_args!("{routine}: {error}"),
        error,
    )
}

/// The same for a call that is carried out in spite of `error`.
pub fn tolerated(caller: usize, message: Arguments, error: &Error) -> bool {
    misuse(Verdict::Tolerated, |session| session.stacks.identify(&session.ring, caller, 0), message, error)
}

/// Says what the checker has had to leave out.
pub fn unchecked(note: Arguments) {
    session().inspect(|session| tell(session, false, || Fact::Unchecked(note.to_string())));
}

/// From now on, has `work` called at the end of every directive, with its thread and whether it is a region.
pub fn after_directives(work: fn(u32, bool)) {
    let _ = AFTER_DIRECTIVES.set(Box::new(work));
}

/// This thread, if it is in a directive whose end we will see.
pub fn directives_thread() -> Option<u32> {
    directive::current().map(|_| thread())
}

pub(super) fn directive_has_ended(kind: Kind) {
    AFTER_DIRECTIVES.get().inspect(|work| work(thread(), kind == Kind::Target));
}
