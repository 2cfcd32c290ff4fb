//! Copies whose sides overlap, with the result that the runtimes give on the host.

use crate::error::Result;
use crate::manager::ManagedDevice;
use crate::plugin::transfer::{RELAY_BYTES, RelayError, relay};
use crate::plugin::{Direction, Transfer};

/// As `memmove`, within the memory of `device`, or of the host if there is none.
///
/// # Safety
/// The source is readable and the destination writable there.
#[cold]
pub unsafe fn shift(device: Option<&ManagedDevice>, to: usize, from: usize, bytes: usize) -> Result<()> {
    let Some(device) = device else {
        // SAFETY: the caller's contract.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes) };
        return Ok(());
    };
    let count = bytes.div_ceil(RELAY_BYTES);
    (0..count).try_for_each(|step| {
        // No piece is written before it has been read.
        let at = RELAY_BYTES * if to < from { step } else { count - 1 - step };
        let piece = Transfer::linear(to + at, from + at, RELAY_BYTES.min(bytes - at), Direction::OnDevice);
        // SAFETY: a piece is part of both ranges, and is read whole before it is written.
        unsafe { relay(device.plugin, device.plugin, &piece) }
            .map_err(|(RelayError::Source(cause) | RelayError::Destination(cause))| device.failure(cause))
    })
}

/// Shifts each row of a sub-volume, first to last. `firsts` are the addresses of its first byte on both sides.
///
/// # Safety
/// As for [`shift`], for every row.
#[cold]
pub unsafe fn shift_rows(
    device: Option<&ManagedDevice>,
    firsts: [usize; 2],
    element_size: usize,
    volume: &[usize],
    dimensions: [&[usize]; 2],
) -> Result<()> {
    let Some((&width, outer)) = volume.split_last() else { return Ok(()) };
    (0..outer.iter().product()).try_for_each(|row: usize| {
        let [to, from] = [0, 1].map(|side| {
            let (mut address, mut rest, mut stride) = (firsts[side], row, element_size);
            for (&count, &inner) in outer.iter().zip(&dimensions[side][1..]).rev() {
                stride *= inner;
                address += rest % count * stride;
                rest /= count;
            }
            address
        });
        // SAFETY: the caller's contract.
        unsafe { shift(device, to, from, width * element_size) }
    })
}
