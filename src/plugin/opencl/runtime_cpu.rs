//! A CPU device in the OpenCL context of an OpenMP runtime, as Intel's has.
//!
//! Its memory is the host's, so the host plugin fills and copies. But it is allocated as USM in that context, because
//! the runtime, SYCL and oneMKL ask the driver what a pointer is.

use super::api::{self, Api, Handle, Usm, create};
use crate::plugin::dynamic::call;
use crate::plugin::host::Host;
use crate::plugin::{
    ALIGNMENT, CommandQueue, DeviceInfo, DeviceTime, DriverError, Fill, Located, MemoryKind, Plugin, Result,
    RuntimeContext, Transfer,
};
use opencl_sys::{CL_DEVICE_NAME, CL_DEVICE_PLATFORM, CL_DEVICE_TYPE, CL_DEVICE_TYPE_CPU, cl_device_type};

pub struct RuntimeCpu {
    info: DeviceInfo,
    host: Host,
    usm: Usm,
    context: Handle,
    device: Handle,
}

impl RuntimeCpu {
    /// It keeps the context for good. The error says why this is no such device.
    ///
    /// # Safety
    /// `context` is a live OpenCL context that has `device`.
    pub unsafe fn new(context: usize, device: usize, ordinal: usize) -> Result<Self, String> {
        let (api, context, device) = (Api::open()?, Handle(context as *mut _), Handle(device as *mut _));
        // SAFETY: the caller's contract, and `value` and `text` give room for `size` bytes.
        let ask = |name| move |size, to, needed| unsafe { (api.clGetDeviceInfo)(device.0, name, size, to, needed) };
        if api::value::<cl_device_type>(ask(CL_DEVICE_TYPE)).is_none_or(|bits| bits & CL_DEVICE_TYPE_CPU == 0) {
            return Err("it is an OpenCL device other than a CPU".into());
        }
        let platform = api::value::<usize>(ask(CL_DEVICE_PLATFORM)).map(|it| Handle(it as *mut _));
        let usm = platform.and_then(|it| Usm::of(api, it)).ok_or("its OpenCL driver has no unified shared memory")?;
        // SAFETY: the caller's contract.
        unsafe { call!(api.clRetainContext(context.0)) }.map_err(|error| error.to_string())?;
        let host = Host::offload_device(ordinal);
        let info = DeviceInfo { name: api::text(ask(CL_DEVICE_NAME)), ..host.info().clone() };
        Ok(Self { info, host, usm, context, device })
    }
}

impl Plugin for RuntimeCpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn data_alloc(&self, bytes: usize, _: MemoryKind) -> Result<usize> {
        let Self { usm, context, device, .. } = self;
        // SAFETY: the context has the device, and the list of properties may be null.
        let made =
            unsafe { create!(usm.clDeviceMemAllocINTEL(context.0, device.0, std::ptr::null(), bytes, ALIGNMENT as _)) };
        made.ok().filter(|block| !block.is_null()).map(|block| block as usize).ok_or(DriverError::OutOfMemory)
    }

    unsafe fn data_free(&self, address: usize, _: MemoryKind) -> Result<()> {
        let usm = &self.usm;
        // SAFETY: the caller's contract.
        unsafe { call!(usm.clMemFreeINTEL(self.context.0, address as *mut _)) }
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        self.host.free_bytes()
    }

    fn locate(&self, address: usize) -> Option<Located> {
        self.host.locate(address)
    }

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn CommandQueue) -> Result<()>) -> Result<()> {
        self.host.with_queue(work)
    }

    unsafe fn data_fill(&self, fill: &Fill) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { self.host.data_fill(fill) }
    }

    unsafe fn data_copy(&self, transfer: &Transfer, timed: bool) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { self.host.data_copy(transfer, timed) }
    }
}

impl RuntimeContext for RuntimeCpu {}
