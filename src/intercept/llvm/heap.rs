//! Makes every block of libomptarget reach the checker: it turns off libomptarget's cache of device memory, and
//! intercepts the `malloc` and `free` of its host devices.
//!
//! The one variable turns that cache off whatever size the device would give it. The caches that ROCm's
//! `OMPX_AMD_MEMORY_MANAGER_THRESHOLD_EXP_2` sizes hold kernel arguments and pinned buffers, and no mapped data.

use super::tool_events;
use crate::intercept::driver::devices;
use crate::intercept::hook::guarded;
use crate::plugin::host::{self, Host};
use crate::runtime::{OffloadRuntime, libomptarget};
use crate::{manager, profiler};
use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;

/// Does nothing unless the checker is on.
pub fn redirect(runtime: &OffloadRuntime) {
    if profiler::checking().is_none() {
        return;
    }
    runtime.note_cache_is_off();
    // SAFETY: each function replaces the one that is named, and images are registered one at a time.
    unsafe {
        runtime.library.redirect(c"getenv", getenv as unsafe extern "C" fn(_) -> _ as usize);
        if runtime.library.redirect(c"free", free as unsafe extern "C" fn(_) as usize) {
            runtime.library.redirect(c"malloc", malloc as extern "C" fn(_) -> _ as usize);
        }
    }
}

/// Adopts the runtime's new devices if the checker is on and they are all host devices. Returns whether that is so.
pub fn adopt_host_devices(runtime: &'static OffloadRuntime, numbers: Range<i32>) -> bool {
    let is_host_device = |number| runtime.is_host_device(runtime.uid(number).flatten());
    let are_wanted = profiler::checking().is_some() && numbers.clone().all(is_host_device);
    for number in numbers.filter(|_| are_wanted) {
        let adopt = || manager::adopt(runtime, number, Box::leak(Box::new(Host::offload_device(number as usize))));
        let device = manager::why_not_intercepted(host::BACKEND.name).map_or_else(adopt, Err);
        devices::add(number, context_of(number), "allocations", device.map_err(String::from));
    }
    are_wanted
}

/// What [`devices`] knows a host device by. No driver's context has such an address.
fn context_of(host_device: i32) -> usize {
    usize::MAX - host_device as usize
}

unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: libomptarget passes a C string.
    unsafe { if CStr::from_ptr(name) == libomptarget::CACHE_VARIABLE { c"0".as_ptr() } else { libc::getenv(name) } }
}

extern "C" fn malloc(bytes: usize) -> *mut c_void {
    let allocate = |number| devices::find(|| context_of(number))?.alloc(bytes, true)?.ok();
    let device = tool_events::allocating_on(bytes).filter(|&number| number >= 0);
    let block = device.and_then(|number| guarded(|| allocate(number))?);
    // SAFETY: it takes any size.
    block.map_or_else(|| unsafe { libc::malloc(bytes) }, |address| address as *mut c_void)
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
