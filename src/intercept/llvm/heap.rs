//! Makes every block of libomptarget reach the checker: it turns off libomptarget's cache of device memory, and
//! intercepts the `malloc` and `free` of its host devices.
//!
//! The one variable turns that cache off whatever size the device would give it. The caches that ROCm's
//! `OMPX_AMD_MEMORY_MANAGER_THRESHOLD_EXP_2` sizes hold kernel arguments and pinned buffers, and no mapped data.

use super::{host_devices, tool_events, without_ompt};
use crate::intercept::driver::devices;
use crate::intercept::hook::{entry_points, guarded};
use crate::manager;
use crate::plugin::host::Host;
use crate::profiler;
use crate::runtime::{self, OffloadRuntime, libomptarget};
use process::loader::Library;
use std::ffi::{CStr, c_char, c_void};

/// Whether every block must reach us: for the checker, or for a profiler that gets no events from libomptarget.
fn wants_every_block() -> bool {
    profiler::checking().is_some() || profiler::is_on() && !tool_events::are_received()
}

/// For libomptarget or one of its plugins. Does nothing unless the profiler is on.
pub fn redirect_settings(library: &Library) {
    if !profiler::is_on() {
        return;
    }
    // SAFETY: each function replaces the one that is named, and images are registered one at a time.
    unsafe { library.redirect(c"getenv", getenv as unsafe extern "C" fn(_) -> _ as usize) };
}

fn redirect_heap(library: &Library) {
    let original = libc::malloc as unsafe extern "C" fn(_) -> _ as usize;
    // SAFETY: each function replaces the one that is named, and images are registered one at a time.
    unsafe {
        if library.redirect(c"free", free as unsafe extern "C" fn(_) as usize) {
            redirections().iter().for_each(|it| _ = it.hook_for(original).map(|hook| library.redirect(it.name, hook)));
        }
    }
}

/// Adopts these host devices of the runtime, if every block must reach us.
pub fn adopt_host_devices(runtime: &'static OffloadRuntime, numbers: &[i32]) {
    let Some(&first) = numbers.first().filter(|_| wants_every_block()) else { return };
    redirect_heap(&runtime.library);
    if !tool_events::are_received() {
        without_ompt::probe_host_device(runtime, first);
    }
    for &number in numbers {
        let plugin = || Box::leak(Box::new(Host::offload_device(number as usize)));
        host_devices::add(number, || Ok(manager::adopt(runtime, number, plugin())?));
    }
}

unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // The checks of `--advice` alone leave the cache on, so that allocations take the time that they always do.
    let may_cache = || profiler::checking().is_some_and(|it| it.gate.is_none()) && tool_events::are_received();
    // SAFETY: libomptarget passes a C string.
    if unsafe { CStr::from_ptr(name) } == libomptarget::CACHE_VARIABLE && wants_every_block() && !may_cache() {
        guarded(|| runtime::llvm_offload().map(OffloadRuntime::note_cache_is_off));
        return c"0".as_ptr();
    }
    // SAFETY: as above.
    unsafe { libc::getenv(name) }
}

entry_points! {
    fn malloc(call_original, caller, bytes: usize) -> usize {
        let reported = tool_events::allocation_under_way().filter(|&(_, asked)| asked == bytes);
        let device = reported.map_or_else(|| without_ompt::allocating_device(caller, bytes), |it| host_devices::find(it.0));
        device.and_then(|device| guarded(|| device.alloc(bytes, true))??.ok()).unwrap_or_else(call_original)
    }
}

unsafe extern "C" fn free(block: *mut c_void) {
    let call_original = || {
        // SAFETY: libomptarget gives the block up, and one without redzones is the heap's.
        unsafe { libc::free(block) };
        0
    };
    // SAFETY: libomptarget gives the block up.
    if guarded(|| unsafe { devices::free(block as usize, call_original) }).is_some_and(|freed| freed.is_none()) {
        call_original();
    }
}
