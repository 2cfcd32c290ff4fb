//! What the first call does: it reads the settings, finds the devices, and starts the profiler and the OMPT tool.

use super::device_list::{DeviceList, reentered};
use crate::error::Result;
use crate::manager::listener;
use crate::plugin::cpu::threads;
use crate::runtime::{self, tool};
use crate::{config, log};
use process::Once;

static FIRST_LIST: Once<DeviceList> = Once::new();
static TOOLS_STARTED: Once<()> = Once::new();

/// The devices, if nothing is left to start.
#[inline(always)]
pub fn started() -> Option<&'static DeviceList> {
    TOOLS_STARTED.get()?;
    FIRST_LIST.get()?.latest_so_far()
}

/// The devices. The first call finds them and starts the tools, and other threads wait for both.
#[inline]
pub fn device_list() -> Result<&'static DeviceList> {
    let devices = device_list_without_tools()?;
    // A tool's initializer may call routines, so it runs only now that they work.
    TOOLS_STARTED.run(|| start_tools(devices));
    Ok(devices)
}

#[inline(always)]
pub fn device_list_without_tools() -> Result<&'static DeviceList> {
    FIRST_LIST.get_or_make(find_devices).ok_or_else(reentered)?.latest()
}

fn find_devices() -> DeviceList {
    log::start();
    log::print_problems();
    runtime::search_before_loading_drivers();
    threads::learn_places_from(runtime::cpus_of_places);
    DeviceList::new()
}

fn start_tools(devices: &DeviceList) {
    if let Some(start) = listener::FIRST_CALL.get() {
        start();
    }
    if devices.description.is_some() && config::get().device_by_rank {
        log::say(format_args!(
            "ompmem: OMPMEM_DEVICE_BY_RANK is ignored, because the program's OpenMP runtime keeps the default \
             device; use `ompmem run --devices-per-node N`"
        ));
    }
    if tool::belongs_to_runtime() {
        tool::connect();
        ompt::runtime::set_host_device(devices.count());
    } else {
        ompt::runtime::start(ompt::runtime::Options {
            host_device: devices.count(),
            strict: config::get().strict_ompt,
        });
    }
}
