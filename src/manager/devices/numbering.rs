//! Turns the number in a call into a device.

use super::device::ManagedDevice;
use super::device_list::{DeviceList, HOST, INVALID, keep_numbers, reentered, runtime_decides};
use super::ownership::Ownership;
use super::startup::{self, device_list};
use super::unused_gpu_hint;
use crate::config::{self, OffloadPolicy};
use crate::error::{Error, Result};
use crate::manager::{Call, listener};
use crate::runtime::{self, OffloadRuntime, tool};

/// The device with this number. Unlike [`ManagedDevice::open`], it does not count as a use.
pub fn device(number: i32) -> Result<&'static ManagedDevice> {
    let devices = device_list()?;
    match devices.known(number) {
        Some(device) => Ok(device),
        None if (0..devices.count()).contains(&number) => devices.matched(number).ok_or_else(reentered),
        None => devices.named_by_constant(number),
    }
}

/// Whether the answer to `call` is the runtime's. It always is when the runtime itself asks.
pub fn runtime_answers(call: Call) -> bool {
    runtime::search_if_new_caller(call.caller);
    runtime_decides() || runtime::is_call_from_offload_runtime(call.caller)
}

/// The number of offload devices, which is also the host's number. libomp asks while it starts, so it is not called
/// back from here.
pub fn device_count(call: Call) -> Result<i32> {
    if runtime_answers(call) {
        let count = runtime::device_count();
        if count == 0 && runtime_decides() && !runtime::is_call_from_any_runtime(call.caller) {
            unused_gpu_hint::print();
        }
        return Ok(count);
    }
    Ok(if tool::belongs_to_runtime() { startup::device_list_without_tools() } else { device_list() }?.count())
}

impl ManagedDevice {
    /// Device `number`, ready for an operation and reported to tools.
    #[inline(always)]
    pub fn open(number: i32) -> Result<&'static Self> {
        Self::opened(number).map_or_else(|| Self::open_now(number), Ok)
    }

    /// The same, if it has been opened before.
    #[inline(always)]
    pub fn opened(number: i32) -> Option<&'static Self> {
        startup::started()?
            .known(number)
            .filter(|device| !device.is_lost_to_fork() && device.initialised.get().is_some())
    }

    #[cold]
    #[inline(never)]
    fn open_now(number: i32) -> Result<&'static Self> {
        let device = device(number)?;
        if device.is_lost_to_fork() {
            return Err(Error::Forked { device: device.number });
        }
        if !device.ownership.is_forwarded() {
            device.cache.start();
        }
        device.initialised.run(|| device.initialise());
        Ok(device)
    }

    /// Reports its first use.
    fn initialise(&self) {
        keep_numbers();
        let description = || format!("{};{}", self.plugin.info().vendor, self.plugin.info().name);
        if let Some(listener) = listener::get().filter(|_| !self.is_host()) {
            listener.device_initialised(self.number, &self.plugin.info().name);
        }
        match self.ownership {
            Ownership::Host(_) if self.number == 0 && self.key == HOST => unused_gpu_hint::print(),
            Ownership::Host(_) => {}
            Ownership::Ours(_) => {
                let announces_its_own = |runtime: &OffloadRuntime| {
                    runtime.reports_to_tool() && runtime.device_count().is_some_and(|count| count > 0)
                };
                if runtime::llvm_offload().is_some_and(announces_its_own) {
                    ompt::runtime::note_numbers_collide();
                }
                ompt::runtime::own_device_initialize(self.number, &description())
            }
            Ownership::Shared(..) | Ownership::Forwarded(_) => {
                ompt::runtime::device_initialize(self.number, &description())
            }
        }
    }
}

impl DeviceList {
    /// The device that a constant of the runtime stands for.
    #[cold]
    fn named_by_constant(&self, number: i32) -> Result<&'static ManagedDevice> {
        let default = runtime::is_default_device_constant(number).then(|| self.default_for_routines());
        default.filter(|&default| default != number).map_or_else(|| Err(self.missing(number)), device)
    }

    #[cold]
    fn missing(&self, device: i32) -> Error {
        if self.description.map_or(INVALID.contains(&device), |description| description.invalid_device == Some(device))
        {
            return Error::InvalidDevice { device };
        }
        let config = config::get();
        let hints = [
            (config.offload == OffloadPolicy::Disabled, "OMP_TARGET_OFFLOAD is disabled"),
            (self.description.is_some(), "the program's OpenMP runtime numbers them, unless OMPMEM_MODE is standalone"),
            (self.plugins.iter().any(|plugin| plugin.failed), "a plugin in OMPMEM_PLUGINS cannot start"),
            (config.available_devices.is_some(), "OMP_AVAILABLE_DEVICES is set"),
        ];
        Error::NoSuchDevice { device, count: self.count(), hint: hints.iter().find(|hint| hint.0).map(|hint| hint.1) }
    }
}
