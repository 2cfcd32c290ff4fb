//! Picks who moves the bytes of a copy: the host, a plugin or the runtime.

use super::overlap;
use crate::error::{Error, Result};
use crate::manager::validate::range::ValidRange;
use crate::manager::validate::tolerated_misuse::Misuse;
use crate::manager::{Call, ManagedDevice, device_list};
use crate::plugin::transfer::{RelayError, relay};
use crate::plugin::{DeviceTime, Direction, Transfer, cpu};
use crate::runtime::OffloadRuntime;
use crate::shape::volume::Volume;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Route {
    /// The source is the destination, so nothing moves.
    InPlace,
    /// The sides overlap, and [`overlap`] moves them within this device, or else within the host.
    Shift(Option<&'static ManagedDevice>),
    /// The host's processors reach both sides.
    Host,
    /// This device's plugin reaches both sides.
    Through(&'static ManagedDevice, Direction),
    /// Between two devices, through a buffer on the host.
    Relay { to: &'static ManagedDevice, from: &'static ManagedDevice },
    /// Between two devices, by the runtime's routine.
    Runtime { runtime: &'static OffloadRuntime, to: &'static ManagedDevice, from: &'static ManagedDevice },
}

impl Route {
    #[inline(always)]
    pub fn new(written: ValidRange, read: ValidRange) -> Self {
        let (to, from) = (written.device, read.device);
        let is_peer = || {
            to.plugin.info().plugin == from.plugin.info().plugin && to.plugin.reaches(from.plugin.info(), read.address)
        };
        match (written.is_on_host(), read.is_on_host()) {
            (true, true) => Self::Host,
            (false, true) => Self::Through(to, Direction::Upload),
            (true, false) => Self::Through(from, Direction::Download),
            _ if to.number == from.number || is_peer() => Self::Through(to, Direction::OnDevice),
            _ => {
                let is_forwarded = to.ownership.is_forwarded() || from.ownership.is_forwarded();
                match to
                    .ownership
                    .mapping_runtime()
                    .filter(|runtime| is_forwarded && runtime.description.copies_between_devices)
                {
                    Some(runtime) => Self::Runtime { runtime, to, from },
                    None => Self::Relay { to, from },
                }
            }
        }
    }

    /// # Safety
    /// The boxes lie in the ranges that the route was made for. They share no byte, unless it is a shift of one row.
    pub unsafe fn copy(self, transfer: Transfer, timed: bool) -> Result<DeviceTime> {
        // SAFETY: the caller's contract, and each arm reaches both sides.
        unsafe {
            match self {
                Self::InPlace => {}
                Self::Shift(device) => {
                    overlap::shift(device, transfer.to.address, transfer.from.address, transfer.extent.width)?
                }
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
    pub fn is_one_address_space(self) -> bool {
        !matches!(self, Self::Relay { .. } | Self::Runtime { .. })
    }

    /// The route for sides that overlap. Where a runtime's regions use the host's memory, a mapped
    /// array is its own device copy, and a correct program copies it onto itself.
    #[cold]
    pub fn overlapping(self, call: Call, to: usize, from: usize, same_shape: bool) -> Result<Self> {
        if to == from && same_shape && device_list()?.description.is_some() {
            return Ok(Self::InPlace);
        }
        call.tolerate(Misuse::Overlap, Error::Overlap { from, to })?;
        Ok(Self::Shift(if let Self::Through(device, _) = self { Some(device) } else { None }))
    }
}

/// Has `copy` move each box of a sub-volume, and adds up the times.
#[inline(always)]
pub fn each_box(
    shape: &Volume<2>,
    firsts: [usize; 2],
    mut copy: impl FnMut(Transfer) -> Result<DeviceTime>,
) -> Result<DeviceTime> {
    shape.boxes(firsts).try_fold(Some(Duration::ZERO), |total, [to, from]| {
        let time = copy(Transfer { to, from, extent: shape.extent(), direction: Direction::OnDevice })?;
        Ok(total.zip(time).map(|(total, time)| total + time))
    })
}
