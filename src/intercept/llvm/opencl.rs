//! Makes the blocks of Intel's libomptarget reach the checker, on its OpenCL CPU device.
//!
//! A GPU's kernels may use only the blocks that the runtime has named to the driver, so a GPU is left to the runtime.

use super::{host_devices, tool_events};
use crate::intercept::driver::devices::{self, Started};
use crate::intercept::hook::{self, hooks};
use crate::manager;
use crate::plugin::opencl::RuntimeCpu;
use crate::runtime::OffloadRuntime;
use opencl_sys::CL_OUT_OF_HOST_MEMORY;
use std::ffi::{c_char, c_int};

/// Adopts the runtime's device `number`.
///
/// # Safety
/// `context` is a live OpenCL context that has `device`.
pub unsafe fn adopt(runtime: &'static OffloadRuntime, number: i32, context: usize, device: usize) {
    // SAFETY: the same contract.
    let plugin = || unsafe { RuntimeCpu::new(context, device, number as usize) };
    let adopt = || Ok(manager::adopt(runtime, number, Box::leak(Box::new(plugin()?)))?);
    host_devices::add(number, adopt);
}

/// # Safety
/// The runtime gives the block up.
unsafe fn free(block: usize, call_original: impl Fn() -> c_int) -> c_int {
    // SAFETY: the same contract.
    match unsafe { devices::free(block, || call_original() as u32) } {
        None => call_original(),
        Some(freed) => freed.map_or(opencl_sys::CL_INVALID_VALUE, |()| 0),
    }
}

// The safety of every block below: the arguments are as the driver's function takes them.
hooks! {
    -> usize, or 0;

    // The runtime makes one queue for each device that it starts.
    fn clCreateCommandQueueWithProperties(call_original, context: usize, device: usize, properties: usize, status: usize) {
        devices::note_started(Started::OpenCl { context, device });
        call_original()
    }

    fn clGetExtensionFunctionAddressForPlatform(call_original, platform: usize, name: *const c_char) {
        // SAFETY: see above.
        unsafe { hook::answer(name, call_original(), replacement) }
    }

    // A block may be longer than the runtime has said, because it starts at the base of an array.
    fn clDeviceMemAllocINTEL(
        call_original, context: usize, device: usize, properties: usize, bytes: usize, alignment: u32, status: *mut c_int,
    ) {
        let number = tool_events::allocation_under_way().filter(|&(_, asked)| asked <= bytes && alignment == 0);
        let Some(block) = number.and_then(|(number, _)| host_devices::find(number)?.alloc(bytes, true)) else {
            return call_original();
        };
        // SAFETY: see above.
        if let Some(status) = unsafe { status.as_mut() } {
            *status = if block.is_ok() { 0 } else { CL_OUT_OF_HOST_MEMORY };
        }
        block.unwrap_or(0)
    }

    -> c_int, or CL_OUT_OF_HOST_MEMORY;

    fn clMemFreeINTEL(call_original, context: usize, block: usize) {
        // SAFETY: see above.
        unsafe { free(block, call_original) }
    }

    // The runtime has waited for the kernels that use a mapped block before it unmaps that.
    fn clMemBlockingFreeINTEL(call_original, context: usize, block: usize) {
        // SAFETY: see above.
        unsafe { free(block, call_original) }
    }
}
