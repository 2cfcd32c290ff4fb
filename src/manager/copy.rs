//! Copies, contiguous and rectangular.

use super::access::Checked;
use super::{Call, Device, Place, roster};
use crate::error::{Error, Result};
use crate::host_runtime::Offload;
use crate::plugin::transfer::{RelayError, relay};
use crate::plugin::{DeviceTime, Direction, MemoryKind, Transfer, cpu};
use crate::volume::{Volume, Window};
use ompt::{Op, Subvolume};
use std::time::Duration;

/// An array on a device, and where a sub-volume starts in it.
#[derive(Debug, Clone, Copy)]
pub struct Array<'a> {
    pub place: Place,
    pub offsets: &'a [usize],
    pub dimensions: &'a [usize],
}

impl<'a> Array<'a> {
    pub fn window(&self, name: &'static str) -> Window<'a> {
        Window { name, offsets: self.offsets, dimensions: self.dimensions }
    }
}

/// Who moves the bytes.
#[derive(Clone, Copy)]
enum Route {
    /// No one: they are where they belong.
    InPlace,
    Host,
    Through(&'static Device, Direction),
    Relay {
        to: &'static Device,
        from: &'static Device,
    },
    Runtime {
        runtime: &'static Offload,
        to: &'static Device,
        from: &'static Device,
    },
}

impl Route {
    fn new((to, written): (&'static Device, Checked), (from, read): (&'static Device, Checked)) -> Self {
        let on_host = |device: &Device, range: Checked| device.host_backed || range.memory == MemoryKind::Pinned;
        let (info, other) = (to.plugin.info(), from.plugin.info());
        match (on_host(to, written), on_host(from, read)) {
            (true, true) => Self::Host,
            (false, true) => Self::Through(to, Direction::Upload),
            (true, false) => Self::Through(from, Direction::Download),
            _ if to.number == from.number || (info.plugin == other.plugin && to.plugin.reaches(other)) => {
                Self::Through(to, Direction::OnDevice)
            }
            _ => {
                match to.runtime.filter(|runtime| (to.forwarded || from.forwarded) && runtime.copies_between_devices())
                {
                    Some(runtime) => Self::Runtime { runtime, to, from },
                    None => Self::Relay { to, from },
                }
            }
        }
    }

    /// # Safety
    /// The boxes lie in the ranges that the route was made for, and share no byte.
    unsafe fn copy(self, transfer: Transfer, timed: bool) -> Result<DeviceTime> {
        // SAFETY: the caller's contract, and each arm reaches both sides.
        unsafe {
            match self {
                Self::InPlace => {}
                Self::Host => cpu::copy(transfer.to, transfer.from, transfer.extent),
                Self::Through(device, direction) => {
                    return device
                        .plugin
                        .data_copy(&Transfer { direction, ..transfer }, timed)
                        .map_err(|cause| device.failure(cause));
                }
                Self::Runtime { runtime, to, from } => {
                    runtime.copy(&transfer, to.number, from.number).map_err(|cause| to.failure(cause))?
                }
                Self::Relay { to, from } => relay(to.plugin, from.plugin, &transfer).map_err(|error| match error {
                    RelayError::Source(cause) => from.failure(cause),
                    RelayError::Destination(cause) => to.failure(cause),
                })?,
            }
        }
        Ok(None)
    }

    /// Devices of different drivers may use the same addresses for different memory.
    fn is_one_address_space(self) -> bool {
        !matches!(self, Self::Relay { .. } | Self::Runtime { .. })
    }
}

/// What to make of a copy whose sides overlap. Where a runtime's regions use the host's memory, a
/// mapped array is its own device copy, and a correct program copies it onto itself.
#[cold]
fn overlapping(to: usize, from: usize, same_shape: bool) -> Result<Route> {
    if to == from && same_shape && roster()?.follows_runtime() {
        Ok(Route::InPlace)
    } else {
        Err(Error::Overlap { from, to })
    }
}

/// Copies `bytes` from an offset past `from` to an offset past `to`.
///
/// # Safety
/// If the ranges pass the checks, the caller may read the source and write the destination.
pub unsafe fn memcpy(
    call: Call,
    (to, to_offset): (Place, usize),
    (from, from_offset): (Place, usize),
    bytes: usize,
) -> Result<()> {
    let (destination, source) = (Device::open(to.device)?, Device::open(from.device)?);
    if bytes == 0 {
        return Ok(());
    }
    let written = destination.check("dst", to.address, to_offset, bytes)?;
    let read = source.check("src", from.address, from_offset, bytes)?;
    let mut route = Route::new((destination, written), (source, read));
    if route.is_one_address_space() && written.address.abs_diff(read.address) < bytes {
        route = overlapping(written.address, read.address, true)?;
    }
    call.perform(
        || call.op(Op::Transfer, source.place(read.address), destination.place(written.address), bytes),
        // SAFETY: both ranges were checked, and found apart.
        |timed| unsafe {
            route.copy(Transfer::linear(written.address, read.address, bytes, Direction::OnDevice), timed)
        },
    )
}

/// Copies a sub-volume. Only the bytes from its first to its last need be allocated.
///
/// # Safety
/// As for [`memcpy`].
pub unsafe fn memcpy_rect(call: Call, to: Array, from: Array, element_size: usize, volume: &[usize]) -> Result<()> {
    let (destination, source) = (Device::open(to.place.device)?, Device::open(from.place.device)?);
    let Some(shape) = Volume::new(element_size, volume, [to.window("destination"), from.window("source")])? else {
        return Ok(());
    };
    let written = destination.check("dst", to.place.address, shape.starts[0], shape.span(0))?;
    let read = source.check("src", from.place.address, shape.starts[1], shape.span(1))?;
    let firsts = [written.address, read.address];
    let mut route = Route::new((destination, written), (source, read));
    if route.is_one_address_space() && shape.overlaps(firsts) {
        route = overlapping(written.address, read.address, to.dimensions == from.dimensions)?;
    }
    let describe = || {
        let mut op = call.op(
            Op::TransferRect,
            source.place(from.place.address),
            destination.place(to.place.address),
            shape.bytes(),
        );
        op.subvolumes = Some(
            [from, to]
                .map(|Array { offsets, dimensions, .. }| Subvolume { element_size, volume, offsets, dimensions })
                .into(),
        );
        op
    };
    call.perform(describe, |timed| {
        shape.boxes(firsts).try_fold(Some(Duration::ZERO), |total, [to, from]| {
            // SAFETY: the boxes lie in the spans that were checked, and share no byte.
            let time = unsafe {
                route.copy(Transfer { to, from, extent: shape.extent(), direction: Direction::OnDevice }, timed)
            }?;
            Ok(total.zip(time).map(|(total, time)| total + time))
        })
    })
}
