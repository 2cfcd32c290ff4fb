//! The runtimes that have been found in the process, and which of them answers each question.

use super::host::{LIBGOMP, LIBOMP, libgomp_in_use};
use super::role::Role;
use super::uids::Uids;
use super::{DefaultDevice, Description, OffloadRuntime};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32};

pub(super) static LIBOMPTARGET: Role<OffloadRuntime> = Role::new();
/// libgomp, or another vendor's library with the standard routines.
pub(super) static OTHER_OFFLOAD: Role<OffloadRuntime> = Role::new();
/// The one of those two whose devices have come into use, and so keep their numbers.
static IN_USE: Role<OffloadRuntime> = Role::new();

pub(super) static EPOCH: AtomicU32 = AtomicU32::new(0);

/// Changes whenever a runtime appears or its number of devices changes.
#[inline]
pub fn epoch() -> u32 {
    EPOCH.load(Acquire)
}

/// Whether the program has an OpenMP runtime, as of the last search.
pub fn is_present() -> bool {
    LIBOMP.get().is_some() || LIBGOMP.get().is_some() || offload().is_some()
}

/// The runtime that runs the program's target regions. libomp alone runs them on the host.
pub fn offload() -> Option<&'static OffloadRuntime> {
    IN_USE.get().or_else(|| LIBOMPTARGET.get()).or_else(|| OTHER_OFFLOAD.get())
}

/// libomptarget's device routines.
pub fn llvm_offload() -> Option<&'static OffloadRuntime> {
    LIBOMPTARGET.get()
}

/// libgomp's device routines, or another vendor's.
pub fn gcc_or_vendor_offload() -> Option<&'static OffloadRuntime> {
    OTHER_OFFLOAD.get()
}

/// Notes that a device of `runtime` is in use, so that a runtime that is loaded later does not take its number.
pub fn keep_numbers(runtime: &'static OffloadRuntime) {
    IN_USE.give(runtime);
}

/// How the program's runtime behaves. libomp alone counts as libomptarget.
pub fn description() -> Description {
    offload().map_or(Description::LIBOMPTARGET, |runtime| runtime.description)
}

/// Whether `number` is the runtime's `omp_default_device`.
pub fn is_default_device_constant(number: i32) -> bool {
    offload().is_some_and(|runtime| runtime.description.default_device == Some(number))
}

/// libomp's routines for UIDs, if it has them and no runtime has the devices.
pub fn host_runtime_uids() -> Option<Uids> {
    Uids::load(&LIBOMP.get().filter(|_| offload().is_none())?.library)
}

/// Whether `caller` is in libomptarget, which asks the exported routines about its own devices.
pub fn is_call_from_offload_runtime(caller: usize) -> bool {
    LIBOMPTARGET.get().is_some_and(|runtime| runtime.library.holds(caller))
}

/// The same, or in libomp, which asks while it starts a tool.
pub fn is_call_from_any_runtime(caller: usize) -> bool {
    is_call_from_offload_runtime(caller) || LIBOMP.get().is_some_and(|runtime| runtime.library.holds(caller))
}

impl OffloadRuntime {
    /// Whether ompmem's standard routines use its device numbers.
    pub fn is_followed(&self) -> bool {
        self.description.is_supported && offload().is_some_and(|followed| std::ptr::eq(followed, self))
    }
}

/// The runtime's number of offload devices, which is also its number for the host. Once it has shut down, that is the
/// last number it gave.
pub fn device_count() -> i32 {
    static LAST: AtomicI32 = AtomicI32::new(0);
    let Some(count) = offload().and_then(OffloadRuntime::device_count) else { return LAST.load(Relaxed) };
    if LAST.load(Acquire) != count {
        EPOCH.fetch_add(1, AcqRel);
        LAST.store(count, Release);
    }
    count
}

/// The number of devices, and an epoch that will change if it does.
pub fn epoch_and_device_count() -> (u32, i32) {
    // The first answer may itself begin an epoch.
    device_count();
    (epoch(), device_count())
}

/// The routines for `default-device-var` that the program's directives follow.
pub fn default_device() -> Option<DefaultDevice> {
    let of_libgomp = LIBOMPTARGET.get().is_none().then(libgomp_in_use).flatten().map(|host| host.default_device);
    of_libgomp.or_else(|| Some(LIBOMP.get()?.default_device)).or_else(|| DefaultDevice::load(&offload()?.library))
}
