//! How a contiguous copy from or to pageable memory is staged through pinned memory: by the driver or by us.
//!
//! The driver stages on one thread, and one of ours is no faster. So we do it only where helper threads pay. The limits
//! are those that `benches/directives.c` shows on an H100.

use super::cpu::{crew, threads};
use super::{Direction, STAGING_BYTES, Transfer, poll};
use crate::config;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A smaller download is not worth a helper, nor is an upload of less than twice that.
const HELPED_FROM: usize = 256 << 10;
/// An upload of this size is worth waking helpers for.
const WAKING_FROM: usize = 1 << 20;
/// An upload of this size gains even if each wait sleeps.
pub const LARGE_UPLOAD: usize = 8 << 20;
/// A copy of this size gains in any case, also where other ranks keep the CPUs and the bus busy.
const HUGE: usize = 128 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// The driver gets the pageable address.
    Driver,
    /// Through one pinned buffer, which helper threads pack or unpack: [`super::bounce`].
    Bounce,
    /// Through two pinned buffers for each thread: [`super::staged`].
    Lanes,
}

/// Counts a copy that is best done in lanes. Returns whether such copies add up to a [`HUGE`] one. Pinning the lanes'
/// buffers takes about 25 ms, which a program that maps less never gets back.
pub fn lanes_have_paid_off(bytes: usize) -> bool {
    static COPIED: AtomicUsize = AtomicUsize::new(0);
    COPIED.load(Relaxed) >= HUGE || COPIED.fetch_add(bytes, Relaxed).saturating_add(bytes) >= HUGE
}

#[inline]
pub fn way(transfer: &Transfer) -> Way {
    let (bytes, is_upload) = (transfer.extent.bytes(), transfer.direction == Direction::Upload);
    let helped_from = if is_upload { 2 * HELPED_FROM } else { HELPED_FROM };
    match bytes {
        _ if bytes < helped_from || (bytes < HUGE && config::get().is_packed_with_ranks) => Way::Driver,
        _ if threads::budget() < 2 => Way::Driver,
        HUGE.. => Way::Lanes,
        LARGE_UPLOAD.. if is_upload => Way::Lanes,
        _ if !poll::is_allowed() => Way::Driver,
        _ if bytes > STAGING_BYTES => Way::Lanes,
        _ if crew::is_in_demand() || (is_upload && bytes >= WAKING_FROM) => Way::Bounce,
        _ => Way::Driver,
    }
}
