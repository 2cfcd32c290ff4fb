//! Fills and copies of array sections. A section is in a device's memory, or is host data that stands for its mapped copy.

use super::fill::{Pattern, fill_volume};
use super::reorder;
use super::route::{Route, each_box};
use crate::error::{Error, Result};
use crate::manager::validate::range::{ValidRange, locate_anywhere};
use crate::manager::{Call, HOST, ManagedDevice, default_device};
use crate::memory::table;
use crate::plugin::{Access, MemoryKind};
use crate::shape::section::{Footprint, Section};
use ompt::Op;

/// The device that a section is to be used on, and its lowest byte there.
#[derive(Clone, Copy)]
struct Resolved {
    device: &'static ManagedDevice,
    address: usize,
}

/// A section that is not empty.
struct Side<'a> {
    section: &'a Section,
    footprint: Footprint,
}

impl<'a> Side<'a> {
    fn new(section: &'a Section) -> Result<Self> {
        Ok(Self { section, footprint: section.footprint()? })
    }

    fn itself(&self, device: &'static ManagedDevice) -> Resolved {
        Resolved { device, address: self.footprint.lowest }
    }

    /// The offload device in one of whose blocks it lies, if the host cannot reach that.
    fn owner(&self) -> Option<i32> {
        let block = table::find(self.footprint.lowest).filter(|block| block.memory() == MemoryKind::Device);
        block.map(|block| block.owner()).filter(|&owner| ManagedDevice::opened(owner).is_none_or(|it| !it.is_host()))
    }

    /// Its copy on `device`, if it is mapped there.
    fn mapped_on(&self, device: &'static ManagedDevice) -> Result<Option<Resolved>> {
        if self.owner().is_some() {
            return Ok(None);
        }
        let (lowest, reach) = (self.footprint.lowest, self.footprint.volume.span(0) - 1);
        match [lowest, lowest + reach].map(|address| device.mapped_address(address)) {
            [0, 0] => Ok(None),
            [address, last] if address != 0 && last.wrapping_sub(address) == reach => {
                Ok(Some(Resolved { device, address }))
            }
            _ => Err(Error::PartlyMapped { argument: self.section.name, address: lowest, device: device.number }),
        }
    }

    /// Resolves it for a device that the caller has named.
    fn on(&self, device: &'static ManagedDevice) -> Result<Resolved> {
        Ok(self.mapped_on(device)?.unwrap_or(self.itself(device)))
    }

    /// Resolves it if no device is named, trying `likely` first. `None` for host memory that is not mapped.
    fn find(&self, likely: &'static ManagedDevice) -> Result<Option<Resolved>> {
        let lowest = self.footprint.lowest;
        if let Some(owner) = self.owner() {
            return Ok(Some(self.itself(ManagedDevice::open(owner)?)));
        }
        if !likely.is_host()
            && let Some(copy) = self.mapped_on(likely)?
        {
            return Ok(Some(copy));
        }
        let owner = match table::find(lowest) {
            Some(block) => Some(ManagedDevice::open(block.owner())?).filter(|owner| !owner.is_host()),
            None => locate_anywhere(lowest)?.map(|(owner, _)| owner),
        };
        Ok(owner.map(|owner| self.itself(owner)))
    }

    /// Refuses what may be the compiler's copy of a mapped section. A device that takes host memory would fill it, and
    /// the values would reach the host's array and not the device's.
    fn refuse_temporary(&self, Resolved { device, address }: Resolved) -> Result<()> {
        let is_plain_host_memory = || {
            address == self.footprint.lowest
                && table::find(address).is_none()
                && device.mapped_address(address) == 0
                && device.claim(address).is_none()
        };
        if self.section.may_be_temporary && !device.is_host() && is_plain_host_memory() {
            return Err(Error::NotPresent { argument: self.section.name, address, device: device.number });
        }
        Ok(())
    }

    fn check(&self, Resolved { device, address }: Resolved, access: Access) -> Result<ValidRange> {
        let argument = self.section.name;
        device.check(argument, access, address, 0, self.footprint.volume.span(0)).map_err(|error| match error {
            Error::UnknownPointer { address, device } => Error::NotPresent { argument, address, device },
            other => other,
        })
    }
}

/// Sets each element of a section to the one at `value`, in host memory.
///
/// # Safety
/// As for [`super::fill::fill`].
pub unsafe fn fill_section(call: Call, section: &Section, device: Option<i32>, value: usize) -> Result<()> {
    let named = device.map(ManagedDevice::open).transpose()?;
    if section.is_empty() {
        return Ok(());
    }
    let side = Side::new(section)?;
    let resolved = match named {
        Some(device) => side.on(device)?,
        None => {
            let likely = ManagedDevice::open(side.owner().map_or_else(|| default_device(call), Ok)?)?;
            side.find(likely)?.unwrap_or(side.itself(likely))
        }
    };
    let (first, pattern) =
        (side.check(resolved, Access::Write)?, Pattern { address: value, size: section.element_size });
    side.refuse_temporary(resolved)?;
    // SAFETY: the caller's contract, and the span was checked.
    unsafe { fill_volume(call, resolved.device, first, &side.footprint.volume, pattern) }
}

/// Resolves the destination and the source of a copy. Host memory that is not mapped is taken as it is, but only
/// if the other side has a device.
fn resolve(call: Call, sides: &[Side; 2], named: [Option<&'static ManagedDevice>; 2]) -> Result<[Resolved; 2]> {
    let offload = named.into_iter().flatten().find(|device| !device.is_host()).map(|device| device.number);
    let known = offload.or_else(|| sides.iter().find_map(Side::owner));
    let likely = ManagedDevice::open(known.map_or_else(|| default_device(call), Ok)?)?;
    let resolve_side =
        |side: usize| named[side].map_or_else(|| sides[side].find(likely), |device| sides[side].on(device).map(Some));
    let (to, from, host) = (resolve_side(0)?, resolve_side(1)?, ManagedDevice::open(HOST)?);
    let without = if to.is_none() && from.is_none() { likely } else { host };
    Ok([to.unwrap_or(sides[0].itself(without)), from.unwrap_or(sides[1].itself(without))])
}

/// Copies each element of a section to the same place in another.
///
/// # Safety
/// As for [`crate::manager::memcpy`].
pub unsafe fn copy_section(call: Call, to: &Section, from: &Section, devices: [Option<i32>; 2]) -> Result<()> {
    let [to_device, from_device] = devices.map(|device| device.map(ManagedDevice::open).transpose());
    let named = [to_device?, from_device?];
    to.conforms_with(from)?;
    if to.is_empty() {
        return Ok(());
    }
    let sides = [Side::new(to)?, Side::new(from)?];
    let [destination, source] = resolve(call, &sides, named)?;
    let (written, read) = (sides[0].check(destination, Access::Write)?, sides[1].check(source, Access::Read)?);
    let (pairing, lowest) = (to.paired_with(from), [written.address, read.address]);
    let (shape, [to, from]) = (&pairing.volume, sides.each_ref().map(|side| &side.footprint.volume));
    let mut route = Route::new(written, read);
    if route.is_one_address_space() && to.meets(from, lowest) {
        // Where a device shares the host's memory, a mapped array is its own copy.
        if !(pairing.is_parallel && lowest[0] == lowest[1] && shape.has_equal_strides()) {
            return Err(Error::Overlap { from: read.address, to: written.address });
        }
        route = Route::InPlace;
    }
    let is_linear = pairing.is_parallel && shape.extent().is_linear();
    let describe = || {
        let op = if is_linear { Op::Transfer } else { Op::TransferRect };
        call.op(op, source.device.place(read.address), destination.device.place(written.address), shape.bytes())
    };
    call.perform(describe, |timed| {
        if shape.bytes() == to.span(0) {
            written.expect_writes(shape.bytes());
        }
        // SAFETY: the boxes lie in the spans that were checked, and share no byte.
        each_box(shape, [written.address, read.address + shape.starts[1]], |transfer| unsafe {
            if pairing.is_parallel {
                route.copy(transfer, timed)
            } else {
                reorder::copy(written, read, transfer, timed)
            }
        })
    })
}
