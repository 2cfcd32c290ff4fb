//! The checker as an allocator around the caching one, and the moments at which it verifies all its blocks.

use super::batch::Batch;
use super::block::{self, CheckedBlock};
use super::quarantine::{Blocks, Quarantine};
use super::state::{CHECKERS, Checker, Freed, IS_EXITING, State, quarantine_limit};
use super::{findings, maps, recycle, signal_safety};
use crate::config::Scope;
use crate::directive::{self, Directive, current};
use crate::error::Result;
use crate::manager::listener;
use crate::memory::table::Block;
use crate::memory::{self, Allocator, CachingAllocator, PendingWork, Request};
use crate::profiler::operations::Observer;
use crate::profiler::thread::thread;
use crate::profiler::{checking, clock, is_check_asked_for, operations};
use collector::record::Moment;
use process::Gate;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The largest block whose verification may wait for the end of its directive.
const DEFERRED_UP_TO: usize = 1 << 20;
/// After a region, only this many of the last blocks to be freed are verified.
const RECENT: usize = 32;

/// Attaches the checker to the layers below, if a setting asks for it. The profiler is on already.
pub fn enable() {
    if checking().is_some() {
        memory::wrap_allocators(wrap);
        listener::on_tolerated_misuse(findings::report_tolerated);
    }
    // What that finds is never an error.
    if is_check_asked_for() {
        operations::inspect_downloads(findings::inspect_download);
    }
    if maps::directives::are_checked() {
        let (routine, runtime) = (maps::directives::before_routine, maps::directives::before_runtime_operation);
        operations::observe(Observer { routine, runtime });
    }
}

fn wrap(inner: &'static CachingAllocator) -> &'static dyn Allocator {
    let (state, trial, has_exit_handler, has_skipped_quarantine) = Default::default();
    let checker = Checker { inner, state, trial, has_exit_handler, has_skipped_quarantine };
    CHECKERS.insert(checker, |listed, new| std::ptr::eq(listed.inner, new.inner))
}

/// Verifies the blocks that the directive has freed, and with `--check=regions` all blocks after a region.
pub fn after_directive(directive: &Directive) {
    let verifies_all = directive.kind == directive::Kind::Target
        && !directive.is_queued()
        && checking().is_some_and(|it| it.scope == Scope::EveryRegion);
    for checker in CHECKERS.iter() {
        let Some(_alive) = checker.inner.device.keep_alive() else { continue };
        let own = |state: &mut State| state.deferred.extract_if(.., |it| it.0 == thread()).map(|it| it.1).collect();
        clock::stopped(|| checker.quarantine(checker.state.with(own)));
        if verifies_all {
            checker.verify_all(Moment::Region, |quarantine| quarantine.newest(RECENT));
        }
    }
}

extern "C" fn at_exit() {
    IS_EXITING.store(true, Relaxed);
    if signal_safety::may_hold_heap_lock() {
        let why = "a signal's handler has called exit, and may have interrupted malloc";
        return crate::log::say(format_args!("ompmem: the remaining blocks are not verified: {why}"));
    }
    process::contain_panic(maps::directives::at_exit);
    // A signal handler that calls `exit` may have interrupted the checker.
    for checker in CHECKERS.iter().filter(|_| Gate::RuntimeContext.depth() == 0) {
        let Some(_alive) = checker.inner.device.keep_alive() else { continue };
        recycle::wait(checker);
        let verify = || checker.verify_all(Moment::Exit, |quarantine| quarantine.shrink(0, 0));
        // The freed blocks end with the process, which is faster than giving each back.
        std::mem::forget(process::contain_panic(verify));
    }
}

impl Allocator for Checker {
    /// The runtime's blocks for its own use get no redzones, and neither does one for which there is no room or no time.
    fn allocate(&'static self, request: Request) -> Result<&'static Block> {
        // The padding that the runtime adds to a block belongs to the redzone.
        let padding = |directive: Directive| directive.items.format.padding(&directive.items, request.bytes);
        let programs_bytes = match request.is_from_runtime {
            true => operations::is_allocating_for_program().then(|| request.bytes - current::get().map_or(0, padding)),
            false => Some(request.bytes),
        };
        let allocate = |bytes| clock::stopped(|| self.allocate_with_redzones(Request { bytes, ..request }));
        let checked = programs_bytes.filter(|_| maps::budget::take_redzones()).and_then(allocate);
        checked
            .map_or_else(|| self.inner.allocate(request), Ok)
            .inspect_err(|_| maps::crash::note_refused_allocation(request.bytes))
    }

    fn take_back(&'static self, record: &'static Block, work: PendingWork) -> Option<Result<()>> {
        let has_redzones = record.prefix() != 0;
        if !has_redzones {
            return self.inner.take_back(record, work);
        }
        let alive = self.inner.device.keep_alive();
        // The host is a new device whenever its number changes, so another checker may have the block.
        let mut checkers = CHECKERS.iter().filter(|checker| checker.inner.device.key == self.inner.device.key);
        let found = checkers.find_map(|it| Some((it, it.state.with(|state| state.live.remove(&record.base()))?)));
        let Some((owner, block)) = found else {
            // Its state was lost in a fork.
            return Some(block::unwrap_and_free(self.inner, record));
        };
        // A later verification would wait for work that the directive has queued, or find the device shut down.
        let may_wait = |directive: Directive| !directive.is_queued() && directive.kind != directive::Kind::Call;
        let is_deferred = current::get().is_some_and(may_wait) && block.body.len() <= DEFERRED_UP_TO;
        match alive {
            Some(_alive) if is_deferred => owner.state.with(|it| it.deferred.push((thread(), Freed { block, work }))),
            Some(_alive) => clock::stopped(|| owner.quarantine(vec![Freed { block, work }])),
            None => {}
        }
        Some(Ok(()))
    }

    fn release_held(&'static self) -> usize {
        let Some(_alive) = self.inner.device.keep_alive() else { return 0 };
        recycle::wait(self);
        let (held, ready) = self.state.with(|state| (state.quarantine.shrink(0, 0), state.quarantine.take_all_ready()));
        self.verify(&[], &held, Moment::Flush);
        held.iter().chain(&ready).map(|block| block.footprint()).sum()
    }

    fn forget_held(&'static self) {
        drop(self.state.with(std::mem::take));
    }
}

impl Checker {
    fn allocate_with_redzones(&'static self, request: Request) -> Option<&'static Block> {
        let _alive = self.inner.device.keep_alive()?;
        let ready = self.state.with(|state| state.quarantine.take_ready(block::Shape::of(request)));
        let block = ready.filter(|block| !block.is_inherited()).or_else(|| {
            let block = CheckedBlock::allocate(self.inner, request)?;
            let mut batch = Batch::default();
            batch.write_redzones(&block);
            batch.poison(&block);
            // The batch verifies nothing, so the moment is never reported.
            self.run(batch, Moment::Free).map(|_| Arc::new(block))
        })?;
        let record = block.record;
        record.set_size(request.bytes);
        // The exit handler is added after the device's driver has started, so it runs before that ends.
        self.has_exit_handler.run(|| process::at_exit(at_exit));
        self.state.with(|state| state.live.insert(record.base(), block));
        findings::note_redzones(request.bytes);
        Some(record)
    }

    /// Verifies the redzones of blocks that have just been freed, and puts those into the quarantine that fit.
    fn quarantine(&'static self, freed: Vec<Freed>) {
        let must_wait = freed.iter().any(|it| it.work == PendingWork::Wait);
        let blocks = Blocks::from_iter(freed.into_iter().map(|it| it.block));
        if must_wait && self.or_unchecked(self.inner.wait_as_for_free()).is_none() {
            return;
        }
        let (limit, mut batch) = (quarantine_limit(), Batch::default());
        let fits = |block: &Arc<CheckedBlock>| block.footprint() <= limit;
        for block in &blocks {
            batch.verify_redzones(block);
            if fits(block) {
                batch.fill_freed(block);
            } else if !self.has_skipped_quarantine.swap(true, Relaxed) {
                let limit = collector::text::size(limit as u64);
                findings::note_unchecked(format_args!(
                    "Writes to freed blocks that do not fit OMPMEM_QUARANTINE, which is {limit}."
                ));
            }
        }
        if self.run(batch, Moment::Free).is_none() {
            return;
        }
        for block in blocks.into_iter().filter(|block| fits(block) && !block.is_inherited()) {
            let [alike, oldest] = self.state.with(|state| state.quarantine.hold(block, limit));
            self.verify(&[], &oldest, Moment::Eviction);
            recycle::start(self, alike);
        }
    }

    /// Verifies the live blocks, and the freed ones that `pick` gives. Those are returned. It does nothing during a
    /// trial, which changes redzones.
    fn verify_all(&self, moment: Moment, pick: fn(&mut Quarantine) -> Blocks) -> Blocks {
        let Some(_no_trial) = self.trial.try_read() else { return Blocks::new() };
        let (live, freed) = self.state.with(|it| (Vec::from_iter(it.live.values().cloned()), pick(&mut it.quarantine)));
        self.verify(&live, &freed, moment);
        freed
    }
}
