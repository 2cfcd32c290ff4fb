//! A stream as a [`CommandQueue`].

use super::choice::{self, Way};
use super::driver::{Driver, Handle, for_driver};
use super::launch::{self, CopyBox, FillBox, FillPieces, Grid, Kernel, Piece, Ring};
use crate::config;
use crate::plugin::{
    CommandQueue, DeviceTime, Direction, Mark, MemoryKind, Result, STAGING_BYTES, ScanJob, Transfer, cpu,
};
use crate::shape::region::{Layout, Region};
use process::Once;
use std::time::Duration;

/// During a fill, the staging memory holds a long pattern's ring in this much, and pieces in the rest.
const RING_BYTES: usize = STAGING_BYTES / 2;
const MOST_PIECES: usize = (STAGING_BYTES - RING_BYTES) / size_of::<Piece>();
/// What one block fills of a batch.
const PIECE_BYTES: usize = 64 << 10;
/// Among many boxes, those with no more rows than this share a launch.
const FEW_ROWS: usize = 64;
const FILL_TURNS: usize = 2;
const COPY_TURNS: usize = 4;

/// A stream, and what it has needed so far.
#[derive(Default)]
pub struct Stream {
    pub handle: Handle,
    pub staging: Option<usize>,
    /// [`STAGING_BYTES`] of device memory.
    pub scratch: Option<usize>,
    pub events: [Option<Handle>; 2],
}

/// A stream that is lent out, with its device current.
pub struct Worker<'a, D> {
    pub driver: &'a D,
    /// The device's, which are loaded at their first use.
    pub kernels: &'a Once<Option<[Handle; 4]>>,
    pub name: &'a str,
    pub stream: &'a mut Stream,
}

fn get_or_make(slot: &mut Option<usize>, make: impl FnOnce() -> Result<usize>) -> Result<usize> {
    slot.map_or_else(|| Ok(*slot.insert(make()?)), Ok)
}

/// A stream keeps its buffers for good, so under a sanitizer, which would call them leaks, it has none.
fn buffer(slot: &mut Option<usize>, driver: &impl Driver, memory: MemoryKind) -> Option<usize> {
    if config::get().under_sanitizer { None } else { get_or_make(slot, || driver.alloc(STAGING_BYTES, memory)).ok() }
}

impl<'a, D: Driver> Worker<'a, D> {
    fn kernels(&self) -> Option<&'a [Handle; 4]> {
        let load = || {
            let kernels = self.driver.load_kernels(launch::NAMES);
            kernels.inspect_err(|error| tracing::warn!(%error, device = self.name, "working without our kernels")).ok()
        };
        self.kernels.get_or_make(load)?.as_ref()
    }

    fn scratch(&mut self) -> Option<usize> {
        buffer(&mut self.stream.scratch, self.driver, MemoryKind::Device)
    }

    /// # Safety
    /// `argument` is what `kernel` takes, and names valid memory.
    unsafe fn launch<A>(&self, kernels: &[Handle; 4], kernel: Kernel, blocks: u32, argument: &A) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.driver.launch(self.stream.handle, kernels[kernel as usize], blocks, argument) }
    }

    /// # Safety
    /// See [`CommandQueue`]; the device can reach both sides.
    unsafe fn launch_copy(&self, kernels: &[Handle; 4], transfer: &Transfer, turns: usize) -> Result<()> {
        let Transfer { to, from, extent, .. } = *transfer;
        // SAFETY: the caller's contract, and the grid is this box's.
        Grid::new(to, extent, turns).launches().try_for_each(|(grid, blocks)| unsafe {
            self.launch(kernels, Kernel::CopyBox, blocks, &CopyBox(grid, to, from))
        })
    }

    /// Puts the pattern where the kernels can read it, if there is room.
    ///
    /// # Safety
    /// No command is using the staging memory.
    unsafe fn ring(&mut self, kernels: &[Handle; 4], pattern: &[u8]) -> Result<Option<Ring>> {
        let bytes = Ring::bytes(pattern.len());
        let inline = Ring::inline(pattern);
        if inline.is_some() || bytes > RING_BYTES {
            return Ok(inline);
        }
        let (Some(on_device), Some(staging)) = (self.scratch(), self.staging()) else { return Ok(None) };
        // SAFETY: both buffers are this stream's, idle, and large enough.
        unsafe {
            // The pattern is longer than the ring's tail, so two copies make the ring.
            for (offset, bytes) in [(0, pattern.len()), (pattern.len(), bytes - pattern.len())] {
                let Transfer { to, from, extent, .. } =
                    Transfer::linear(staging + offset, pattern.as_ptr() as usize, bytes, Direction::Upload);
                cpu::copy_past_cache(to, from, extent);
            }
            // The next kernel starts sooner after a kernel than after the copy engine.
            self.launch_copy(kernels, &Transfer::linear(on_device, staging, bytes, Direction::Upload), 1)?;
        }
        Ok(Some(Ring::at(on_device, pattern.len())))
    }

    /// Fills rows with one launch for every [`MOST_PIECES`] pieces.
    ///
    /// # Safety
    /// See [`CommandQueue`]; no command is using the part of `staging` that holds pieces.
    unsafe fn fill_rows(
        &mut self,
        kernels: &[Handle; 4],
        regions: &[Region],
        ring: Ring,
        period: usize,
        staging: usize,
    ) -> Result<()> {
        let rows = regions.iter().flat_map(|&Region { at, extent }| {
            extent.row_corners().map(move |row| (at.moved_to(row).address, extent.width))
        });
        let list = staging + RING_BYTES;
        let mut count = 0;
        // SAFETY: the pieces are parts of the regions, and the list is rewritten only after a wait.
        unsafe {
            for (address, width) in rows {
                for done in (0..width).step_by(PIECE_BYTES) {
                    if count == MOST_PIECES {
                        self.launch(kernels, Kernel::FillPieces, count as u32, &FillPieces(list, ring))?;
                        self.synchronize()?;
                        count = 0;
                    }
                    let piece = Piece {
                        address: address + done,
                        width: (width - done).min(PIECE_BYTES) as u32,
                        phase: (done % period) as u32,
                    };
                    (list as *mut Piece).add(count).write(piece);
                    count += 1;
                }
            }
            self.launch(kernels, Kernel::FillPieces, count as u32, &FillPieces(list, ring))
        }
    }
}

impl<D: Driver> CommandQueue for Worker<'_, D> {
    unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize, direction: Direction) -> Result<()> {
        let wants_kernel = D::PREFERS_KERNELS && direction == Direction::OnDevice;
        if wants_kernel && let Some(kernels) = self.kernels() {
            // SAFETY: the same contract.
            return unsafe { self.launch_copy(kernels, &Transfer::linear(to, from, bytes, direction), COPY_TURNS) };
        }
        // SAFETY: the same contract.
        unsafe { self.driver.copy(self.stream.handle, to, from, bytes, direction) }
    }

    fn synchronize(&mut self) -> Result<()> {
        // SAFETY: the stream is this device's.
        unsafe { self.driver.synchronize(self.stream.handle) }
    }

    fn prefers_native_fill(&self, region: &Region) -> bool {
        choice::driver_fills_faster(region.extent)
    }

    unsafe fn native_fill(&mut self, region: &Region, pattern: &[u8]) -> Result<bool> {
        let value = match *pattern {
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]),
            _ => return Ok(false),
        };
        let (extent, size) = (region.extent, pattern.len());
        let at = if extent.is_linear() {
            Some(Layout::packed(region.at.address, extent))
        } else {
            for_driver(region.at, extent)
        };
        let Some(at) = at else { return Ok(false) };
        if (at.address | at.row_pitch | at.slice_pitch) & (size - 1) != 0 {
            return Ok(false);
        }
        for (corner, extent) in extent.each_slice() {
            let slice = Region { at: at.moved_to(corner), extent };
            // SAFETY: a slice of the caller's region. The driver takes all of them or none.
            if !unsafe { self.driver.fill(self.stream.handle, &slice, value, size) }? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    unsafe fn kernel_fill(&mut self, regions: &[Region], pattern: &[u8]) -> Result<bool> {
        let Some(kernels) = self.kernels() else { return Ok(false) };
        // SAFETY: the caller's contract; a fill has its queue, and so the staging memory, to itself.
        unsafe {
            let Some(ring) = self.ring(kernels, pattern)? else { return Ok(false) };
            if regions.len() > 1
                && regions.iter().all(|region| region.extent.row_count() <= FEW_ROWS)
                && let Some(staging) = self.staging()
            {
                return self.fill_rows(kernels, regions, ring, pattern.len(), staging).map(|()| true);
            }
            for &Region { at, extent } in regions {
                for (grid, blocks) in Grid::new(at, extent, FILL_TURNS).launches() {
                    self.launch(kernels, Kernel::FillBox, blocks, &FillBox(grid, at, ring))?;
                }
            }
        }
        Ok(true)
    }

    unsafe fn native_copy_box(&mut self, transfer: &Transfer) -> Result<bool> {
        let extent = transfer.extent;
        let (Some(to), Some(from)) = (for_driver(transfer.to, extent), for_driver(transfer.from, extent)) else {
            return Ok(false);
        };
        let whole = Transfer { to, from, ..*transfer };
        // SAFETY: the caller's box, or a slice of it, with pitches that the driver takes.
        let copy = |transfer: &Transfer| unsafe { self.driver.copy_box(self.stream.handle, transfer) };
        let has_whole_rows =
            |at: Layout| at.slice_pitch.is_multiple_of(at.row_pitch) && at.slice_pitch / at.row_pitch >= extent.rows;
        if has_whole_rows(to) && has_whole_rows(from) {
            return copy(&whole);
        }
        let alone = |at: Layout| Layout { slice_pitch: at.row_pitch * extent.rows, ..at };
        for part in extent.each_slice().map(|slice| whole.part(slice)) {
            // The slices that are done by then are copied again, which does no harm.
            if !copy(&Transfer { to: alone(part.to), from: alone(part.from), ..part })? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    unsafe fn kernel_copy_box(&mut self, transfer: &Transfer) -> Result<bool> {
        let way = choice::way_to_copy(transfer);
        let wants_kernel = way != Way::Driver || D::PREFERS_KERNELS;
        let Some(kernels) = (if wants_kernel { self.kernels() } else { None }) else { return Ok(false) };
        let Transfer { to, from, extent, direction } = *transfer;
        let scratch = if way == Way::Repack { self.scratch() } else { None };
        // SAFETY: the same contract. A box to repack fits the scratch memory, which is this stream's.
        unsafe {
            match scratch.map(|scratch| Layout::packed(scratch, extent)) {
                None => self.launch_copy(kernels, transfer, COPY_TURNS)?,
                Some(packed) if direction == Direction::Upload => {
                    self.copy(packed.address, from.address, extent.bytes(), direction)?;
                    self.launch_copy(kernels, &Transfer { from: packed, ..*transfer }, COPY_TURNS)?;
                }
                Some(packed) => {
                    self.launch_copy(kernels, &Transfer { to: packed, ..*transfer }, COPY_TURNS)?;
                    self.copy(to.address, packed.address, extent.bytes(), direction)?;
                }
            }
        }
        Ok(true)
    }

    unsafe fn kernel_scan(&mut self, job: &ScanJob) -> Result<bool> {
        let Some(kernels) = self.kernels() else { return Ok(false) };
        let blocks = (job.end_page - job.first_page).div_ceil(launch::THREADS as usize / launch::WARP);
        // SAFETY: the same contract, and each warp has a page.
        unsafe { self.launch(kernels, Kernel::Scan, blocks as u32, job) }.map(|()| true)
    }

    fn staging(&mut self) -> Option<usize> {
        buffer(&mut self.stream.staging, self.driver, MemoryKind::Pinned)
    }

    fn mark(&mut self, mark: Mark) -> Result<()> {
        let event = get_or_make(&mut self.stream.events[mark as usize], || self.driver.new_event())?;
        // SAFETY: the stream and the event are this device's.
        unsafe { self.driver.record(self.stream.handle, event) }
    }

    fn elapsed(&mut self) -> DeviceTime {
        let [start, end] = self.stream.events;
        // SAFETY: the events are this device's.
        let milliseconds = unsafe { self.driver.milliseconds_between(start?, end?) }.ok()?;
        Duration::try_from_secs_f32(milliseconds / 1e3).ok()
    }
}
