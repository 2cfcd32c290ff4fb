//! The calls of CUDA's driver that we take from a runtime.

use super::libraries::wrappers::{self, Purpose};
use super::served::{self, Started, outcome};
use super::{checked, libraries};
use crate::error::{DriverError, Error, Result};
use crate::host_runtime::OffloadRuntime;
use crate::host_runtime::lookup::hooks;
use crate::manager::{self, InterceptedDevice};
use crate::plugin::cuda::{self, ERROR_INVALID_VALUE, ERROR_NOT_FOUND, ERROR_OUT_OF_MEMORY, ERROR_UNKNOWN};
use crate::plugin::{Direction, RuntimeStream, Transfer};
use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

const DEFAULT_STREAM: usize = 0;

/// Where the runtime found `cuInit`.
static THEIR_INIT: AtomicUsize = AtomicUsize::new(0);

/// What a runtime gets when it looks `name` up and finds it at `found`.
pub fn answer(name: &CStr, found: usize) -> Option<usize> {
    if name == c"cuInit" {
        THEIR_INIT.store(found, SeqCst);
    }
    if manager::objection(cuda::BACKEND.name).is_some() {
        return None;
    }
    let function = libraries::wrapped(name, found);
    let function = checked::answer(name, function).unwrap_or(function);
    // The copies that have a hook see to the zeroing themselves.
    let uses_memory = ["cuLaunch", "cuMemcpy", "cuMemset"].iter().any(|it| name.to_bytes().starts_with(it.as_bytes()));
    let without_hook = || if uses_memory { wrappers::wrap(function, Purpose::UsesMemory) } else { function };
    Some(replacement(name, function).unwrap_or_else(without_hook))
}

pub fn is_in_use() -> bool {
    THEIR_INIT.load(SeqCst) != 0
}

/// The driver as we have opened it, if the runtime's calls of it come to us.
pub fn driver() -> Result<cuda::Library, String> {
    if let Some(objection) = manager::objection(cuda::BACKEND.name) {
        return Err(objection.into());
    }
    match THEIR_INIT.load(SeqCst) {
        0 => Err("it has not looked up CUDA's functions in a way that we know".into()),
        theirs => Some(cuda::Library::open()?)
            .filter(|library| library.has_init_at(theirs))
            .ok_or("it has another CUDA driver than libcuda.so.1".into()),
    }
}

/// Serves the runtime's device `number`, which works in `context`.
///
/// # Safety
/// The context is a live one of that driver.
pub unsafe fn adopt(driver: cuda::Library, runtime: &'static OffloadRuntime, number: i32, context: usize) {
    // SAFETY: the same contract.
    let guest = unsafe { driver.in_runtime_context(context, runtime.dialect.has_own_context) }
        .map_err(|error| error.to_string());
    let device = guest.and_then(|guest| Ok(manager::adopt(runtime, number, guest)?));
    served::add(number, context, "allocations and transfers", device);
}

#[inline]
fn current() -> Option<InterceptedDevice> {
    served::find(|| cuda::Library::opened().map_or(0, cuda::Library::current_context))
}

pub fn status(result: Result<()>) -> u32 {
    match result {
        Ok(()) => 0,
        Err(Error::Driver { cause: DriverError::Call { code, .. }, .. }) => code as u32,
        Err(Error::OutOfMemory { .. } | Error::Driver { cause: DriverError::OutOfMemory, .. }) => ERROR_OUT_OF_MEMORY,
        Err(Error::Freed { .. }) => ERROR_INVALID_VALUE,
        Err(_) => ERROR_UNKNOWN,
    }
}

/// # Safety
/// The arguments are those of `call_original`, which is the runtime's copy.
unsafe fn copy(
    to: usize,
    from: usize,
    bytes: usize,
    way: Direction,
    stream: usize,
    call_original: impl Fn() -> u32,
) -> u32 {
    let transfer = Transfer::linear(to, from, bytes, way);
    // SAFETY: the caller's contract, and the driver would take the stream to be of the current context too.
    let serve = |device: InterceptedDevice| unsafe {
        device.copy(RuntimeStream(stream), &transfer, &|| outcome(call_original()))
    };
    current().filter(|_| bytes != 0).and_then(serve).map_or_else(&call_original, status)
}

// The safety of every block below: the arguments are as the driver's function takes them.
hooks! {
    -> u32, or ERROR_UNKNOWN;

    fn cuDevicePrimaryCtxRetain(call_original, context: *mut usize, device: c_int) {
        let status = call_original();
        if status == 0 {
            // SAFETY: see above.
            served::note(Started::Cuda { context: unsafe { *context } });
        }
        status
    }

    // We hold the context too, so its end would not free the cache.
    fn cuDevicePrimaryCtxRelease_v2(call_original, device: c_int) {
        served::give_back();
        call_original()
    }

    fn cuMemAlloc_v2(call_original, address: *mut usize, bytes: usize) {
        match current().filter(|_| bytes != 0 && !address.is_null()).and_then(|device| device.alloc(bytes, served::contents(device))) {
            // SAFETY: see above.
            Some(block) => status(block.map(|base| unsafe { *address = base })),
            None => call_original(),
        }
    }

    // The driver frees a block whichever context is current.
    fn cuMemFree_v2(call_original, address: usize) {
        // SAFETY: see above.
        unsafe { served::free(address, call_original) }.map_or_else(call_original, status)
    }

    fn cuMemcpyHtoD_v2(call_original, to: usize, from: usize, bytes: usize) {
        // SAFETY: see above.
        unsafe { copy(to, from, bytes, Direction::Upload, DEFAULT_STREAM, call_original) }
    }

    fn cuMemcpyDtoH_v2(call_original, to: usize, from: usize, bytes: usize) {
        // SAFETY: see above.
        unsafe { copy(to, from, bytes, Direction::Download, DEFAULT_STREAM, call_original) }
    }

    fn cuMemcpyHtoDAsync_v2(call_original, to: usize, from: usize, bytes: usize, stream: usize) {
        // SAFETY: see above.
        unsafe { copy(to, from, bytes, Direction::Upload, stream, call_original) }
    }

    fn cuMemcpyDtoHAsync_v2(call_original, to: usize, from: usize, bytes: usize, stream: usize) {
        // SAFETY: see above.
        unsafe { copy(to, from, bytes, Direction::Download, stream, call_original) }
    }

    // The driver's wait follows in any case, because it also prints what a kernel has written.
    fn cuStreamSynchronize(call_original, stream: usize) {
        // SAFETY: see above.
        let polled = current().map_or(Ok(()), |device| unsafe { device.poll(RuntimeStream(stream)) });
        match call_original() {
            0 => status(polled),
            failed => failed,
        }
    }

    // libgomp checks each copy and each free with this. The driver would not know a block that it had got back.
    fn cuMemGetAddressRange_v2(call_original, base: usize, size: usize, address: usize) {
        if manager::is_freed(address) { ERROR_NOT_FOUND } else { call_original() }
    }
}
