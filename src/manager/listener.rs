//! How the layers above attach themselves to the manager, which imports none of them.

use crate::error::{DriverError, Error};
use crate::runtime::Description;
use ompt::DataOp;
use once_cell::race::{OnceBox, OnceRef};
use std::fmt::Arguments;

/// Who has asked for an operation.
#[derive(Clone, Copy)]
pub enum Origin {
    Routine,
    /// A routine that allocates pinned memory.
    PinnedAlloc,
    /// A routine that copies between a device and memory that the host can read.
    HostCopy,
    /// The OpenMP runtime, with an intercepted call of the driver.
    Runtime(&'static Description),
}

/// A part of ompmem that observes every operation, as the profiler does. It runs on the caller's thread.
pub trait Listener: Sync {
    /// An offload device is used for the first time.
    fn device_initialised(&self, number: i32, name: &str);

    /// Must run `work` once. That does the operation, completes `op` with the address of an allocation, and returns
    /// whether it has succeeded. `host` is the host's number in `op`.
    fn operation(&self, origin: Origin, op: &mut DataOp, host: i32, work: &mut dyn FnMut(&mut DataOp) -> bool);

    /// Must run `work` once, in which the runtime does something for ompmem that the program has not asked of it.
    fn internal_work(&self, work: &mut dyn FnMut());

    /// The runtime is about to download `bytes`. `wait` waits for the kernels that come before that.
    fn before_download(&self, bytes: usize, wait: &dyn Fn() -> Result<(), DriverError>) -> Result<(), DriverError>;
}

/// Reports an invalid call from this address that is carried out. Returns false to leave the warning to the manager.
type MisuseHandler = fn(usize, Arguments, &Error) -> bool;

pub(super) static FIRST_CALL: OnceRef<fn()> = OnceRef::new();
pub(super) static MISUSE_HANDLER: OnceBox<MisuseHandler> = OnceBox::new();
static LISTENER: OnceBox<&dyn Listener> = OnceBox::new();

/// Has `start` called once the devices are known, before the first operation.
#[inline(always)]
pub fn on_first_call(start: &'static fn()) {
    FIRST_CALL.get_or_init(|| start);
}

pub fn on_tolerated_misuse(handler: MisuseHandler) {
    MISUSE_HANDLER.get_or_init(|| Box::new(handler));
}

/// There is room for one listener.
pub fn attach(listener: &'static dyn Listener) {
    LISTENER.get_or_init(|| {
        ompt::runtime::keep_active();
        Box::new(listener)
    });
}

#[inline]
pub(super) fn get() -> Option<&'static dyn Listener> {
    LISTENER.get().copied()
}

/// See [`Listener::internal_work`].
pub(super) fn internally<R>(work: impl Fn() -> R) -> R {
    let mut result = None;
    if let Some(listener) = get() {
        listener.internal_work(&mut || result = Some(work()));
    }
    result.unwrap_or_else(work)
}
