//! Checks that a device may touch a range of memory.

use super::host_memory::{has_headers, is_mapped};
use crate::error::{Error, Result};
use crate::manager::devices::startup;
use crate::manager::{HOST, ManagedDevice, device_list};
use crate::memory::table::{self, Block};
use crate::plugin::{Access, Located, MemoryKind, Piece, host};

/// Host ranges this long are worth a system call to see that their end is mapped.
const PROBE_FROM: usize = 1 << 20;
/// What glibc's heap keeps before each block.
const HEADER: usize = size_of::<usize>();

/// A range that passed [`ManagedDevice::check`].
#[derive(Clone, Copy)]
pub struct ValidRange {
    /// The device whose plugin can reach it. Where devices share their memory, that may not be the one named.
    pub device: &'static ManagedDevice,
    pub address: usize,
    pub memory: MemoryKind,
}

impl ValidRange {
    /// Whether the host's processors work on it.
    #[inline(always)]
    pub fn is_on_host(self) -> bool {
        self.device.ownership.is_on_heap() || self.memory == MemoryKind::Pinned
    }

    /// Call it before writing all these bytes. A large block of ours on the heap then gets huge pages.
    #[inline(always)]
    pub fn expect_writes(self, bytes: usize) {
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

/// `bytes` bytes at `offset` from `pointer`, which messages call `argument`.
#[derive(Clone, Copy)]
struct Range {
    argument: &'static str,
    access: Access,
    pointer: usize,
    offset: usize,
    bytes: usize,
}

impl ManagedDevice {
    /// Checks `bytes` bytes at `offset` from `pointer` against the allocation that holds `pointer`, or in
    /// drop-in mode against the one that holds the bytes.
    #[inline(always)]
    pub fn check(
        &'static self,
        argument: &'static str,
        access: Access,
        pointer: usize,
        offset: usize,
        bytes: usize,
    ) -> Result<ValidRange> {
        let record = table::find(pointer);
        if let Some(checked) = self.in_own_block(record, pointer, offset, bytes) {
            return Ok(checked);
        }
        let range = Range { argument, access, pointer, offset, bytes };
        if offset != 0 && pointer != 0 && device_list()?.description.is_some() {
            return self.check_at_offset(record, range);
        }
        if record.is_none() && self.is_host() && is_plain_host_memory(pointer, offset, bytes) {
            return Ok(ValidRange { device: self, address: pointer + offset, memory: MemoryKind::Device });
        }
        self.check_in_allocation(record, range)
    }

    /// The usual case, in which there is nothing to explain. `record` is the block that holds `pointer`.
    #[inline(always)]
    pub fn in_own_block(
        &'static self,
        record: Option<&Block>,
        pointer: usize,
        offset: usize,
        bytes: usize,
    ) -> Option<ValidRange> {
        let record = record.filter(|record| record.owner() == self.key)?;
        let room = record.size().checked_sub(pointer.wrapping_sub(record.base()))?.checked_sub(offset)?;
        (bytes.wrapping_sub(1) < room).then(|| ValidRange {
            device: self,
            address: pointer + offset,
            memory: record.memory(),
        })
    }

    /// Checks the bytes where the offset leads. The base need not be in the same allocation: that of an array section
    /// lies below the mapping.
    #[inline(never)]
    fn check_at_offset(&'static self, at_base: Option<&Block>, range: Range) -> Result<ValidRange> {
        let (first, wraps) = range.pointer.overflowing_add(range.offset);
        let at_first = table::find(first);
        let is_plausible = || match at_base {
            _ if at_first.is_none() && wraps => self.may_lie_below(at_base, range),
            _ if at_first.is_some() || !self.ownership.is_on_heap() => true,
            Some(block) => !(first == block.base() + block.capacity() && has_headers()) && is_mapped(first),
            None => range.offset < PROBE_FROM || is_mapped(first),
        };
        // A refusal reads best in the caller's own terms.
        let refusal = |otherwise| self.check_in_allocation(at_base, range).err().unwrap_or(otherwise);
        if !is_plausible() {
            return Err(refusal(self.out_of_range(range)));
        }
        self.check_in_allocation(at_first, Range { pointer: first, offset: 0, ..range }).map_err(refusal)
    }

    /// Whether a negative offset that leads to no block of ours may lead to the caller's memory. It does not if the range
    /// reaches the block that holds the base, or the heap's header before that.
    fn may_lie_below(&self, at_base: Option<&Block>, Range { pointer, offset, bytes, .. }: Range) -> bool {
        let first = pointer.wrapping_add(offset);
        let block = at_base.map(Block::base).or_else(|| Some(self.claim(pointer)?.bounds?.start));
        let clears_the_block = block.is_none_or(|block| first.saturating_add(bytes) <= block.saturating_sub(HEADER));
        locate_anywhere(first).is_ok_and(|found| found.is_some())
            || clears_the_block && (!self.ownership.is_on_heap() || is_mapped(first))
    }

    /// `record` is the block that holds the range's pointer.
    #[inline(never)]
    fn check_in_allocation(&'static self, record: Option<&Block>, range: Range) -> Result<ValidRange> {
        let Range { pointer, offset, bytes, .. } = range;
        let Some(record) = record else { return self.check_foreign(range) };
        // The block is checked as one of `checked_as`, and `worker` does the operation.
        let (checked_as, worker, memory) = match record.owner() {
            HOST if !self.is_host() && self.takes_host_memory(pointer, bytes) => {
                (device_list()?.host(), self, self.kind_of_host_memory())
            }
            _ if self.is_host() && record.memory() != MemoryKind::Device => (self, self, record.memory()),
            owner if owner >= 0 && owner != self.key && self.shares_memory_with(owner) => {
                let owner = Self::open(owner)?;
                (owner, owner, record.memory())
            }
            _ => (self, self, record.memory()),
        };
        checked_as.within(record.base(), checked_as.usable_size(record, pointer)?, pointer, offset, bytes)?;
        Ok(ValidRange { device: worker, address: pointer + offset, memory })
    }

    /// Whether plain host memory is valid here.
    fn takes_host_memory(&self, pointer: usize, bytes: usize) -> bool {
        self.ownership.takes_any_address()
            || (self.ownership.mapping_runtime().is_some_and(|runtime| runtime.shares(self.number, pointer, bytes))
                || self.plugin.takes_host_memory(pointer))
                && is_mapped(pointer)
    }

    /// Whether the memory of offload device `owner` is valid here too, as under `requires unified_shared_memory`
    /// or on an APU.
    fn shares_memory_with(&self, owner: i32) -> bool {
        let is_unified = |number| {
            self.ownership.runtime().is_some_and(|runtime| runtime.is_unified(number))
                || Self::opened(number).is_some_and(|device| device.plugin.is_unified())
        };
        is_unified(owner) && (self.is_host() || is_unified(self.number))
    }

    /// A driver does not know such memory, so the host does the work, as it does for pinned memory.
    fn kind_of_host_memory(&self) -> MemoryKind {
        if self.ownership.takes_any_address() { MemoryKind::Device } else { MemoryKind::Pinned }
    }

    /// The size of a live block that this device may use: its own or, for the host, a host-visible one.
    #[inline(always)]
    pub fn usable_size(&self, record: &Block, address: usize) -> Result<usize> {
        let (owner, size) = (record.owner(), record.size());
        if size == 0 {
            return Err(Error::Freed { address, device: owner });
        }
        if owner != self.key {
            if !self.is_host() || record.memory() == MemoryKind::Device {
                return Err(Error::WrongDevice { address, owner, device: self.number });
            }
            // A driver's pinned and managed memory may not be mapped in the child of a fork.
            Self::open(owner)?;
        }
        Ok(size)
    }

    /// Refuses a range that leaves the `size` bytes at `base`.
    #[inline]
    pub fn within(&self, base: usize, size: usize, pointer: usize, offset: usize, bytes: usize) -> Result<()> {
        let offset = pointer.wrapping_sub(base) as u128 + offset as u128;
        if offset + bytes as u128 > size as u128 {
            return Err(Error::Overrun { bytes, offset, size, base, device: self.number });
        }
        Ok(())
    }

    fn out_of_range(&self, Range { pointer, offset, bytes, .. }: Range) -> Error {
        Error::OutOfRange { bytes, offset, address: pointer, device: self.number }
    }

    /// A pointer that is not in our table must be known to a driver, unless it is host memory that this device takes.
    #[inline(always)]
    fn check_foreign(&'static self, range: Range) -> Result<ValidRange> {
        let Range { argument, pointer, offset, bytes, .. } = range;
        if pointer == 0 {
            return Err(Error::Null { argument });
        }
        let device = self.number;
        let length = offset.checked_add(bytes).filter(|&length| isize::try_from(length).is_ok());
        let last = length.and_then(|length| pointer.checked_add(length.saturating_sub(1)));
        let mut known = None;
        if !self.ownership.is_on_heap() {
            if let (Some(last), Some(piece)) = (last, self.plugin.piece(pointer)) {
                return self.check_pieces(piece, last, range);
            }
            known = self.plugin.locate(pointer);
        }
        let on_host = known.is_none();
        let located = match known {
            Some(located) => located,
            None => match locate_anywhere(pointer)? {
                Some((_, located))
                    if located.memory != MemoryKind::Device && self.takes_host_memory(pointer, bytes) =>
                {
                    // Only a part of a host array may have been registered with the driver.
                    Located { bounds: located.bounds.filter(|_| located.memory == MemoryKind::Shared), ..located }
                }
                Some((owner, _)) if owner.number != device && self.shares_memory_with(owner.number) => {
                    return owner.check_in_allocation(None, range);
                }
                Some((owner, _)) => return Err(Error::WrongDevice { address: pointer, owner: owner.number, device }),
                None if self.takes_host_memory(pointer, bytes) => {
                    Located { memory: self.kind_of_host_memory(), bounds: None }
                }
                None => return Err(Error::UnknownPointer { address: pointer, device }),
            },
        };
        // A GPU may have been given only some pages of the host's, as for HIP's managed memory.
        let leaves_its_pages = |last| self.plugin.takes_host_memory(pointer) && !self.plugin.takes_host_memory(last);
        match (located.bounds, last) {
            (Some(bounds), _) => self.within(bounds.start, bounds.len(), pointer, offset, bytes)?,
            (None, Some(last))
                if on_host && (last - pointer < PROBE_FROM || is_mapped(last)) && !leaves_its_pages(last) => {}
            (None, Some(last)) if self.plugin.locate(last).is_some() => {}
            (None, _) => return Err(self.out_of_range(range)),
        }
        Ok(ValidRange { device: self, address: pointer + offset, memory: located.memory })
    }

    /// In a reserved range, each mapping up to the one that holds `last` must allow the access.
    #[cold]
    fn check_pieces(&'static self, at_pointer: Piece, last: usize, range: Range) -> Result<ValidRange> {
        let address = range.pointer + range.offset;
        let mut piece = if range.offset == 0 { Some(at_pointer) } else { self.plugin.piece(address) };
        while let Some(usable) = piece.filter(|piece| piece.access >= Some(range.access) && !piece.bounds.is_empty()) {
            if last < usable.bounds.end {
                return Ok(ValidRange { device: self, address, memory: MemoryKind::Device });
            }
            piece = self.plugin.piece(usable.bounds.end);
        }
        Err(self.out_of_range(range))
    }

    /// What its driver knows of `address`, if that is certainly this device's memory.
    pub fn claim(&self, address: usize) -> Option<Located> {
        self.plugin.locate(address).filter(|located| !self.ownership.is_forwarded() || located.bounds.is_some())
    }
}

/// Whether a range that is in no block is short, and has no driver that could claim it.
#[inline(always)]
fn is_plain_host_memory(pointer: usize, offset: usize, bytes: usize) -> bool {
    (offset | bytes) < PROBE_FROM / 2
        && (1..isize::MAX as usize).contains(&pointer)
        && startup::started().is_some_and(|devices| !devices.matched_devices().any(ManagedDevice::has_busy_driver))
}

/// Finds the device whose driver knows `address`. Only drivers in use are asked, because starting one takes long.
#[inline(always)]
pub fn locate_anywhere(address: usize) -> Result<Option<(&'static ManagedDevice, Located)>> {
    let mut busy = device_list()?.matched_devices().filter(|device| device.has_busy_driver());
    Ok(busy.find_map(|device| Some((device, device.claim(address)?))))
}
