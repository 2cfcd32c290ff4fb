//! The devices on which we serve a runtime, each by its context under CUDA and its pool of memory under HSA.

use crate::error::{DriverError, Result};
use crate::manager::{Contents, InterceptedDevice};
use crate::{config, log};
use once_cell::race::OnceBox;
use process::Lock;
use std::cell::Cell;

/// A GPU that libomptarget has started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Started {
    Cuda { context: usize },
    Hsa { ordinal: usize },
}

/// Those since [`take_started`], in their order.
static STARTED: Lock<Vec<Started>> = Lock::new(Vec::new());

pub fn note(gpu: Started) {
    STARTED.with(|started| {
        if !started.contains(&gpu) {
            started.push(gpu);
        }
    });
}

pub fn take_started() -> Vec<Started> {
    STARTED.with(std::mem::take)
}

/// A list that only grows, so that a reader needs no lock.
struct Entry {
    context: usize,
    device: InterceptedDevice,
    next: OnceBox<Entry>,
}

static FIRST: OnceBox<Entry> = OnceBox::new();

fn entries() -> impl Iterator<Item = &'static Entry> {
    std::iter::successors(FIRST.get(), |entry| entry.next.get())
}

pub fn all() -> impl Iterator<Item = InterceptedDevice> {
    entries().map(|entry| entry.device)
}

/// The device whose context is the one that `current` gives. That is not asked if we serve none.
#[inline]
pub fn find(current: impl FnOnce() -> usize) -> Option<InterceptedDevice> {
    let context = FIRST.get().map(|_| current())?;
    entries().find(|entry| entry.context == context).map(|entry| entry.device)
}

/// Serves that `work` of the runtime's device `number` in `context` from now on, or logs why not.
pub fn add(number: i32, context: usize, work: &str, device: Result<InterceptedDevice, String>) {
    let device = match device {
        Ok(device) => device,
        Err(why) => return stand_aside(&format!("device {number}: {why}")),
    };
    let mut entry = Box::new(Entry { context, device, next: OnceBox::new() });
    while let Err(back) = entries().last().map_or(&FIRST, |last| &last.next).set(entry) {
        entry = back;
    }
    tracing::info!(number, "ompmem serves the runtime's {work}");
}

/// The result of a driver's call that a runtime has made.
pub fn outcome(status: u32) -> Result<(), DriverError> {
    match status {
        0 => Ok(()),
        _ => Err(DriverError::Call { call: "the runtime's call", code: status.into(), name: String::new() }),
    }
}

/// Frees a block of whichever device has it. `None` leaves that to the driver.
///
/// # Safety
/// The runtime gives the block up.
#[inline]
pub unsafe fn free(address: usize, call_original: impl Fn() -> u32) -> Option<Result<()>> {
    // SAFETY: the same contract.
    all().find_map(|device| unsafe { device.free(address, &|| outcome(call_original())) })
}

/// Empties every cache.
pub fn give_back() {
    all().for_each(InterceptedDevice::give_back);
}

thread_local! {
    static IS_FOR_PROGRAM: Cell<bool> = const { Cell::new(false) };
}

/// Runs `allocate`, in which libgomp's plugin allocates for the program. Its other blocks are stacks and arguments.
pub fn for_the_program<R>(allocate: impl FnOnce() -> R) -> R {
    let outer = IS_FOR_PROGRAM.replace(true);
    let _restore = process::Finally(|| IS_FOR_PROGRAM.set(outer));
    allocate()
}

/// What the block is for that the runtime asks of the driver now. libomptarget does not tell its own apart.
#[inline]
pub fn contents(device: InterceptedDevice) -> Contents {
    if IS_FOR_PROGRAM.get() || device.is_llvms() { Contents::ProgramData } else { Contents::RuntimeData }
}

/// Whether `OMPMEM_MAPS` allows it. If not, that is logged.
pub fn is_wanted() -> bool {
    config::serves_maps() || (stand_aside("OMPMEM_MAPS is off"), false).1
}

pub fn stand_aside(why: &str) {
    log::start();
    tracing::info!(why, "the runtime's allocations and transfers are left to it");
}
