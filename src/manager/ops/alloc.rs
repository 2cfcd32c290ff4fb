//! Allocation and free, for the routines.

use crate::config;
use crate::error::{DriverError, Error, Result};
use crate::manager::devices::ownership::Ownership;
use crate::manager::validate::host_memory::may_be_from_malloc;
use crate::manager::validate::range::locate_anywhere;
use crate::manager::validate::tolerated_misuse::Misuse;
use crate::manager::{Call, ManagedDevice, Origin, events};
use crate::memory::table::{self, Block};
use crate::memory::{MAX_BYTES, PendingWork, Request};
use crate::memory_info::MemoryInfo;
use crate::plugin::{Located, MemoryKind};
use crate::runtime;
use ompt::{Op, Place};

/// Allocates `bytes` and returns the address; 0 for no bytes, unless a runtime has a block for that.
pub fn alloc(call: Call, device: i32, bytes: usize, memory: MemoryKind) -> Result<usize> {
    runtime::search_if_new_caller(call.caller);
    if bytes == 0 {
        let host = call.open_for_empty_call(device)?.filter(|device| call.is_standard && device.is_host());
        let runtime = host.and_then(|host| host.ownership.runtime());
        return Ok(runtime.and_then(|runtime| runtime.alloc(runtime::device_count(), 0).ok()).unwrap_or(0));
    }
    let device = ManagedDevice::open(device)?;
    device.make_current(call);
    alloc_and_report(call, device, bytes, memory).or_else(|error| device.alloc_from_runtimes_cache(call, bytes, error))
}

#[inline]
fn alloc_and_report(call: Call, device: &'static ManagedDevice, bytes: usize, memory: MemoryKind) -> Result<usize> {
    if !ompt::runtime::active() {
        return device.allocate(call, bytes, memory);
    }
    let origin = if memory == MemoryKind::Pinned { Origin::PinnedAlloc } else { Origin::Routine };
    let mut op = call.op_on(Op::Alloc, device, 0, bytes);
    events::report(origin, &mut op, &mut |op, _| {
        op.destination.address = device.allocate(call, bytes, memory)?;
        Ok(None)
    })?;
    Ok(op.destination.address)
}

/// Frees an allocation. Its associations end, except those that the standard routine has made in a runtime's table.
///
/// # Safety
/// If `place` is a live allocation, nothing uses it any more.
pub unsafe fn free(call: Call, place: Place) -> Result<()> {
    let address = place.address;
    if address == 0 {
        return call.open_for_empty_call(place.device).map(drop);
    }
    let device = ManagedDevice::open(place.device)?;
    let Some(block) = table::find(address) else {
        // SAFETY: the caller's contract.
        return unsafe { device.free_for_runtime(call, address) };
    };
    match device.usable_size(block, address) {
        Err(error @ Error::WrongDevice { .. }) if address == block.base() => {
            call.tolerate(Misuse::FreeOnOtherDevice, error)?
        }
        size => _ = size?,
    }
    let owner = if block.owner() == device.key { device } else { ManagedDevice::open(block.owner())? };
    if address != block.base() {
        return Err(Error::InteriorPointer { address, base: block.base(), device: owner.number });
    }
    if let Some(runtime) = owner.ownership.mapping_runtime().filter(|_| block.is_from_runtime() && block.size() != 0) {
        owner.end_associations(block.range());
        // SAFETY: the caller's contract. The runtime may have its own record of the block, and we intercept its free.
        unsafe { runtime.free(owner.number, address) };
        return Ok(());
    }
    let size = block.set_size(0);
    if size == 0 {
        return Err(Error::Freed { address, device: owner.number });
    }
    owner.end_associations(block.range());
    if !ompt::runtime::active() {
        return owner.take_back(call, block, size);
    }
    let mut op = call.op_on(Op::Delete, owner, address, size);
    events::report(Origin::Routine, &mut op, &mut |_, _| owner.take_back(call, block, size).map(|()| None))
}

/// Gives the device's cached blocks back to its driver, and returns how many bytes that was.
pub fn trim(device: i32) -> Result<usize> {
    ManagedDevice::open(device)?.cache.release_all()
}

/// How full a device's memory is.
pub fn memory_info(device: i32) -> Result<MemoryInfo> {
    ManagedDevice::open(device)?.cache.device.info()
}

impl ManagedDevice {
    fn allocate(&'static self, call: Call, bytes: usize, memory: MemoryKind) -> Result<usize> {
        let failure = |cause| self.cache.device.allocation_failure(bytes, memory, cause);
        if bytes > MAX_BYTES {
            return Err(failure(DriverError::OutOfMemory));
        }
        if self.ownership.is_forwarded() {
            return self.plugin.data_alloc(bytes, memory).map_err(failure);
        }
        // A sanitizer is to find reads of uninitialised bytes.
        let needs_zeroes = call.is_standard && self.ownership.runtime().is_some() && !config::get().under_sanitizer;
        self.cache.outer_allocate(Request { bytes, memory, is_from_runtime: false, needs_zeroes }).map(Block::base)
    }

    /// A device that is full for us may have room for the runtime, in the blocks that its own cache keeps.
    #[cold]
    fn alloc_from_runtimes_cache(&self, call: Call, bytes: usize, error: Error) -> Result<usize> {
        let is_full = matches!(error, Error::OutOfMemory { .. });
        match self.ownership {
            Ownership::Shared(runtime, _)
                if is_full && call.is_standard && runtime.may_have_large_block(self.plugin.info(), bytes) =>
            {
                runtime.alloc(self.number, bytes).or(Err(error))
            }
            _ => Err(error),
        }
    }

    /// Takes a block of `size` bytes that a routine has freed.
    #[inline(always)]
    fn take_back(&'static self, call: Call, block: &'static Block, size: usize) -> Result<()> {
        let gpu_runtime = self.ownership.runtime().filter(|_| call.is_standard && !self.ownership.is_on_heap());
        let work = match gpu_runtime {
            None => PendingWork::None,
            Some(runtime) if runtime.would_cache(size) => PendingWork::Ignore,
            Some(_) => PendingWork::Wait,
        };
        if work == PendingWork::Wait {
            self.make_current(call);
        }
        self.cache.outer_take_back(block, work).unwrap_or_else(|| self.cache.device.release(block, false))
    }

    /// Passes the free of an address that is not in our table on to the OpenMP runtime, if it may be the runtime's.
    ///
    /// # Safety
    /// As for [`free`].
    #[cold]
    unsafe fn free_for_runtime(&self, call: Call, address: usize) -> Result<()> {
        let unknown = Error::NotAllocated { address, device: self.number };
        let Some(runtime) = self.ownership.runtime() else { return Err(unknown) };
        if self.claim(address).is_none()
            && let Some((owner, _)) = locate_anywhere(address)?.filter(|(owner, _)| owner.key != self.key)
        {
            let refusal = Error::WrongDevice { address, owner: owner.number, device: self.number };
            call.tolerate(Misuse::FreeOnOtherDevice, refusal)?;
            // SAFETY: the caller's contract.
            return unsafe { owner.free_for_runtime(call, address) };
        }
        let bytes = match self.plugin.locate(address) {
            Some(Located { bounds: Some(block), .. }) if block.start != address => {
                return Err(Error::InteriorPointer { address, base: block.start, device: self.number });
            }
            Some(Located { bounds, .. }) => bounds.map_or(0, |block| block.len()),
            None if self.ownership.is_on_heap() && may_be_from_malloc(address) => 0,
            None => return Err(unknown),
        };
        self.end_associations(address..address.saturating_add(bytes.max(1)));
        let mut op = call.op_on(Op::Delete, self, address, bytes);
        // SAFETY: the caller's contract, and no one but the runtime can have allocated it.
        events::report_as(self.ownership.runtime_reports(), Origin::Routine, &mut op, &mut |_, _| unsafe {
            if self.ownership.is_forwarded() {
                self.plugin.data_free(address, MemoryKind::Device).map_err(|cause| self.failure(cause))?;
            } else {
                runtime.free(if self.is_host() { runtime::device_count() } else { self.number }, address);
            }
            Ok(None)
        })
    }
}
