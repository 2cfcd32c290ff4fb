//! The adopted devices whose memory is the host's. No context tells them apart, so a hook finds one by its number.

use crate::intercept::driver::devices;
use crate::manager::{self, InterceptedDevice};
use crate::plugin::host;

/// Intercepts the allocations on the device that `adopt` gives, unless a setting forbids it.
pub fn add(number: i32, adopt: impl FnOnce() -> Result<InterceptedDevice, String>) {
    let device = manager::why_not_intercepted(host::BACKEND.name).map_or_else(adopt, |why| Err(why.into()));
    devices::add(number, context_of(number), "allocations", device);
}

pub fn find(number: i32) -> Option<InterceptedDevice> {
    devices::find(|| context_of(number))
}

/// What [`devices`] knows a host device by. No driver's context has such an address.
fn context_of(host_device: i32) -> usize {
    usize::MAX - host_device as usize
}
