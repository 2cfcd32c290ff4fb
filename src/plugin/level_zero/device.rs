//! A device as a [`Plugin`].

use super::api::{Api, written};
use super::context::{Context, Hardware};
use super::queue::Commands;
use super::sys::*;
use crate::plugin::dynamic::call;
use crate::plugin::idle::Idle;
use crate::plugin::{
    CommandQueue, DeviceInfo, DeviceTime, Fill, Located, MemoryKind, Plugin, Result, Transfer, ladder, transfer,
};
use once_cell::sync::OnceCell;
use std::sync::Arc;

/// What the devices of one driver share. With one context, each can name the others' memory.
pub(super) struct Driver {
    pub(super) api: &'static Api,
    pub(super) handle: Handle,
    /// Its devices, each with its [`DeviceInfo::ordinal`].
    pub(super) devices: Vec<(usize, Handle)>,
    pub(super) context: OnceCell<Handle>,
}

pub(super) struct ZeDevice {
    pub(super) info: DeviceInfo,
    pub(super) hardware: Hardware,
    pub(super) driver: Arc<Driver>,
    pub(super) queues: Idle<Commands>,
}

impl ZeDevice {
    fn context(&self) -> Result<Context> {
        let Driver { api, handle: driver, ref context, .. } = *self.driver;
        // SAFETY: the driver is the loader's.
        let create = || written(|to| unsafe { call!(api.zeContextCreate(driver, &ze_context_desc_t::default(), to)) });
        let &handle = context.get_or_try_init(create)?;
        Ok(Context { api, handle, hardware: self.hardware })
    }
}

impl Plugin for ZeDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn data_alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        self.context()?.alloc(bytes, memory)
    }

    unsafe fn data_free(&self, address: usize, _: MemoryKind) -> Result<()> {
        // SAFETY: the same contract; no command outlives the call that queued it.
        unsafe { self.context()?.free(address) }
    }

    fn locate(&self, address: usize) -> Option<Located> {
        let (api, &context) = (self.driver.api, self.driver.context.get()?);
        let (mut properties, mut owner) = (ze_memory_allocation_properties_t::default(), Handle::NULL);
        // SAFETY: the driver only looks the address up.
        unsafe { call!(api.zeMemGetAllocProperties(context, address, &mut properties, &mut owner)) }.ok()?;
        let ours = owner == self.hardware.handle;
        let memory = match properties.kind {
            ZE_MEMORY_TYPE_HOST => MemoryKind::Pinned,
            ZE_MEMORY_TYPE_DEVICE if ours => MemoryKind::Device,
            ZE_MEMORY_TYPE_SHARED if ours => MemoryKind::Shared,
            _ => return None,
        };
        let (mut base, mut size) = (0, 0);
        // SAFETY: likewise.
        let found = unsafe { call!(api.zeMemGetAddressRange(context, address, &mut base, &mut size)) };
        Some(Located { memory, bounds: found.ok().map(|()| base..base + size) })
    }

    unsafe fn data_fill(&self, fill: &Fill) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { ladder::fill(self, fill) }
    }

    unsafe fn data_copy(&self, transfer: &Transfer, timed: bool) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { transfer::copy(self, transfer, timed) }
    }

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn CommandQueue) -> Result<()>) -> Result<()> {
        let make = || Commands::new(self.context()?);
        self.queues.lend(make, |queue| {
            if queue.is_lost {
                *queue = make()?;
            }
            work(queue)
        })
    }

    fn reaches(&self, other: &DeviceInfo, _: usize) -> bool {
        let Some(&(_, peer)) = self.driver.devices.iter().find(|device| device.0 == other.ordinal) else {
            return false;
        };
        // SAFETY: both devices are this driver's.
        let answer =
            written(|to| unsafe { call!(self.driver.api.zeDeviceCanAccessPeer(self.hardware.handle, peer, to)) });
        answer.is_ok_and(|can_access: u8| can_access != 0)
    }
}
