//! The device tracing interface: records of data operations, handed over in the tool's buffers.
//!
//! Records wait in a queue of ours. The thread that finds a batch there asks the tool for a buffer,
//! fills it and gives it back at once. So no buffer of the tool's is ever left half full with us,
//! and an operation that a buffer callback causes simply joins the queue.

mod buffer;
mod clock;
mod entry_points;
mod turn;

use crate::abi::{BufferComplete, BufferRequest, TraceRecord, callback};
use crate::published::Published;
pub(super) use clock::{follow_host_clock, now};
pub(super) use entry_points::{DOCUMENTATION, lookup};
use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use turn::Turn;

/// The records that make a delivery due, and the most that one buffer gets.
const BATCH: usize = 1024;
/// From this many waiting records on, each operation waits up to `THROTTLE` for the tool.
const BACKLOG: usize = 8 * BATCH;
const THROTTLE: Duration = Duration::from_millis(10);
/// How long to wait for a callback that runs on another thread. It may be waiting for this one.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

// The bits of `Trace::state`.
const STARTED: u32 = 1;
const PAUSED: u32 = 2;
const EMI_RECORDS: u32 = 4;
const OLDER_RECORDS: u32 = 8;

#[derive(Default)]
struct Backlog {
    records: VecDeque<TraceRecord>,
    /// How many records have left the queue.
    gone: u64,
}

/// One device's trace, and what its `ompt_device_t *` points to. It is never freed.
pub(super) struct Trace {
    device: c_int,
    state: AtomicU32,
    callbacks: Published<(BufferRequest, BufferComplete)>,
    /// Never locked during a callback.
    queue: UnsafeCell<Mutex<Backlog>>,
    next: AtomicPtr<Trace>,
}

// SAFETY: only `forget_parent` writes the cell, when there is no other thread.
unsafe impl Sync for Trace {}

static TRACES: AtomicPtr<Trace> = AtomicPtr::new(ptr::null_mut());

#[inline]
fn all() -> impl Iterator<Item = &'static Trace> {
    // SAFETY: traces are never freed.
    let follow = |link: &AtomicPtr<Trace>| unsafe { link.load(SeqCst).as_ref() };
    std::iter::successors(follow(&TRACES), move |trace| follow(&trace.next))
}

/// Stops every trace and delivers what is left, even from within a buffer callback, which may have
/// called `exit`. Returns false if another thread's buffer callback does not return in time.
pub(super) fn end_all() -> bool {
    all().for_each(|trace| trace.switch(STARTED, false));
    let turn = Turn::take(PATIENCE);
    if turn.is_none() && !turn::is_mine() {
        return false;
    }
    for trace in all() {
        trace.drain();
    }
    true
}

/// Drops the waiting records, which the parent delivers, and whatever its other threads held.
///
/// # Safety
/// The caller is the only thread of a child of `fork`.
pub(super) unsafe fn forget_parent() {
    turn::forget_other_threads();
    for trace in all() {
        // SAFETY: no callback runs under the lock, so this thread does not hold it. The old queue
        // may be in the middle of a change, and is not dropped.
        unsafe { trace.queue.get().write(Mutex::default()) };
    }
}

impl Trace {
    pub(super) fn add(device: c_int) -> &'static Self {
        let trace: &'static Self = Box::leak(Box::new(Self {
            device,
            state: AtomicU32::new(0),
            callbacks: Published::new(),
            queue: UnsafeCell::default(),
            next: AtomicPtr::default(),
        }));
        let _always_ok = TRACES.fetch_update(SeqCst, SeqCst, |head| {
            trace.next.store(head, SeqCst);
            Some(ptr::from_ref(trace).cast_mut())
        });
        trace
    }

    /// The device's trace and the type of its records, if it takes data operations now.
    #[inline]
    pub(super) fn recording(device: c_int) -> Option<(&'static Self, c_int)> {
        let trace = all().find(|trace| trace.device == device)?;
        match trace.state.load(SeqCst) {
            state if state & (STARTED | PAUSED) != STARTED => None,
            state if state & EMI_RECORDS != 0 => Some((trace, callback::TARGET_DATA_OP_EMI)),
            state if state & OLDER_RECORDS != 0 => Some((trace, callback::TARGET_DATA_OP)),
            _ => None,
        }
    }

    pub(super) fn push(&self, record: TraceRecord) {
        let waiting = {
            let mut queue = self.queue();
            // Under the lock, so that the flush of a stop sees every record that is accepted.
            if self.state.load(SeqCst) & STARTED == 0 {
                return;
            }
            queue.records.push_back(record);
            queue.records.len()
        };
        let turn = match waiting {
            ..BATCH => None,
            BATCH..BACKLOG => Turn::take_if_free(),
            BACKLOG.. => Turn::take(THROTTLE),
        };
        if turn.is_some() {
            self.deliver_one_buffer();
        }
    }

    #[inline]
    fn queue(&self) -> MutexGuard<'_, Backlog> {
        // SAFETY: see `Sync`.
        unsafe { &*self.queue.get() }.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn switch(&self, bits: u32, on: bool) {
        match on {
            true => self.state.fetch_or(bits, SeqCst),
            false => self.state.fetch_and(!bits, SeqCst),
        };
    }

    fn start(&self, request: BufferRequest, complete: BufferComplete) {
        self.callbacks.update(|_| (request, complete));
        // If this fails, the queue tries again as it grows.
        let _ = self.queue().records.try_reserve(2 * BATCH);
        self.switch(PAUSED, false);
        self.switch(STARTED, true);
    }

    /// Whether every record made so far has been delivered. A buffer callback cannot flush, for
    /// that would run it inside itself.
    fn flush(&self) -> bool {
        !turn::is_mine() && self.drain()
    }

    fn drain(&self) -> bool {
        if self.callbacks.read().is_none() {
            return true;
        }
        let goal = {
            let queue = self.queue();
            queue.gone + queue.records.len() as u64
        };
        loop {
            // Taken even for an empty queue: another thread may be delivering the last records.
            let turn = Turn::take(PATIENCE);
            if turn.is_none() && !turn::is_mine() {
                return false;
            }
            // A callback that forks leaves the child an empty queue with a new count.
            if self.queue().gone >= goal || self.queue().records.is_empty() {
                return true;
            }
            if !self.deliver_one_buffer() {
                return false;
            }
        }
    }

    /// Call it with the turn. If the tool has no room, the trace stops and its records are
    /// dropped, as OpenMP says, and the result is false.
    fn deliver_one_buffer(&self) -> bool {
        let wanted = self.queue().records.len().min(BATCH);
        let Some((request, complete)) = self.callbacks.read().map(|pair| *pair).filter(|_| wanted > 0) else {
            return true;
        };
        let (mut start, mut bytes) = (ptr::null_mut(), wanted * size_of::<TraceRecord>());
        // SAFETY: the tool gave the function for this purpose, and the pointers are writable.
        unsafe { request(self.device, &mut start, &mut bytes) };
        let bytes = if start.is_null() { 0 } else { bytes };
        let room = buffer::room(start, bytes).min(BATCH);
        let filled = {
            let mut queue = self.queue();
            let waiting = queue.records.len();
            let leaving = if room == 0 { waiting } else { waiting.min(room) };
            if room == 0 {
                self.switch(STARTED, false);
            }
            queue.gone += leaving as u64;
            // SAFETY: the tool gave the buffer to be written, and it has this room.
            unsafe { buffer::fill(start, queue.records.drain(..leaving).take(room)) }
        };
        if bytes > 0 {
            // SAFETY: the tool gave the function for this purpose, and the buffer is its own.
            unsafe { complete(self.device, start, filled.end as usize, filled.into(), 1) };
        }
        room > 0
    }
}
