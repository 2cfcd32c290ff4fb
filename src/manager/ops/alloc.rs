//! Allocating and freeing.

use super::access::{Checked, locate_anywhere};
use super::cache::Taken;
use super::leniency::Bend;
use super::pool::Cached;
use super::table::Record;
use super::{Call, ManagedDevice, Place, events, foreign, pointer_info, table};
use crate::config;
use crate::error::{DriverError, Error, Result};
use crate::memory_info::MemoryInfo;
use crate::plugin::{ALIGNMENT, Access, Located, MemoryKind, host};
use crate::profiler::{self, Origin};
use ompt::Op;

/// Allocates `bytes` and returns the address; 0 for no bytes, unless a runtime has a block for that.
pub fn alloc(call: Call, device: i32, bytes: usize, memory: MemoryKind) -> Result<usize> {
    crate::host_runtime::notice(call.caller);
    if bytes == 0 {
        let host = call.open_idly(device)?.filter(|device| call.is_standard && device.is_host());
        let runtime = host.and_then(|host| host.ownership.runtime());
        return Ok(runtime.and_then(|runtime| runtime.alloc(runtime.host_number(), 0).ok()).unwrap_or(0));
    }
    let device = ManagedDevice::open(device)?;
    device.make_current(call);
    if !ompt::runtime::active() {
        return device.take_block(call, bytes, memory);
    }
    let mut address = 0;
    let origin = if memory == MemoryKind::Pinned { Origin::Pinned } else { Origin::Routine };
    events::observed(origin, &mut call.op_on(Op::Alloc, device, 0, bytes), &mut |op, _| {
        let guarded = profiler::checking().and_then(|_| device.take_guarded_block(bytes, memory));
        address = guarded.map_or_else(|| device.take_block(call, bytes, memory), Ok)?;
        op.destination.address = address;
        Ok(None)
    })?;
    Ok(address)
}

/// Frees an allocation, and ends the associations with it.
///
/// # Safety
/// If `place` is a live allocation, nothing uses it any more.
pub unsafe fn free(call: Call, place: Place) -> Result<()> {
    let address = place.address;
    if address == 0 {
        return call.open_idly(place.device).map(drop);
    }
    let device = ManagedDevice::open(place.device)?;
    let Some(block) = table::find(address) else {
        // SAFETY: the caller's contract.
        return unsafe { device.free_for_runtime(call, address) };
    };
    match device.admit(block, address) {
        Err(error @ Error::WrongDevice { .. }) if address == block.base() => {
            call.tolerate(Bend::FreeOnOtherDevice, error)?
        }
        admitted => _ = admitted?,
    }
    let owner = if block.owner() == device.key { device } else { ManagedDevice::open(block.owner())? };
    if address != block.base() {
        return Err(Error::InteriorPointer { address, base: block.base(), device: owner.number });
    }
    if let Some(runtime) = owner.ownership.mapper().filter(|_| block.is_runtimes() && block.size() != 0) {
        owner.end_associations(address..address + block.capacity());
        // SAFETY: the caller's contract. The runtime may have its own record of the block, and its free comes to us.
        unsafe { runtime.free(owner.number, address) };
        return Ok(());
    }
    let size = block.set_size(0);
    if size == 0 {
        return Err(Error::Freed { address, device: owner.number });
    }
    owner.end_associations(address..address + block.capacity());
    if !ompt::runtime::active() {
        return owner.free_block(call, block, size);
    }
    events::observed(Origin::Routine, &mut call.op_on(Op::Delete, owner, address, size), &mut |_, _| {
        owner.free_block(call, block, size).map(|()| None)
    })
}

/// Gives the device's cached blocks back to its driver, and returns how many bytes that was.
pub fn trim(device: i32) -> Result<usize> {
    ManagedDevice::open(device)?.give_back()
}

/// How full a device's memory is.
pub fn memory_info(device: i32) -> Result<MemoryInfo> {
    ManagedDevice::open(device)?.memory_info()
}

/// The device of the allocation that holds `address`.
pub fn owner(address: usize) -> Result<i32> {
    table::find(address).map_or_else(|| Ok(pointer_info(address)?.device), |block| Ok(block.owner()))
}

/// Refuses a range that is not within one allocation, of whichever device.
pub fn check_range(address: usize, bytes: usize, access: Access) -> Result<()> {
    ManagedDevice::open(owner(address)?)?.check("the pointer", access, address, 0, bytes).map(drop)
}

impl Checked {
    /// Says that all these bytes are about to be written.
    #[inline(always)]
    pub(super) fn expect_writes(self, bytes: usize) {
        #[cold]
        fn advise(device: &ManagedDevice, address: usize, bytes: usize) {
            if device.ownership.is_on_heap() && table::find(address).is_some() {
                host::use_huge_pages(address, bytes);
            }
        }
        if bytes >= host::HUGE_FROM {
            advise(self.device, self.address, bytes);
        }
    }
}

impl ManagedDevice {
    /// Gives back to the OpenMP runtime what is not ours and may be its.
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
            call.tolerate(
                Bend::FreeOnOtherDevice,
                Error::WrongDevice { address, owner: owner.number, device: self.number },
            )?;
            // SAFETY: the caller's contract.
            return unsafe { owner.free_for_runtime(call, address) };
        }
        let bytes = match self.plugin.locate(address) {
            Some(Located { bounds: Some(block), .. }) if block.start != address => {
                return Err(Error::InteriorPointer { address, base: block.start, device: self.number });
            }
            Some(Located { bounds, .. }) => bounds.map_or(0, |block| block.len()),
            None if self.ownership.is_on_heap() && foreign::may_be_from_malloc(address) => 0,
            None => return Err(unknown),
        };
        self.end_associations(address..address.saturating_add(bytes.max(1)));
        // SAFETY: the caller's contract, and no one but the runtime can have allocated it.
        events::observed_as(
            self.ownership.runtime_reports(),
            Origin::Routine,
            &mut call.op_on(Op::Delete, self, address, bytes),
            &mut |_, _| unsafe {
                if self.ownership.is_forwarded() {
                    self.plugin.data_free(address, MemoryKind::Device).map_err(|cause| self.failure(cause))?;
                } else {
                    runtime.free(if self.is_host() { runtime.host_number() } else { self.number }, address);
                }
                Ok(None)
            },
        )
    }

    /// Takes a block of `size` bytes that a routine has freed.
    #[inline(always)]
    fn free_block(&self, call: Call, block: &'static Record, size: usize) -> Result<()> {
        let stands_for_runtime = call.is_standard && self.is_runtimes_gpu();
        let waits = stands_for_runtime && !self.runtime_would_keep(size);
        if waits {
            self.make_current(call);
        }
        if block.lead() != 0 {
            self.retire(block, waits)
        } else if stands_for_runtime {
            self.put_block_in_use(block, waits).unwrap_or_else(|| self.release(Cached { block, is_idle: false }))
        } else {
            self.put_block(block)
        }
    }

    fn take_block(&self, call: Call, bytes: usize, memory: MemoryKind) -> Result<usize> {
        if bytes > isize::MAX as usize - ALIGNMENT {
            return Err(self.allocation_failure(bytes, memory, DriverError::OutOfMemory));
        }
        if self.ownership.is_forwarded() {
            return self
                .plugin
                .data_alloc(bytes, memory)
                .map_err(|cause| self.allocation_failure(bytes, memory, cause));
        }
        let Taken { block, is_dirty } = self.take_record(bytes, self.capacities(bytes), memory, false)?;
        // A memory checker is to find reads of bytes that were never written.
        if is_dirty && call.is_standard && self.ownership.runtime().is_some() && !config::get().under_sanitizer {
            self.zero_new_block(block)?;
        }
        Ok(block.base())
    }

    fn take_guarded_block(&'static self, bytes: usize, memory: MemoryKind) -> Option<usize> {
        let is_ours = !self.ownership.is_forwarded();
        is_ours.then(|| self.take_guarded(bytes, &|room| Some(self.capacities(room)), memory, false))?
    }

    /// Those that [`Self::take_record`] is to try for a routine's `bytes`.
    #[inline(always)]
    fn capacities(&self, bytes: usize) -> [usize; 2] {
        if self.is_runtimes_gpu() {
            return [bytes.next_multiple_of(self.plugin.granule()); 2];
        }
        let exact = if config::get().under_sanitizer { bytes } else { bytes.next_multiple_of(ALIGNMENT) };
        [self.cached_size(bytes).unwrap_or(exact), exact]
    }
}
