//! Records a directive: where it is, how long it took, and how much of that was not in its allocations and transfers.

use super::clock::{self, now};
use super::operations::{self, INSIDE, Inside, PROGRESS, Progress};
use super::session;
use super::thread::thread;
use crate::directive::{self, Directive, Item, Items};
use collector::record::{Kind, OPEN_REGION, Op, flag};

/// A directive under way, with the thread's state before it. It has nothing to drop.
#[derive(Clone, Copy)]
#[must_use]
pub struct Recording {
    outer_progress: Progress,
    outer_operation: Inside,
    start: u64,
}

#[inline]
pub fn begin(directive: &Directive) -> Recording {
    let identify = || Some(session::current()?.stack_id(directive.site.caller, directive.site.source));
    let has_site = directive.kind != directive::Kind::DataEnd;
    let stack = if has_site { process::contain_panic(identify).flatten().unwrap_or(0) } else { OPEN_REGION };
    if directive.items.first_id != 0 {
        process::contain_panic(|| {
            session::current().map(|it| {
                it.stacks.describe_unnamed(&it.ring, &directive.items, stack, operations::acc_call(directive))
            })
        });
    }
    if directive.kind != directive::Kind::Target && directive.items.format.gives_addresses(&directive.items) {
        process::contain_panic(note_exposure);
    }
    let kind = match directive.kind {
        directive::Kind::Target => Kind::Target,
        directive::Kind::EnterData | directive::Kind::DataBegin => Kind::EnterData,
        directive::Kind::ExitData | directive::Kind::DataEnd => Kind::ExitData,
        directive::Kind::Update => Kind::Update,
        directive::Kind::Call => Kind::Call,
    };
    let progress = Progress { kind, stack, kernel_may_be_running: directive.overlaps_kernel, busy: 0 };
    Recording {
        outer_progress: PROGRESS.replace(progress),
        outer_operation: INSIDE.replace(Inside::Nothing),
        start: now(),
    }
}

/// Records that the program has asked for the device's address of mapped data.
#[inline(never)]
pub fn note_exposure() {
    session::current().inspect(|session| session.ring.push(&Op { kind: Kind::Exposure, ..Op::default() }));
}

/// The stack of the directive that this thread is in.
pub fn current_stack() -> u64 {
    PROGRESS.get().stack
}

/// Records that an item is at `address` on the device, in a block that it shares.
pub fn name_part(items: &Items, item: &Item, address: usize) {
    if let Some(session) = session::current() {
        let (variable, address) = (session.stacks.item(&session.ring, items, item), address as u64);
        session.ring.push(&Op { kind: Kind::Part, address, bytes: item.bytes as u64, variable, ..Op::default() });
    }
}

/// Reads its downloads now, which are complete, and not when its record ends.
pub fn examine_downloads() {
    session::current().into_iter().for_each(operations::examine_late_downloads);
}

/// Notes that its kernel has ended, so that no download waits for it.
pub fn note_kernel_ended() {
    PROGRESS.set(Progress { kernel_may_be_running: false, ..PROGRESS.get() });
}

impl Recording {
    /// Unless the directive's kernel was seen to run, `device` says which device it was for.
    #[inline]
    pub fn end(self, directive: &Directive, device: impl FnOnce() -> i32) {
        let (start, duration) = (self.start, now().saturating_sub(self.start));
        let Progress { kind, stack, busy, .. } = PROGRESS.replace(self.outer_progress);
        INSIDE.set(self.outer_operation);
        let Some(session) = session::current() else { return };
        operations::examine_late_downloads(session);
        let opens = if directive.kind == directive::Kind::DataBegin { flag::OPENS } else { 0 };
        let (flags, openacc) =
            (opens | if directive.is_queued() { flag::ASYNC } else { 0 }, operations::acc_call(directive));
        let (device, detail) = (directive.ran_on.unwrap_or_else(device), duration.saturating_sub(busy));
        let op = Op { kind, flags, openacc, stack, thread: thread(), device, ..Op::default() };
        session.ring.push(&Op { start, duration, detail, address: clock::stopped_for(), ..op });
    }
}
