//! Device numbers: those of the program's OpenMP runtime if it has one, and otherwise our own.

use super::discovery::{PluginStatus, discover};
use super::{Call, Device, matching};
use crate::config::traits::DefaultDevice;
use crate::config::{self, Offload};
use crate::error::{Error, Result};
use crate::host_runtime::{self, tool};
use crate::log;
use crate::plugin::host::Host;
use crate::sync::Once;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// `omp_initial_device`.
pub const HOST: i32 = -1;
/// `omp_invalid_device` in LLVM's header and in GCC's.
const INVALID: [i32; 2] = [-2, -4];

/// Whether our own numbers must stay, even if a runtime is loaded later.
static OWN_NUMBERS_STAY: AtomicBool = AtomicBool::new(false);

/// The devices as of one [`host_runtime::epoch`]. Like them, it is never freed.
pub struct Roster {
    /// The offload devices. A runtime's are matched with plugins at their first use.
    slots: Vec<&'static Once<Device>>,
    host: &'static Device,
    pub plugins: Vec<PluginStatus>,
    default_device: i32,
    follows_runtime: bool,
    epoch: u32,
    successor: Once<Roster>,
}

/// The devices. The first call finds them and starts the tool, and other threads wait for both.
#[inline]
pub fn roster() -> Result<&'static Roster> {
    static TOOL: Once<()> = Once::new();
    let roster = current()?;
    // A tool's initializer may call routines, so it runs only now that they work.
    TOOL.get_or_make(|| {
        crate::profiler::start(|| current().map_or(HOST, Roster::count));
        if roster.follows_runtime && config::get().device_by_rank {
            log::say(format_args!(
                "ompmem: OMPMEM_DEVICE_BY_RANK is ignored, because the program's OpenMP runtime keeps the default \
                 device; use `ompmem run --devices-per-node N`"
            ));
        }
        if tool::belongs_to_runtime() {
            tool::connect();
            ompt::runtime::set_host_device(roster.count());
        } else {
            ompt::runtime::start(ompt::runtime::Options {
                host_device: roster.count(),
                strict: config::get().strict_ompt,
            });
        }
    });
    Ok(roster)
}

#[inline(always)]
fn current() -> Result<&'static Roster> {
    static FIRST: Once<Roster> = Once::new();
    let mut roster = FIRST.get_or_make(Roster::first).ok_or_else(reentered)?;
    while roster.epoch != host_runtime::epoch() {
        roster = roster.successor.get_or_make(|| roster.revised()).ok_or_else(reentered)?;
    }
    Ok(roster)
}

#[cold]
fn reentered() -> Error {
    Error::Misuse("a driver or a tool called ompmem while ompmem was looking for its devices".into())
}

#[inline(always)]
pub fn device(number: i32) -> Result<&'static Device> {
    let roster = roster()?;
    match roster.slots.get(number as usize) {
        Some(slot) => slot.get().or_else(|| roster.matched(number)).ok_or_else(reentered),
        None if number == HOST || number == roster.count() => Ok(roster.host),
        None => Err(roster.missing(number)),
    }
}

fn runtime_decides() -> bool {
    host_runtime::is_present() && !config::get().standalone && !OWN_NUMBERS_STAY.load(Relaxed)
}

/// Whether the answer to `call` is the runtime's. It always is when the runtime itself asks.
fn runtime_answers(call: Call) -> bool {
    host_runtime::notice(call.caller);
    runtime_decides() || host_runtime::is_own_call(call.caller)
}

/// Says that a device is being used, so that its number may no longer be given to a runtime.
pub(super) fn keep_numbers() {
    if !runtime_decides() {
        OWN_NUMBERS_STAY.store(true, Relaxed);
    }
}

/// The number of offload devices. libomp asks while it starts, so it is not called back from here.
pub fn device_count(call: Call) -> Result<i32> {
    if runtime_answers(call) {
        return Ok(host_runtime::device_count());
    }
    Ok(if tool::belongs_to_runtime() { current() } else { roster() }?.count())
}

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

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

impl Roster {
    fn first() -> Self {
        log::start();
        for problem in &config::get().problems {
            log::say(format_args!("ompmem: {problem}"));
        }
        host_runtime::search();
        if runtime_decides() { Self::of_runtime(&[]) } else { Self::of_plugins() }
    }

    fn revised(&self) -> Self {
        if runtime_decides() {
            let same_runtime =
                self.host.runtime.map(std::ptr::from_ref) == host_runtime::offload().map(std::ptr::from_ref);
            return Self::of_runtime(if self.follows_runtime && same_runtime { &self.slots } else { &[] });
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
        let devices: Vec<_> =
            (0..).zip(found).map(|(number, plugin)| Device::new(number, Box::leak(plugin), false, None)).collect();
        let default_device = initial_default(&devices);
        let host = leak(Device::new(devices.len() as i32, leak(Host::initial_device()), true, None));
        let slots = devices.into_iter().map(|device| leak(Once::with(device))).collect();
        let epoch = host_runtime::epoch();
        Self { slots, host, plugins, default_device, follows_runtime: false, epoch, successor: Once::new() }
    }

    /// `known` are the runtime's devices so far; it adds new ones after them.
    fn of_runtime(known: &[&'static Once<Device>]) -> Self {
        let (epoch, count) = host_runtime::epoch_and_device_count();
        tracing::info!(devices = count, "the OpenMP runtime numbers the devices");
        ompt::runtime::set_host_device(count);
        let slots = known.iter().copied().chain(std::iter::repeat_with(|| leak(Once::new()))).take(count as usize);
        let mut host = Device::new(count, leak(Host::initial_device()), true, host_runtime::offload());
        // Its number changes when the runtime gains devices, and its allocations outlive that.
        host.key = HOST;
        let (slots, host) = (slots.collect(), leak(host));
        Self {
            slots,
            host,
            plugins: Vec::new(),
            default_device: 0,
            follows_runtime: true,
            epoch,
            successor: Once::new(),
        }
    }

    /// `None` for a call that comes back here while the device is being matched.
    #[cold]
    fn matched(&self, number: i32) -> Option<&'static Device> {
        let slot = self.slots[number as usize];
        self.host.runtime.map_or(slot.get(), |runtime| slot.get_or_make(|| matching::device(runtime, number)))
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

    /// Whether the program's OpenMP runtime numbers the devices.
    pub(super) fn follows_runtime(&self) -> bool {
        self.follows_runtime
    }

    #[cold]
    fn missing(&self, device: i32) -> Error {
        if INVALID.contains(&device) {
            return Error::InvalidDevice { device };
        }
        let config = config::get();
        let hints = [
            (config.offload == Offload::Disabled, "OMP_TARGET_OFFLOAD is disabled"),
            (self.follows_runtime, "the program's OpenMP runtime numbers them, unless OMPMEM_MODE is standalone"),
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
