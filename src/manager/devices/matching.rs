//! Finds the plugin for a device of the program's OpenMP runtime.

use super::device::ManagedDevice;
use super::ownership::{Backing, Ownership};
use crate::config;
use crate::manager::listener::internally;
use crate::plugin::host::{self, Host};
use crate::plugin::{BACKENDS, Found, Plugin, Request, cuda, hsa};
use crate::runtime::{self, BorrowedContext, Forwarded, OffloadRuntime};
use process::Once;
use std::ffi::CStr;

/// The runtime's device `number`, handled by a plugin or else by the runtime itself.
pub fn device(runtime: &'static OffloadRuntime, number: i32) -> ManagedDevice {
    runtime::keep_numbers(runtime);
    let uid = runtime.uid(number).flatten();
    let mut device = match plugin_for(runtime, number, uid) {
        Ok(plugin) => ManagedDevice::new(number, plugin, Ownership::Shared(runtime, Backing::of(plugin))),
        Err(why) => {
            tracing::info!(number, why, "no plugin serves this device, so its work is forwarded to the runtime");
            let plugin = Box::leak(Box::new(Forwarded::new(runtime, number)));
            ManagedDevice::new(number, plugin, Ownership::Forwarded(runtime))
        }
    };
    device.uid = uid.map_or(device.uid, Into::into);
    device
}

/// Whether `OMPMEM_PLUGINS` allows this plugin.
pub fn is_allowed(plugin: &str) -> bool {
    config::get().plugins.as_ref().is_none_or(|names| names.iter().any(|name| name == plugin))
}

fn plugin_for(
    runtime: &'static OffloadRuntime,
    number: i32,
    uid: Option<&CStr>,
) -> Result<&'static dyn Plugin, &'static str> {
    if runtime.is_host_device(uid) {
        if !is_allowed(host::BACKEND.name) {
            return Err("OMPMEM_PLUGINS leaves out the host plugin");
        }
        return Ok(Box::leak(Box::new(Host::offload_device(number as usize))));
    }
    let drivers = || runtime::loaded_drivers().into_iter().filter(|name| is_allowed(name));
    // All users of CUDA share one address space. Other drivers must show that they know the runtime's memory.
    let uid = uid.filter(|_| !runtime.description.has_own_context);
    let has_uid = |plugin: &&&dyn Plugin| uid.is_some_and(|uid| is_same_uid(&plugin.info().uid, uid));
    if let Some(&plugin) = drivers().filter(|&name| name == cuda::BACKEND.name).flat_map(devices_of).find(has_uid) {
        return Ok(plugin);
    }
    if drivers().flat_map(devices_of).next().is_none() {
        return Err("no plugin in use has a device on a driver that the runtime has loaded");
    }
    let probe = internally(|| runtime.alloc(number, 1)).map_err(|_| "the runtime cannot allocate on it")?;
    let owner = drivers().flat_map(devices_of).find(|plugin| plugin.locate(probe).is_some());
    // In a second context our work would not follow the runtime's, and each change between the two would be slow.
    let borrowed = owner.filter(|_| runtime.description.has_own_context).and_then(|plugin| plugin.in_context_of(probe));
    // SAFETY: the runtime just allocated it there.
    internally(|| unsafe { runtime.free(number, probe) });
    if let Some(plugin) = borrowed {
        return Ok(BorrowedContext::wrap(Box::leak(plugin), runtime, number));
    }
    owner.copied().ok_or("no plugin's driver knows the memory that the runtime allocates on it")
}

/// LLVM writes a UUID without its hyphens.
fn is_same_uid(ours: &str, theirs: &CStr) -> bool {
    ours.replace('-', "").eq_ignore_ascii_case(&theirs.to_string_lossy().replace('-', ""))
}

/// The devices of one plugin, which is asked once.
fn devices_of(name: &str) -> &'static [&'static dyn Plugin] {
    static FOUND: [Once<Vec<&'static dyn Plugin>>; BACKENDS.len()] = [const { Once::new() }; BACKENDS.len()];
    let Some((backend, found)) = BACKENDS.iter().zip(&FOUND).find(|(backend, _)| backend.name == name) else {
        return &[];
    };
    let found = found.get_or_make(|| {
        // The runtime has chosen its devices, so the plugin is to list all that it can.
        let request = Request {
            named: name == hsa::BACKEND.name || config::get().plugins.is_some(),
            found_so_far: 0,
            vendors_so_far: &[],
        };
        let Found { devices, notes } = backend.find(&request);
        tracing::info!(plugin = name, devices = devices.len(), ?notes, "discovered");
        devices.into_iter().map(|device| &*Box::leak(device)).collect()
    });
    found.map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_is_the_same_without_hyphens() {
        let ours = "CUDA-00102030-4050-6070-8090-a0b0c0d0e0f0";
        assert!(is_same_uid(ours, c"CUDA-00102030405060708090a0b0c0d0e0f0"));
        assert!(!is_same_uid(ours, c"CUDA-00102030405060708090a0b0c0d0e0f1"));
    }
}
