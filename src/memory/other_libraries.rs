//! What other code in the process does to a device's memory: the CUDA runtime, HIP, MPI, or the program itself.
//!
//! Without ompmem, a freed block would be theirs to allocate, and one of `omp_target_alloc` theirs to free. So
//! `maps::libraries` intercepts those calls, and brings them here.

use super::device::gpus;
use super::table::{self, Record};
use super::{Call, ManagedDevice, events, other_processes};
use crate::host_runtime::Borrowed;
use crate::plugin::hip;
use crate::profiler::Origin;
use ompt::Op;
use once_cell::race::OnceBox;
use process::thread::uncancelled;
use process::{Finally, Gate};
use std::cell::Cell;

/// A group of functions that other code calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Calls {
    OfDrivers,
    OfTheHeap,
}

/// Where a call was intercepted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    /// In HSA, which HIP may be calling. So HIP must not be called back.
    BelowHip,
    Top,
}

static INTERCEPTOR: OnceBox<fn(Calls) -> bool> = OnceBox::new();

thread_local! {
    static IS_OWN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Says what intercepts the calls of all code that is loaded, and returns whether it has.
pub fn intercept_with(interceptor: fn(Calls) -> bool) {
    INTERCEPTOR.get_or_init(|| Box::new(interceptor));
}

pub(super) fn intercept(calls: Calls) -> bool {
    INTERCEPTOR.get().is_some_and(|interceptor| interceptor(calls))
}

/// Runs the cache's own call of a driver, which the interceptors are to pass on. It may reach a cancellation point.
pub(super) fn as_own_call<R>(call: impl FnOnce() -> R) -> R {
    let outer = IS_OWN_CALL.replace(true);
    let _restore = Finally(|| IS_OWN_CALL.set(outer));
    uncancelled(call)
}

#[inline]
pub fn is_own_call() -> bool {
    IS_OWN_CALL.get()
}

fn reachable(layer: Layer) -> impl Iterator<Item = &'static ManagedDevice> {
    gpus().filter(move |device| layer == Layer::Top || device.plugin.info().plugin != hip::BACKEND.name)
}

/// Makes a `call` that has found no memory again: without this process's caches, and then without those of the others.
#[cold]
pub fn retry_with_room(layer: Layer, out_of_memory: u32, call: impl Fn() -> u32) -> u32 {
    let mut status = out_of_memory;
    if gpus().next().is_some() {
        reachable(layer).for_each(|device| device.if_usable(|device| device.give_back().map(drop)));
        status = call();
    }
    if status == out_of_memory && other_processes::ask_for_memory() { call() } else { status }
}

/// Before a query of free memory: empties the caches of all processes, so that the answer is what it would be without.
pub fn before_query(layer: Layer) {
    reachable(layer).for_each(|device| device.if_usable(ManagedDevice::give_back_idle));
    other_processes::ask_for_memory();
}

/// Before `dlopen`: empties the caches, because the new code may allocate before its calls are intercepted.
pub fn before_load() {
    let caching = gpus().filter(|device| device.pool.has_idle());
    caching.for_each(|device| device.if_usable(|device| device.release_idle(u64::MAX)));
}

/// What is left to do when other code frees an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Free {
    /// The free goes on to the driver or the heap.
    PassOn,
    /// It was a block of the checker's, which has taken it.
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
fn forget(block: &'static Record) -> Free {
    let (address, size) = (block.base(), block.set_size(0));
    if size == 0 {
        return Free::Refuse;
    }
    let Ok(device) = ManagedDevice::open(block.owner()) else {
        table::remove(block);
        return Free::PassOn;
    };
    device.end_associations(address..address + block.capacity());
    let is_guarded = block.lead() != 0;
    let give_up = || {
        if is_guarded {
            return device.retire(block, true);
        }
        table::remove(block);
        Ok(())
    };
    let freed = if ompt::runtime::active() {
        // The profiler is to see no leak. A tool hears nothing of such a free when the program runs alone.
        let mut op = Call::blocking(0).op_on(Op::Delete, device, address, size);
        events::observed_as(true, Origin::Routine, &mut op, &mut |_, _| give_up().map(|()| None))
    } else {
        give_up()
    };
    if let Err(error) = freed {
        tracing::warn!(%error, "a checked block was not freed");
    }
    if is_guarded { Free::Done } else { Free::PassOn }
}

/// Runs `end`, which destroys a CUDA context and with it the memory in it: `context`, or else a primary one.
///
/// libgomp does that at `acc_shutdown`. If we worked in that context, the runtime does the work from then on.
pub fn around_end_of_context(context: Option<usize>, end: impl FnOnce() -> u32) -> u32 {
    let is_in_it = |device: &ManagedDevice| device.plugin.runtime_context() == context;
    // The runtime's later contexts are not known to us.
    let has_ended_before = Gate::RuntimeContext.is_closed();
    if Borrowed::is_exiting() || !has_ended_before && !gpus().any(is_in_it) {
        return end();
    }
    gpus().for_each(|device| device.if_usable(|device| device.give_back().map(drop)));
    if context.is_some() {
        Gate::RuntimeContext.close();
    }
    let status = end();
    for device in gpus().filter(|&device| is_in_it(device) || has_ended_before) {
        device.forget_ended_blocks();
    }
    status
}

impl ManagedDevice {
    /// Forgets the blocks that the driver no longer knows, since their addresses may come again.
    fn forget_ended_blocks(&self) {
        if Gate::RuntimeContext.is_closed() {
            self.forget_guarded();
        }
        table::for_each(self.key, &mut |block| {
            // A freed one is in a pool, or on its way out of the table.
            if self.plugin.locate(block.base()).is_none() && block.set_size(0) != 0 {
                self.end_associations(block.base()..block.base() + block.capacity());
                table::remove(block);
            }
        });
    }
}
