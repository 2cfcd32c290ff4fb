//! Device numbers: those of the program's OpenMP runtime if it has one, and otherwise our own.

use super::discovery::{PluginStatus, discover};
use super::ownership::{Backing, Ownership};
use super::{Call, Device, default_device, matching, roster, startup, unreached};
use crate::config::{self, Offload};
use crate::error::{Error, Result};
use crate::host_runtime::{self, Dialect, tool};
use crate::log;
use crate::plugin::host::Host;
use process::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// `omp_initial_device`.
pub const HOST: i32 = -1;
/// `omp_invalid_device` in LLVM's header and in GCC's.
pub(super) const INVALID: [i32; 2] = [-2, -4];

/// Whether our own numbers must stay, even if a runtime is loaded later.
static OWN_NUMBERS_STAY: AtomicBool = AtomicBool::new(false);

/// The devices as of one [`host_runtime::epoch`]. Like them, it is never freed.
pub struct Roster {
    /// The offload devices. A runtime's are matched with plugins at their first use.
    slots: Vec<&'static Once<Device>>,
    host: &'static Device,
    pub plugins: Vec<PluginStatus>,
    pub(super) default_device: i32,
    /// That of the program's OpenMP runtime, if it numbers the devices.
    pub(super) dialect: Option<Dialect>,
    epoch: u32,
    successor: Once<Roster>,
}

#[cold]
pub(super) fn reentered() -> Error {
    Error::Misuse("a driver or a tool called ompmem while ompmem was looking for its devices".into())
}

pub fn device(number: i32) -> Result<&'static Device> {
    let roster = roster()?;
    match roster.known(number) {
        Some(device) => Ok(device),
        None if (0..roster.count()).contains(&number) => roster.matched(number).ok_or_else(reentered),
        None => roster.named_otherwise(number),
    }
}

fn runtime_decides() -> bool {
    host_runtime::is_present() && !config::get().standalone && !OWN_NUMBERS_STAY.load(Relaxed)
}

/// Whether the answer to `call` is the runtime's. It always is when the runtime itself asks.
pub(super) fn runtime_answers(call: Call) -> bool {
    host_runtime::notice(call.caller);
    runtime_decides() || host_runtime::is_own_call(call.caller)
}

/// Says that a device is being used, so that its number may no longer be given to a runtime.
pub fn keep_numbers() {
    if !runtime_decides() {
        OWN_NUMBERS_STAY.store(true, Relaxed);
    }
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

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

impl Roster {
    pub(super) fn new() -> Self {
        if runtime_decides() { Self::of_runtime(&[]) } else { Self::of_plugins() }
    }

    /// This one, or the successor that is up to date.
    #[inline(always)]
    pub(super) fn latest(mut self: &Self) -> Result<&Self> {
        while self.epoch != host_runtime::epoch() {
            self = self.successor.get_or_make(|| self.revised()).ok_or_else(reentered)?;
        }
        Ok(self)
    }

    /// The same, if it has been made.
    #[inline(always)]
    pub(super) fn latest_so_far(mut self: &Self) -> Option<&Self> {
        while self.epoch != host_runtime::epoch() {
            self = self.successor.get()?;
        }
        Some(self)
    }

    /// Device `number`, if it has its plugin.
    #[inline(always)]
    pub(super) fn known(&self, number: i32) -> Option<&'static Device> {
        match self.slots.get(number as usize) {
            Some(slot) => slot.get(),
            None => (number == HOST || number == self.count()).then_some(self.host),
        }
    }

    fn revised(&self) -> Self {
        if runtime_decides() {
            let same_runtime = self.host.ownership.runtime().map(std::ptr::from_ref)
                == host_runtime::offload().map(std::ptr::from_ref);
            return Self::of_runtime(if self.dialect.is_some() && same_runtime { &self.slots } else { &[] });
        }
        if !config::get().standalone {
            tracing::warn!(
                "an OpenMP runtime was loaded after ompmem's devices came into use; they keep their numbers"
            );
        }
        let (slots, plugins) = (self.slots.clone(), self.plugins.clone());
        Self { slots, plugins, epoch: host_runtime::epoch(), successor: Once::new(), ..*self }
    }

    fn of_plugins() -> Self {
        let (found, plugins) = discover();
        for PluginStatus { name, notes, .. } in plugins.iter().filter(|plugin| plugin.failed) {
            log::say(format_args!("ompmem: OMPMEM_PLUGINS names {name}, which cannot start: {}", notes.join("; ")));
        }
        // A runtime that a driver has loaded for its own use is not the program's.
        host_runtime::search();
        OWN_NUMBERS_STAY.fetch_or(host_runtime::is_present(), Relaxed);
        let devices: Vec<_> = (0..)
            .zip(found)
            .map(|(number, plugin)| {
                let ownership = Ownership::Ours(Backing::of(&*plugin));
                Device::new(number, Box::leak(plugin), ownership)
            })
            .collect();
        let default_device = default_device::initial(&devices);
        let host = leak(Device::new(devices.len() as i32, leak(Host::initial_device()), Ownership::Host(None)));
        let slots = devices.into_iter().map(|device| leak(Once::with(device))).collect();
        let epoch = host_runtime::epoch();
        Self { slots, host, plugins, default_device, dialect: None, epoch, successor: Once::new() }
    }

    /// `known` are the runtime's devices so far; it adds new ones after them.
    fn of_runtime(known: &[&'static Once<Device>]) -> Self {
        let (epoch, count) = host_runtime::epoch_and_device_count();
        tracing::info!(devices = count, "the OpenMP runtime numbers the devices");
        ompt::runtime::set_host_device(count);
        let slots = known.iter().copied().chain(std::iter::repeat_with(|| leak(Once::new()))).take(count as usize);
        let mut host = Device::new(count, leak(Host::initial_device()), Ownership::Host(host_runtime::offload()));
        // Its number changes when the runtime gains devices, and its allocations outlive that.
        host.key = HOST;
        let (slots, host) = (slots.collect(), leak(host));
        Self {
            slots,
            host,
            plugins: Vec::new(),
            default_device: 0,
            dialect: Some(host_runtime::dialect()),
            epoch,
            successor: Once::new(),
        }
    }

    /// `None` for a call that comes back here while the device is being matched.
    #[cold]
    fn matched(&self, number: i32) -> Option<&'static Device> {
        let slot = self.slots[number as usize];
        let Some(runtime) = self.host.ownership.runtime().filter(|_| slot.get().is_none()) else { return slot.get() };
        // If we serve the runtime's own calls, this gives the device its plugin.
        runtime.open_device(number);
        slot.get_or_make(|| matching::device(runtime, number))
    }

    /// The runtime's device `number`, which is the one from `make` unless it has been matched already.
    pub(super) fn fill_slot(&self, number: i32, make: impl FnOnce() -> Device) -> Option<&'static Device> {
        self.slots.get(number as usize)?.get_or_make(make)
    }

    /// The number of offload devices, which is also the host's number.
    #[inline]
    pub fn count(&self) -> i32 {
        self.slots.len() as i32
    }

    /// The offload devices, then the host.
    pub fn devices(&self) -> impl Iterator<Item = &'static Device> {
        (0..self.count()).filter_map(|number| self.matched(number)).chain([self.host])
    }

    /// The offload devices that have a plugin already.
    pub(super) fn matched_devices(&self) -> impl Iterator<Item = &'static Device> {
        self.slots.iter().filter_map(|slot| slot.get())
    }

    #[inline]
    pub fn host(&self) -> &'static Device {
        self.host
    }

    /// The device that a constant of the runtime stands for.
    #[cold]
    fn named_otherwise(&self, number: i32) -> Result<&'static Device> {
        let Some(dialect) = self.dialect else { return Err(self.missing(number)) };
        if dialect.host_device == Some(number) {
            return Ok(self.host);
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
            (config.offload == Offload::Disabled, "OMP_TARGET_OFFLOAD is disabled"),
            (self.dialect.is_some(), "the program's OpenMP runtime numbers them, unless OMPMEM_MODE is standalone"),
            (self.plugins.iter().any(|plugin| plugin.failed), "a plugin in OMPMEM_PLUGINS cannot start"),
            (config.available_devices.is_some(), "OMP_AVAILABLE_DEVICES is set"),
        ];
        Error::NoSuchDevice { device, count: self.count(), hint: hints.iter().find(|hint| hint.0).map(|hint| hint.1) }
    }
}
