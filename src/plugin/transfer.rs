//! The ways to copy a box, and which is taken.
//!
//! | The copy is | It goes |
//! |---|---|
//! | Within the device, or with pinned host memory | Straight to the queue |
//! | With pageable memory that the device [reaches](Plugin::reaches_pageable_memory) | The same |
//! | Contiguous, with other pageable memory | As [`pageable::way`] says: to the driver, or through pinned buffers |
//! | Strided, with other pageable memory | Packed, through pinned buffers ([`staged`]) |
//! | Between devices that cannot reach each other | Through the host ([`relay`]) |

use super::pageable::{self, Way};
use super::queue::submit;
use super::{DeviceTime, Direction, DriverError, MemoryKind, Plugin, Result, Transfer, bounce, run, staged};
use crate::shape::region::Layout;

/// The host buffer through which devices that cannot reach each other copy.
pub const RELAY_BYTES: usize = 16 << 20;

/// # Safety
/// As for [`Plugin::data_copy`].
pub unsafe fn copy<P: Plugin + ?Sized>(plugin: &P, transfer: &Transfer, timed: bool) -> Result<DeviceTime> {
    if transfer.direction != Direction::OnDevice && plugin.reaches_pageable_memory() {
        // SAFETY: the caller's contract, and the device reaches the host's side.
        return run(plugin, timed, |queue| unsafe { submit(queue, transfer, true) });
    }
    let extent = transfer.extent;
    let is_linear = transfer.is_packed() && transfer.direction != Direction::OnDevice;
    let mut way = if is_linear { pageable::way(transfer) } else { Way::Lanes };
    if way == Way::Driver && extent.bytes() > plugin.stages_up_to() {
        way = Way::Lanes;
    }
    let is_pinned = |host: Layout| {
        plugin.locate(host.address).is_some_and(|found| {
            found.memory == MemoryKind::Pinned
                && found.bounds.is_some_and(|bounds| host.address + host.span(extent) <= bounds.end)
        })
    };
    // The driver finds out for itself, so it is not asked twice.
    let reachable = transfer.host_side().is_none_or(|host| way != Way::Driver && is_pinned(host));
    // SAFETY: the caller's contract, and `reachable` says whether a host side is pinned.
    unsafe {
        if way == Way::Lanes && !reachable && staged::copy(plugin, transfer)? {
            return Ok(None);
        }
        run(plugin, timed, |queue| {
            let is_done = way == Way::Bounce && !reachable && bounce::copy(queue, transfer, true)?;
            if is_done { Ok(()) } else { submit(queue, transfer, reachable) }
        })
    }
}

/// Which side of a [`relay`] failed.
pub enum RelayError {
    Source(DriverError),
    Destination(DriverError),
}

/// Copies from one device to another through a bounded buffer on the host.
///
/// # Safety
/// `transfer.from` is readable memory of `source`, and `transfer.to` writable memory of `destination`.
pub unsafe fn relay(destination: &dyn Plugin, source: &dyn Plugin, transfer: &Transfer) -> Result<(), RelayError> {
    let mut buffer = Vec::<u8>::new();
    let bytes = transfer.extent.bytes().min(RELAY_BYTES);
    buffer.try_reserve_exact(bytes).map_err(|_| RelayError::Source(DriverError::OutOfMemory))?;
    let pieces = transfer.extent.pieces(bytes);
    (0..pieces.count()).try_for_each(|index| {
        let piece = transfer.part(pieces.get(index));
        let host = Layout::packed(buffer.as_mut_ptr() as usize, piece.extent);
        let download = Transfer { to: host, direction: Direction::Download, ..piece };
        let upload = Transfer { from: host, direction: Direction::Upload, ..piece };
        // SAFETY: the caller's contract, and a piece fits the buffer.
        unsafe { source.data_copy(&download, false) }.map_err(RelayError::Source)?;
        // SAFETY: the same, and the download has filled the buffer.
        unsafe { destination.data_copy(&upload, false) }.map_err(RelayError::Destination).map(drop)
    })
}
