//! What the checker needs of a runtime: that every block comes to us, and that a guard before its base goes unnoticed.

use super::served;
use crate::host_runtime::OffloadRuntime;
use crate::host_runtime::lookup::{guarded, hooks};
use crate::plugin::host::{self, Host};
use crate::plugin::rocr;
use crate::{manager, profiler};
use process::loader::Library;
use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;

/// What a runtime gets when it looks a driver's function up, beside the usual hooks.
pub fn answer(name: &CStr, found: usize) -> Option<usize> {
    profiler::checking().and_then(|_| replacement(name, found))
}

hooks! {
    -> u32, or u32::MAX;

    // libgomp frees only what starts its allocation.
    fn cuMemGetAddressRange_v2(call_original, base: *mut usize, size: *mut usize, address: usize) {
        let status = call_original();
        if let Some((_, block)) = manager::guarded_block(address).filter(|_| status == 0) {
            // SAFETY: each is NULL or room for a result.
            unsafe { (base.as_mut().map(|base| *base = block.start), size.as_mut().map(|size| *size = block.len())) };
        }
        status
    }

    // HSA takes only the start of an allocation.
    fn hsa_amd_agents_allow_access(call_original, count: u32, agents: usize, flags: usize, address: usize) {
        match (manager::guarded_block(address), rocr::Library::open()) {
            // SAFETY: it is the runtime's call, for the allocation that it means.
            (Some((start, _)), Ok(hsa)) => unsafe {
                (hsa.api.hsa_amd_agents_allow_access)(count, agents as *const _, flags as *const _, start)
            },
            _ => call_original(),
        }
    }
}

/// Turns libomptarget's cache of small blocks off, and takes the allocations of its host devices.
pub fn redirect(libomptarget: &Library) {
    if profiler::checking().is_none() {
        return;
    }
    // SAFETY: each function stands for the one that is named, and images are registered one at a time.
    unsafe {
        libomptarget.redirect(c"getenv", getenv as unsafe extern "C" fn(_) -> _ as usize);
        if libomptarget.redirect(c"free", free as unsafe extern "C" fn(_) as usize) {
            libomptarget.redirect(c"malloc", malloc as extern "C" fn(_) -> _ as usize);
        }
    }
}

/// Serves the runtime's new devices if the checker is on and they are all the host's. Returns whether that is so.
pub fn adopt_host_devices(runtime: &'static OffloadRuntime, numbers: Range<i32>) -> bool {
    let is_hosts = |number| runtime.is_host_device(runtime.uid(number).flatten());
    let are_wanted = profiler::checking().is_some() && numbers.clone().all(is_hosts);
    for number in numbers.filter(|_| are_wanted) {
        let adopt = || manager::adopt(runtime, number, Box::leak(Box::new(Host::offload_device(number as usize))));
        let device = manager::objection(host::BACKEND.name).map_or_else(adopt, Err);
        served::add(number, context_of(number), "allocations", device.map_err(String::from));
    }
    are_wanted
}

/// No driver's context has such an address.
fn context_of(host_device: i32) -> usize {
    usize::MAX - host_device as usize
}

unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: libomptarget passes a C string.
    unsafe {
        let is_cache = CStr::from_ptr(name) == c"LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD";
        if is_cache { c"0".as_ptr() } else { libc::getenv(name) }
    }
}

extern "C" fn malloc(bytes: usize) -> *mut c_void {
    let number = profiler::llvm::allocating_on(bytes).filter(|&number| number >= 0 && bytes != 0);
    let block = number.and_then(|number| {
        guarded(|| served::find(|| context_of(number))?.alloc(bytes, manager::Contents::ProgramData)?.ok())?
    });
    // SAFETY: it takes any size.
    block.map_or_else(|| unsafe { libc::malloc(bytes) }, |address| address as *mut c_void)
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: libomptarget gives the block up, and one without guards is the heap's.
    unsafe {
        let by_heap = || (libc::free(block), 0).1;
        if guarded(|| served::free(block as usize, by_heap)).is_some_and(|freed| freed.is_none()) {
            by_heap();
        }
    }
}
