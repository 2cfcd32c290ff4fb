//! The ways to copy a box, tried fastest first.

use super::pageable::{self, Way};
use super::queue::submit;
use super::{DeviceTime, Direction, DriverError, MemoryKind, Plugin, Result, Transfer, bounce, run, staged};
use crate::shape::region::Layout;

/// The host buffer through which devices that cannot reach each other copy.
pub const RELAY_BYTES: usize = 16 << 20;

/// # Safety
/// As for [`Plugin::data_copy`].
pub unsafe fn copy<P: Plugin + ?Sized>(plugin: &P, transfer: &Transfer, timed: bool) -> Result<DeviceTime> {
    let extent = transfer.extent;
    let is_linear = transfer.is_packed() && transfer.direction != Direction::OnDevice;
    let way = match is_linear.then(|| pageable::way(transfer)) {
        Some(Way::Driver) if extent.bytes() > plugin.stages_up_to() => Way::Lanes,
        way => way.unwrap_or(Way::Lanes),
    };
    let pinned = |host: Layout| {
        plugin.locate(host.address).is_some_and(|found| {
            found.memory == MemoryKind::Pinned
                && found.bounds.is_some_and(|bounds| host.address + host.span(extent) <= bounds.end)
        })
    };
    let reachable = match transfer.direction {
        Direction::OnDevice => true,
        Direction::Upload => way != Way::Driver && pinned(transfer.from),
        Direction::Download => way != Way::Driver && pinned(transfer.to),
    };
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
        // SAFETY: a piece fits the buffer, which the first copy fills before the second reads it.
        unsafe {
            source
                .data_copy(&Transfer { to: host, direction: Direction::Download, ..piece }, false)
                .map_err(RelayError::Source)?;
            destination
                .data_copy(&Transfer { from: host, direction: Direction::Upload, ..piece }, false)
                .map_err(RelayError::Destination)?;
        }
        Ok(())
    })
}
