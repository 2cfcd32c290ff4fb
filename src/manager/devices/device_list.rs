//! The list of devices by number: those of the program's OpenMP runtime if it has one, and otherwise our own.

use super::device::ManagedDevice;
use super::discovery::{PluginStatus, discover};
use super::matching;
use super::ownership::{Backing, Ownership};
use crate::config::traits::{DefaultDevice, Trait};
use crate::config::{self, OffloadPolicy};
use crate::error::{Error, Result};
use crate::log;
use crate::plugin::Plugin;
use crate::plugin::host::Host;
use crate::runtime::{self, Description, OffloadRuntime};
use process::{Once, rank};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// `omp_initial_device`.
pub const HOST: i32 = -1;
/// `omp_invalid_device` in LLVM's header and in GCC's.
pub const INVALID: [i32; 2] = [-2, -4];

/// Whether our own numbers must stay, even if a runtime is loaded later.
static OWN_NUMBERS_STAY: AtomicBool = AtomicBool::new(false);

/// The devices as of one [`runtime::epoch`]. Like them, it is never freed.
pub struct DeviceList {
    /// The offload devices. A runtime's are matched with plugins at their first use.
    slots: Vec<&'static Once<ManagedDevice>>,
    host: &'static ManagedDevice,
    pub plugins: Vec<PluginStatus>,
    pub default_device: i32,
    /// That of the program's OpenMP runtime, if it numbers the devices.
    pub description: Option<Description>,
    epoch: u32,
    /// The list of the next epoch.
    successor: Once<DeviceList>,
}

#[cold]
pub fn reentered() -> Error {
    Error::Misuse("a driver or a tool called ompmem while ompmem was looking for its devices".into())
}

/// Whether the program's OpenMP runtime numbers the devices, which is drop-in mode.
pub fn runtime_decides() -> bool {
    runtime::is_present() && !config::get().standalone && !OWN_NUMBERS_STAY.load(Relaxed)
}

/// Whether a runtime with device routines has come too late to number the devices.
#[inline]
pub fn ignores_a_runtime() -> bool {
    OWN_NUMBERS_STAY.load(Relaxed) && runtime::offload().is_some() && !config::get().standalone
}

/// Whether the standard routines are for the callers of `runtime`: it numbers the devices, or the user wants ours.
pub fn follows(runtime: &OffloadRuntime) -> bool {
    config::get().standalone || runtime_decides() && runtime.is_followed()
}

/// Notes that a device is in use, so that its number may no longer be given to a runtime.
pub fn keep_numbers() {
    if !runtime_decides() {
        OWN_NUMBERS_STAY.store(true, Relaxed);
    }
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn new_host(number: i32, key: i32, runtime: Option<&'static OffloadRuntime>) -> &'static ManagedDevice {
    let host = leak(ManagedDevice::with(number, key, leak(Host::initial_device()), Ownership::Host(runtime), None));
    // Now, because this allocates, and the heap may be full at the host's first use.
    host.cache.start();
    host
}

impl DeviceList {
    pub fn new() -> Self {
        if runtime_decides() { Self::of_runtime(&[]) } else { Self::of_plugins() }
    }

    /// This one, or the successor that is up to date.
    #[inline(always)]
    pub fn latest(mut self: &Self) -> Result<&Self> {
        while self.epoch != runtime::epoch() {
            self = self.successor.get_or_make(|| self.revised()).ok_or_else(reentered)?;
        }
        Ok(self)
    }

    /// The same, if it has been made.
    #[inline(always)]
    pub fn latest_so_far(mut self: &Self) -> Option<&Self> {
        while self.epoch != runtime::epoch() {
            self = self.successor.get()?;
        }
        Some(self)
    }

    /// Device `number`, if it has its plugin.
    #[inline(always)]
    pub fn known(&self, number: i32) -> Option<&'static ManagedDevice> {
        match self.slots.get(number as usize) {
            Some(slot) => slot.get(),
            None => (number == HOST || number == self.count()).then_some(self.host),
        }
    }

    fn revised(&self) -> Self {
        if runtime_decides() {
            let same_runtime =
                self.host.ownership.runtime().map(std::ptr::from_ref) == runtime::offload().map(std::ptr::from_ref);
            return Self::of_runtime(if self.description.is_some() && same_runtime { &self.slots } else { &[] });
        }
        if !config::get().standalone {
            tracing::warn!(
                "an OpenMP runtime was loaded after ompmem's devices came into use; they keep their numbers"
            );
        }
        let (slots, plugins) = (self.slots.clone(), self.plugins.clone());
        Self { slots, plugins, epoch: runtime::epoch(), successor: Once::new(), ..*self }
    }

    fn of_plugins() -> Self {
        let (found, plugins) = discover();
        for PluginStatus { name, notes, .. } in plugins.iter().filter(|plugin| plugin.failed) {
            log::say(format_args!("ompmem: OMPMEM_PLUGINS names {name}, which cannot start: {}", notes.join("; ")));
        }
        // A runtime that a driver has loaded for its own use is not the program's.
        runtime::search();
        OWN_NUMBERS_STAY.fetch_or(runtime::is_present(), Relaxed);
        let devices: Vec<_> = (0..)
            .zip(found)
            .map(|(number, plugin)| {
                let ownership = Ownership::Ours(Backing::of(&*plugin));
                ManagedDevice::new(number, Box::leak(plugin), ownership)
            })
            .collect();
        let default_device = initial_default(&devices);
        let host = new_host(devices.len() as i32, devices.len() as i32, None);
        let slots = devices.into_iter().map(|device| leak(Once::with(device))).collect();
        let epoch = runtime::epoch();
        Self { slots, host, plugins, default_device, description: None, epoch, successor: Once::new() }
    }

    /// `known` are the runtime's devices so far; it adds new ones after them.
    fn of_runtime(known: &[&'static Once<ManagedDevice>]) -> Self {
        let (epoch, count) = runtime::epoch_and_device_count();
        tracing::info!(devices = count, "the OpenMP runtime numbers the devices");
        ompt::runtime::set_host_device(count);
        let slots = known.iter().copied().chain(std::iter::repeat_with(|| leak(Once::new()))).take(count as usize);
        let host = new_host(count, HOST, runtime::offload());
        let (slots, description) = (slots.collect(), Some(runtime::description()));
        Self { slots, host, plugins: Vec::new(), default_device: 0, description, epoch, successor: Once::new() }
    }

    /// Device `number`, matched with a plugin now if it has none. `None` for a call that comes back
    /// here while the device is being matched.
    #[cold]
    pub fn matched(&self, number: i32) -> Option<&'static ManagedDevice> {
        let slot = self.slots[number as usize];
        let Some(runtime) = self.host.ownership.runtime().filter(|_| slot.get().is_none()) else { return slot.get() };
        // If the runtime's calls of the driver are intercepted, this gives the device its plugin.
        runtime.open_device(number);
        slot.get_or_make(|| matching::device(runtime, number))
    }

    /// The runtime's device `number`, which is the one from `make` unless it has been matched already.
    pub fn fill_slot(&self, number: i32, make: impl FnOnce() -> ManagedDevice) -> Option<&'static ManagedDevice> {
        self.slots.get(number as usize)?.get_or_make(make)
    }

    /// The number of offload devices, which is also the host's number.
    #[inline]
    pub fn count(&self) -> i32 {
        self.slots.len() as i32
    }

    /// The offload devices, then the host.
    pub fn devices(&self) -> impl Iterator<Item = &'static ManagedDevice> {
        (0..self.count()).filter_map(|number| self.matched(number)).chain([self.host])
    }

    /// The offload devices that have a plugin already.
    pub fn matched_devices(&self) -> impl Iterator<Item = &'static ManagedDevice> {
        self.slots.iter().filter_map(|slot| slot.get())
    }

    #[inline]
    pub fn host(&self) -> &'static ManagedDevice {
        self.host
    }
}

/// The default device as `OMP_DEFAULT_DEVICE` or `OMPMEM_DEVICE_BY_RANK` gives it.
fn initial_default(devices: &[ManagedDevice]) -> i32 {
    let config = config::get();
    let host = Host::initial_device();
    let has = |device: usize, name, value: &str| match devices.get(device) {
        Some(device) => device.plugin.info().has(name, value),
        None if name == Trait::Kind => ["host", "cpu", "any"].iter().any(|kind| kind.eq_ignore_ascii_case(value)),
        None => host.info().has(name, value),
    };
    let unset = if devices.is_empty() && config.offload == OffloadPolicy::Mandatory { INVALID[0] } else { 0 };
    if config.default_device.is_empty() {
        return config.device_by_rank.then(|| rank::job().device(devices.len())).flatten().unwrap_or(unset);
    }
    let chosen = config.default_device.iter().find_map(|item| match item {
        DefaultDevice::Number(number) => Some(*number).filter(|&number| number as usize <= devices.len()),
        DefaultDevice::Initial => Some(devices.len() as i32),
        DefaultDevice::Invalid => Some(INVALID[0]),
        DefaultDevice::Default => Some(unset),
        DefaultDevice::First(selector) => selector.pick(devices.len() + 1, &has).first().map(|&index| index as i32),
    });
    chosen.unwrap_or_else(|| {
        log::say(format_args!("ompmem: OMP_DEFAULT_DEVICE matches no device, so the default is omp_invalid_device"));
        INVALID[0]
    })
}
