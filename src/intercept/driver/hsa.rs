//! The calls of HSA that we take from a runtime: its allocations of a GPU's memory, and no transfer.

use super::served::{self, Started};
use super::{checked, libraries};
use crate::error::{DriverError, Error, Result};
use crate::host_runtime::OffloadRuntime;
use crate::host_runtime::lookup::hooks;
use crate::manager::{self, InterceptedDevice};
use crate::plugin::hsa;
use crate::plugin::rocr::api::{ERROR, ERROR_INVALID_ALLOCATION};
use crate::plugin::rocr::{Library, Machine};
use process::Once;
use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// Where the runtime found `hsa_init`.
static THEIR_INIT: AtomicUsize = AtomicUsize::new(0);

/// What a runtime gets when it looks `name` up and finds it at `found`.
pub fn answer(name: &CStr, found: usize) -> Option<usize> {
    if name == c"hsa_init" {
        THEIR_INIT.store(found, SeqCst);
    }
    if manager::objection(hsa::BACKEND.name).is_some() {
        return None;
    }
    let function = libraries::wrapped(name, found);
    Some(replacement(name, function).or_else(|| checked::answer(name, function)).unwrap_or(function))
}

pub fn is_in_use() -> bool {
    THEIR_INIT.load(SeqCst) != 0
}

/// HSA's agents, if the runtime's calls of it come to us.
pub fn machine() -> Result<&'static Machine, String> {
    static MACHINE: Once<Result<Machine, String>> = Once::new();
    if let Some(objection) = manager::objection(hsa::BACKEND.name) {
        return Err(objection.into());
    }
    if !is_in_use() {
        return Err("it has not looked up HSA's functions in a way that we know".into());
    }
    let start = || match Library::open()? {
        ours if ours.api.hsa_init as usize == THEIR_INIT.load(SeqCst) => {
            ours.start().map_err(|error| error.to_string())
        }
        _ => Err("it has another HSA runtime than libhsa-runtime64.so.1".into()),
    };
    MACHINE.get_or_make(start).ok_or("HSA was being started")?.as_ref().map_err(Clone::clone)
}

/// Serves the runtime's device `number`, which is HSA's GPU `ordinal`.
pub fn adopt(machine: &Machine, runtime: &'static OffloadRuntime, number: i32, ordinal: usize) {
    // OpenACC can close a device and open it again. Nothing of ours ends with it.
    if served::all().any(|device| device.number() == number) {
        return;
    }
    let guest = hsa::for_runtime(machine, ordinal).map_err(|error| error.to_string());
    let pool = guest.as_ref().map_or(0, |&(_, pool)| pool);
    served::add(number, pool, "allocations", guest.and_then(|(guest, _)| Ok(manager::adopt(runtime, number, guest)?)));
}

fn status(result: Result<()>) -> u32 {
    match result {
        Ok(()) => 0,
        Err(Error::Driver { cause: DriverError::Call { code, .. }, .. }) => code as u32,
        Err(Error::Freed { .. }) => ERROR_INVALID_ALLOCATION,
        Err(_) => ERROR,
    }
}

/// # Safety
/// `address` is NULL or room for the result.
unsafe fn alloc(pool: usize, bytes: usize, address: *mut usize, call_original: impl Fn() -> u32) -> u32 {
    let device = served::find(|| pool).filter(|_| bytes != 0 && !address.is_null());
    match device.and_then(|device| device.alloc(bytes, served::contents(device))) {
        // HSA has two ways to say that there is no room, and the runtime is to get the one that it would alone.
        None | Some(Err(Error::OutOfMemory { .. })) => call_original(),
        // SAFETY: the caller's contract.
        Some(block) => status(block.map(|base| unsafe { *address = base })),
    }
}

/// # Safety
/// The runtime gives the block up.
unsafe fn free(address: usize, call_original: impl Fn() -> u32) -> u32 {
    // SAFETY: the same contract.
    unsafe { served::free(address, &call_original) }.map_or_else(&call_original, status)
}

// The safety of every block below: the arguments are as the driver's function takes them.
hooks! {
    -> u32, or ERROR;

    // libomptarget does this first when it starts a device.
    fn hsa_amd_agent_iterate_memory_pools(call_original, agent: usize, visit: usize, data: usize) {
        if let Some(ordinal) = machine().ok().and_then(|machine| machine.gpus.iter().position(|gpu| gpu.handle == agent)) {
            served::note(Started::Hsa { ordinal });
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

    // A load that has failed cannot be repeated, so the room is made first.
    fn hsa_executable_load_code_object(call_original, executable: usize, agent: usize, code: usize, options: usize) {
        served::all().for_each(InterceptedDevice::make_room_for_code);
        call_original()
    }

    fn hsa_executable_load_agent_code_object(
        call_original, executable: usize, agent: usize, reader: usize, options: usize, loaded: usize,
    ) {
        served::all().for_each(InterceptedDevice::make_room_for_code);
        call_original()
    }

    // We are a user of HSA too, so this would not free the cache.
    fn hsa_shut_down(call_original) {
        served::give_back();
        call_original()
    }
}
