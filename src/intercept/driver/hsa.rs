//! Intercepts the HSA calls of libomptarget and libgomp: their allocations of a GPU's memory, and no transfer.

use super::devices::{self, Started};
use super::{status, wrappers};
use crate::checker;
use crate::error::Error;
use crate::intercept::hook::hooks;
use crate::manager;
use crate::memory::CachingAllocator;
use crate::plugin::hsa;
use crate::plugin::rocr::api::ERROR;
use crate::plugin::rocr::{Library, Machine};
use crate::runtime::OffloadRuntime;
use process::Once;
use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// How the driver's file starts.
pub const FILE: &str = "libhsa-runtime64.so";

/// Where the runtime found `hsa_init`.
static INIT_ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// What a runtime gets when it looks `name` up and finds it at `found`.
pub fn intercept(name: &CStr, found: usize) -> Option<usize> {
    if name == c"hsa_init" {
        INIT_ADDRESS.store(found, SeqCst);
    }
    if manager::why_not_intercepted(hsa::BACKEND.name).is_some() {
        return None;
    }
    let function = wrappers::for_name(name, found);
    Some(replacement(name, function).unwrap_or(function))
}

/// Whether a runtime has looked the driver up.
pub fn is_in_use() -> bool {
    INIT_ADDRESS.load(SeqCst) != 0
}

/// HSA's agents, if the runtime's calls of it are intercepted.
pub fn machine() -> Result<&'static Machine, String> {
    static MACHINE: Once<Result<Machine, String>> = Once::new();
    if let Some(why) = manager::why_not_intercepted(hsa::BACKEND.name) {
        return Err(why.into());
    }
    if !is_in_use() {
        return Err("it has not looked up HSA's functions in a way that we know".into());
    }
    let start = || match Library::open()? {
        ours if ours.api.hsa_init as usize == INIT_ADDRESS.load(SeqCst) => {
            ours.start().map_err(|error| error.to_string())
        }
        _ => Err("it has another HSA runtime than libhsa-runtime64.so.1".into()),
    };
    MACHINE.get_or_make(start).ok_or("HSA was being started")?.as_ref().map_err(Clone::clone)
}

/// Adopts the runtime's device `number`, which is HSA's GPU `ordinal`.
pub fn adopt(machine: &Machine, runtime: &'static OffloadRuntime, number: i32, ordinal: usize) {
    // OpenACC can close a device and open it again. Nothing of ours ends with it.
    if devices::all().any(|device| device.cache().device.number == number) {
        return;
    }
    let plugin = hsa::for_runtime(machine, ordinal).map_err(|error| error.to_string());
    let pool = plugin.as_ref().map_or(0, |&(_, pool)| pool);
    let device = plugin.and_then(|(plugin, _)| Ok(manager::adopt(runtime, number, plugin)?));
    devices::add(number, pool, "allocations", device);
}

/// # Safety
/// `address` is NULL or room for the result.
unsafe fn alloc(pool: usize, bytes: usize, address: *mut usize, call_original: impl Fn() -> u32) -> u32 {
    // SAFETY: the caller's contract.
    match devices::find(|| pool).and_then(|device| unsafe { devices::alloc(device, bytes, address) }) {
        // HSA has two ways to say that there is no room, and the runtime is to get the one that it would alone.
        None | Some(Err(Error::OutOfMemory { .. })) => call_original(),
        Some(result) => status::for_hsa(result),
    }
}

/// # Safety
/// The runtime gives the block up.
unsafe fn free(address: usize, call_original: impl Fn() -> u32) -> u32 {
    // SAFETY: the same contract.
    unsafe { devices::free(address, &call_original) }.map_or_else(&call_original, status::for_hsa)
}

/// A load that has failed cannot be repeated, so the room is made first.
fn make_room_for_code() {
    devices::all().for_each(|device| device.cache().if_usable(CachingAllocator::make_room_for_code));
}

// The safety of every block below: the arguments are as the driver's function takes them.
hooks! {
    -> u32, or ERROR;

    // libomptarget does this first when it starts a device.
    fn hsa_amd_agent_iterate_memory_pools(call_original, agent: usize, visit: usize, data: usize) {
        if let Some(ordinal) = machine().ok().and_then(|machine| machine.gpus.iter().position(|gpu| gpu.handle == agent)) {
            devices::note_started(Started::Hsa { ordinal });
        }
        call_original()
    }

    fn hsa_amd_memory_pool_allocate(call_original, pool: usize, bytes: usize, flags: u32, address: *mut usize) {
        // SAFETY: see above.
        if flags == 0 { unsafe { alloc(pool, bytes, address, call_original) } } else { call_original() }
    }

    fn hsa_amd_memory_pool_free(call_original, address: usize) {
        // SAFETY: see above.
        unsafe { free(address, call_original) }
    }

    // libgomp uses the standard's regions, which in ROCr are the pools and have their handles.
    fn hsa_memory_allocate(call_original, region: usize, bytes: usize, address: *mut usize) {
        // SAFETY: see above.
        unsafe { alloc(region, bytes, address, call_original) }
    }

    fn hsa_memory_free(call_original, address: usize) {
        // SAFETY: see above.
        unsafe { free(address, call_original) }
    }

    fn hsa_executable_load_code_object(call_original, executable: usize, agent: usize, code: usize, options: usize) {
        make_room_for_code();
        call_original()
    }

    fn hsa_executable_load_agent_code_object(
        call_original, executable: usize, agent: usize, reader: usize, options: usize, loaded: usize,
    ) {
        make_room_for_code();
        call_original()
    }

    // HSA takes only the start of an allocation.
    fn hsa_amd_agents_allow_access(call_original, count: u32, agents: usize, flags: usize, address: usize) {
        let Some((start, _)) = checker::allocation_with_redzones(address) else { return call_original() };
        let Ok(hsa) = Library::open() else { return call_original() };
        // SAFETY: it is the runtime's call, for the allocation that it means.
        unsafe { (hsa.api.hsa_amd_agents_allow_access)(count, agents as *const _, flags as *const _, start) }
    }

    // We are a user of HSA too, so this would not free the cache.
    fn hsa_shut_down(call_original) {
        devices::empty_caches();
        call_original()
    }
}
