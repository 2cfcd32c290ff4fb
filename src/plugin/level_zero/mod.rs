//! Intel's GPUs, through Level Zero. It has no kernels: the driver's fill and copies do all the work.

mod api;
mod discover;
mod queue;
mod sys;

use super::idle::Idle;
use super::{ALIGNMENT, Backend, DeviceInfo, Located, MemoryKind, Plugin, Queue, Result};
use api::{Api, call};
use once_cell::sync::OnceCell;
use queue::Commands;
use std::sync::Arc;
use sys::*;

pub const BACKEND: Backend = Backend { name: "level_zero", discover: discover::discover };

/// What the devices of one driver share. With one context, each can name the others' memory.
struct Driver {
    api: &'static Api,
    handle: Handle,
    /// Its devices, each with its [`DeviceInfo::ordinal`].
    devices: Vec<(usize, Handle)>,
    context: OnceCell<Handle>,
}

/// What discovery learnt of a device.
#[derive(Clone, Copy)]
struct Hardware {
    handle: Handle,
    /// The queue group that runs our commands.
    group: u32,
    /// That group's limit for the driver's fill.
    longest_pattern: usize,
    /// Larger allocations must ask for relaxed limits.
    largest_allocation: u64,
    ticks_per_second: u64,
    /// The bits of a timestamp that count.
    tick_mask: u64,
}

struct Device {
    info: DeviceInfo,
    hardware: Hardware,
    driver: Arc<Driver>,
    queues: Idle<Commands>,
}

/// A device in its driver's context.
#[derive(Clone, Copy)]
struct Context {
    api: &'static Api,
    handle: Handle,
    hardware: Hardware,
}

impl Device {
    fn context(&self) -> Result<Context> {
        let Driver { api, handle: driver, ref context, .. } = *self.driver;
        let &handle = context.get_or_try_init(|| {
            let mut context = Handle::NULL;
            // SAFETY: the driver is the loader's.
            unsafe { call!(api.zeContextCreate(driver, &ze_context_desc_t::default(), &mut context)) }.map(|()| context)
        })?;
        Ok(Context { api, handle, hardware: self.hardware })
    }
}

impl Context {
    fn alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        let Self { api, handle, hardware: Hardware { handle: device, largest_allocation, .. } } = *self;
        let relaxed = ze_relaxed_allocation_limits_exp_desc_t {
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
            ..Default::default()
        };
        let (mut on_device, mut on_host) = (ze_device_mem_alloc_desc_t::default(), ze_host_mem_alloc_desc_t::default());
        if bytes as u64 > largest_allocation {
            let chain = if memory == MemoryKind::Pinned { &mut on_host.pNext } else { &mut on_device.pNext };
            *chain = (&raw const relaxed).cast();
        }
        let mut address = 0;
        // SAFETY: the device is of the context's driver, and the descriptors outlive the call.
        unsafe {
            match memory {
                MemoryKind::Device => {
                    call!(api.zeMemAllocDevice(handle, &on_device, bytes, ALIGNMENT, device, &mut address))
                }
                MemoryKind::Pinned => call!(api.zeMemAllocHost(handle, &on_host, bytes, ALIGNMENT, &mut address)),
                MemoryKind::Shared => {
                    call!(api.zeMemAllocShared(handle, &on_device, &on_host, bytes, ALIGNMENT, device, &mut address))
                }
            }
        }
        .map(|()| address)
    }

    /// # Safety
    /// `address` came from [`Self::alloc`], and no command in flight or to come uses it.
    unsafe fn free(&self, address: usize) -> Result<()> {
        let api = self.api;
        // SAFETY: the caller's contract.
        unsafe { call!(api.zeMemFree(self.handle, address)) }
    }
}

impl Plugin for Device {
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

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn Queue) -> Result<()>) -> Result<()> {
        self.queues.lend(
            || Commands::new(self.context()?),
            |queue| {
                if queue.is_lost() {
                    *queue = Commands::new(self.context()?)?;
                }
                work(queue)
            },
        )
    }

    fn reaches(&self, other: &DeviceInfo, _: usize) -> bool {
        let api = self.driver.api;
        self.driver.devices.iter().find(|device| device.0 == other.ordinal).is_some_and(|&(_, peer)| {
            let mut reaches = 0;
            // SAFETY: both devices are this driver's.
            unsafe { call!(api.zeDeviceCanAccessPeer(self.hardware.handle, peer, &mut reaches)) }.is_ok()
                && reaches != 0
        })
    }
}
