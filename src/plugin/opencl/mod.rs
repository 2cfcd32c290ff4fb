//! Any OpenCL device that has pointers: Intel's unified shared memory (USM) or shared virtual memory (SVM).

mod api;
mod discover;
mod kernels;
mod ledger;
mod memory;
mod native;
mod queue;

use super::idle::Idle;
use super::{Backend, DeviceInfo, DriverError, Located, MemoryKind, Plugin, Queue, Result};
use api::{Api, Handle, Owned, create};
use ledger::Ledger;
use memory::Pointers;
use once_cell::sync::OnceCell;
use opencl_sys::{CL_CONTEXT_PLATFORM, cl_context_properties};
use process::{Gate, Lock};
use queue::Commands;
use std::sync::Arc;

pub const BACKEND: Backend = Backend { name: "opencl", discover: discover::discover };

/// What discovery learnt of a device.
#[derive(Clone, Copy)]
struct Hardware {
    api: &'static Api,
    platform: Handle,
    id: Handle,
    pointers: Pointers,
    memory: u64,
    largest_allocation: u64,
    /// The most work-items in a group; `None` if it cannot compile our kernels.
    largest_group: Option<usize>,
    /// The longest pattern with which the driver's fill is worth using on a large range.
    fast_pattern: usize,
    /// Whether Intel's GPU compiler serves it.
    intel_gpu: bool,
}

/// A device in use.
struct Context {
    hardware: Hardware,
    /// Built at first use; `None` if that failed.
    program: OnceCell<Option<kernels::Program>>,
    ledger: Lock<Ledger>,
    handle: Owned,
}

impl Context {
    fn new(hardware: Hardware) -> Result<Self> {
        let Hardware { api, platform, id, .. } = hardware;
        let properties = [CL_CONTEXT_PLATFORM as cl_context_properties, platform.0 as cl_context_properties, 0];
        // SAFETY: the list ends with 0, the device is of that platform, and the new context is ours.
        let handle = unsafe {
            let context = create!(api => clCreateContext(properties.as_ptr(), 1, &id.0, None, std::ptr::null_mut()))?;
            Owned::new(context, api.clReleaseContext)
        };
        close_at_exit();
        Ok(Self { hardware, program: OnceCell::new(), ledger: Lock::default(), handle })
    }
}

/// Drivers and their compilers tear themselves down in exit handlers, and crash if they are called
/// afterwards. This makes calls stop before the handlers that they have registered so far.
fn close_at_exit() {
    extern "C" fn close() {
        Gate::Drivers.close();
    }
    process::at_exit(close);
}

fn while_open<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    let closed = || DriverError::Unsupported("the process is exiting, and its OpenCL driver has shut down".into());
    let _inside = Gate::Drivers.try_enter().ok_or_else(closed)?;
    work()
}

struct Device {
    info: DeviceInfo,
    hardware: Hardware,
    context: OnceCell<Arc<Context>>,
    queues: Idle<Commands>,
}

impl Device {
    fn new(info: DeviceInfo, hardware: Hardware) -> Self {
        Self { info, hardware, context: OnceCell::new(), queues: Idle::new() }
    }

    fn context(&self) -> Result<&Arc<Context>> {
        self.context.get_or_try_init(|| Context::new(self.hardware).map(Arc::new))
    }
}

impl Plugin for Device {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn data_alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        while_open(|| self.context()?.alloc(bytes, memory))
    }

    unsafe fn data_free(&self, address: usize, _: MemoryKind) -> Result<()> {
        // SAFETY: the same contract; no command outlives the call that queued it.
        let freed = while_open(|| unsafe { self.context()?.free(address) });
        // The memory goes with the process.
        if Gate::Drivers.is_closed() { Ok(()) } else { freed }
    }

    fn locate(&self, address: usize) -> Option<Located> {
        self.context.get()?.locate(address)
    }

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn Queue) -> Result<()>) -> Result<()> {
        while_open(|| {
            self.queues.lend(
                || Commands::new(self.context()?.clone()),
                |queue| {
                    let result = work(queue);
                    queue.stop_timing();
                    result
                },
            )
        })
    }
}
