//! Ends our record of a block that other code frees: with `cudaFree` or `free`, or by destroying its context.
//!
//! Without ompmem, a block of `omp_target_alloc` is the driver's or the heap's, so such a program works. A stale record
//! would bound whatever is allocated at that address next.

use crate::manager::{Call, ManagedDevice, Origin, events};
use crate::memory::table::{self, Block};
use crate::memory::{CachingAllocator, PendingWork, gpus};
use crate::runtime::BorrowedContext;
use ompt::Op;
use process::Gate;

/// What is left to do when other code frees an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Free {
    /// The free goes on to the driver or the heap.
    PassOn,
    /// Nothing: the driver does not know the block by that address, so its allocator has taken it back.
    Done,
    /// The block had been freed before.
    Refuse,
}

/// Forgets the block that starts at `address`, if it is one of ours, because other code is about to free it.
#[inline]
pub fn before_free(address: usize) -> Free {
    table::find(address).filter(|block| block.base() == address).map_or(Free::PassOn, forget)
}

#[cold]
fn forget(block: &'static Block) -> Free {
    let (address, size) = (block.base(), block.set_size(0));
    if size == 0 {
        return Free::Refuse;
    }
    let Ok(device) = ManagedDevice::open(block.owner()) else {
        table::remove(block);
        return Free::PassOn;
    };
    device.end_associations(block.range());
    let outcome = if block.prefix() == 0 { Free::PassOn } else { Free::Done };
    let give_up = || {
        if outcome == Free::PassOn {
            table::remove(block);
            return Ok(());
        }
        device.cache.outer_take_back(block, PendingWork::Wait).unwrap_or(Ok(()))
    };
    let freed = if ompt::runtime::active() {
        // The listener is to see no leak. The OMPT tool gets no event for such a free when the program runs alone.
        let mut op = Call::blocking(0).op_on(Op::Delete, device, address, size);
        events::report_as(true, Origin::Routine, &mut op, &mut |_, _| give_up().map(|()| None))
    } else {
        give_up()
    };
    if let Err(error) = freed {
        tracing::warn!(%error, "a checked block was not freed");
    }
    outcome
}

/// Runs `destroy`, which destroys a CUDA context and with it the memory in it: `context`, or else a primary one.
///
/// libgomp does that at `acc_shutdown`. If we worked in that context, the runtime does the work from then on.
pub fn around_end_of_context(context: Option<usize>, destroy: impl FnOnce() -> u32) -> u32 {
    let is_in_it = |cache: &CachingAllocator| cache.device.plugin.runtime_context() == context;
    // The runtime's later contexts are not known to us.
    let has_ended_before = Gate::RuntimeContext.is_closed();
    if BorrowedContext::is_exiting() || !has_ended_before && !gpus().any(is_in_it) {
        return destroy();
    }
    gpus().for_each(|cache| cache.if_usable(CachingAllocator::release_all));
    if context.is_some() {
        Gate::RuntimeContext.close();
    }
    let status = destroy();
    gpus().filter(|&cache| is_in_it(cache) || has_ended_before).for_each(forget_ended_blocks);
    status
}

/// Forgets the blocks that the driver no longer knows, since their addresses may come again.
fn forget_ended_blocks(cache: &'static CachingAllocator) {
    if let Some(wrapper) = cache.wrapper().filter(|_| Gate::RuntimeContext.is_closed()) {
        wrapper.forget_held();
    }
    table::for_each(cache.device.key, &mut |block| {
        // A freed one is in a pool, or on its way out of the table.
        if cache.device.plugin.locate(block.base()).is_none() && block.set_size(0) != 0 {
            if let Ok(device) = ManagedDevice::open(block.owner()) {
                device.end_associations(block.range());
            }
            table::remove(block);
        }
    });
}
