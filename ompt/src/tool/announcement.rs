//! A tool must not get a device's operations before `device_initialize` has returned for it.
//!
//! The device manager makes other threads wait for that, but not for ever, because the callback may be waiting for one
//! of them. The operations of a thread that has given up are not reported to the tool.

use crate::{DataOp, subscribers};
use process::Finally;
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// How many calls of [`during`] are under way.
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

thread_local!(static IS_ANNOUNCING: Cell<bool> = const { Cell::new(false) });

/// Runs `announce`, which calls the tool's `device_initialize`. What its callbacks do on this thread is reported.
pub(crate) fn during(announce: impl FnOnce()) {
    let outer = IS_ANNOUNCING.replace(true);
    UNDER_WAY.fetch_add(1, SeqCst);
    let _end = Finally(|| {
        UNDER_WAY.fetch_sub(1, SeqCst);
        IS_ANNOUNCING.set(outer);
    });
    announce();
}

/// Whether `op` names a device that another thread has yet to announce.
#[inline]
pub(super) fn comes_too_early(op: &DataOp) -> bool {
    #[cold]
    fn names_new_device(op: &DataOp) -> bool {
        let named = [op.source.device, op.destination.device];
        subscribers::devices().iter().any(|device| named.contains(&device.number) && !device.is_announced.load(SeqCst))
    }
    UNDER_WAY.load(SeqCst) > 0 && !IS_ANNOUNCING.get() && names_new_device(op)
}
