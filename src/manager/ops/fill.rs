//! Memset and the fills. Each is a check, and then the plugin's `data_fill` between two events.

use super::delegated;
use crate::error::{Error, Result, reserved};
use crate::manager::validate::range::ValidRange;
use crate::manager::{Array, Call, ManagedDevice, Mode, device_list};
use crate::memory::table;
use crate::plugin::{Access, DeviceTime, Fill, MemoryKind};
use crate::shape::pattern::shortest_period;
use crate::shape::region::Region;
use crate::shape::volume::Volume;
use ompt::{Op, Place};
use std::borrow::Cow;
use std::ops::Range;

/// The most boxes of a sub-volume that go to the plugin at once.
const BOXES_AT_ONCE: usize = 4096;

/// A pattern in host memory. It is not yet a slice, because it may lie in what is to be filled.
#[derive(Debug, Clone, Copy)]
pub struct Pattern {
    pub address: usize,
    pub size: usize,
}

impl Pattern {
    pub fn of(bytes: &[u8]) -> Self {
        Self { address: bytes.as_ptr() as usize, size: bytes.len() }
    }

    /// Refuses a fill of `bytes` that is not a whole number of patterns.
    fn divides(self, bytes: usize) -> Result<()> {
        match bytes.checked_rem(self.size) {
            None => Err(Error::EmptyPattern),
            Some(0) => Ok(()),
            Some(_) => Err(Error::PartialPattern { bytes, pattern: self.size }),
        }
    }

    /// The bytes, copied if they lie in `written`.
    ///
    /// # Safety
    /// If the pattern passes the host's check it is readable, and only this call can change it.
    pub unsafe fn read<'a>(self, written: Range<usize>) -> Result<Cow<'a, [u8]>> {
        device_list()?.host().check("pattern", Access::Read, self.address, 0, self.size)?;
        // SAFETY: the caller's contract; the slice is kept only if nothing will write to it.
        let bytes = unsafe { std::slice::from_raw_parts(self.address as *const u8, self.size) };
        if self.address >= written.end || self.address + self.size <= written.start {
            return Ok(Cow::Borrowed(bytes));
        }
        let mut copy = reserved(self.size)?;
        copy.extend_from_slice(bytes);
        Ok(Cow::Owned(copy))
    }
}

impl ManagedDevice {
    /// # Safety
    /// The regions passed [`Self::check`] as this kind of memory, and the pattern does not overlap them.
    #[inline]
    unsafe fn fill(&self, regions: &[Region], pattern: &[u8], memory: MemoryKind, timed: bool) -> Result<DeviceTime> {
        // SAFETY: the caller's contract.
        unsafe { self.plugin.data_fill(&Fill { regions, pattern, memory, timed }) }.map_err(|cause| self.failure(cause))
    }
}

impl ValidRange {
    /// # Safety
    /// It was checked for writing `bytes`, and the pattern does not overlap those.
    #[inline(always)]
    unsafe fn fill(self, bytes: usize, pattern: &[u8], timed: bool) -> Result<DeviceTime> {
        self.expect_writes(bytes);
        // SAFETY: the caller's contract.
        unsafe { self.device.fill(&[Region::linear(self.address, bytes)], pattern, self.memory, timed) }
    }
}

/// # Safety
/// If the range passes the checks, the caller may write it. The same holds for every fill here.
#[inline(always)]
pub unsafe fn memset(call: Call, to: Place, value: u8, bytes: usize) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe {
        if let Some(device) = ManagedDevice::opened(to.device)
            && let Some(range) = device.in_own_block(table::find(to.address), to.address, 0, bytes)
        {
            return set(call, device, range, value, bytes);
        }
        check_and_set(call, to, value, bytes)
    }
}

/// # Safety
/// As for [`memset`].
#[inline(never)]
unsafe fn check_and_set(call: Call, to: Place, value: u8, bytes: usize) -> Result<()> {
    if bytes == 0 {
        return call.open_for_empty_call(to.device).map(drop);
    }
    let device = ManagedDevice::open(to.device).or_else(|error| call.memset_fallback(error))?;
    // SAFETY: the caller's contract.
    unsafe {
        match device.check("ptr", Access::Write, to.address, 0, bytes) {
            Ok(range) => set(call, device, range, value, bytes),
            Err(refusal) => delegated::memset(call, Place { device: device.key, ..to }, value, bytes, refusal),
        }
    }
}

/// # Safety
/// As for [`memset`]; `range` has passed the check of the device that was `named`.
#[inline(always)]
unsafe fn set(call: Call, named: &ManagedDevice, range: ValidRange, value: u8, bytes: usize) -> Result<()> {
    call.perform(
        || call.op_on(Op::Memset, named, range.address, bytes),
        // SAFETY: the range was checked.
        #[inline(always)]
        move |timed| unsafe { range.fill(bytes, &[value], timed) },
    )
}

/// # Safety
/// As for [`memset`] and [`Pattern::read`].
pub unsafe fn fill(call: Call, to: Place, pattern: Pattern, bytes: usize) -> Result<()> {
    let device = ManagedDevice::open(to.device)?;
    pattern.divides(bytes)?;
    if bytes == 0 {
        return Ok(());
    }
    let range = device.check("dst", Access::Write, to.address, 0, bytes)?;
    // SAFETY: the caller's contract, and the range was checked.
    unsafe {
        let pattern = pattern.read(to.address..to.address + bytes)?;
        call.perform(|| call.op_on(Op::Memset, device, to.address, bytes), |timed| range.fill(bytes, &pattern, timed))
    }
}

/// Sets each element of a sub-volume to the pattern, whose size is that of an element.
///
/// # Safety
/// As for [`fill`].
pub unsafe fn fill_rect(call: Call, to: Array, pattern: Pattern, volume: &[usize]) -> Result<()> {
    let device = ManagedDevice::open(to.place.device)?;
    let Some(shape) = Volume::new(pattern.size, volume, [to.window("array")])? else { return Ok(()) };
    let first = device.check("dst", Access::Write, to.place.address, shape.starts[0], shape.span(0))?;
    // SAFETY: the caller's contract.
    unsafe { fill_volume(call, device, first, &shape, pattern) }
}

/// # Safety
/// As for [`fill`]; `first` is the span of `shape`, which has passed the check of the `device` that was named.
#[inline(always)]
pub unsafe fn fill_volume(
    call: Call,
    device: &ManagedDevice,
    first: ValidRange,
    shape: &Volume<1>,
    pattern: Pattern,
) -> Result<()> {
    // SAFETY: the caller's contract.
    let pattern = unsafe { pattern.read(first.address..first.address + shape.span(0)) }?;
    let work = |timed| {
        if shape.bytes() == shape.span(0) {
            first.expect_writes(shape.bytes());
        }
        let mut boxes = shape.boxes([first.address]).map(|[at]| Region { at, extent: shape.extent() });
        // SAFETY: every box lies in the span that was checked.
        let fill = |regions: &[Region], timed| unsafe { first.device.fill(regions, &pattern, first.memory, timed) };
        if boxes.len() == 1 {
            return fill(boxes.next().as_slice(), timed);
        }
        let mut regions = reserved(boxes.len().min(BOXES_AT_ONCE))?;
        let mut total = Some(std::time::Duration::ZERO);
        while boxes.len() > 0 {
            regions.clear();
            regions.extend(boxes.by_ref().take(BOXES_AT_ONCE));
            total = total.zip(fill(&regions, timed)?).map(|(total, time)| total + time);
        }
        Ok(total)
    };
    call.perform(|| call.op_on(Op::Memset, device, first.address, shape.bytes()), work)
}

/// Fills many ranges, each an address and a size, with one command of the device. Tools get an event
/// pair for each range that has bytes, and the first pair encloses the work.
///
/// # Safety
/// As for [`fill`].
pub unsafe fn fill_batch(
    call: Call,
    device: i32,
    ranges: impl ExactSizeIterator<Item = (usize, usize)>,
    pattern: Pattern,
) -> Result<()> {
    let device = ManagedDevice::open(device)?;
    pattern.divides(0)?;
    if ranges.len() > crate::limits::MAX_BATCH {
        return Err(Error::BatchTooLong { count: ranges.len() });
    }
    let mut given = reserved(ranges.len())?;
    let mut is_shared = true;
    // The host fills these, because the device may know them by other addresses.
    let mut pinned = Vec::new();
    for (index, (address, bytes)) in ranges.enumerate().filter(|&(_, (_, bytes))| bytes > 0) {
        let checked = pattern.divides(bytes).and_then(|()| {
            match device.check("its pointer", Access::Write, address, 0, bytes)? {
                // One plugin fills them all.
                ValidRange { device: owner, .. } if owner.key != device.key => {
                    Err(Error::WrongDevice { address, owner: owner.number, device: device.number })
                }
                checked => Ok(checked),
            }
        });
        let memory = checked.map_err(|cause| Error::InBatch { index, cause: Box::new(cause) })?.memory;
        is_shared &= memory != MemoryKind::Device;
        if memory == MemoryKind::Pinned {
            if pinned.is_empty() {
                pinned = reserved(given.capacity())?;
            }
            pinned.push(address);
        }
        given.push(address..address + bytes);
    }
    let Some(hull) = given.iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else { return Ok(()) };
    // SAFETY: the caller's contract.
    let pattern = unsafe { pattern.read(hull) }?;
    let pattern = shortest_period(&pattern);
    let mut regions = disjoint(&given, pattern.len())?;
    pinned.sort_unstable();
    let is_pinned = |region: &Region| pinned.binary_search(&region.at.address).is_ok();
    if !pinned.is_empty() {
        regions.sort_unstable_by_key(|region| (!is_pinned(region), region.at.address));
    }
    let (on_host, others) = regions.split_at(regions.partition_point(is_pinned));
    let work = |timed| {
        let parts =
            [(on_host, MemoryKind::Pinned), (others, if is_shared { MemoryKind::Shared } else { MemoryKind::Device })];
        let mut parts = parts.into_iter().filter(|(regions, _)| !regions.is_empty());
        // SAFETY: the regions cover exactly the ranges that were checked.
        parts.try_fold(None, |_, (regions, memory)| unsafe { device.fill(regions, pattern, memory, timed) })
    };
    let describe = |range: &Range<usize>| call.op_on(Op::Memset, device, range.start, range.len());
    call.perform(|| describe(&given[0]), work)?;
    if call.mode != Mode::CheckOnly && ompt::runtime::active() {
        given[1..].iter().try_for_each(|range| call.perform(|| describe(range), |_| Ok(None)))?;
    }
    Ok(())
}

/// Joins ranges that overlap. Ranges that only touch may be of two allocations, and stay apart.
fn disjoint(ranges: &[Range<usize>], period: usize) -> Result<Vec<Region>> {
    let mut regions = reserved(ranges.len())?;
    regions.extend(ranges.iter().map(|range| Region::linear(range.start, range.len())));
    regions.sort_unstable_by_key(|region| region.at.address);
    let mut conflict = None;
    regions.dedup_by(|next, kept| {
        let (first, second) = (kept.at.address, next.at.address);
        let overlaps = second - first < kept.extent.width;
        if overlaps {
            *kept = Region::linear(first, kept.extent.width.max(second - first + next.extent.width));
            if !(second - first).is_multiple_of(period) {
                conflict.get_or_insert(Error::BatchConflict { first, second });
            }
        }
        overlaps
    });
    conflict.map_or(Ok(regions), Err)
}
