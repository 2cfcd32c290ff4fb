//! Which runtime has the C tool, and the form in which operations are reported to it.

use crate::abi::{GetCallback, StartToolResult};
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};

/// How operations are reported to a C tool.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The host's device number, which is also the number of offload devices.
    pub host_device: i32,
    /// Use OpenMP 6.0's form for transfers and deletes, and not the one that today's tools expect.
    pub strict: bool,
}

impl Options {
    #[inline]
    pub(super) fn is_host(self, device: i32) -> bool {
        device == self.host_device || device == -1
    }
}

static CLAIMED: AtomicBool = AtomicBool::new(false);
static HOST_DEVICE: AtomicI32 = AtomicI32::new(0);
static HOST_IS_MINUS_ONE: AtomicBool = AtomicBool::new(false);
static STRICT: AtomicBool = AtomicBool::new(false);

/// The tool that we started, from its initializer's success until its finalization begins.
pub(super) static OWN: AtomicPtr<StartToolResult> = AtomicPtr::new(ptr::null_mut());
/// The [`GetCallback`] of another runtime that has a tool, until the process ends.
pub(super) static FOREIGN: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// Takes the options, if this is the first call.
pub(super) fn claim(options: Options) -> bool {
    let first = !CLAIMED.swap(true, SeqCst);
    if first {
        set_host_device(options.host_device);
        STRICT.store(options.strict, Relaxed);
    }
    first
}

pub(super) fn options() -> Options {
    Options { host_device: HOST_DEVICE.load(Relaxed), strict: STRICT.load(Relaxed) }
}

/// Corrects [`Options::host_device`], where it was not yet known at [`attach`](crate::runtime::attach).
pub fn set_host_device(host_device: i32) {
    HOST_DEVICE.store(host_device, Relaxed);
}

/// Makes the C tool's events call the host -1, as those of the runtime that has the tool do.
pub fn number_host_minus_one() {
    HOST_IS_MINUS_ONE.store(true, Relaxed);
}

/// The number by which the tool knows `device`.
#[inline]
pub(super) fn known_as(device: i32, options: Options) -> i32 {
    if device == options.host_device && HOST_IS_MINUS_ONE.load(Relaxed) { -1 } else { device }
}

#[inline]
pub(super) fn own_is_active() -> bool {
    !OWN.load(SeqCst).is_null()
}

#[inline]
pub(super) fn foreign() -> Option<GetCallback> {
    // SAFETY: it is NULL or what `attach` stored.
    unsafe { std::mem::transmute(FOREIGN.load(SeqCst)) }
}

/// Whether a C tool is among the listeners.
#[inline]
pub fn has_tool() -> bool {
    own_is_active() || foreign().is_some()
}
