//! Copies, contiguous and rectangular.

use super::route::{Route, each_box};
use super::{delegated, overlap};
use crate::error::{Error, Result};
use crate::manager::validate::range::ValidRange;
use crate::manager::validate::tolerated_misuse::Misuse;
use crate::manager::{Array, Call, ManagedDevice, Mode, Origin};
use crate::plugin::{Access, Direction, MemoryKind, Transfer};
use crate::shape::volume::{Volume, Window};
use ompt::{Op, Place, Subvolume};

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
    if bytes == 0 {
        if call.mode != Mode::Blocking {
            call.check_pointers_of_empty_copy(to.address, from.address)?;
        }
        return call.open_for_empty_copy(to.device, from.device).map(drop);
    }
    let (destination, source) = (ManagedDevice::open(to.device)?, ManagedDevice::open(from.device)?);
    // SAFETY: the caller's contract.
    let delegate = |refusal| unsafe { delegated::memcpy(call, (to, to_offset), (from, from_offset), bytes, refusal) };
    let written = match destination.check("dst", Access::Write, to.address, to_offset, bytes) {
        Ok(range) => range,
        Err(refusal) => return delegate(refusal),
    };
    let read = match source.check("src", Access::Read, from.address, from_offset, bytes) {
        Ok(range) => range,
        Err(refusal) => return delegate(refusal),
    };
    [source, destination].iter().for_each(|device| device.make_current(call));
    let mut route = Route::new(written, read);
    if route.is_one_address_space() && written.address.abs_diff(read.address) < bytes {
        route = route.overlapping(call, written.address, read.address, true)?;
    }
    let origin = || {
        let is_host_memory = |range: ValidRange| range.device.is_host() || range.memory == MemoryKind::Pinned;
        let is_readable =
            source.is_host() != destination.is_host() && is_host_memory(if source.is_host() { read } else { written });
        if is_readable { Origin::HostCopy } else { Origin::Routine }
    };
    call.perform_as(
        origin,
        || call.op(Op::Transfer, source.place(read.address), destination.place(written.address), bytes),
        // SAFETY: both ranges were checked, and the route knows if they overlap.
        #[inline(always)]
        |timed| unsafe {
            written.expect_writes(bytes);
            route.copy(Transfer::linear(written.address, read.address, bytes, Direction::OnDevice), timed)
        },
    )
}

/// The sub-volume as a runtime sees it, after ours was refused. A runtime never reads the outermost dimensions.
#[cold]
fn runtimes_volume(
    call: Call,
    element_size: usize,
    volume: &[usize],
    windows: [Window; 2],
    refusal: Error,
) -> Result<Option<Volume<2>>> {
    let Some(description) = call.runtime_description() else { return Err(refusal) };
    let is_empty = if element_size == 0 { description.allows_empty_elements } else { volume.contains(&0) };
    let shape = if is_empty {
        None
    } else {
        Volume::new(element_size, volume, windows.map(|window| Window { is_open: true, ..window }))?
    };
    if matches!(refusal, Error::PastDimension { .. }) {
        call.tolerate(Misuse::ShortDimension, refusal)?;
    }
    Ok(shape)
}

/// Copies a sub-volume. Only the bytes from its first to its last need be allocated.
///
/// # Safety
/// As for [`memcpy`].
pub unsafe fn memcpy_rect(call: Call, to: Array, from: Array, element_size: usize, volume: &[usize]) -> Result<()> {
    if volume.contains(&0) {
        call.check_pointers_of_empty_copy(to.place.address, from.place.address)?;
        if !call.open_for_empty_copy(to.place.device, from.place.device)? {
            return Ok(());
        }
    }
    let (destination, source) = (ManagedDevice::open(to.place.device)?, ManagedDevice::open(from.place.device)?);
    let windows = [to.window("destination"), from.window("source")];
    // SAFETY: the caller's contract.
    let delegate = |refusal| unsafe { delegated::memcpy_rect(call, [to, from], element_size, volume, refusal) };
    // It is large, and a thread's stack may be small. So it is made in one place, and borrowed.
    let mut made = Volume::new(element_size, volume, windows);
    if let Err(refusal) = made {
        made = runtimes_volume(call, element_size, volume, windows, refusal);
    }
    let shape = match made {
        Ok(Some(ref shape)) => shape,
        Ok(None) => return Ok(()),
        Err(refusal) => return delegate(refusal),
    };
    let written = destination.check("dst", Access::Write, to.place.address, shape.starts[0], shape.span(0));
    let read = source.check("src", Access::Read, from.place.address, shape.starts[1], shape.span(1));
    let (written, read) = match (written, read) {
        (Ok(written), Ok(read)) => (written, read),
        (Err(refusal), _) | (_, Err(refusal)) => return delegate(refusal),
    };
    [source, destination].iter().for_each(|device| device.make_current(call));
    let firsts = [written.address, read.address];
    let mut route = Route::new(written, read);
    if route.is_one_address_space() && shape.overlaps(firsts) {
        route = route.overlapping(call, written.address, read.address, to.dimensions[1..] == from.dimensions[1..])?;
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
        if let Route::Shift(device) = route {
            // SAFETY: the rows lie in the spans that were checked.
            return unsafe {
                overlap::shift_rows(device, firsts, element_size, volume, [to.dimensions, from.dimensions])
            }
            .map(|()| None);
        }
        if shape.bytes() == shape.span(0) {
            written.expect_writes(shape.bytes());
        }
        // SAFETY: the boxes lie in the spans that were checked, and share no byte.
        each_box(shape, firsts, |transfer| unsafe { route.copy(transfer, timed) })
    })
}
