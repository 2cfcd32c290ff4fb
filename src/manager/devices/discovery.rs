//! Asks the plugins for their devices.

use crate::config::{self, OffloadPolicy};
use crate::plugin::{BACKENDS, Backend, Found, Plugin, Request};

/// What a plugin found.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PluginStatus {
    /// Its name in `OMPMEM_PLUGINS`.
    pub name: String,
    /// How many devices it gave.
    pub devices: usize,
    /// Why it gave none or left one out, and what to do about it.
    pub notes: Vec<String>,
    /// Whether `OMPMEM_PLUGINS` names it and it could not start.
    pub failed: bool,
}

/// The offload devices in the order of their numbers, and a status for every plugin.
pub fn discover() -> (Vec<Box<dyn Plugin>>, Vec<PluginStatus>) {
    let config = config::get();
    let all = Vec::from_iter(BACKENDS.iter().map(|backend| backend.name));
    let mut wanted = config.plugins.as_ref().map_or(all.clone(), |names| names.iter().map(AsRef::as_ref).collect());
    if config.host_devices.is_some() && !wanted.contains(&"host") {
        wanted.push("host");
    }
    let mut devices = Vec::new();
    let mut statuses = Vec::new();
    let status =
        |name: &str, note: String, failed| PluginStatus { name: name.into(), devices: 0, notes: vec![note], failed };
    for &name in &wanted {
        statuses.push(match BACKENDS.iter().find(|backend| backend.name == name) {
            None => status(name, format!("there is no such plugin; the plugins are {}", all.join(", ")), true),
            Some(_) if config.offload == OffloadPolicy::Disabled => {
                status(name, "OMP_TARGET_OFFLOAD is disabled".into(), false)
            }
            Some(backend) => ask(backend, config.plugins.is_some(), &mut devices),
        });
    }
    let left_out = all.iter().filter(|name| !wanted.contains(name));
    statuses.extend(left_out.map(|name| status(name, "not in OMPMEM_PLUGINS".into(), false)));
    (select(devices), statuses)
}

fn ask(backend: &Backend, named: bool, devices: &mut Vec<Box<dyn Plugin>>) -> PluginStatus {
    let before = devices.len();
    let vendors: Vec<_> = devices.iter().map(|device| device.info().vendor.as_str()).collect();
    let request = Request { named, found_so_far: before, vendors_so_far: &vendors };
    let Found { devices: found, mut notes } = backend.find(&request);
    let failed = named && found.is_empty() && (backend.name != "host" || config::get().host_devices.is_none());
    for device in found {
        match devices.iter().find(|other| device.info().is_twin_of(other.info())) {
            Some(twin) => notes.push(format!("{} is served by the {} plugin", device.info().name, twin.info().plugin)),
            None => devices.push(device),
        }
    }
    tracing::debug!(plugin = backend.name, devices = devices.len() - before, ?notes, "discovered");
    PluginStatus { name: backend.name.into(), devices: devices.len() - before, notes, failed }
}

/// Applies `OMP_AVAILABLE_DEVICES`.
fn select(devices: Vec<Box<dyn Plugin>>) -> Vec<Box<dyn Plugin>> {
    let Some(selectors) = &config::get().available_devices else { return devices };
    let has = |device: usize, name, value: &str| devices[device].info().has(name, value);
    let order: Vec<_> = selectors.iter().flat_map(|selector| selector.pick(devices.len(), &has)).collect();
    let mut left: Vec<_> = devices.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| left[index].take()).collect()
}
