//! Device numbers.

use super::Device;
use super::discovery::{PluginStatus, discover};
use crate::config::traits::DefaultDevice;
use crate::config::{self, Offload};
use crate::error::{Error, Result};
use crate::log;
use crate::plugin::host::Host;
use crate::sync::Once;
use std::cell::Cell;

/// `omp_initial_device`.
pub const HOST: i32 = -1;
/// `omp_invalid_device` in LLVM's header and in GCC's.
const INVALID: [i32; 2] = [-2, -4];

pub struct Roster {
    /// The offload devices, then the host.
    devices: Vec<Device>,
    pub plugins: Vec<PluginStatus>,
    default_device: i32,
}

/// The devices. The first call finds them and starts the tool, and other threads wait for both.
#[inline]
pub fn roster() -> Result<&'static Roster> {
    static ROSTER: Once<Roster> = Once::new();
    static TOOL: Once<()> = Once::new();
    let roster = ROSTER
        .get_or_make(Roster::new)
        .ok_or_else(|| Error::Misuse("a driver called ompmem while ompmem was looking for its devices".into()))?;
    // A tool's initializer may call routines, so it runs only now that they work.
    TOOL.get_or_make(|| {
        crate::profiler::start(roster.count());
        ompt::runtime::start(ompt::runtime::Options { host_device: roster.count(), strict: config::get().strict_ompt });
    });
    Ok(roster)
}

#[inline(always)]
pub fn device(number: i32) -> Result<&'static Device> {
    let roster = roster()?;
    match roster.devices.get(number as usize) {
        Some(device) => Ok(device),
        None if number == HOST => Ok(roster.host()),
        None => Err(roster.missing(number)),
    }
}

thread_local! {
    static CHOSEN: Cell<Option<i32>> = const { Cell::new(None) };
}

/// This thread's `default-device-var`.
pub fn default_device() -> Result<i32> {
    CHOSEN.get().map_or_else(|| Ok(roster()?.default_device), Ok)
}

/// Any number is taken; it is checked when it is used.
pub fn set_default_device(number: i32) {
    CHOSEN.set(Some(number));
}

impl Roster {
    fn new() -> Self {
        log::start();
        for problem in &config::get().problems {
            log::say(format_args!("ompmem: {problem}"));
        }
        let (found, plugins) = discover();
        for PluginStatus { name, notes, .. } in plugins.iter().filter(|plugin| plugin.failed) {
            log::say(format_args!("ompmem: OMPMEM_PLUGINS names {name}, which cannot start: {}", notes.join("; ")));
        }
        let mut devices: Vec<_> = (0..).zip(found).map(|(number, plugin)| Device::new(number, plugin, false)).collect();
        let default_device = initial_default(&devices);
        devices.push(Device::new(devices.len() as i32, Box::new(Host::initial_device()), true));
        for Device { number, plugin, .. } in &devices {
            tracing::info!(number, plugin = plugin.info().plugin, name = plugin.info().name, "device");
        }
        Self { devices, plugins, default_device }
    }

    /// The number of offload devices, which is also the host's number.
    #[inline]
    pub fn count(&self) -> i32 {
        self.devices.len() as i32 - 1
    }

    /// The offload devices, then the host.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    #[inline]
    pub fn host(&self) -> &Device {
        &self.devices[self.devices.len() - 1]
    }

    #[cold]
    fn missing(&self, device: i32) -> Error {
        if INVALID.contains(&device) {
            return Error::InvalidDevice { device };
        }
        let config = config::get();
        let hints = [
            (config.offload == Offload::Disabled, "OMP_TARGET_OFFLOAD is disabled"),
            (self.plugins.iter().any(|plugin| plugin.failed), "a plugin in OMPMEM_PLUGINS cannot start"),
            (config.available_devices.is_some(), "OMP_AVAILABLE_DEVICES is set"),
        ];
        Error::NoSuchDevice { device, count: self.count(), hint: hints.iter().find(|hint| hint.0).map(|hint| hint.1) }
    }
}

/// What `OMP_DEFAULT_DEVICE` makes of the offload devices.
fn initial_default(devices: &[Device]) -> i32 {
    use crate::config::traits::Trait;
    use crate::plugin::Plugin;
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
