//! The clock of the records. With `--advice` it stands still during ompmem's own work, so that the times are those
//! that the program would have without it.

use super::settings::advises;
use collector::record;
use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

static STOPPED_FOR: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// When this thread stopped the clock, or 0.
    static STOPPED_AT: Cell<u64> = const { Cell::new(0) };
}

/// In nanoseconds. It goes back when another thread's own work ends.
#[inline]
pub fn now() -> u64 {
    record::now().saturating_sub(stopped_for())
}

/// How far it is behind `CLOCK_MONOTONIC`.
#[inline]
pub fn stopped_for() -> u64 {
    STOPPED_FOR.load(Relaxed)
}

fn stop() {
    STOPPED_AT.set(record::now());
}

fn start() {
    STOPPED_FOR.fetch_add(record::now() - STOPPED_AT.take(), Relaxed);
}

/// Runs `work` as ompmem's own.
#[inline]
pub fn stopped<R>(work: impl FnOnce() -> R) -> R {
    let _start = (advises() && STOPPED_AT.get() == 0).then(stop).map(|()| process::Finally(start));
    work()
}

/// Within [`stopped`], runs `work` as the program's.
pub fn running<R>(work: impl FnOnce() -> R) -> R {
    let _stop = (STOPPED_AT.get() != 0).then(start).map(|()| process::Finally(stop));
    work()
}
