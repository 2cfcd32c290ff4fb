//! Verifies blocks that leave the quarantine together, and makes them ready for the next allocations of their size.
//!
//! That downloads every byte of them. So for a GPU's larger blocks another thread does it, while the program goes on.

use super::batch::Batch;
use super::quarantine::Blocks;
use super::state::{Checker, IS_EXITING, Recycling, quarantine_limit};
use crate::plugin::cpu::threads;
use crate::profiler::thread::{on_behalf_of, thread};
use collector::record::Moment;
use process::thread::{detach, wait_until};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The bytes of a group that is worth handing to the thread. With [`MOST_WAITING`], this bounds the memory in its hands.
const HANDED_OVER: std::ops::RangeInclusive<usize> = 512 << 10..=16 << 20;
const MOST_WAITING: usize = 2;
/// How long the thread waits for more work, and how long others wait for it.
const LINGER: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(5);

/// Recycles a group of blocks, now or on the device's thread.
pub(super) fn start(checker: &'static Checker, blocks: Blocks) {
    let bytes = blocks.iter().map(|block| block.footprint()).sum();
    let is_worth_a_thread = HANDED_OVER.contains(&bytes) && !blocks[0].is_on_host() && threads::budget() > 1;
    if !is_worth_a_thread || IS_EXITING.load(Relaxed) {
        return recycle(checker, blocks);
    }
    let had_thread = with_queue(checker, |queue| {
        if queue.waiting.len() >= MOST_WAITING {
            return Err(blocks);
        }
        queue.waiting.push_back((thread(), blocks));
        queue.unfinished += 1;
        Ok(std::mem::replace(&mut queue.has_thread, true))
    });
    match had_thread {
        Ok(true) => {}
        Ok(false) => detach(Box::new(|| work(checker, LINGER))).unwrap_or_else(|_| work(checker, Duration::ZERO)),
        Err(blocks) => recycle(checker, blocks),
    }
}

/// Waits for the groups that have been handed to the thread.
pub(super) fn wait(checker: &Checker) {
    wait_until(PATIENCE, || with_queue(checker, |queue| queue.unfinished == 0));
}

fn with_queue<R>(checker: &Checker, work: impl FnOnce(&mut Recycling) -> R) -> R {
    checker.state.with(|state| work(&mut state.recycling))
}

fn work(checker: &Checker, linger: Duration) {
    let next = |queue: &mut Recycling| {
        queue.has_thread = !queue.waiting.is_empty();
        queue.waiting.pop_front()
    };
    while let Some((thread, blocks)) = with_queue(checker, next) {
        on_behalf_of(thread, || checker.inner.device.keep_alive().map(|_alive| recycle(checker, blocks)));
        with_queue(checker, |queue| queue.unfinished = queue.unfinished.saturating_sub(1));
        wait_until(linger, || with_queue(checker, |queue| !queue.waiting.is_empty()));
    }
}

fn recycle(checker: &Checker, blocks: Blocks) {
    // Another thread may still be verifying one.
    if blocks.is_empty() || blocks.iter().any(|block| Arc::strong_count(block) > 1 || block.is_inherited()) {
        return checker.verify(&[], &blocks, Moment::Eviction);
    }
    let mut batch = Batch::default();
    for block in &blocks {
        batch.verify_freed(block);
        batch.poison(block);
    }
    if checker.run(batch, Moment::Eviction) == Some(true) {
        drop(checker.state.with(|state| state.quarantine.add_ready(blocks, quarantine_limit())));
    }
}
