//! One device's trace: its state, its backlog of records, and their delivery.

use super::buffer;
use super::turn::{self, Turn};
use crate::abi::{BufferComplete, BufferRequest, TraceRecord, callback};
use crate::published::Published;
use process::{AppendList, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// The records that make a delivery due, and the most that one buffer gets.
pub const BATCH: usize = 1024;
/// From this many waiting records on, each operation waits up to `THROTTLE` for the tool.
const THROTTLE_FROM: usize = 8 * BATCH;
const THROTTLE: Duration = Duration::from_millis(10);
/// How long to wait for a callback that runs on another thread. It may be waiting for this one.
pub const PATIENCE: Duration = Duration::from_secs(5);

// The bits of `Trace::state`.
pub const STARTED: u32 = 1;
pub const PAUSED: u32 = 2;
pub const EMI_RECORDS: u32 = 4;
pub const OLDER_RECORDS: u32 = 8;

#[derive(Default)]
struct Backlog {
    records: VecDeque<TraceRecord>,
    /// How many records have left the backlog.
    removed: u64,
}

/// One device's trace, and what its `ompt_device_t *` points to. It is never freed.
pub struct Trace {
    device: c_int,
    state: AtomicU32,
    callbacks: Published<(BufferRequest, BufferComplete)>,
    /// Never locked during a callback. A forked child unlocks it by force, which is sound only because no thread ever
    /// parks on it.
    backlog: Mutex<Backlog>,
}

pub static TRACES: AppendList<Trace> = AppendList::new();

/// Stops every trace and delivers what is left, even from within a buffer callback, which may have
/// called `exit`. Returns false if another thread's buffer callback does not return in time.
pub fn end_all() -> bool {
    TRACES.iter().for_each(|trace| trace.switch(STARTED, false));
    let turn = Turn::take(PATIENCE);
    if turn.is_none() && !turn::is_mine() {
        return false;
    }
    for trace in TRACES.iter() {
        trace.drain();
    }
    true
}

/// Drops the waiting records, which the parent delivers, and whatever its other threads held.
///
/// # Safety
/// The caller is the only thread of a child of `fork`.
pub unsafe fn forget_parent() {
    turn::forget_other_threads();
    for trace in TRACES.iter() {
        // SAFETY: no callback runs under the lock, so any holder is a thread of the parent. The old backlog may be in
        // the middle of a change, and is not dropped.
        unsafe {
            trace.backlog.data_ptr().write(Backlog::default());
            if trace.backlog.is_locked() {
                trace.backlog.force_unlock();
            }
        }
    }
}

impl Trace {
    pub fn add(device: c_int) -> &'static Self {
        let trace = Self { device, state: AtomicU32::new(0), callbacks: Published::new(), backlog: Mutex::default() };
        TRACES.insert(trace, |_, _| false)
    }

    /// The device's trace and the type of its records, if it takes data operations now.
    #[inline]
    pub fn recording(device: c_int) -> Option<(&'static Self, c_int)> {
        let trace = TRACES.iter().find(|trace| trace.device == device)?;
        match trace.state.load(SeqCst) {
            state if state & (STARTED | PAUSED) != STARTED => None,
            state if state & EMI_RECORDS != 0 => Some((trace, callback::TARGET_DATA_OP_EMI)),
            state if state & OLDER_RECORDS != 0 => Some((trace, callback::TARGET_DATA_OP)),
            _ => None,
        }
    }

    pub fn push(&self, record: TraceRecord) {
        let waiting = {
            let mut backlog = self.backlog();
            // Under the lock, so that the flush of a stop sees every record that is accepted.
            if self.state.load(SeqCst) & STARTED == 0 {
                return;
            }
            backlog.records.push_back(record);
            backlog.records.len()
        };
        let turn = match waiting {
            ..BATCH => None,
            BATCH..THROTTLE_FROM => Turn::take_if_free(),
            THROTTLE_FROM.. => Turn::take(THROTTLE),
        };
        if turn.is_some() {
            self.deliver_one_buffer();
        }
    }

    #[inline]
    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock()
    }

    pub fn switch(&self, bits: u32, on: bool) {
        match on {
            true => self.state.fetch_or(bits, SeqCst),
            false => self.state.fetch_and(!bits, SeqCst),
        };
    }

    pub fn start(&self, request: BufferRequest, complete: BufferComplete) {
        self.callbacks.update(|_| (request, complete));
        // If this fails, the backlog tries again as it grows.
        let _ = self.backlog().records.try_reserve(2 * BATCH);
        self.switch(PAUSED, false);
        self.switch(STARTED, true);
    }

    /// Whether every record made so far has been delivered. A buffer callback cannot flush, for
    /// that would run it inside itself.
    pub fn flush(&self) -> bool {
        !turn::is_mine() && self.drain()
    }

    fn drain(&self) -> bool {
        if self.callbacks.read().is_none() {
            return true;
        }
        let goal = {
            let backlog = self.backlog();
            backlog.removed + backlog.records.len() as u64
        };
        loop {
            // Taken even for an empty backlog: another thread may be delivering the last records.
            let turn = Turn::take(PATIENCE);
            if turn.is_none() && !turn::is_mine() {
                return false;
            }
            // A callback that forks leaves the child an empty backlog with a new count.
            if self.backlog().removed >= goal || self.backlog().records.is_empty() {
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
        let wanted = self.backlog().records.len().min(BATCH);
        let Some((request, complete)) = self.callbacks.read().map(|pair| *pair).filter(|_| wanted > 0) else {
            return true;
        };
        let (mut start, mut bytes) = (ptr::null_mut(), wanted * size_of::<TraceRecord>());
        // SAFETY: the tool gave the function for this purpose, and the pointers are writable.
        unsafe { request(self.device, &mut start, &mut bytes) };
        let bytes = if start.is_null() { 0 } else { bytes };
        let room = buffer::room(start, bytes).min(BATCH);
        let filled = {
            let mut backlog = self.backlog();
            let waiting = backlog.records.len();
            let leaving = if room == 0 { waiting } else { waiting.min(room) };
            if room == 0 {
                self.switch(STARTED, false);
            }
            backlog.removed += leaving as u64;
            // SAFETY: the tool gave the buffer to be written, and it has this room.
            unsafe { buffer::fill(start, backlog.records.drain(..leaving).take(room)) }
        };
        if bytes > 0 {
            // SAFETY: the tool gave the function for this purpose, and the buffer is its own.
            unsafe { complete(self.device, start, filled.end as usize, filled.into(), 1) };
        }
        room > 0
    }
}
