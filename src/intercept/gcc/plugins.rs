//! Intercepts libgomp's look-ups in its plugins, which it loads at the first use of a device.
//!
//! Those show us a plugin before it looks for its driver. So the plugin's own look-ups can be intercepted in turn, and
//! each device that it opens can be adopted.

use super::{link, operations};
use crate::intercept::driver::{cuda, devices, hsa, linked};
use crate::intercept::hook::{Replace, dlsym_with, guarded, hooks};
use crate::intercept::profiling;
use crate::memory::zeroing;
use crate::runtime::{self, OffloadRuntime};
use process::loader::{self, Library};
use std::ffi::{CStr, c_int, c_uint};
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// The versions of the plugin interface whose functions have the arguments that our hooks pass on: up to GCC 16's.
const KNOWN_VERSIONS: RangeInclusive<c_uint> = 1..=3;
const PLUGIN_FILE: &str = "libgomp-plugin-";

/// For a libgomp that came with the program. It must run before libgomp loads its plugins.
pub fn redirect_libgomp() {
    loader::libraries(|library| library.file_starts_with("libgomp.so")).iter().take(1).for_each(redirect);
}

/// The same for any libgomp. Only the first is intercepted, because each hook has one original function.
pub fn redirect(libgomp: &Library) {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !libgomp.defines(c"GOMP_PLUGIN_fatal") || IS_DONE.swap(true, SeqCst) {
        return;
    }
    let lookup = match (devices::are_wanted(), profiling::start_if_wanted()) {
        (true, true) => dlsym_with!(replacement::<true, true>),
        (true, false) => dlsym_with!(replacement::<true, false>),
        (false, true) => dlsym_with!(replacement::<false, true>),
        (false, false) => return,
    };
    if !loader::candidates(|library| library.file_starts_with(PLUGIN_FILE)).is_empty() {
        devices::log_not_intercepted("libgomp has looked for its devices before any code with regions was loaded");
    }
    // SAFETY: the function replaces `dlsym`, and constructors run one at a time.
    unsafe { libgomp.redirect(c"dlsym", lookup) };
}

/// What libgomp gets when it looks `name` up in a plugin and finds it at `found`.
fn replacement<const INTERCEPTS_MAPS: bool, const PROFILES: bool>(name: &CStr, found: usize) -> Option<usize> {
    // libgomp takes all functions of one plugin, this one first, before it goes on to the next.
    static IS_KNOWN: AtomicBool = AtomicBool::new(false);
    if name == c"GOMP_OFFLOAD_version" {
        // SAFETY: it has this type in every version, and libgomp is about to call it too.
        let version = unsafe { loader::function_at::<extern "C" fn() -> c_uint>(found) }();
        IS_KNOWN.store(KNOWN_VERSIONS.contains(&version), SeqCst);
        if !KNOWN_VERSIONS.contains(&version) {
            let why = format!("libgomp's plugin has interface version {version}, which we do not know");
            devices::log_not_intercepted(&why);
        }
    }
    if !IS_KNOWN.load(SeqCst) {
        return None;
    }
    let function = INTERCEPTS_MAPS.then(|| for_maps(name, found)).flatten().unwrap_or(found);
    Some(PROFILES.then(|| operations::replacement(name, function)).flatten().unwrap_or(function))
}

/// The hooks through which the `map` clauses of a GPU plugin reach the manager.
fn for_maps(name: &CStr, found: usize) -> Option<usize> {
    let is_start = name == c"GOMP_OFFLOAD_init_device";
    if !is_start && ![c"GOMP_OFFLOAD_alloc", c"GOMP_OFFLOAD_openacc_create_thread_data"].contains(&name) {
        return None;
    }
    let plugin = loader::libraries(|it| it.holds(found) && it.file_starts_with(PLUGIN_FILE)).pop()?;
    let (driver, lookup, intercept, replacement): (_, _, Replace, Replace) = match () {
        () if plugin.file_starts_with("libgomp-plugin-nvptx") => {
            (cuda::FILE, dlsym_with!(link::intercept), link::intercept, nvptx::replacement)
        }
        () if plugin.file_starts_with("libgomp-plugin-gcn") => {
            (hsa::FILE, dlsym_with!(hsa::intercept), hsa::intercept, gcn::replacement)
        }
        () => return None,
    };
    // SAFETY: each function replaces `dlsym` or the driver's, and libgomp loads its plugins once.
    let redirect = || unsafe {
        let is_known = linked::redirect(&plugin, driver, intercept)? || plugin.redirect(c"dlsym", lookup);
        is_known
            .then_some(())
            .ok_or_else(|| "libgomp's plugin does not call its driver in a way that we know".to_owned())
    };
    if is_start && let Err(why) = redirect() {
        devices::log_not_intercepted(&why);
        return None;
    }
    replacement(name, found)
}

/// A module with the hooks for one plugin. `$adopt` adopts a device that the plugin has opened.
macro_rules! plugin {
    ($module:ident, $adopt:path) => {
        mod $module {
            use super::*;
            hooks! {
                -> bool, or false;
                fn GOMP_OFFLOAD_init_device(call_original, ordinal: c_int) { open(call_original, || $adopt(ordinal)) }

                -> usize, or 0;
                // The plugin's other allocations are stacks and arguments.
                fn GOMP_OFFLOAD_alloc(call_original, ordinal: c_int, bytes: usize) { devices::for_the_program(call_original) }
                // A thread is about to use OpenACC, whose constructs only the profiler sees.
                fn GOMP_OFFLOAD_openacc_create_thread_data(call_original, ordinal: c_int) {
                    zeroing::note_tasks_may_allocate();
                    call_original()
                }
            }
        }
    };
}

plugin!(nvptx, adopt_nvidia);
plugin!(gcn, adopt_amd);

/// libgomp, if all its devices are the `count` of one vendor. Their numbers are then those in the plugin.
fn runtime_with(count: Option<i32>, vendor: &str) -> Result<&'static OffloadRuntime, String> {
    runtime::search();
    let runtime = runtime::gcc_or_vendor_offload().ok_or("libgomp's device routines were not found")?;
    Some(runtime).filter(|it| it.device_count() == count).ok_or(format!("not all of its devices are {vendor}'s GPUs"))
}

/// Lets the plugin open a device, and then adopts that.
fn open(call_original: impl Fn() -> bool, adopt: impl FnOnce() -> Result<(), String>) -> bool {
    let is_open = call_original();
    if is_open && let Some(Err(why)) = guarded(adopt) {
        devices::log_not_intercepted(&why);
    }
    is_open
}

/// libgomp's plugin leaves the device's context current.
fn adopt_nvidia(ordinal: c_int) -> Result<(), String> {
    let driver = cuda::driver()?;
    let runtime = runtime_with(driver.device_count().ok(), "NVIDIA")?;
    let context =
        Some(driver.current_context()).filter(|&it| it != 0).ok_or("its plugin has left no context current")?;
    // SAFETY: the driver names the context.
    unsafe { cuda::adopt(driver, runtime, ordinal, context) };
    Ok(())
}

fn adopt_amd(ordinal: c_int) -> Result<(), String> {
    let machine = hsa::machine()?;
    hsa::adopt(machine, runtime_with(Some(machine.gpus.len() as i32), "AMD")?, ordinal, ordinal as usize);
    Ok(())
}
