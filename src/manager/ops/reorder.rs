//! Copies whose source is reversed, as in `a(1:n) = b(n:1:-1)`, or transposed.
//!
//! Such a source has pitches modulo 2⁶⁴, which no driver takes. Our kernel does; elsewhere the host puts the rows in
//! order, a piece at a time.

use super::route::Route;
use crate::error::{Result, reserved};
use crate::manager::validate::range::ValidRange;
use crate::plugin::{DeviceTime, Direction, Transfer, cpu};
use crate::shape::region::{Corner, Extent, Layout};

/// The size of the host's two buffers.
const PIECE_BYTES: usize = 2 << 20;

/// # Safety
/// The boxes lie in the ranges that were checked, and share no byte.
pub unsafe fn copy(written: ValidRange, read: ValidRange, whole: Transfer, timed: bool) -> Result<DeviceTime> {
    if let Route::Through(device, Direction::OnDevice) = Route::new(written, read)
        // SAFETY: the caller's contract, and the device reaches both sides.
        && let Some(time) = unsafe { device.plugin.data_reorder(&whole, timed) }.map_err(|cause| device.failure(cause))?
    {
        return Ok(time);
    }
    let bytes = whole.extent.bytes().min(PIECE_BYTES);
    let buffer = |side: ValidRange| reserved::<u8>(if side.is_on_host() { 0 } else { bytes });
    let (mut outgoing, mut incoming) = (buffer(written)?, buffer(read)?);
    let pieces = whole.extent.pieces(bytes);
    for piece in (0..pieces.count()).map(|index| whole.part(pieces.get(index))) {
        let Transfer { mut to, mut from, extent, .. } = piece;
        // SAFETY: a piece is part of the boxes and fits the buffers, each of which is written before it is read.
        unsafe {
            if !read.is_on_host() {
                let download;
                (download, from) = fetched(from, extent, incoming.as_mut_ptr() as usize);
                Route::Through(read.device, Direction::Download).copy(download, false)?;
            }
            if !written.is_on_host() {
                to = Layout::packed(outgoing.as_mut_ptr() as usize, extent);
            }
            cpu::copy_rows(to, from, extent);
            if !written.is_on_host() {
                Route::Through(written.device, Direction::Upload).copy(Transfer { from: to, ..piece }, false)?;
            }
        }
    }
    Ok(None)
}

/// The copy that packs a source's rows into `buffer` in ascending order, and where the source then lies there.
fn fetched(source: Layout, extent: Extent, buffer: usize) -> (Transfer, Layout) {
    let (counts, pitches) =
        ([extent.rows, extent.slices], [source.row_pitch, source.slice_pitch].map(usize::cast_signed));
    let [y, z] = [0, 1].map(|axis| if pitches[axis] < 0 { counts[axis] - 1 } else { 0 });
    let [inner, outer] = if counts[1] > 1 && pitches[1].abs() < pitches[0].abs() { [1, 0] } else { [0, 1] };
    let lowest = Corner { x: 0, y, z };
    let from = Layout {
        address: source.moved_to(lowest).address,
        row_pitch: pitches[inner].unsigned_abs(),
        slice_pitch: pitches[outer].unsigned_abs(),
    };
    let extent = Extent { width: extent.width, rows: counts[inner], slices: counts[outer] };
    let to = Layout::packed(buffer, extent);
    let packed = [0, 1].map(|axis| if axis == inner { to.row_pitch } else { to.slice_pitch });
    let [row_pitch, slice_pitch] =
        [0, 1].map(|axis| if pitches[axis] < 0 { packed[axis].wrapping_neg() } else { packed[axis] });
    let there = Layout { address: buffer + y * packed[0] + z * packed[1], row_pitch, slice_pitch };
    (Transfer { to, from, extent, direction: Direction::Download }, there)
}
