//! What the checker keeps for each device.

use super::batch::Batch;
use super::block::CheckedBlock;
use super::findings;
use super::quarantine::{Blocks, Quarantine};
use crate::memory::{CachingAllocator, PendingWork};
use crate::{plugin, profiler};
use collector::record::Moment;
use process::{AppendList, Lock, Once};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// From then on a driver may end at any moment, so no work is given to another thread.
pub(super) static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// The checker's allocator for one device.
pub(super) struct Checker {
    /// The allocator that it wraps.
    pub inner: &'static CachingAllocator,
    /// Dropping a block may call the driver, so none is dropped under this lock. A forked child goes on using it.
    pub state: Lock<State>,
    /// Is written for as long as a trial's changes are in the live blocks.
    pub trial: parking_lot::RwLock<()>,
    pub has_exit_handler: Once<()>,
    /// Whether a freed block has been too large for the quarantine.
    pub has_skipped_quarantine: AtomicBool,
}

#[derive(Default)]
pub(super) struct State {
    /// By the address that the program has.
    pub live: BTreeMap<usize, Arc<CheckedBlock>>,
    /// The freed blocks that are verified at the end of their directive, each with the thread that is in that.
    pub deferred: Vec<(u32, Freed)>,
    pub quarantine: Quarantine,
    pub recycling: Recycling,
}

pub(super) struct Freed {
    pub block: Arc<CheckedBlock>,
    pub work: PendingWork,
}

/// The work of the device's recycling thread.
#[derive(Default)]
pub(super) struct Recycling {
    /// Each group with the thread whose free has pushed it out of the quarantine.
    pub waiting: VecDeque<(u32, Blocks)>,
    /// The groups that have been handed over and are not done.
    pub unfinished: usize,
    pub has_thread: bool,
}

pub(super) static CHECKERS: AppendList<Checker> = AppendList::new();

/// The one around a device's cache.
pub(super) fn checker_of(cache: &'static CachingAllocator) -> Option<&'static Checker> {
    cache.wrapper()?;
    CHECKERS.iter().find(|checker| std::ptr::eq(checker.inner, cache))
}

/// The most bytes in each device's quarantine.
pub(super) fn quarantine_limit() -> usize {
    profiler::checking().map_or(0, |checking| checking.quarantine)
}

impl Checker {
    /// Verifies the redzones of `live` blocks, and all of `freed` ones. A parent process reports its own blocks.
    pub fn verify(&self, live: &[Arc<CheckedBlock>], freed: &[Arc<CheckedBlock>], moment: Moment) {
        let mut batch = Batch::default();
        live.iter().filter(|block| !block.is_inherited()).for_each(|block| batch.verify_redzones(block));
        freed.iter().filter(|block| !block.is_inherited()).for_each(|block| batch.verify_freed(block));
        self.run(batch, moment);
    }

    /// Runs a batch, and returns whether it has found no damage. `None` if the driver has failed.
    pub fn run(&self, batch: Batch, moment: Moment) -> Option<bool> {
        self.or_unchecked(batch.finish(&self.inner.device, moment))
    }

    /// Turns a driver's failure into a note on what was not checked.
    pub fn or_unchecked<T>(&self, result: plugin::Result<T>) -> Option<T> {
        let number = self.inner.device.number;
        result.map_err(|error| findings::note_unchecked(format_args!("Some blocks on device {number}: {error}."))).ok()
    }
}
