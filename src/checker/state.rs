//! What the checker keeps for each device.

use super::block::Guarded;
use super::quarantine::{Blocks, Quarantine};
use crate::manager::ManagedDevice;
use crate::profiler;
use once_cell::race::OnceBox;
use process::{Lock, Once};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// From then on a driver may end at any moment, so no other thread is set to work.
pub(super) static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// The first of the devices that have been asked for a guarded block.
static FIRST: OnceBox<Watch> = OnceBox::new();

pub(super) struct Watch {
    device: &'static ManagedDevice,
    /// Dropping a block may call the driver, so none is dropped under this lock.
    pub(super) kept: Lock<Kept>,
    pub(super) has_hooks: Once<()>,
    pub(super) has_passed_one_by: AtomicBool,
    next: OnceBox<Watch>,
}

#[derive(Default)]
pub(super) struct Kept {
    /// By their first bytes.
    pub(super) live: BTreeMap<usize, Arc<Guarded>>,
    /// With the thread whose directive has freed each.
    pub(super) deferred: Vec<(u32, Freed)>,
    pub(super) quarantine: Quarantine,
    pub(super) renewals: Renewals,
}

pub(super) struct Freed {
    pub(super) block: Arc<Guarded>,
    /// Whether its free waits for the work that the driver's free would.
    pub(super) waits: bool,
}

/// The work of a device's thread.
#[derive(Default)]
pub(super) struct Renewals {
    /// Each group with the thread whose free has pushed it out.
    pub(super) waiting: VecDeque<(u32, Blocks)>,
    /// The groups that have been handed over and are not done.
    pub(super) unfinished: usize,
    pub(super) has_thread: bool,
}

pub(super) fn watched() -> impl Iterator<Item = &'static ManagedDevice> {
    std::iter::successors(FIRST.get(), |watch| watch.next.get()).map(|watch| watch.device)
}

pub(super) fn limit() -> usize {
    profiler::checking().map_or(0, |checking| checking.quarantine)
}

impl ManagedDevice {
    /// Its watch, which the first call adds to the list.
    pub(super) fn watch(&'static self) -> &'static Watch {
        let mut link = &FIRST;
        loop {
            let watch = link.get_or_init(|| {
                let (kept, has_hooks, has_passed_one_by, next) = Default::default();
                Box::new(Watch { device: self, kept, has_hooks, has_passed_one_by, next })
            });
            if std::ptr::eq(watch.device, self) {
                return watch;
            }
            link = &watch.next;
        }
    }
}
