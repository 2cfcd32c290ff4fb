//! The checker: guards around the program's blocks, and a quarantine for those that it has freed.
//!
//! It calls the plugins directly, so no tool hears of its fills and copies. If a driver fails, as it does after a
//! kernel's crash, the checker says what it could not do and changes no call's result.

mod block;
mod inspection;

use super::Device;
use super::table::{self, Record};
use crate::error::Result;
use crate::plugin::{self, MemoryKind};
use crate::profiler::{self, findings};
use block::Guarded;
use inspection::Inspection;
use once_cell::race::OnceBox;
use process::thread::{uncancelled, undisturbed};
use process::{Durable, Gate, Inside, Lock, Once};
use profile::record::Moment;
use profile::text::size;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most blocks in a device's quarantine. A quarter of them leave together, so that one wait serves them all.
const QUARANTINED: usize = 4096;
/// After a region, only the last ones to be freed are verified.
const RECENT: usize = 32;

/// Those that have had a guarded block.
fn devices() -> &'static Durable<Vec<&'static Device>> {
    static DEVICES: OnceBox<Durable<Vec<&'static Device>>> = OnceBox::new();
    DEVICES.get_or_init(Box::default)
}

/// What the checker keeps for a device.
#[derive(Default)]
pub struct Watch {
    blocks: Lock<Blocks>,
    is_listed: Once<()>,
    has_passed_one_by: AtomicBool,
}

/// Dropping a block may call the driver, so none is dropped under the lock.
#[derive(Default)]
struct Blocks {
    /// By their first bytes.
    live: BTreeMap<usize, Arc<Guarded>>,
    /// The oldest first.
    freed: VecDeque<Arc<Guarded>>,
    freed_bytes: usize,
}

impl Blocks {
    /// Takes freed blocks out until there are at most `count`, of at most `bytes`.
    fn evict(&mut self, count: usize, bytes: usize) -> Vec<Arc<Guarded>> {
        let next = || {
            let block = (self.freed.len() > count || self.freed_bytes > bytes).then(|| self.freed.pop_front())??;
            self.freed_bytes -= footprint(block.record);
            Some(block)
        };
        std::iter::from_fn(next).collect()
    }
}

fn footprint(record: &Record) -> usize {
    record.lead() + record.capacity()
}

/// If `address` is in a guarded block, the start of the driver's allocation, and the part from the program's base on.
pub fn guarded_block(address: usize) -> Option<(usize, Range<usize>)> {
    let record = table::find(address).filter(|record| record.lead() != 0)?;
    Some((record.base() - record.lead(), record.base()..record.base() + record.capacity()))
}

/// Verifies the live blocks of all devices, and the last `freed` of each.
fn verify_all(freed: usize, moment: Moment) {
    for device in undisturbed(|| devices().read(Vec::clone)) {
        let Some(_inside) = device.enter() else { continue };
        let (live, freed): (Vec<_>, Vec<_>) = device.blocks(|blocks| {
            (blocks.live.values().cloned().collect(), blocks.freed.iter().rev().take(freed).cloned().collect())
        });
        device.verify(&live, &freed, moment);
    }
}

impl Device {
    /// `None` if its memory may have ended with a runtime's context, or has stayed in a parent process.
    fn enter(&self) -> Option<Inside> {
        let gate = Gate::Context;
        if self.ownership.is_on_heap() { Some(gate.enter()) } else { gate.try_enter().filter(|_| !self.is_lost()) }
    }

    /// A signal's handler may call `exit`, which takes this lock.
    fn blocks<R>(&self, work: impl FnOnce(&mut Blocks) -> R) -> R {
        undisturbed(|| self.watch.blocks.with(work))
    }

    /// A guarded block for `bytes`, unless there is no room for one. `capacities` are as for [`Self::take_record`].
    #[cold]
    #[inline(never)]
    pub(super) fn take_guarded(
        &'static self,
        bytes: usize,
        capacities: &dyn Fn(usize) -> Option<[usize; 2]>,
        memory: MemoryKind,
        is_runtimes: bool,
    ) -> Option<usize> {
        let (_inside, room) = (self.enter()?, Guarded::room(bytes)?);
        let record = self.take_record(room, capacities(room)?, memory, is_runtimes).ok()?;
        let block = Arc::new(Guarded::new(self, record, bytes));
        self.attempt(block.arm())?;
        self.watch.is_listed.run(|| self.list());
        self.blocks(|blocks| blocks.live.insert(block.body.start, block));
        findings::guarded(bytes);
        Some(record.base())
    }

    /// The exit handler comes after the device's driver has started, so it runs before that ends.
    fn list(&'static self) {
        extern "C" fn at_exit() {
            let _ = std::panic::catch_unwind(|| verify_all(usize::MAX, Moment::Exit));
            // Each device has this handler, and once is enough.
            undisturbed(|| devices().change(Vec::clear));
        }
        undisturbed(|| devices().change(|devices| devices.push(self)));
        process::at_exit(at_exit);
        if profiler::checking().is_some_and(|checking| checking.after_regions) {
            findings::after_regions(|| verify_all(RECENT, Moment::Region));
        }
    }

    /// Verifies a guarded block that has been freed, and puts it into the quarantine. If it `waits`, that is after the
    /// work that the driver's free would wait for.
    #[cold]
    #[inline(never)]
    pub(super) fn retire(&self, record: &'static Record, waits: bool) -> Result<()> {
        let Some(block) = self.blocks(|blocks| blocks.live.remove(&record.base())) else {
            // It was lost in a fork.
            record.set_lead(0);
            return self.put_block(record);
        };
        let Some(_inside) = self.enter() else { return Ok(()) };
        let limit = profiler::checking().map_or(0, |checking| checking.quarantine);
        let is_held = footprint(record) <= limit && !block.is_inherited();
        let verify = || {
            self.guest.filter(|_| waits).map_or(Ok(()), |guest| guest.wait_as_for_free())?;
            let mut inspection = Inspection::default();
            inspection.add_live(&block);
            if is_held { inspection.poison(&block) } else { Ok(()) }?;
            inspection.finish(self, Moment::Free)
        };
        if self.attempt(uncancelled(verify)).is_some() && is_held {
            self.hold(block, limit);
        } else if footprint(record) > limit && !self.watch.has_passed_one_by.swap(true, Relaxed) {
            let limit = size(limit as u64);
            findings::unchecked(format_args!(
                "Writes to freed blocks that do not fit OMPMEM_QUARANTINE, which is {limit}."
            ));
        }
        Ok(())
    }

    fn hold(&self, block: Arc<Guarded>, limit: usize) {
        let evicted = self.blocks(|blocks| {
            blocks.freed_bytes += footprint(block.record);
            blocks.freed.push_back(block);
            blocks.evict(if blocks.freed.len() > QUARANTINED { QUARANTINED / 4 * 3 } else { QUARANTINED }, limit)
        });
        self.verify(&[], &evicted, Moment::Eviction);
    }

    /// Verifies the freed blocks and puts them back. Returns their bytes.
    pub(super) fn empty_quarantine(&self) -> usize {
        let Some(_inside) = self.watch.is_listed.get().and_then(|()| self.enter()) else { return 0 };
        let evicted = self.blocks(|blocks| blocks.evict(0, 0));
        self.verify(&[], &evicted, Moment::Flush);
        evicted.iter().map(|block| footprint(block.record)).sum()
    }

    /// For a context that has ended.
    pub(super) fn forget_guarded(&self) {
        drop(self.blocks(std::mem::take));
    }

    /// What a parent process has left is its own to report.
    fn verify(&self, live: &[Arc<Guarded>], freed: &[Arc<Guarded>], moment: Moment) {
        let mut inspection = Inspection::default();
        live.iter().filter(|block| !block.is_inherited()).for_each(|block| inspection.add_live(block));
        freed.iter().filter(|block| !block.is_inherited()).for_each(|block| inspection.add_freed(block));
        self.attempt(inspection.finish(self, moment));
    }

    fn attempt(&self, result: plugin::Result<()>) -> Option<()> {
        let tell = |error| findings::unchecked(format_args!("Some blocks on device {}: {error}.", self.number));
        result.map_err(tell).ok()
    }
}
