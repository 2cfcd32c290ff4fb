//! The runtime's devices that we have adopted. A hook finds its device by CUDA's context, or by HSA's memory pool.

use super::status;
use crate::error::Result;
use crate::manager::InterceptedDevice;
use crate::memory::CachingAllocator;
use crate::{config, log};
use process::{AppendList, Lock};
use std::cell::Cell;

/// A device that a runtime has started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Started {
    Cuda { context: usize },
    Hsa { ordinal: usize },
    OpenCl { context: usize, device: usize },
}

/// Those since [`take_started`], in their order. A forked child takes the lock when it loads offload code.
static STARTED: Lock<Vec<Started>> = Lock::new(Vec::new());

/// Each with its context or pool.
static ADOPTED: AppendList<(usize, InterceptedDevice)> = AppendList::new();

static REASONS: AppendList<String> = AppendList::new();

thread_local! {
    static IS_FOR_PROGRAM: Cell<bool> = const { Cell::new(false) };
    static IS_IN_REGION: Cell<bool> = const { Cell::new(false) };
    /// Whether the runtime has waited for this thread's last kernel by waiting for its whole context, as libgomp does.
    static HAS_WAITED_FOR_CONTEXT: Cell<bool> = const { Cell::new(false) };
}

/// Says whether this thread's innermost directive is a `target` region. Returns the answer before.
#[inline]
pub fn set_in_region(is_in_region: bool) -> bool {
    IS_IN_REGION.replace(is_in_region)
}

#[inline]
pub fn set_waited_for_context(has_waited: bool) {
    HAS_WAITED_FOR_CONTEXT.set(has_waited);
}

pub fn note_started(gpu: Started) {
    STARTED.with(|started| {
        if !started.contains(&gpu) {
            started.push(gpu);
        }
    });
}

pub fn take_started() -> Vec<Started> {
    STARTED.with(std::mem::take)
}

pub fn all() -> impl Iterator<Item = InterceptedDevice> {
    ADOPTED.iter().map(|&(_, device)| device)
}

/// The device whose context is the one that `current` gives. That is not called if no device has been adopted.
#[inline]
pub fn find(current: impl FnOnce() -> usize) -> Option<InterceptedDevice> {
    all().next()?;
    let wanted = current();
    ADOPTED.iter().find_map(|&(context, device)| (context == wanted).then_some(device))
}

/// Intercepts that `work` of the runtime's device `number` in `context` from now on, or logs why not.
pub fn add(number: i32, context: usize, work: &str, device: Result<InterceptedDevice, String>) {
    match device {
        Ok(device) => {
            ADOPTED.insert((context, device), |_, _| false);
            tracing::info!(number, "ompmem serves the runtime's {work}");
        }
        Err(why) => log_not_intercepted(&format!("device {number}: {why}")),
    }
}

/// Runs `allocate`, in which a runtime that [marks](crate::runtime::Description::marks_program_blocks) them allocates a
/// block for the program's data.
pub fn for_the_program<R>(allocate: impl FnOnce() -> R) -> R {
    let outer = IS_FOR_PROGRAM.replace(true);
    let _restore = process::Finally(|| IS_FOR_PROGRAM.set(outer));
    allocate()
}

/// Allocates for the runtime, and writes the block's address to `result`. `None` leaves that to the driver.
///
/// # Safety
/// `result` is NULL or room for an address.
#[inline]
pub unsafe fn alloc(device: InterceptedDevice, bytes: usize, result: *mut usize) -> Option<Result<()>> {
    let is_for_program = IS_FOR_PROGRAM.get() || !device.runtime.description.marks_program_blocks;
    // SAFETY: the caller's contract.
    let result = unsafe { result.as_mut() }?;
    Some(device.alloc(bytes, is_for_program)?.map(|address| *result = address))
}

/// Frees a block of whichever device has it. `None` leaves that to the driver.
///
/// # Safety
/// The runtime gives the block up.
#[inline]
pub unsafe fn free(address: usize, call_original: impl Fn() -> u32) -> Option<Result<()>> {
    let waits_for_context = IS_IN_REGION.get() && HAS_WAITED_FOR_CONTEXT.get();
    // SAFETY: the same contract.
    all().find_map(|device| unsafe { device.free(address, waits_for_context, &|| status::to_result(call_original())) })
}

pub fn empty_caches() {
    all().for_each(|device| device.cache().if_usable(CachingAllocator::release_all));
}

/// Whether `OMPMEM_MAPS` allows devices to be adopted. If not, that is logged.
pub fn are_wanted() -> bool {
    let are_wanted = config::serves_maps();
    if !are_wanted {
        log_not_intercepted("OMPMEM_MAPS is off");
    }
    are_wanted
}

/// Why devices or whole runtimes have not been adopted.
pub fn reasons_not_intercepted() -> impl Iterator<Item = &'static str> {
    REASONS.iter().map(String::as_str)
}

pub fn log_not_intercepted(why: &str) {
    REASONS.insert(why.into(), PartialEq::eq);
    log::start();
    tracing::info!(why, "the runtime's allocations and transfers are left to it");
}
