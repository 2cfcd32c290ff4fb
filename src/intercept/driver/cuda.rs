//! Intercepts the CUDA driver calls of libomptarget and libgomp: their allocations, transfers, launches and waits.

use super::devices::{self, Started};
use super::functions::Purpose;
use super::{status, wrappers};
use crate::intercept::hook::hooks;
use crate::manager::{self, InterceptedDevice};
use crate::plugin::cuda::{self, ERROR_NOT_FOUND, ERROR_UNKNOWN};
use crate::plugin::{Direction, RuntimeStream, Transfer};
use crate::runtime::OffloadRuntime;
use crate::{checker, memory};
use std::ffi::{CStr, c_int, c_uint};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// How the driver's file starts.
pub const FILE: &str = "libcuda.so";
const DEFAULT_STREAM: usize = 0;

/// Where the runtime found `cuInit`.
static INIT_ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// What a runtime gets when it looks `name` up and finds it at `found`.
pub fn intercept(name: &CStr, found: usize) -> Option<usize> {
    if name == c"cuInit" {
        INIT_ADDRESS.store(found, SeqCst);
    }
    if manager::why_not_intercepted(cuda::BACKEND.name).is_some() {
        return None;
    }
    let function = wrappers::for_name(name, found);
    // Pending zeroing must come before any other use of memory. The calls that have a hook see to that themselves.
    let uses_memory = ["cuLaunch", "cuMemcpy", "cuMemset"].iter().any(|it| name.to_bytes().starts_with(it.as_bytes()));
    let without_hook = || if uses_memory { wrappers::wrap(function, Purpose::UsesMemory) } else { function };
    Some(replacement(name, function).unwrap_or_else(without_hook))
}

/// Whether a runtime has looked the driver up.
pub fn is_in_use() -> bool {
    INIT_ADDRESS.load(SeqCst) != 0
}

/// The driver as we have opened it, if the runtime's calls of it are intercepted.
pub fn driver() -> Result<cuda::Library, String> {
    if let Some(why) = manager::why_not_intercepted(cuda::BACKEND.name) {
        return Err(why.into());
    }
    match INIT_ADDRESS.load(SeqCst) {
        0 => Err("it has not looked up CUDA's functions in a way that we know".into()),
        runtimes => Some(cuda::Library::open()?)
            .filter(|library| library.has_init_at(runtimes))
            .ok_or("it has another CUDA driver than libcuda.so.1".into()),
    }
}

/// Adopts the runtime's device `number`, which works in `context`.
///
/// # Safety
/// The context is a live one of that driver.
pub unsafe fn adopt(driver: cuda::Library, runtime: &'static OffloadRuntime, number: i32, context: usize) {
    // SAFETY: the same contract.
    let plugin = unsafe { driver.in_runtime_context(context, runtime.description.has_own_context) }
        .map_err(|error| error.to_string());
    let device = plugin.and_then(|plugin| Ok(manager::adopt(runtime, number, plugin)?));
    devices::add(number, context, "allocations and transfers", device);
}

#[inline]
fn current() -> Option<InterceptedDevice> {
    devices::find(|| cuda::Library::opened().map_or(0, cuda::Library::current_context))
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
    let copy = |device: InterceptedDevice| unsafe {
        device.copy(RuntimeStream(stream), &transfer, &|| status::to_result(call_original()))
    };
    noting_faults(current().filter(|_| bytes != 0).and_then(copy).map_or_else(&call_original, status::for_cuda))
}

/// Tells the checker if `status` is one of those by which CUDA reports a kernel's fault.
#[inline]
fn noting_faults(status: u32) -> u32 {
    if matches!(status, 700 | 710 | 714..=719) {
        checker::maps::crash::note_kernel_fault();
    }
    status
}

// The safety of every block below: the arguments are as the driver's function takes them.
hooks! {
    -> u32, or ERROR_UNKNOWN;

    fn cuDevicePrimaryCtxRetain(call_original, context: *mut usize, device: c_int) {
        let status = call_original();
        if status == 0 {
            // SAFETY: see above.
            devices::note_started(Started::Cuda { context: unsafe { *context } });
        }
        status
    }

    // We hold the context too, so its end would not free the cache.
    fn cuDevicePrimaryCtxRelease_v2(call_original, device: c_int) {
        devices::empty_caches();
        call_original()
    }

    fn cuMemAlloc_v2(call_original, address: *mut usize, bytes: usize) {
        // SAFETY: see above.
        current().and_then(|device| unsafe { devices::alloc(device, bytes, address) }).map_or_else(call_original, status::for_cuda)
    }

    // The driver frees a block whichever context is current.
    fn cuMemFree_v2(call_original, address: usize) {
        // SAFETY: see above.
        unsafe { devices::free(address, call_original) }.map_or_else(call_original, status::for_cuda)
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

    fn cuLaunchKernel(
        call_original, kernel: usize, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint,
        threads_y: c_uint, threads_z: c_uint, shared_bytes: c_uint, stream: usize, arguments: usize, extra: usize,
    ) {
        devices::set_waited_for_context(false);
        // SAFETY: see above.
        let before_kernel = |device: InterceptedDevice| unsafe { device.before_kernel(RuntimeStream(stream)) };
        match status::for_cuda(current().map_or_else(memory::finish_zeroing, before_kernel)) {
            0 => wrappers::as_runtimes_launch(call_original),
            failed => failed,
        }
    }

    fn cuCtxSynchronize(call_original) {
        devices::set_waited_for_context(true);
        noting_faults(call_original())
    }

    // The driver's wait follows in any case, because it also prints what a kernel has written.
    fn cuStreamSynchronize(call_original, stream: usize) {
        // The threads of LLVM's `nowait` regions have no current context. Any other stream knows its own, and a
        // runtime's contexts all wait in the same way.
        let any_device = || devices::all().find(|it| it.plugin_name() == cuda::BACKEND.name);
        let device = current().or_else(|| any_device().filter(|_| stream != DEFAULT_STREAM));
        // SAFETY: see above.
        let polled = device.map_or(Ok(()), |device| unsafe { device.poll(RuntimeStream(stream)) });
        noting_faults(match call_original() {
            0 => status::for_cuda(polled),
            failed => failed,
        })
    }

    // libgomp checks each copy and each free with this, and frees only what starts its allocation.
    fn cuMemGetAddressRange_v2(call_original, base: *mut usize, size: *mut usize, address: usize) {
        // The driver would not know a block that it had got back.
        let status = if manager::is_freed(address) { ERROR_NOT_FOUND } else { call_original() };
        if let Some((_, block)) = checker::allocation_with_redzones(address).filter(|_| status == 0) {
            // SAFETY: each is NULL or room for a result.
            unsafe { (base.as_mut().map(|base| *base = block.start), size.as_mut().map(|size| *size = block.len())) };
        }
        status
    }
}
