//! From the number in a call to the device.

use super::ownership::Ownership;
use super::roster::{self, HOST, INVALID, Roster, reentered, runtime_decides};
use super::startup::{self, roster};
use super::{Call, ManagedDevice, unreached};
use crate::config::{self, OffloadPolicy};
use crate::error::{Error, Result};
use crate::host_runtime::{self, tool};
use crate::profiler;

pub fn device(number: i32) -> Result<&'static ManagedDevice> {
    let roster = roster()?;
    match roster.known(number) {
        Some(device) => Ok(device),
        None if (0..roster.count()).contains(&number) => roster.matched(number).ok_or_else(reentered),
        None => roster.named_otherwise(number),
    }
}

/// Whether the answer to `call` is the runtime's. It always is when the runtime itself asks.
pub(super) fn runtime_answers(call: Call) -> bool {
    host_runtime::notice(call.caller);
    runtime_decides() || host_runtime::is_own_call(call.caller)
}

/// The number of offload devices. libomp asks while it starts, so it is not called back from here.
pub fn device_count(call: Call) -> Result<i32> {
    if runtime_answers(call) {
        let count = host_runtime::device_count();
        if count == 0 && runtime_decides() && !host_runtime::is_any_runtimes_call(call.caller) {
            unreached::tell();
        }
        return Ok(count);
    }
    Ok(if tool::belongs_to_runtime() { startup::without_listeners() } else { roster() }?.count())
}

/// The number that the program knows the host by.
pub fn host_number(call: Call) -> Result<i32> {
    let count = device_count(call)?;
    Ok(host_runtime::dialect().host_device.filter(|_| runtime_decides()).unwrap_or(count))
}

impl ManagedDevice {
    /// Device `number`, fit for an operation and known to tools.
    #[inline(always)]
    pub(super) fn open(number: i32) -> Result<&'static Self> {
        Self::opened(number).map_or_else(|| Self::open_now(number), Ok)
    }

    /// The same, if it is so already.
    #[inline(always)]
    pub(super) fn opened(number: i32) -> Option<&'static Self> {
        startup::started()?.known(number).filter(|device| !device.is_lost() && device.announced.get().is_some())
    }

    #[cold]
    #[inline(never)]
    fn open_now(number: i32) -> Result<&'static Self> {
        let device = device(number)?;
        if device.is_lost() {
            return Err(Error::Forked { device: device.number });
        }
        if !device.ownership.is_on_heap() && !device.ownership.is_forwarded() {
            device.list_as_gpu();
            device.intercept_other_libraries();
        }
        device.announced.run(|| device.announce());
        Ok(device)
    }

    fn announce(&self) {
        roster::keep_numbers();
        let description = || format!("{};{}", self.plugin.info().vendor, self.plugin.info().name);
        if !self.is_host() {
            profiler::name_device(self.number, &self.plugin.info().name);
        }
        match self.ownership {
            Ownership::Host(_) if self.number == 0 && self.key == HOST => unreached::tell(),
            Ownership::Host(_) => {}
            Ownership::Ours(_) => ompt::runtime::own_device_initialize(self.number, &description()),
            Ownership::Shared(..) | Ownership::Forwarded(_) => {
                ompt::runtime::device_initialize(self.number, &description())
            }
        }
    }
}

impl Roster {
    /// The device that a constant of the runtime stands for.
    #[cold]
    fn named_otherwise(&self, number: i32) -> Result<&'static ManagedDevice> {
        let Some(dialect) = self.dialect else { return Err(self.missing(number)) };
        if dialect.host_device == Some(number) {
            return Ok(self.host());
        }
        let default = host_runtime::default_device().filter(|_| dialect.default_device == Some(number));
        default
            .map(|default| (default.get)())
            .filter(|&default| default != number)
            .map_or_else(|| Err(self.missing(number)), device)
    }

    #[cold]
    fn missing(&self, device: i32) -> Error {
        if self.dialect.map_or(INVALID.contains(&device), |dialect| dialect.invalid_device == Some(device)) {
            return Error::InvalidDevice { device };
        }
        let config = config::get();
        let hints = [
            (config.offload == OffloadPolicy::Disabled, "OMP_TARGET_OFFLOAD is disabled"),
            (self.dialect.is_some(), "the program's OpenMP runtime numbers them, unless OMPMEM_MODE is standalone"),
            (self.plugins.iter().any(|plugin| plugin.failed), "a plugin in OMPMEM_PLUGINS cannot start"),
            (config.available_devices.is_some(), "OMP_AVAILABLE_DEVICES is set"),
        ];
        Error::NoSuchDevice { device, count: self.count(), hint: hints.iter().find(|hint| hint.0).map(|hint| hint.1) }
    }
}
