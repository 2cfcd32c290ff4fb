//! Level Zero's functions, found at run time, and their statuses as errors.

use super::sys::*;
use crate::plugin::dynamic::{self, driver_api};
use crate::plugin::{DriverError, Result};

driver_api! {
    /// Addresses that only the driver follows are `usize`. Each `Append` ends with the event to
    /// signal and those to wait for.
    pub struct Api {
        fn zeInit(u32) -> Status;
        fn zeDriverGet(*mut u32, *mut Handle) -> Status;
        fn zeDeviceGet(Handle, *mut u32, *mut Handle) -> Status;
        fn zeDeviceGetProperties(Handle, *mut ze_device_properties_t) -> Status;
        fn zeDeviceGetMemoryProperties(Handle, *mut u32, *mut ze_device_memory_properties_t) -> Status;
        fn zeDeviceGetCommandQueueGroupProperties(Handle, *mut u32, *mut ze_command_queue_group_properties_t) -> Status;
        fn zeDevicePciGetPropertiesExt(Handle, *mut ze_pci_ext_properties_t) -> Status;
        fn zeDeviceCanAccessPeer(Handle, Handle, *mut u8) -> Status;
        fn zeContextCreate(Handle, *const ze_context_desc_t, *mut Handle) -> Status;
        fn zeMemAllocDevice(Handle, *const ze_device_mem_alloc_desc_t, usize, usize, Handle, *mut usize) -> Status;
        fn zeMemAllocHost(Handle, *const ze_host_mem_alloc_desc_t, usize, usize, *mut usize) -> Status;
        fn zeMemAllocShared(
            Handle, *const ze_device_mem_alloc_desc_t, *const ze_host_mem_alloc_desc_t, usize, usize, Handle, *mut usize,
        ) -> Status;
        fn zeMemFree(Handle, usize) -> Status;
        fn zeMemGetAllocProperties(Handle, usize, *mut ze_memory_allocation_properties_t, *mut Handle) -> Status;
        fn zeMemGetAddressRange(Handle, usize, *mut usize, *mut usize) -> Status;
        fn zeCommandListCreateImmediate(Handle, Handle, *const ze_command_queue_desc_t, *mut Handle) -> Status;
        fn zeCommandListDestroy(Handle) -> Status;
        fn zeCommandListAppendBarrier(Handle, Handle, u32, *const Handle) -> Status;
        fn zeCommandListAppendMemoryCopy(Handle, usize, usize, usize, Handle, u32, *const Handle) -> Status;
        fn zeCommandListAppendMemoryCopyRegion(
            Handle, usize, *const ze_copy_region_t, u32, u32, usize, *const ze_copy_region_t, u32, u32,
            Handle, u32, *const Handle,
        ) -> Status;
        fn zeCommandListAppendMemoryFill(Handle, usize, *const u8, usize, usize, Handle, u32, *const Handle) -> Status;
        fn zeCommandListAppendWriteGlobalTimestamp(Handle, usize, Handle, u32, *const Handle) -> Status;
        fn zeEventPoolCreate(Handle, *const ze_event_pool_desc_t, u32, *const Handle, *mut Handle) -> Status;
        fn zeEventPoolDestroy(Handle) -> Status;
        fn zeEventCreate(Handle, *const ze_event_desc_t, *mut Handle) -> Status;
        fn zeEventDestroy(Handle) -> Status;
        fn zeEventHostSynchronize(Handle, u64) -> Status;
        fn zeEventHostReset(Handle) -> Status;
    }
}

impl Api {
    /// The error says why the loader cannot be used.
    pub fn open() -> Result<&'static Self, String> {
        let library = dynamic::open("libze_loader.so.1")
            .map_err(|why| format!("{why}; an Intel GPU needs Level Zero's loader and Intel's driver"))?;
        // SAFETY: the types are those of `ze_api.h`.
        Ok(Box::leak(Box::new(unsafe { Self::load(&library) }?)))
    }

    /// A call's status as a `Result`.
    pub fn check(&self, call: &'static str, status: Status) -> Result<()> {
        match status {
            ZE_RESULT_SUCCESS => Ok(()),
            ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY | ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY => Err(DriverError::OutOfMemory),
            // Even relaxed limits end at the size of the device's memory.
            ZE_RESULT_ERROR_UNSUPPORTED_SIZE if call.starts_with("zeMemAlloc") => Err(DriverError::OutOfMemory),
            _ => {
                let name = STATUSES.iter().find(|known| known.1 == status).map_or("an unknown status", |known| known.0);
                Err(DriverError::Call { call, code: status.into(), name: name.into() })
            }
        }
    }
}

/// What `call` writes to the place that it is given.
pub fn written<T: Default>(call: impl FnOnce(&mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}
