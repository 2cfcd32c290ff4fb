//! Whether our kernel or the driver's own command is faster, as `benches/cuda.c` shows on an H100.
//!
//! The driver starts 1 to 4 µs sooner, but then spends about a nanosecond on each row.

use super::driver::for_driver;
use crate::plugin::{Direction, STAGING_BYTES, Transfer};
use crate::shape::region::{Extent, Layout};

/// Longer rows keep the bus full whoever copies them.
const NARROW: usize = 64;

pub fn driver_fills_faster(extent: Extent) -> bool {
    extent.slices == 1 && (extent.rows <= 2048 || extent.width >= 2048)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Driver,
    Kernel,
    /// The kernel works on a packed copy on the device, and the driver moves that across the bus.
    Repack,
}

pub fn way_to_copy(transfer: &Transfer) -> Way {
    let Transfer { to, from, extent, direction } = *transfer;
    let (width, rows) = (extent.width, extent.row_count());
    if direction == Direction::OnDevice || for_driver(to, extent).is_none() || for_driver(from, extent).is_none() {
        return Way::Kernel;
    }
    // Each access to host memory is a packet on the bus, so a row should not take many.
    let bits = |at: Layout| at.address | at.row_pitch | at.slice_pitch;
    let access = 1 << (bits(to) | bits(from) | width | 16).trailing_zeros();
    let whole_accesses = access == 16 || access == width;
    let repackable = |host: Layout| host.is_packed(extent) && extent.bytes() <= STAGING_BYTES && rows >= 8192;
    match direction {
        _ if width > NARROW => Way::Driver,
        Direction::Upload if access < 4 && width > 8 && repackable(from) => Way::Repack,
        Direction::Upload if rows >= 1024 => Way::Kernel,
        Direction::Download if whole_accesses && rows >= 3072 => Way::Kernel,
        Direction::Download if repackable(to) => Way::Repack,
        _ => Way::Driver,
    }
}
