//! A device in use, and the end of its driver.

use super::api::{Api, Handle, Owned, Usm, create};
use super::ledger::Ledger;
use crate::plugin::{DriverError, MemoryKind, Result};
use once_cell::sync::OnceCell;
use opencl_sys::{CL_CONTEXT_PLATFORM, cl_context_properties};
use process::{Gate, Mutex};

/// How a device has pointers.
#[derive(Clone, Copy)]
pub enum Pointers {
    /// With the kinds of memory that it has beside its own.
    Usm { usm: Usm, pinned: bool, shared: bool },
    /// The host may touch coarse-grained SVM only while it is mapped, so that serves as device
    /// memory alone. Fine-grained SVM serves as both other kinds.
    Svm { fine_grained: bool },
}

impl Pointers {
    pub fn offer(&self, memory: MemoryKind) -> bool {
        match (*self, memory) {
            (_, MemoryKind::Device) => true,
            (Self::Svm { fine_grained }, _) => fine_grained,
            (Self::Usm { pinned, .. }, MemoryKind::Pinned) => pinned,
            (Self::Usm { shared, .. }, MemoryKind::Shared) => shared,
        }
    }
}

/// What discovery learnt of a device.
#[derive(Clone, Copy)]
pub(super) struct Hardware {
    pub(super) api: &'static Api,
    pub(super) platform: Handle,
    pub(super) id: Handle,
    pub(super) pointers: Pointers,
    pub(super) memory: u64,
    pub(super) largest_allocation: u64,
    /// The most work-items in a group; `None` if it cannot compile our kernels.
    pub(super) largest_group: Option<usize>,
    /// The longest pattern with which the driver's fill is worth using on a large range.
    pub(super) fast_pattern: usize,
    /// Whether Intel's GPU compiler serves it.
    pub(super) intel_gpu: bool,
}

/// A device in use.
pub(super) struct Context {
    pub(super) hardware: Hardware,
    /// Built at first use; `None` if that failed.
    pub(super) program: OnceCell<Option<Program>>,
    pub(super) ledger: Mutex<Ledger>,
    pub(super) handle: Owned,
}

/// Our kernels, built for one context.
pub struct Program {
    pub(super) handle: Owned,
    pub(super) group: usize,
}

impl Context {
    pub(super) fn new(hardware: Hardware) -> Result<Self> {
        let Hardware { api, platform, id, .. } = hardware;
        let properties = [CL_CONTEXT_PLATFORM as cl_context_properties, platform.0 as cl_context_properties, 0];
        // SAFETY: the list ends with 0, the device is of that platform, and the new context is ours.
        let handle = unsafe {
            let context = create!(api.clCreateContext(properties.as_ptr(), 1, &id.0, None, std::ptr::null_mut()))?;
            Owned::new(context, api.clReleaseContext)
        };
        close_at_exit();
        Ok(Self { hardware, program: OnceCell::new(), ledger: Mutex::default(), handle })
    }
}

/// Drivers and their compilers tear themselves down in exit handlers, and crash if they are called
/// afterwards. This makes calls stop before the handlers that they have registered so far.
pub(super) fn close_at_exit() {
    extern "C" fn close() {
        Gate::OpenCl.close();
    }
    process::at_exit(close);
}

pub(super) fn while_open<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    let closed = || DriverError::Unsupported("the process is exiting, and its OpenCL driver has shut down".into());
    let _inside = Gate::OpenCl.try_enter().ok_or_else(closed)?;
    work()
}
