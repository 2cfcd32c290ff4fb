//! The one word that an operation reads to learn whether anyone listens.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Set while there is a C tool, ours or another runtime's.
const TOOL: usize = 1;
/// Set for a listener that the device manager tells by itself.
const OTHER: usize = 2;
/// The rest of the word counts subscribers.
const SUBSCRIBER: usize = 4;

static LISTENERS: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub(crate) fn any() -> bool {
    LISTENERS.load(Relaxed) != 0
}

#[inline]
pub(crate) fn any_subscriber() -> bool {
    LISTENERS.load(Relaxed) >= SUBSCRIBER
}

pub(crate) fn add_subscriber() {
    LISTENERS.fetch_add(SUBSCRIBER, Relaxed);
}

pub(crate) fn remove_subscriber() {
    LISTENERS.fetch_sub(SUBSCRIBER, Relaxed);
}

pub(crate) fn add_other() {
    LISTENERS.fetch_or(OTHER, Relaxed);
}

pub(crate) fn add_tool() {
    LISTENERS.fetch_or(TOOL, Relaxed);
}

pub(crate) fn remove_tool() {
    LISTENERS.fetch_and(!TOOL, Relaxed);
}
