//! The checker: guards around the program's blocks, and a quarantine for those that it has freed.
//!
//! It calls the plugins directly, so no tool hears of its fills and copies. If a driver fails, as it does after a
//! kernel's crash, the checker says what it could not do and changes no call's result.
//!
//! A wait for a GPU takes longer than the checker's commands. So the small blocks that one directive frees are verified
//! together at its end, and blocks that leave the quarantine together are made fresh for the next allocations.

#[path = "batch.rs"]
mod batch;
#[path = "block.rs"]
mod block;
#[path = "quarantine.rs"]
mod quarantine;
#[path = "recycle.rs"]
mod renewal;
#[path = "state.rs"]
mod watch;

use super::ManagedDevice;
use super::table::{self, Record};
use crate::error::Result;
use crate::plugin::{self, MemoryKind};
use crate::profiler::{self, findings};
use batch::Batch;
use block::Guarded;
use collector::record::Moment;
use collector::text::size;
use process::{Gate, Inside};
use quarantine::{Blocks, Quarantine};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use watch::{Freed, IS_EXITING, Kept, limit, watched};

/// The largest block whose verification may wait for the end of its directive.
const DEFERRED_UP_TO: usize = 1 << 20;
/// After a region, only the last blocks to be freed are verified.
const RECENT: usize = 32;

/// If `address` is in a guarded block, the start of the driver's allocation, and the part from the program's base on.
pub fn guarded_block(address: usize) -> Option<(usize, Range<usize>)> {
    let record = table::find(address).filter(|record| record.lead() != 0)?;
    Some((record.base() - record.lead(), record.base()..record.base() + record.capacity()))
}

/// The size of the live guarded block that starts at `address`.
pub fn guarded_size(address: usize) -> Option<usize> {
    let record = table::find(address).filter(|record| record.lead() != 0 && record.base() == address)?;
    Some(record.size()).filter(|&size| size != 0)
}

fn after_directive(thread: u32, is_region: bool) {
    for device in watched() {
        let Some(_inside) = device.enter() else { continue };
        let own = |kept: &mut Kept| kept.deferred.extract_if(.., |it| it.0 == thread).map(|it| it.1).collect();
        device.admit_freed(device.watch().kept.with(own));
        if is_region && profiler::checking().is_some_and(|checking| checking.after_regions) {
            device.verify_all(Moment::Region, |quarantine| quarantine.newest(RECENT));
        }
    }
}

extern "C" fn at_exit() {
    IS_EXITING.store(true, Relaxed);
    if profiler::may_hold_heap() {
        let why = "a signal's handler has called exit, and may have interrupted malloc";
        return crate::log::say(format_args!("ompmem: the remaining blocks are not verified: {why}"));
    }
    // A signal's handler that calls `exit` may have interrupted the checker.
    for device in watched().filter(|_| Gate::RuntimeContext.depth() == 0) {
        let Some(_inside) = device.enter() else { continue };
        device.finish_renewals();
        let verify = || device.verify_all(Moment::Exit, |quarantine| quarantine.shrink(0, 0));
        // The freed blocks end with the process, which is faster than giving each back.
        std::mem::forget(process::contain_panic(verify));
    }
}

impl ManagedDevice {
    /// `None` if its memory may have ended with a runtime's context, or has stayed in a parent process.
    fn enter(&self) -> Option<Inside> {
        let gate = Gate::RuntimeContext;
        if self.ownership.is_on_heap() { Some(gate.enter()) } else { gate.try_enter().filter(|_| !self.is_lost()) }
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
        let (_inside, shape) = (self.enter()?, block::shape(bytes, memory, is_runtimes));
        let ready = self.watch().kept.with(|kept| kept.quarantine.take_ready(shape));
        let block = ready.filter(|block| !block.is_inherited()).or_else(|| {
            let room = Guarded::room(bytes)?;
            let taken = self.take_record(room, capacities(room)?, memory, is_runtimes).ok()?;
            let block = Guarded::new(self, taken.block, bytes);
            let mut batch = Batch::default();
            batch.write_guards(&block);
            batch.freshen(&block);
            self.attempt(batch.finish(self, Moment::Free)).map(|_| Arc::new(block))
        })?;
        let address = block.body.start;
        block.record.set_size(bytes);
        // The exit handler comes after the device's driver has started, so it runs before that ends.
        self.watch().has_hooks.run(|| {
            process::at_exit(at_exit);
            findings::after_directives(after_directive);
        });
        self.watch().kept.with(|kept| kept.live.insert(address, block));
        findings::guarded(bytes);
        Some(address)
    }

    /// Takes a guarded block that has been freed. `waits` is as in [`Freed`].
    #[cold]
    #[inline(never)]
    pub(super) fn retire(&self, record: &'static Record, waits: bool) -> Result<()> {
        let inside = self.enter();
        // The host is a new device whenever its number changes.
        let mut owners = watched().filter(|device| device.key == self.key);
        let Some(block) = owners.find_map(|it| it.watch().kept.with(|kept| kept.live.remove(&record.base()))) else {
            // It was lost in a fork.
            record.set_lead(0);
            return self.put_block(record);
        };
        let (device, Some(_inside)) = (block.device, inside) else { return Ok(()) };
        match findings::directives_thread().filter(|_| block.body.len() <= DEFERRED_UP_TO) {
            Some(thread) => device.watch().kept.with(|kept| kept.deferred.push((thread, Freed { block, waits }))),
            None => device.admit_freed(vec![Freed { block, waits }]),
        }
        Ok(())
    }

    /// Verifies the guards of blocks that have just been freed, and puts those into the quarantine that fit.
    fn admit_freed(&'static self, freed: Vec<Freed>) {
        let waits = freed.iter().any(|it| it.waits);
        let blocks = Blocks::from_iter(freed.into_iter().map(|it| it.block));
        if waits && self.attempt(self.wait_as_for_free()).is_none() {
            return;
        }
        let (limit, mut batch) = (limit(), Batch::default());
        let fits = |block: &Arc<Guarded>| block.footprint() <= limit;
        for block in &blocks {
            batch.verify_guards(block);
            if fits(block) {
                batch.poison(block);
            } else if !self.watch().has_passed_one_by.swap(true, Relaxed) {
                let limit = size(limit as u64);
                findings::unchecked(format_args!(
                    "Writes to freed blocks that do not fit OMPMEM_QUARANTINE, which is {limit}."
                ));
            }
        }
        if self.attempt(batch.finish(self, Moment::Free)).is_none() {
            return;
        }
        for block in blocks.into_iter().filter(|block| fits(block) && !block.is_inherited()) {
            let [alike, oldest] = self.watch().kept.with(|kept| kept.quarantine.hold(block, limit));
            self.verify(&[], &oldest, Moment::Eviction);
            self.renew(alike);
        }
    }

    /// Verifies the freed blocks and puts them back. Returns their bytes.
    pub(super) fn empty_quarantine(&self) -> usize {
        let Some((device, _inside)) = self.if_watched().and_then(|it| Some((it, it.enter()?))) else { return 0 };
        device.finish_renewals();
        let (held, ready) =
            device.watch().kept.with(|kept| (kept.quarantine.shrink(0, 0), kept.quarantine.take_all_ready()));
        self.verify(&[], &held, Moment::Flush);
        held.iter().chain(&ready).map(|block| block.footprint()).sum()
    }

    /// For a context that has ended.
    pub(super) fn forget_guarded(&self) {
        drop(self.if_watched().map(|device| device.watch().kept.with(std::mem::take)));
    }

    fn if_watched(&self) -> Option<&'static Self> {
        watched().find(|&device| std::ptr::eq(device, self))
    }

    /// Verifies the live blocks, and the freed ones that `pick` gives. Those are returned.
    fn verify_all(&'static self, moment: Moment, pick: fn(&mut Quarantine) -> Blocks) -> Blocks {
        let (live, freed) =
            self.watch().kept.with(|kept| (Vec::from_iter(kept.live.values().cloned()), pick(&mut kept.quarantine)));
        self.verify(&live, &freed, moment);
        freed
    }

    /// What a parent process has left is its own to report.
    fn verify(&self, live: &[Arc<Guarded>], freed: &[Arc<Guarded>], moment: Moment) {
        let mut batch = Batch::default();
        live.iter().filter(|block| !block.is_inherited()).for_each(|block| batch.verify_guards(block));
        freed.iter().filter(|block| !block.is_inherited()).for_each(|block| batch.verify_freed(block));
        self.attempt(batch.finish(self, moment));
    }

    fn attempt<T>(&self, result: plugin::Result<T>) -> Option<T> {
        let tell = |error| findings::unchecked(format_args!("Some blocks on device {}: {error}.", self.number));
        result.map_err(tell).ok()
    }
}
