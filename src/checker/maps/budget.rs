//! Keeps the time for checking map clauses in proportion to the program's own.

use super::guards;
use crate::config::Scope;
use crate::profiler::{checking, clock, is_check_asked_for};
use collector::record::now;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// In nanoseconds, as all times here.
static START: AtomicU64 = AtomicU64::new(0);
static SPENT: AtomicU64 = AtomicU64::new(0);
static REFUNDED: AtomicU64 = AtomicU64::new(0);
static BLOCKS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// The first few times at a directive, where most mistakes show.
    First,
    /// The later ones.
    Again,
}

/// Whether the next block gets redzones and poison. For `--advice` alone, only the first ones do.
pub fn has_redzones_left() -> bool {
    is_check_asked_for() || BLOCKS.load(Relaxed) < 1024 && allows(Priority::First)
}

/// The same, and counts that block.
pub fn take_redzones() -> bool {
    has_redzones_left().then(|| BLOCKS.fetch_add(1, Relaxed)).is_some()
}

/// Whether there is time for work that can be left out.
pub fn allows(priority: Priority) -> bool {
    // What may be spent at once, and how many per cent of the program's time on top of it.
    let (allowance, per_cent) = match (priority, is_check_asked_for()) {
        (Priority::First, true) => (5_000_000_000, 100),
        (Priority::Again, true) => (100_000_000, 25),
        (Priority::First, false) => (80_000_000, 2),
        (Priority::Again, false) => (20_000_000, 0),
    };
    let (spent, now) = (SPENT.load(Relaxed).saturating_sub(REFUNDED.load(Relaxed)), now());
    let start = START.compare_exchange(0, now, Relaxed, Relaxed).err().unwrap_or(now);
    let programs = now.saturating_sub(start + spent);
    // Even the little time of `--advice` is enough for the first region, however busy the machine is.
    let is_first_region = priority == Priority::First && !is_check_asked_for() && guards::REGIONS.load(Relaxed) == 1;
    let has_no_limit = is_first_region || checking().is_some_and(|it| it.scope == Scope::EveryRegion);
    has_no_limit || spent < allowance + programs / 100 * per_cent
}

/// Counts the time of `work` as the checker's.
pub fn spend<R>(work: impl FnOnce() -> R) -> R {
    let start = now();
    let _count = process::Finally(|| _ = SPENT.fetch_add(now() - start, Relaxed));
    clock::stopped(work)
}

/// Within [`spend`], counts the time of `work` as the program's.
pub fn exempt<R>(work: impl FnOnce() -> R) -> R {
    let start = now();
    let result = clock::running(work);
    REFUNDED.fetch_add(now() - start, Relaxed);
    result
}
