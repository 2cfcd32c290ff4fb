//! A device in its driver's context, and its memory.

use super::api::{Api, written};
use super::sys::*;
use crate::plugin::dynamic::call;
use crate::plugin::{ALIGNMENT, MemoryKind, Result};

/// What discovery learnt of a device.
#[derive(Clone, Copy)]
pub(super) struct Hardware {
    pub(super) handle: Handle,
    /// The queue group that runs our commands.
    pub(super) group: u32,
    /// That group's limit for the driver's fill.
    pub(super) longest_pattern: usize,
    /// Larger allocations must ask for relaxed limits.
    pub(super) largest_allocation: u64,
    pub(super) ticks_per_second: u64,
    /// The bits of a timestamp that count.
    pub(super) tick_mask: u64,
}

/// A device in its driver's context.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) api: &'static Api,
    pub(super) handle: Handle,
    pub(super) hardware: Hardware,
}

impl Context {
    pub(super) fn alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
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
        // SAFETY: the device is of the context's driver, and the descriptors outlive the call.
        written(|to| unsafe {
            match memory {
                MemoryKind::Device => call!(api.zeMemAllocDevice(handle, &on_device, bytes, ALIGNMENT, device, to)),
                MemoryKind::Pinned => call!(api.zeMemAllocHost(handle, &on_host, bytes, ALIGNMENT, to)),
                MemoryKind::Shared => {
                    call!(api.zeMemAllocShared(handle, &on_device, &on_host, bytes, ALIGNMENT, device, to))
                }
            }
        })
    }

    /// # Safety
    /// `address` came from [`Self::alloc`], and no command in flight or to come uses it.
    pub(super) unsafe fn free(&self, address: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { call!(self.api.zeMemFree(self.handle, address)) }
    }
}
