//! Whether a device may touch a range of memory.

use super::foreign::is_mapped;
use super::table::{self, Record};
use super::{Device, Place, roster};
use crate::error::{Error, Result};
use crate::host_runtime::Offload;
use crate::plugin::{Located, MemoryKind};

/// Host ranges this long are worth a system call to see that their end is mapped.
const PROBE_FROM: usize = 1 << 20;

/// A range that passed [`Device::check`].
#[derive(Debug, Clone, Copy)]
pub struct Checked {
    pub address: usize,
    pub memory: MemoryKind,
}

/// What is known of the allocation that holds a pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PointerInfo {
    /// The number of the device that it belongs to.
    pub device: i32,
    /// The address of its first byte, or 0 if the driver does not know it.
    pub base: usize,
    /// Its size in bytes, or 0 if the driver does not know it.
    pub size: usize,
    /// Where it lives.
    pub memory: MemoryKind,
}

impl Device {
    /// Checks `bytes` bytes at `offset` from `pointer` against the allocation that holds `pointer`.
    #[inline(always)]
    pub(super) fn check(&self, argument: &'static str, pointer: usize, offset: usize, bytes: usize) -> Result<Checked> {
        match table::find(pointer) {
            Some(record)
                if record.owner() == roster::HOST && !self.is_initial && self.takes_host_memory(pointer, bytes) =>
            {
                let checked = roster()?.host().check_block(record, pointer, offset, bytes)?;
                Ok(Checked { memory: self.kind_of_host_memory(), ..checked })
            }
            Some(record) => self.check_block(record, pointer, offset, bytes),
            None => self.check_foreign(argument, pointer, offset, bytes),
        }
    }

    #[inline(always)]
    fn check_block(&self, record: &Record, pointer: usize, offset: usize, bytes: usize) -> Result<Checked> {
        self.within(record.base(), self.admit(record, pointer)?, pointer, offset, bytes)?;
        Ok(Checked { address: pointer + offset, memory: record.memory() })
    }

    /// Whether plain host memory is valid here. It is on a runtime's device that is the host in
    /// disguise, or shares its memory, and a forwarded device leaves the question to the runtime.
    fn takes_host_memory(&self, pointer: usize, bytes: usize) -> bool {
        let shared = |runtime: &Offload| runtime.shares(self.number, pointer, bytes) && is_mapped(pointer);
        self.is_initial || self.runtime.is_some_and(|runtime| self.host_backed || self.forwarded || shared(runtime))
    }

    /// A driver does not know such memory, so the host does the work, as it does for pinned memory.
    fn kind_of_host_memory(&self) -> MemoryKind {
        if self.host_backed || self.forwarded { MemoryKind::Device } else { MemoryKind::Pinned }
    }

    /// The size of a block that this device may use: its own or, for the host, a host-visible one.
    #[inline(always)]
    pub(super) fn admit(&self, record: &Record, address: usize) -> Result<usize> {
        let (owner, size) = (record.owner(), record.size());
        if size == 0 {
            return Err(Error::Freed { address, device: owner });
        }
        if owner != self.key {
            if !self.is_initial || record.memory() == MemoryKind::Device {
                return Err(Error::WrongDevice { address, owner, device: self.number });
            }
            // A driver's pinned and managed memory may not be mapped in the child of a fork.
            Self::open(owner)?;
        }
        Ok(size)
    }

    #[inline]
    fn within(&self, base: usize, size: usize, pointer: usize, offset: usize, bytes: usize) -> Result<()> {
        let offset = pointer.wrapping_sub(base) as u128 + offset as u128;
        if offset + bytes as u128 > size as u128 {
            return Err(Error::Overrun { bytes, offset, size, base, device: self.number });
        }
        Ok(())
    }

    /// A pointer that is not ours needs a driver's word, unless it is host memory that this device takes.
    fn check_foreign(&self, argument: &'static str, pointer: usize, offset: usize, bytes: usize) -> Result<Checked> {
        if pointer == 0 {
            return Err(Error::Null { argument });
        }
        let device = self.number;
        let length = offset.checked_add(bytes).filter(|&length| isize::try_from(length).is_ok());
        let last = length.and_then(|length| pointer.checked_add(length.saturating_sub(1)));
        let known = self.plugin.locate(pointer);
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
                Some((owner, _)) => return Err(Error::WrongDevice { address: pointer, owner, device }),
                None if self.takes_host_memory(pointer, bytes) => {
                    Located { memory: self.kind_of_host_memory(), bounds: None }
                }
                None => return Err(Error::UnknownPointer { address: pointer, device }),
            },
        };
        match (located.bounds, last) {
            (Some(bounds), _) => self.within(bounds.start, bounds.len(), pointer, offset, bytes)?,
            (None, Some(last)) if on_host && (last - pointer < PROBE_FROM || is_mapped(last)) => {}
            (None, Some(last)) if self.plugin.locate(last).is_some() => {}
            (None, _) => return Err(Error::OutOfRange { bytes, offset, address: pointer, device }),
        }
        Ok(Checked { address: pointer + offset, memory: located.memory })
    }

    /// Its number and what it knows of `address`, if that is certainly its own.
    fn claim(&self, address: usize) -> Option<(i32, Located)> {
        let located = self.plugin.locate(address).filter(|located| !self.forwarded || located.bounds.is_some())?;
        Some((self.number, located))
    }
}

/// Asks the drivers that are at work; waking the others would cost more than the check is worth.
#[inline(always)]
fn locate_anywhere(address: usize) -> Result<Option<(i32, Located)>> {
    let mut busy = roster()?.matched_devices().filter(|device| device.has_busy_driver());
    Ok(busy.find_map(|device| device.claim(address)))
}

/// Whether the routines would take this range on this device; a runtime answers for memory that is not ours.
pub fn is_accessible(place: Place, bytes: usize) -> Result<bool> {
    let (device, address) = (Device::open(place.device)?, place.address);
    let is_ours = table::find(address).is_some_and(|record| record.owner() == device.key);
    let answer =
        device.mapper().filter(|_| !is_ours).and_then(|runtime| runtime.is_accessible(device.number, address, bytes));
    let is_known = || !device.forwarded || device.claim(address).is_some();
    Ok(answer.unwrap_or_else(|| is_known() && device.check("ptr", address, 0, bytes).is_ok()))
}

/// Describes the allocation that holds `address`, ours or a driver's.
pub fn pointer_info(address: usize) -> Result<PointerInfo> {
    if let Some(record) = table::find(address) {
        let device = Device::open(record.owner())?;
        let size = device.admit(record, address)?;
        device.within(record.base(), size, address, 0, 1)?;
        return Ok(PointerInfo { device: device.number, base: record.base(), size, memory: record.memory() });
    }
    let mut devices = roster()?.devices().filter(|device| !device.is_lost());
    let found = devices.find_map(|device| device.claim(address));
    let (device, Located { memory, bounds }) = found.ok_or(Error::NoAllocation { address })?;
    let bounds = bounds.unwrap_or_default();
    Ok(PointerInfo { device, base: bounds.start, size: bounds.len(), memory })
}
