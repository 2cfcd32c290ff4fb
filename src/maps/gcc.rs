//! libgomp, which loads its plugins at the first use of a device.
//!
//! Its look-ups in a plugin tell us that the plugin is there, before the plugin looks for its driver.

use super::{cuda, hsa, served};
use crate::host_runtime::lookup::{dlsym_with, guarded, hooks};
use crate::host_runtime::{self, OffloadRuntime};
use crate::profiler;
use process::{Gate, loader};
use std::ffi::{CStr, c_int};

/// It must run before libgomp loads its plugins.
pub extern "C" fn redirect_libgomp() {
    guarded(|| {
        let found = loader::libraries(|library| library.file_starts_with("libgomp.so"));
        for libgomp in found.iter().filter(|library| library.defines(c"GOMP_PLUGIN_fatal")) {
            let lookup = match (served::is_wanted(), profiler::watch_directives()) {
                (true, true) => dlsym_with!(serve_and_profile),
                (true, false) => dlsym_with!(serve),
                (false, true) => dlsym_with!(profiler::gcc::answer),
                (false, false) => continue,
            };
            // SAFETY: the function stands for `dlsym`, and constructors run one at a time.
            unsafe { libgomp.redirect(c"dlsym", lookup) };
        }
    });
}

/// No function has a hook of both.
fn serve_and_profile(name: &CStr, found: usize) -> Option<usize> {
    serve(name, found).or_else(|| profiler::gcc::answer(name, found))
}

fn serve(name: &CStr, found: usize) -> Option<usize> {
    let is_start = name == c"GOMP_OFFLOAD_init_device";
    if !is_start && name != c"GOMP_OFFLOAD_fini_device" {
        return None;
    }
    let plugin = loader::libraries(|it| it.holds(found) && it.file_starts_with("libgomp-plugin-")).pop()?;
    let (lookup, replacement): (_, fn(_, _) -> _) = match () {
        () if plugin.file_starts_with("libgomp-plugin-nvptx") => (dlsym_with!(cuda::answer), nvptx::replacement),
        () if plugin.file_starts_with("libgomp-plugin-gcn") => (dlsym_with!(hsa::answer), gcn::replacement),
        () => return None,
    };
    // SAFETY: the function stands for `dlsym`, and libgomp loads its plugins once.
    if is_start && !unsafe { plugin.redirect(c"dlsym", lookup) } {
        served::stand_aside("libgomp's plugin does not look its driver's functions up in a way that we know");
        return None;
    }
    replacement(name, found)
}

/// libgomp, if all its devices are the `count` of one vendor. Their numbers are then those in the plugin.
fn runtime_with(count: Option<i32>, vendor: &str) -> Result<&'static OffloadRuntime, String> {
    host_runtime::search();
    let runtime = host_runtime::other_offload().ok_or("libgomp's device routines were not found")?;
    Some(runtime).filter(|it| it.device_count() == count).ok_or(format!("not all of its devices are {vendor}'s GPUs"))
}

/// Has the plugin open a device, and then serves that.
fn open(by_plugin: impl Fn() -> bool, adopt: impl FnOnce() -> Result<(), String>) -> bool {
    let is_open = by_plugin();
    if is_open && let Some(Err(why)) = guarded(adopt) {
        served::stand_aside(&why);
    }
    is_open
}

mod nvptx {
    use super::*;

    /// The device's context is current.
    fn adopt(ordinal: c_int) -> Result<(), String> {
        let driver = cuda::driver()?;
        let runtime = runtime_with(driver.device_count().ok(), "NVIDIA")?;
        // SAFETY: the driver names the context.
        unsafe { cuda::adopt(driver, runtime, ordinal, driver.current_context()) };
        Ok(())
    }

    hooks! {
        -> bool, or false;

        fn GOMP_OFFLOAD_init_device(by_plugin, ordinal: c_int) { open(by_plugin, || adopt(ordinal)) }

        // At exit the gate is closed already. Before that it is `acc_shutdown`, which ends all of the plugin's devices.
        fn GOMP_OFFLOAD_fini_device(by_plugin, ordinal: c_int) {
            let ending = || served::all().filter(|device| device.is_in_own_context());
            let is_early = !Gate::Context.is_closed() && ending().count() > 0;
            if is_early {
                ending().for_each(|device| device.stop_caching());
                Gate::Context.close();
            }
            let is_closed = by_plugin();
            if is_early {
                ending().for_each(|device| device.forget_blocks());
            }
            is_closed
        }
    }
}

mod gcn {
    use super::*;

    fn adopt(ordinal: c_int) -> Result<(), String> {
        let machine = hsa::machine()?;
        hsa::adopt(machine, runtime_with(Some(machine.gpus.len() as i32), "AMD")?, ordinal, ordinal as usize);
        Ok(())
    }

    hooks! {
        -> bool, or false;

        fn GOMP_OFFLOAD_init_device(by_plugin, ordinal: c_int) { open(by_plugin, || adopt(ordinal)) }
    }
}
