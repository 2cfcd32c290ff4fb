//! The driver's contexts in which we serve a runtime.

use crate::manager::Served;
use crate::{config, log};
use once_cell::race::OnceBox;

/// A list that only grows, so that a reader needs no lock.
struct Entry {
    context: usize,
    device: Served,
    next: OnceBox<Entry>,
}

static FIRST: OnceBox<Entry> = OnceBox::new();

fn entries() -> impl Iterator<Item = &'static Entry> {
    std::iter::successors(FIRST.get(), |entry| entry.next.get())
}

pub fn all() -> impl Iterator<Item = Served> {
    entries().map(|entry| entry.device)
}

/// The device whose context is the one that `current` gives. That is not asked if we serve none.
#[inline]
pub fn find(current: impl FnOnce() -> usize) -> Option<Served> {
    let context = FIRST.get().map(|_| current())?;
    entries().find(|entry| entry.context == context).map(|entry| entry.device)
}

/// Serves the runtime's device `number` in `context` from now on, or logs why not.
pub fn add(number: i32, context: usize, device: Result<Served, String>) {
    let device = match device {
        Ok(device) => device,
        Err(why) => return stand_aside(&format!("device {number}: {why}")),
    };
    let mut entry = Box::new(Entry { context, device, next: OnceBox::new() });
    while let Err(back) = entries().last().map_or(&FIRST, |last| &last.next).set(entry) {
        entry = back;
    }
    tracing::info!(number, "ompmem serves the runtime's allocations and transfers");
}

/// Empties every cache, and returns whether that gave a driver anything.
pub fn give_back() -> bool {
    all().filter(|device| device.give_back()).count() > 0
}

/// Whether `OMPMEM_MAPS` allows it. If not, that is logged.
pub fn is_wanted() -> bool {
    config::serves_maps() || (stand_aside("OMPMEM_MAPS is off"), false).1
}

pub fn stand_aside(why: &str) {
    log::start();
    tracing::info!(why, "the runtime's allocations and transfers are left to it");
}
