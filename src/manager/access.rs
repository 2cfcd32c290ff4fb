//! Whether a device may touch a range of memory.

use super::table::{self, Record};
use super::{Device, Place, roster};
use crate::error::{Error, Result};
use crate::plugin::{Located, MemoryKind};
use std::ffi::c_void;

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
            Some(record) => {
                self.within(record.base(), self.admit(record, pointer)?, pointer, offset, bytes)?;
                Ok(Checked { address: pointer + offset, memory: record.memory() })
            }
            None => self.check_foreign(argument, pointer, offset, bytes),
        }
    }

    /// The size of a block that this device may use: its own or, for the host, a host-visible one.
    #[inline(always)]
    pub(super) fn admit(&self, record: &Record, address: usize) -> Result<usize> {
        let (owner, size) = (record.owner(), record.size());
        if size == 0 {
            return Err(Error::Freed { address, device: owner });
        }
        if owner != self.number {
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

    /// A pointer that is not ours needs a driver's word, unless it is the host's.
    fn check_foreign(&self, argument: &'static str, pointer: usize, offset: usize, bytes: usize) -> Result<Checked> {
        if pointer == 0 {
            return Err(Error::Null { argument });
        }
        let device = self.number;
        let length = offset.checked_add(bytes).filter(|&length| isize::try_from(length).is_ok());
        let last = length.and_then(|length| pointer.checked_add(length.saturating_sub(1)));
        let located = match self.plugin.locate(pointer) {
            Some(located) => located,
            None => match locate_anywhere(pointer)? {
                Some((_, located)) if self.is_initial && located.memory != MemoryKind::Device => {
                    // Only a part of a host array may have been registered with the driver.
                    Located { bounds: located.bounds.filter(|_| located.memory == MemoryKind::Shared), ..located }
                }
                Some((owner, _)) => return Err(Error::WrongDevice { address: pointer, owner, device }),
                None if self.is_initial => Located { memory: MemoryKind::Device, bounds: None },
                None => return Err(Error::UnknownPointer { address: pointer, device }),
            },
        };
        match (located.bounds, last) {
            (Some(bounds), _) => self.within(bounds.start, bounds.len(), pointer, offset, bytes)?,
            (None, Some(last)) if self.is_initial && (last - pointer < PROBE_FROM || is_mapped(last)) => {}
            (None, Some(last)) if self.plugin.locate(last).is_some() => {}
            (None, _) => return Err(Error::OutOfRange { bytes, offset, address: pointer, device }),
        }
        Ok(Checked { address: pointer + offset, memory: located.memory })
    }
}

/// Asks the drivers that are at work; waking the others would cost more than the check is worth.
#[inline(always)]
fn locate_anywhere(address: usize) -> Result<Option<(i32, Located)>> {
    let mut busy = roster()?.devices().iter().filter(|device| device.has_busy_driver());
    Ok(busy.find_map(|device| Some((device.number, device.plugin.locate(address)?))))
}

fn is_mapped(address: usize) -> bool {
    let mut resident = 0;
    // SAFETY: mincore takes any page's address, and writes one byte for one page.
    unsafe {
        let page = address & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1);
        libc::mincore(page as *mut c_void, 1, &mut resident) == 0 || *libc::__errno_location() != libc::ENOMEM
    }
}

/// Whether the routines would take this range on this device.
pub fn is_accessible(place: Place, bytes: usize) -> Result<bool> {
    Ok(Device::open(place.device)?.check("ptr", place.address, 0, bytes).is_ok())
}

/// Describes the allocation that holds `address`, ours or a driver's.
pub fn pointer_info(address: usize) -> Result<PointerInfo> {
    if let Some(record) = table::find(address) {
        let device = Device::open(record.owner())?;
        let size = device.admit(record, address)?;
        device.within(record.base(), size, address, 0, 1)?;
        return Ok(PointerInfo { device: device.number, base: record.base(), size, memory: record.memory() });
    }
    let mut devices = roster()?.devices().iter().filter(|device| !device.is_lost());
    let found = devices.find_map(|device| Some((device.number, device.plugin.locate(address)?)));
    let (device, Located { memory, bounds }) = found.ok_or(Error::NoAllocation { address })?;
    let bounds = bounds.unwrap_or_default();
    Ok(PointerInfo { device, base: bounds.start, size: bounds.len(), memory })
}
