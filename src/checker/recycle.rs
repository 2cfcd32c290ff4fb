//! Verifying blocks that leave the quarantine together, and making them ready for the next allocations of their size.
//!
//! That downloads every byte of them. So for a GPU's larger blocks another thread does it, while the program goes on.

use super::batch::Batch;
use super::quarantine::Blocks;
use super::watch::{IS_EXITING, Renewals, limit};
use crate::manager::ManagedDevice;
use crate::plugin::cpu::threads;
use crate::profiler::findings;
use collector::record::Moment;
use process::thread::{detach, wait_until};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The bytes that are worth handing over. With the most that are, and the most groups that wait, that bounds them.
const HANDED_OVER: std::ops::RangeInclusive<usize> = 512 << 10..=16 << 20;
const WAITING: usize = 2;
/// How long the thread waits for more work, and how long others wait for it.
const LINGER: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(5);

impl ManagedDevice {
    pub(super) fn renew(&'static self, blocks: Blocks) {
        let bytes = blocks.iter().map(|block| block.footprint()).sum();
        let is_worth_it = HANDED_OVER.contains(&bytes) && !blocks[0].is_on_host() && threads::budget() > 1;
        if !is_worth_it || IS_EXITING.load(Relaxed) {
            return self.renew_now(blocks);
        }
        let thread = findings::thread();
        let handed = self.renewals(|it| {
            if it.waiting.len() >= WAITING {
                return Err(blocks);
            }
            it.waiting.push_back((thread, blocks));
            it.unfinished += 1;
            Ok(std::mem::replace(&mut it.has_thread, true))
        });
        match handed {
            Ok(true) => {}
            Ok(false) => detach(Box::new(|| self.work(LINGER))).unwrap_or_else(|_| self.work(Duration::ZERO)),
            Err(blocks) => self.renew_now(blocks),
        }
    }

    /// Waits for the groups that have been handed over.
    pub(super) fn finish_renewals(&'static self) {
        wait_until(PATIENCE, || self.renewals(|it| it.unfinished == 0));
    }

    fn renewals<R>(&'static self, work: impl FnOnce(&mut Renewals) -> R) -> R {
        self.watch().kept.with(|kept| work(&mut kept.renewals))
    }

    fn work(&'static self, linger: Duration) {
        let next = |it: &mut Renewals| {
            it.has_thread = !it.waiting.is_empty();
            it.waiting.pop_front()
        };
        while let Some((thread, blocks)) = self.renewals(next) {
            findings::in_the_name_of(thread, || self.enter().map(|_inside| self.renew_now(blocks)));
            self.renewals(|it| it.unfinished = it.unfinished.saturating_sub(1));
            wait_until(linger, || self.renewals(|it| !it.waiting.is_empty()));
        }
    }

    fn renew_now(&'static self, blocks: Blocks) {
        // Another thread may still be verifying one.
        if blocks.is_empty() || blocks.iter().any(|block| Arc::strong_count(block) > 1 || block.is_inherited()) {
            return self.verify(&[], &blocks, Moment::Eviction);
        }
        let mut batch = Batch::default();
        for block in &blocks {
            batch.verify_freed(block);
            batch.freshen(block);
        }
        if self.attempt(batch.finish(self, Moment::Eviction)) == Some(true) {
            drop(self.watch().kept.with(|kept| kept.quarantine.add_ready(blocks, limit())));
        }
    }
}
