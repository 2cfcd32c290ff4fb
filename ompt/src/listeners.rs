//! The one word that an operation reads to learn whether anyone listens.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Set while there is a C tool, ours or another runtime's.
const TOOL: usize = 1;
/// Set for a listener that the device manager calls by itself, such as the profiler.
const OTHER: usize = 2;
/// The rest of the word counts subscribers.
const SUBSCRIBER: usize = 4;

static LISTENERS: AtomicUsize = AtomicUsize::new(0);

/// Whether anyone listens. While it is false, [`begin`](crate::runtime::begin) and
/// [`instant`](crate::runtime::instant) need not be called.
#[inline]
pub fn active() -> bool {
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

/// Makes [`active`] true for good, for a listener that the caller notifies by itself.
pub fn keep_active() {
    LISTENERS.fetch_or(OTHER, Relaxed);
}

pub(crate) fn add_tool() {
    LISTENERS.fetch_or(TOOL, Relaxed);
}

pub(crate) fn remove_tool() {
    LISTENERS.fetch_and(!TOOL, Relaxed);
}
