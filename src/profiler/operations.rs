//! Records an allocation, a free, a fill or a copy.
//!
//! One operation may pass several layers that we see: a routine of ours, the OpenMP runtime, and the runtime's call
//! of the driver. Only the outermost is recorded.

use super::blind_spots;
use super::clock::{self, now};
use super::session::{self, Session};
use super::settings::advises;
use super::thread::thread;
use crate::directive::{self, BlockUse, Directive, current};
use crate::manager::Origin;
use crate::runtime::Description;
use collector::acc_call::AccCall;
use collector::record::{HOST, Kind, Op, flag};
use ompt::DataOp;
use once_cell::race::OnceBox;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use twox_hash::XxHash3_64;

/// Up to this size, a separate wait for the kernel before a download would take longer than the download.
const SMALL_DOWNLOAD: usize = 64 << 10;

/// The operation that a thread is in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Inside {
    Nothing,
    /// A routine of ompmem, or its own work.
    Ours,
    Runtime {
        kind: Kind,
        is_for_program: bool,
    },
}

/// What is recorded of the directive that a thread is in.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub kind: Kind,
    pub stack: u64,
    /// Whether its kernel may still be running when the next download starts.
    pub kernel_may_be_running: bool,
    /// The time in its operations so far.
    pub busy: u64,
}

thread_local! {
    pub(super) static INSIDE: Cell<Inside> = const { Cell::new(Inside::Nothing) };
    pub(super) static PROGRESS: Cell<Progress> =
        const { Cell::new(Progress { kind: Kind::Other, stack: 0, kernel_may_be_running: false, busy: 0 }) };
    /// The downloads whose contents arrive by the end of the directive, with their host addresses. It has no memory
    /// between directives.
    static LATE: RefCell<ManuallyDrop<Vec<(Op, usize)>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    /// A bit for each item of the directive that is about to get a block, if its runtime does not say that.
    static EXPECTED: Cell<u128> = const { Cell::new(0) };
    /// When a download stopped waiting for a kernel; the latest time if that cannot be told.
    static WAITED_UNTIL: Cell<u64> = const { Cell::new(0) };
}

/// Gets a download's address on the device, and the bytes that it has brought.
type Inspector = fn(usize, &[u8]);
static DOWNLOAD_INSPECTOR: OnceBox<Inspector> = OnceBox::new();

/// From now on, shows each of the program's downloads to `inspector` once it is complete.
pub fn inspect_downloads(inspector: Inspector) {
    DOWNLOAD_INSPECTOR.get_or_init(|| Box::new(inspector));
}

/// Who is to know of each recorded operation before it happens.
pub struct Observer {
    /// A routine, with the address of its source and that of its destination.
    pub routine: fn(&Op, [usize; 2]),
    /// An operation of the runtime, with the address of the host's data or 0.
    pub runtime: fn(&Op, usize),
}
static OBSERVER: OnceBox<Observer> = OnceBox::new();

pub fn observe(observer: Observer) {
    OBSERVER.get_or_init(|| Box::new(observer));
}

/// Notes that the items with these indices in the thread's next directive get their blocks in this order.
pub fn expect_blocks(indices: impl Iterator<Item = usize>) {
    EXPECTED.set(indices.filter_map(|index| 1u128.checked_shl(index as u32)).sum());
}

/// The host address of the first such item of `bytes`, which is then no longer expected; or 0.
fn take_expected(bytes: usize) -> usize {
    let bit = |item: &directive::Item| 1u128.checked_shl(item.index as u32).unwrap_or(0);
    let find = |items: directive::Items| items.iter().find(|it| it.bytes == bytes && EXPECTED.get() & bit(it) != 0);
    let item = current::get().filter(|_| EXPECTED.get() != 0).and_then(|directive| find(directive.items));
    item.inspect(|item| EXPECTED.set(EXPECTED.get() & !bit(item))).map_or(0, |item| item.start)
}

/// Runs `work` without a record of the runtime's operations in it.
pub fn unrecorded<R>(work: impl FnOnce() -> R) -> R {
    let outer = INSIDE.replace(Inside::Ours);
    let _restore = process::Finally(|| INSIDE.set(outer));
    work()
}

pub(super) fn acc_call(directive: &Directive) -> AccCall {
    directive.openacc.map_or(AccCall::None, |it| it.call)
}

fn is_inside_runtime_op(operation: Kind) -> bool {
    matches!(INSIDE.get(), Inside::Runtime { kind, .. } if kind == operation)
}

/// Whether this thread is in the runtime's allocation of a block for the program's data.
pub fn is_allocating_for_program() -> bool {
    matches!(INSIDE.get(), Inside::Runtime { kind: Kind::Map | Kind::Alloc, is_for_program: true })
}

/// Starts the record of what the manager is about to do. `host` is the host's number in `op`.
// Not inlined, like the end, so that its locals are not on the stack during the work. A thread's stack may be very small.
#[inline(never)]
pub(super) fn begin(origin: Origin, op: &DataOp, host: i32) -> Option<Recording> {
    let session = session::current()?;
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
    let (flags, examined_at) = match origin {
        Origin::Runtime(runtime) => return begin_driver_call(runtime, record, on_host),
        Origin::Routine => (0, 0),
        Origin::PinnedAlloc => (flag::PINNED, 0),
        Origin::HostCopy => (0, on_host),
    };
    record.flags = flags | if op.asynchronous { flag::ASYNC } else { 0 };
    if let Some(observer) = OBSERVER.get() {
        (observer.routine)(&record, [op.source.address, op.destination.address]);
    }
    record.stack = session.stack_id(op.caller, 0);
    Some(Recording::start(session, record, examined_at, Inside::Ours))
}

/// The same for the runtime's call of the driver, unless the runtime's own operation around it is being recorded.
fn begin_driver_call(runtime: &Description, op: Op, on_host: usize) -> Option<Recording> {
    let kind = match op.kind {
        Kind::Alloc => Kind::Map,
        Kind::Free => Kind::Unmap,
        _ if op.device == HOST => Kind::Download,
        _ => Kind::Upload,
    };
    let is_watched = blind_spots::is_watched(runtime.name);
    // With a cache between the runtime's operations and the driver's, the two would not add up.
    if is_watched && (runtime.caches_up_to.is_some() || is_inside_runtime_op(kind)) {
        return None;
    }
    let flags = if is_watched { flag::RUNTIME } else { 0 };
    let on_host = if kind == Kind::Map && !is_watched { take_expected(op.bytes as usize) } else { on_host };
    RuntimeOp { op: Op { kind, flags, ..op }, on_host, is_synchronous: false }.begin()
}

/// An allocation, a free or a transfer of the OpenMP runtime.
pub struct RuntimeOp {
    pub op: Op,
    /// The address of the host's data, or 0.
    pub on_host: usize,
    /// Whether a download is complete when the runtime's function returns.
    pub is_synchronous: bool,
}

impl RuntimeOp {
    /// `address` is the one on the device.
    pub fn new(kind: Kind, device: i32, on_host: usize, address: usize, bytes: usize) -> Self {
        let (source, device) = if kind == Kind::Download { (device, HOST) } else { (HOST, device) };
        let op = Op { kind, source, device, address: address as u64, bytes: bytes as u64, ..Op::default() };
        Self { op, on_host, is_synchronous: false }
    }

    /// Starts its record, unless it is done for ompmem.
    #[inline]
    pub fn begin(self) -> Option<Recording> {
        self.begin_in(session::current().filter(|_| INSIDE.get() != Inside::Ours)?)
    }

    /// Not inlined, because the work that is done for ompmem comes here deep in a stack that may be small.
    #[inline(never)]
    fn begin_in(mut self, session: &'static Session) -> Option<Recording> {
        let kind = self.op.kind;
        let mut is_readable = self.is_synchronous || kind == Kind::Upload;
        if let Some(directive) = current::get() {
            is_readable |= self.attribute_to(&directive, session) && directive.completes_transfers;
        } else {
            self.op.stack = session.stack_id(0, 0);
            if kind == Kind::Map && !self.op.has(flag::RUNTIME) {
                self.op.detail = if self.on_host == 0 { collector::record::now() } else { self.on_host as u64 };
                blind_spots::note_missed_directive();
            }
        }
        let Self { mut op, on_host, is_synchronous } = self;
        let is_for_program = !op.has(flag::RUNTIME);
        if kind.is_copy() {
            op.detail = on_host as u64;
        }
        if kind == Kind::Map && (!is_for_program || op.openacc == AccCall::Malloc) {
            op.kind = Kind::Alloc;
        }
        if let Some(observer) = OBSERVER.get().filter(|_| is_for_program) {
            (observer.runtime)(&op, on_host);
        }
        let examined_at =
            if kind.is_copy() && is_readable && is_for_program && !op.has(flag::ASYNC) { on_host } else { 0 };
        let recording = Recording::start(session, op, examined_at, Inside::Runtime { kind, is_for_program });
        Some(Recording { is_late: kind == Kind::Download && !is_synchronous, ..recording })
    }

    /// Gives it the directive's site and the variable that it is for. Returns whether its host data is the program's,
    /// and so lasts until the end of the directive. A buffer of the runtime's may not.
    fn attribute_to(&mut self, directive: &Directive, session: &Session) -> bool {
        let (op, items, progress) = (&mut self.op, &directive.items, PROGRESS.get());
        (op.within, op.stack, op.openacc) = (progress.kind, progress.stack, acc_call(directive));
        let mut only_item = None;
        if op.kind == Kind::Map && !op.has(flag::RUNTIME) {
            match block_use(directive, self.on_host, op.bytes as usize) {
                BlockUse::Program(identity, item) => (op.detail, only_item) = (identity, item),
                BlockUse::Runtime => op.flags = flag::RUNTIME,
            }
        }
        if op.kind == Kind::Unmap || op.has(flag::RUNTIME) {
            return false;
        }
        let item = items.holding(self.on_host, op.bytes as usize);
        if op.kind == Kind::Map {
            send_items(session, op, items, self.on_host, item);
        }
        op.flags |= if item.is_some_and(|item| item.map_type.always) { flag::ALWAYS } else { 0 };
        let name = item.map_or_else(|| items.name_with_mapper(), |item| item.name);
        op.variable = match item.or(only_item) {
            Some(item) => session.stacks.item(&session.ring, items, &item),
            // SAFETY: the name is the compiler's.
            None => unsafe { session.stacks.variable(&session.ring, name) },
        };
        op.flags |= if item.is_none() { flag::UNLISTED } else { 0 };
        item.is_some() || name != 0 || directive.kind == directive::Kind::Update
    }
}

/// Says what host data a new block may be for: that at `on_host`, which is in `item`, or for 0 any item that fits.
#[inline(never)]
fn send_items(session: &Session, block: &Op, items: &directive::Items, on_host: usize, item: Option<directive::Item>) {
    let send = |address: usize, bytes: u64, item: Option<directive::Item>| {
        let variable = item.map_or(0, |item| session.stacks.item(&session.ring, items, &item));
        let flags = if item.is_none_or(|item| item.map_type.to) { flag::TO } else { 0 };
        let (kind, address, thread) = (Kind::Item, address as u64, thread());
        session.ring.push(&Op { kind, flags, address, bytes, variable, thread, ..Op::default() });
    };
    if on_host != 0 {
        return send(on_host, block.bytes.min(item.map_or(u64::MAX, |item| item.bytes as u64)), item);
    }
    for item in items.iter().filter(|item| (1..=block.bytes).contains(&(item.bytes as u64))) {
        send(item.start, item.bytes as u64, Some(item));
    }
}

/// What the new block of `bytes` in the thread's directive is for. `on_host` is from the runtime, or 0.
fn block_use(directive: &Directive, on_host: usize, bytes: usize) -> BlockUse {
    let items = &directive.items;
    let of_openacc = || current::change(|directive| directive.openacc.as_mut()?.new_block(items, bytes))?;
    directive.openacc.and_then(|_| of_openacc()).unwrap_or_else(|| {
        let mut data = items.iter();
        let only_item = data.next().filter(|_| data.next().is_none());
        let identity = items.format.block_identity(items, on_host, bytes);
        identity.map_or(BlockUse::Runtime, |identity| BlockUse::Program(identity, only_item))
    })
}

/// An operation under way.
#[derive(Clone, Copy)]
#[must_use]
pub struct Recording {
    session: &'static Session,
    pub op: Op,
    /// The host address of a transfer whose contents are to be examined, or 0.
    examined_at: usize,
    /// Whether those contents arrive only by the end of the directive.
    is_late: bool,
    outer: Inside,
}

impl Recording {
    #[inline]
    fn start(session: &'static Session, mut op: Op, examined_at: usize, inside: Inside) -> Self {
        (op.thread, op.start) = (thread(), now());
        if matches!(op.kind, Kind::Free | Kind::Unmap) {
            session.ring.push(&Op { kind: Kind::Release, ..op });
        }
        let is_examined = session.finds_duplicates || op.device == HOST && DOWNLOAD_INSPECTOR.get().is_some();
        let examined_at = if is_examined { examined_at } else { 0 };
        Self { session, op, examined_at, is_late: false, outer: INSIDE.replace(inside) }
    }

    /// `address` is that of an allocation.
    #[inline(never)]
    pub fn end(&self, address: usize, succeeded: bool) {
        let Self { session, mut op, examined_at, is_late, outer } = *self;
        let mut end = now().max(op.start);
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
        if examined_at != 0 && succeeded && is_late {
            // This uses the heap with signals unblocked, as the runtime around it does.
            LATE.with_borrow_mut(|late| late.push((op, examined_at)));
        } else if examined_at != 0 && succeeded {
            // SAFETY: the transfer has read or written these bytes, and its caller has yet to go on.
            unsafe { examine(session, op, examined_at) };
            end = now().max(end);
        }
        if outer == Inside::Nothing {
            PROGRESS
                .with(|cell| cell.update(|progress| Progress { busy: progress.busy + (end - op.start), ..progress }));
        }
    }
}

/// Records a hash of a transfer's contents, and shows a download to the inspector.
///
/// # Safety
/// Its bytes can be read at `on_host`.
unsafe fn examine(session: &Session, op: Op, on_host: usize) {
    // SAFETY: the caller's contract.
    let bytes = unsafe { std::slice::from_raw_parts(on_host as *const u8, op.bytes as usize) };
    if session.finds_duplicates {
        let detail = clock::stopped(|| XxHash3_64::oneshot(bytes));
        session.ring.push(&Op { kind: Kind::Digest, within: op.kind, detail, ..op });
    }
    if let Some(inspect) = DOWNLOAD_INSPECTOR.get().filter(|_| op.device == HOST) {
        clock::stopped(|| inspect(op.address as usize, bytes));
    }
}

/// For the end of a directive.
#[inline]
pub(super) fn examine_late_downloads(session: &Session) {
    for (op, on_host) in ManuallyDrop::into_inner(LATE.take()) {
        // SAFETY: it is an item of the directive, whose downloads are complete.
        unsafe { examine(session, op, on_host) };
    }
}

/// Before a runtime's download of `bytes`: if a region's kernel may still be running, counts that time for the region.
pub(super) fn wait_for_kernel<E>(bytes: usize, wait: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
    let progress = PROGRESS.get();
    if progress.kernel_may_be_running && is_inside_runtime_op(Kind::Download) {
        PROGRESS.set(Progress { kernel_may_be_running: false, ..progress });
        WAITED_UNTIL.set(if bytes > SMALL_DOWNLOAD || advises() { wait().map(|()| now())? } else { u64::MAX });
    }
    Ok(())
}
