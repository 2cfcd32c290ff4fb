//! `default-device-var`.

use super::roster::{INVALID, runtime_answers};
use super::{Call, Device, roster};
use crate::config::traits::{DefaultDevice, Trait};
use crate::config::{self, Offload};
use crate::error::Result;
use crate::host_runtime;
use crate::log;
use crate::plugin::Plugin;
use crate::plugin::host::Host;
use std::cell::Cell;

thread_local! {
    static CHOSEN: Cell<Option<i32>> = const { Cell::new(None) };
}

fn default_of_runtime(call: Call) -> Option<host_runtime::DefaultDevice> {
    runtime_answers(call).then(host_runtime::default_device).flatten()
}

/// The caller's `default-device-var`: its task's under a runtime, and otherwise its thread's.
pub fn default_device(call: Call) -> Result<i32> {
    let chosen = default_of_runtime(call).map(|default| (default.get)()).or(CHOSEN.get());
    chosen.map_or_else(|| Ok(roster()?.default_device), Ok)
}

/// Any number is taken; it is checked when it is used.
pub fn set_default_device(call: Call, number: i32) {
    match default_of_runtime(call) {
        Some(default) => (default.set)(number),
        None => CHOSEN.set(Some(number)),
    }
}

/// What `OMP_DEFAULT_DEVICE` makes of the offload devices.
pub(super) fn initial(devices: &[Device]) -> i32 {
    let config = config::get();
    let host = Host::initial_device();
    let has = |device: usize, name, value: &str| match devices.get(device) {
        Some(device) => device.plugin.info().has(name, value),
        None if name == Trait::Kind => ["host", "cpu", "any"].iter().any(|kind| kind.eq_ignore_ascii_case(value)),
        None => host.info().has(name, value),
    };
    let unset = if devices.is_empty() && config.offload == Offload::Mandatory { INVALID[0] } else { 0 };
    let chosen = config.default_device.iter().find_map(|item| match item {
        DefaultDevice::Number(number) => Some(*number).filter(|&number| number as usize <= devices.len()),
        DefaultDevice::Initial => Some(devices.len() as i32),
        DefaultDevice::Invalid => Some(INVALID[0]),
        DefaultDevice::Default => Some(unset),
        DefaultDevice::First(selector) => selector.pick(devices.len() + 1, &has).first().map(|&index| index as i32),
    });
    let chosen = chosen.or_else(|| crate::profiler::device_by_rank(devices.len()));
    chosen.or(config.default_device.is_empty().then_some(unset)).unwrap_or_else(|| {
        log::say(format_args!("ompmem: OMP_DEFAULT_DEVICE matches no device, so the default is omp_invalid_device"));
        INVALID[0]
    })
}
