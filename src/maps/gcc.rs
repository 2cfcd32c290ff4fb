//! libgomp, which loads its NVIDIA plugin at the first use of a device.
//!
//! Its look-ups in that plugin tell us that the plugin is there, before the plugin looks for the driver.

use super::lookup::{dlsym_with, guarded, hooks};
use super::{cuda, served};
use crate::host_runtime;
use process::{Gate, loader};
use std::ffi::{CStr, c_int};

/// It must run before libgomp loads its plugins.
pub extern "C" fn redirect_libgomp() {
    guarded(|| {
        let found = loader::libraries(|library| library.file_starts_with("libgomp.so"));
        for libgomp in found.iter().filter(|library| library.defines(c"GOMP_PLUGIN_fatal") && served::is_wanted()) {
            // SAFETY: the function stands for `dlsym`, and constructors run one at a time.
            unsafe { libgomp.redirect(c"dlsym", dlsym_with!(answer)) };
        }
    });
}

fn answer(name: &CStr, found: usize) -> Option<usize> {
    let hook = || {
        let mut plugins = loader::libraries(|it| it.holds(found) && it.file_starts_with("libgomp-plugin-nvptx"));
        // SAFETY: the function stands for `dlsym`, and libgomp loads its plugins once.
        if unsafe { plugins.pop()?.redirect(c"dlsym", dlsym_with!(cuda::answer)) } {
            return replacement(name, found);
        }
        served::stand_aside("libgomp's plugin does not look its driver's functions up in a way that we know");
        None
    };
    [c"GOMP_OFFLOAD_init_device", c"GOMP_OFFLOAD_fini_device"].contains(&name).then(hook)?
}

/// The plugin's device `ordinal` has just been opened, and its context is current.
fn adopt(ordinal: c_int) -> Result<(), String> {
    let driver = cuda::driver()?;
    host_runtime::search();
    let runtime = host_runtime::other_offload().ok_or("libgomp's device routines were not found")?;
    if runtime.device_count() != driver.device_count().ok() {
        return Err("not all of its devices are NVIDIA's GPUs".into());
    }
    // SAFETY: the driver names the context.
    unsafe { cuda::adopt(driver, runtime, ordinal, driver.current_context()) };
    Ok(())
}

hooks! {
    -> bool, or false;

    fn GOMP_OFFLOAD_init_device(by_plugin, ordinal: c_int) {
        let is_open = by_plugin();
        if is_open && let Some(Err(why)) = guarded(|| adopt(ordinal)) {
            served::stand_aside(&why);
        }
        is_open
    }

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
