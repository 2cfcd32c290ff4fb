//! From the start of an operation to its record.
//!
//! One operation may pass several layers that we see: a routine of ours, the OpenMP runtime, and the runtime's call
//! of the driver. Only the outermost is recorded.

use super::items::Item;
use super::session::{self, Session};
use super::thread::thread;
use super::{directive, findings};
use collector::record::{Fact, HOST, Kind, Op, flag, now};
use ompt::DataOp;
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use twox_hash::XxHash3_64;

/// Up to this size, a wait of its own for the kernel before a download would take longer than the download.
const SMALL_DOWNLOAD: usize = 64 << 10;

/// Who has asked the device manager.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Routine,
    /// A routine that allocates pinned memory.
    Pinned,
    /// A routine that copies between a device and memory that can be read here.
    HostCopy,
    /// A runtime, with a call of the driver.
    Driver(&'static str),
}

/// The operation that a thread is in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Inside {
    Nothing,
    Ours,
    /// With whether it is for the program, and not for the runtime itself.
    Runtime(Kind, bool),
}

fn is_in(kind: Kind) -> bool {
    matches!(INSIDE.get(), Inside::Runtime(inside, _) if inside == kind)
}

/// If a runtime allocates `bytes` for the program now, how many of them the program may use.
pub fn programs_bytes(bytes: usize) -> Option<usize> {
    matches!(INSIDE.get(), Inside::Runtime(Kind::Map | Kind::Alloc, true))
        .then(|| bytes - directive::current().map_or(0, |directive| directive.items.slack(bytes)))
}

thread_local! {
    pub(super) static INSIDE: Cell<Inside> = const { Cell::new(Inside::Nothing) };
    /// When a download stopped waiting for a kernel; the latest time if that cannot be told.
    static WAITED_UNTIL: Cell<u64> = const { Cell::new(0) };
}

/// Whether each runtime shows us its allocations and transfers.
static IS_WATCHED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

pub(super) fn note_watched(runtime: &'static str) {
    if !IS_WATCHED[usize::from(runtime == "libgomp")].swap(true, Relaxed) {
        session::share(Fact::Watched(runtime.into()));
    }
}

/// An operation under way.
#[derive(Clone, Copy)]
#[must_use]
pub struct Recording {
    session: &'static Session,
    pub(super) op: Op,
    /// The host's side of a transfer whose contents are to be examined, or 0.
    compared: usize,
    /// Whether those contents arrive only by the end of the directive.
    is_late: bool,
    outer: Inside,
}

/// Starts the record of what the device manager is about to do. `host` gives the host's number in `op`.
// Apart, like the end, so that its locals are not on the stack during the work. A thread's stack may be very small.
#[inline(never)]
pub fn begin(origin: Origin, op: &DataOp, host: fn() -> i32) -> Option<Recording> {
    let session = session::current()?;
    let host = host();
    let [source, device] = [op.source, op.destination].map(|it| if it.device == host { HOST } else { it.device });
    let (on_host, address) = match op.op {
        ompt::Op::Transfer if device == HOST => (op.destination.address, op.source.address),
        _ => (op.source.address, op.destination.address),
    };
    let kind = match op.op {
        ompt::Op::Alloc => Kind::Alloc,
        ompt::Op::Delete => Kind::Free,
        ompt::Op::Associate => Kind::Associate,
        ompt::Op::Disassociate => Kind::Disassociate,
        ompt::Op::Transfer => Kind::Memcpy,
        ompt::Op::TransferRect => Kind::MemcpyRect,
        ompt::Op::Memset => Kind::Memset,
        _ => Kind::Other,
    };
    let mut record = Op { kind, source, device, address: address as u64, bytes: op.bytes as u64, ..Op::default() };
    if let Origin::Driver(runtime) = origin {
        return of_driver(runtime, record, on_host);
    }
    record.flags = (u8::from(op.asynchronous) * flag::ASYNC) | (u8::from(origin == Origin::Pinned) * flag::PINNED);
    record.stack = session.stacks.identify(&session.ring, op.caller, 0);
    let compared = if origin == Origin::HostCopy { on_host } else { 0 };
    Some(Recording::start(session, record, compared, Inside::Ours))
}

fn of_driver(runtime: &'static str, mut op: Op, on_host: usize) -> Option<Recording> {
    let (for_directive, is_watched) = (Work::kind_of(&op), IS_WATCHED[usize::from(runtime == "libgomp")].load(Relaxed));
    // libomptarget has a cache between its operations and the driver's, so the two do not add up.
    if is_watched && (runtime == "libomptarget" || is_in(for_directive)) {
        return None;
    }
    if is_watched {
        op.flags = flag::RUNTIME;
    }
    Work { op: Op { kind: for_directive, ..op }, on_host, is_finished: false }.begin()
}

/// What an OpenMP runtime does.
pub(super) struct Work {
    pub op: Op,
    /// The address of the host's data, or 0.
    pub on_host: usize,
    /// Whether a download is complete when the runtime's function returns.
    pub is_finished: bool,
}

impl Work {
    pub fn new(kind: Kind, device: i32, on_host: usize, address: usize, bytes: usize) -> Self {
        let (source, device) = if kind == Kind::Download { (device, HOST) } else { (HOST, device) };
        let op = Op { kind, source, device, address: address as u64, bytes: bytes as u64, ..Op::default() };
        Self { op, on_host, is_finished: false }
    }

    fn kind_of(op: &Op) -> Kind {
        match op.kind {
            Kind::Alloc => Kind::Map,
            Kind::Free => Kind::Unmap,
            _ if op.device == HOST => Kind::Download,
            _ => Kind::Upload,
        }
    }

    /// Starts its record, unless it is done for ompmem.
    pub fn begin(self) -> Option<Recording> {
        let Self { mut op, on_host, is_finished } = self;
        let session = session::current().filter(|_| INSIDE.get() != Inside::Ours)?;
        let (kind, mut is_readable) = (op.kind, is_finished || op.kind == Kind::Upload);
        if let Some(directive) = directive::current() {
            (op.within, op.stack) = (directive.kind, directive.stack);
            if op.kind == Kind::Map && !op.has(flag::RUNTIME) {
                let identity = directive.items.identity(on_host, op.bytes as usize);
                (op.detail, op.flags) = identity.map_or((0, flag::RUNTIME), |identity| (identity, op.flags));
            }
            if op.kind != Kind::Unmap && !op.has(flag::RUNTIME) {
                let item = directive.items.holding(on_host, op.bytes as usize);
                // SAFETY: the name is the compiler's.
                op.variable = unsafe {
                    session
                        .stacks
                        .variable(&session.ring, item.map_or_else(|| directive.items.mapper(), |it: Item| it.name))
                };
                op.flags |= if item.is_none() { flag::UNLISTED } else { 0 };
                // A buffer of the runtime's may be gone by the end of the directive.
                let is_programs = item.is_some() || directive.kind == Kind::Update || directive.items.mapper() != 0;
                is_readable |= is_programs && directive.is_waited_for;
            }
        } else {
            op.stack = session.stacks.identify(&session.ring, 0, 0);
            if op.kind == Kind::Map && !op.has(flag::RUNTIME) {
                op.detail = if on_host == 0 { now() } else { on_host as u64 };
                directive::note_missed();
            }
        }
        if op.kind == Kind::Map && op.has(flag::RUNTIME) {
            op.kind = Kind::Alloc;
        }
        let is_compared = op.kind.is_copy() && is_readable && op.flags & (flag::RUNTIME | flag::ASYNC) == 0;
        let inside = Inside::Runtime(kind, !op.has(flag::RUNTIME));
        let recording = Recording::start(session, op, if is_compared { on_host } else { 0 }, inside);
        Some(Recording { is_late: op.kind == Kind::Download && !is_finished, ..recording })
    }
}

impl Recording {
    #[inline]
    fn start(session: &'static Session, mut op: Op, compared: usize, inside: Inside) -> Self {
        (op.thread, op.start) = (thread(), now());
        if matches!(op.kind, Kind::Free | Kind::Unmap) {
            session.ring.push(&Op { kind: Kind::Release, ..op });
        }
        let compared = if session.finds_duplicates || session.checks && op.device == HOST { compared } else { 0 };
        Self { session, op, compared, is_late: false, outer: INSIDE.replace(inside) }
    }

    /// `address` is that of an allocation.
    #[inline(never)]
    pub fn end(&self, address: usize, succeeded: bool) {
        let Self { session, mut op, compared, is_late, outer } = *self;
        let mut end = now();
        INSIDE.set(outer);
        if op.kind == Kind::Download {
            op.start = op.start.max(WAITED_UNTIL.replace(0)).min(end);
        }
        op.duration = end - op.start;
        op.flags |= if succeeded { 0 } else { flag::FAILED };
        if matches!(op.kind, Kind::Alloc | Kind::Map) {
            op.address = address as u64;
        }
        session.ring.push(&op);
        if compared != 0 && succeeded && is_late {
            directive::compare_at_end(op, compared);
        } else if compared != 0 && succeeded {
            // SAFETY: the transfer has read or written these bytes, and its caller has yet to go on.
            unsafe { compare(session, op, compared) };
            end = now();
        }
        if outer == Inside::Nothing {
            directive::change(|directive| directive.busy += end - op.start);
        }
    }
}

/// Records the contents of a transfer, and what a download has brought that was never written.
///
/// # Safety
/// Its bytes can be read at `on_host`.
pub(super) unsafe fn compare(session: &Session, op: Op, on_host: usize) {
    // SAFETY: the caller's contract.
    let bytes = unsafe { std::slice::from_raw_parts(on_host as *const u8, op.bytes as usize) };
    if session.finds_duplicates {
        session.ring.push(&Op { kind: Kind::Digest, within: op.kind, detail: XxHash3_64::oneshot(bytes), ..op });
    }
    if session.checks && op.device == HOST {
        findings::downloaded(op.address as usize, bytes);
    }
}

/// Runs `work`, in which a runtime does something that is not the program's.
pub fn unrecorded<R>(work: impl FnOnce() -> R) -> R {
    let outer = INSIDE.replace(Inside::Ours);
    let _restore = process::Finally(|| INSIDE.set(outer));
    work()
}

/// Before a runtime's download of `bytes`: if a region's kernel may still be running, gives that time to the region.
pub fn after_kernel<E>(bytes: usize, wait: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
    let is_first = || directive::change(|directive| std::mem::take(&mut directive.may_be_running)) == Some(true);
    if is_in(Kind::Download) && is_first() {
        WAITED_UNTIL.set(if bytes > SMALL_DOWNLOAD { wait().map(|()| now())? } else { u64::MAX });
    }
    Ok(())
}
