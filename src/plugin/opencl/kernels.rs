//! Building and launching the kernels of `kernels.cl`.

use super::api::{self, Owned, create};
use super::context::{Context, Hardware, Program};
use crate::plugin::dynamic::call;
use crate::plugin::{Result, Transfer};
use crate::shape::pattern::repeat_into;
use crate::shape::region::{Extent, Layout, Region};
use bytemuck::bytes_of;
use opencl_sys::*;
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::sync::Arc;

const SOURCE: &str = include_str!("kernels.cl");
/// The work-items in a group, where the device allows as many.
const GROUP: usize = 256;
/// The chunks that a work-item writes, over which its divisions are spread.
const STEPS: usize = 8;
/// Some drivers count the work-items of a launch in 32 bits.
const GROUPS_PER_LAUNCH: usize = 1 << 20;
/// The bytes that a fill stores at once.
const CHUNK: usize = 16;
/// How much longer a tile is than its pattern.
const TILE_EXTRA: usize = CHUNK + 4;
/// The tile that `fill_short` takes as five arguments.
type ShortTile = [[u8; 64]; 5];

impl Program {
    fn build(context: &Context) -> Option<Self> {
        let Hardware { api, id, largest_group, intel_gpu, .. } = context.hardware;
        let group = 1 << largest_group?.min(GROUP).ilog2();
        let wide = if intel_gpu { "-cl-intel-greater-than-4GB-buffer-required" } else { "" };
        let options = CString::new(format!("-w -DGROUP={group} -DSTEPS={STEPS} {wide}")).ok()?;
        let mut log = String::new();
        // SAFETY: the source comes with its length, the program is ours, and `text` gives room for `size` bytes.
        let built = unsafe {
            create!(api.clCreateProgramWithSource(context.handle.raw(), 1, &mut SOURCE.as_ptr().cast(), &SOURCE.len()))
                .and_then(|program| {
                    let handle = Owned::new(program, api.clReleaseProgram);
                    call!(api.clBuildProgram(program, 1, &id.0, options.as_ptr(), None, null_mut())).inspect_err(
                        |_| {
                            log = api::text(|size, to, needed| {
                                (api.clGetProgramBuildInfo)(program, id.0, CL_PROGRAM_BUILD_LOG, size, to, needed)
                            });
                        },
                    )?;
                    Ok(Self { handle, group })
                })
        };
        if let Err(error) = &built {
            tracing::warn!(%error, log, "no OpenCL kernels: odd fills and strided copies will be slower");
        }
        built.ok()
    }
}

/// A box as the kernels take it, and the groups that cover it.
struct Grid {
    words: [usize; 8],
    groups: usize,
}

impl Grid {
    fn new(at: Layout, extent: Extent, chunks_per_row: usize, group: usize) -> Self {
        let lanes = chunks_per_row.next_power_of_two().min(group);
        let segments = chunks_per_row.div_ceil(lanes * STEPS);
        let (rows, lane_bits) = (extent.row_count(), lanes.ilog2() as usize);
        Self {
            words: [extent.width, extent.rows, rows, at.row_pitch, at.slice_pitch, segments, lane_bits, 0],
            groups: segments * rows.div_ceil(group / lanes),
        }
    }

    fn to_fill(&Region { at, extent }: &Region, group: usize) -> Self {
        // Rows start at these offsets from a chunk: the first row's, plus multiples of `step`.
        let step = alignment(used_pitches(at, extent));
        let furthest = at.address % step + CHUNK - step;
        Self::new(at, extent, (furthest + extent.width).div_ceil(CHUNK), group)
    }
}

/// The pitches that separate rows, or-ed together.
fn used_pitches(at: Layout, extent: Extent) -> usize {
    (if extent.rows > 1 { at.row_pitch } else { 0 }) | (if extent.slices > 1 { at.slice_pitch } else { 0 })
}

/// The largest power of two up to [`CHUNK`] that divides `number`.
fn alignment(number: usize) -> usize {
    1 << (number | CHUNK).trailing_zeros()
}

/// The bytes that the copy kernel can move at once.
pub fn copy_unit(&Transfer { to, from, extent, .. }: &Transfer) -> usize {
    alignment(to.address | from.address | extent.width | used_pitches(to, extent) | used_pitches(from, extent))
}

enum Argument<'a> {
    Pointer(usize),
    Number(usize),
    Bytes(&'a [u8]),
}
use Argument::{Bytes, Number, Pointer};

/// What a fill needs on the device: the tile, and for a batch the table after it.
pub struct Upload {
    pub bytes: Vec<u8>,
    period: usize,
    table_offset: usize,
}

/// One queue's kernels, since a kernel holds its arguments.
pub struct Kernels {
    fill_short: Owned,
    fill_long: Owned,
    fill_batch: Owned,
    copy_box: Owned,
    group: usize,
    context: Arc<Context>,
}

impl Kernels {
    /// Builds the program if this is its first use. `None` if the device cannot have it.
    pub fn new(context: &Arc<Context>) -> Result<Option<Self>> {
        let Some(program) = context.program.get_or_init(|| Program::build(context)) else { return Ok(None) };
        let api = context.hardware.api;
        // SAFETY: the program is built, and the new kernel is ours.
        let kernel = |name: &CStr| unsafe {
            create!(api.clCreateKernel(program.handle.raw(), name.as_ptr()))
                .map(|kernel| Owned::new(kernel, api.clReleaseKernel))
        };
        Ok(Some(Self {
            fill_short: kernel(c"fill_short")?,
            fill_long: kernel(c"fill_long")?,
            fill_batch: kernel(c"fill_batch")?,
            copy_box: kernel(c"copy_box")?,
            group: program.group,
            context: context.clone(),
        }))
    }

    /// Fills without an upload, if the pattern is short enough.
    ///
    /// # Safety
    /// `queue` is of this context, and the region is writable until it has finished.
    pub unsafe fn fill_short(&self, queue: cl_command_queue, region: &Region, pattern: &[u8]) -> Result<bool> {
        if pattern.len() + TILE_EXTRA > size_of::<ShortTile>() {
            return Ok(false);
        }
        let mut tile: ShortTile = [[0; 64]; 5];
        repeat_into(tile.as_flattened_mut(), pattern);
        let grid = Grid::to_fill(region, self.group);
        let [a, b, c, d, e] = tile.each_ref().map(|part| Bytes(part));
        let arguments =
            [Pointer(region.at.address), Bytes(bytes_of(&grid.words)), Number(pattern.len()), a, b, c, d, e];
        // SAFETY: the caller's contract, and the grid is the region's.
        unsafe { self.launch(queue, &self.fill_short, grid.groups, &arguments) }.map(|()| true)
    }

    /// Lays out what [`Self::fill_uploaded`] reads. `None` if the host has no room for it.
    pub fn prepare(&self, regions: &[Region], pattern: &[u8]) -> Option<Upload> {
        let table_offset = (pattern.len() + TILE_EXTRA).next_multiple_of(64);
        let count = if regions.len() > 1 { regions.len() } else { 0 };
        let total = table_offset + count * size_of::<[usize; 10]>();
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(total).ok()?;
        bytes.resize(table_offset, 0);
        repeat_into(&mut bytes, pattern);
        let grids = || regions[..count].iter().map(|region| Grid::to_fill(region, self.group));
        let firsts = grids().scan(0, |next, grid| Some(std::mem::replace(next, *next + grid.groups)));
        let addresses = regions[..count].iter().map(|region| region.at.address);
        for word in firsts.chain(addresses).chain(grids().flat_map(|grid| grid.words)) {
            bytes.extend_from_slice(&word.to_ne_bytes());
        }
        Some(Upload { bytes, period: pattern.len(), table_offset })
    }

    /// # Safety
    /// As for [`Self::fill_short`]; `upload` was prepared for `regions` and is queued to be copied to `copy`.
    pub unsafe fn fill_uploaded(
        &self,
        queue: cl_command_queue,
        regions: &[Region],
        upload: &Upload,
        copy: usize,
    ) -> Result<()> {
        let grid = |region| Grid::to_fill(region, self.group);
        // SAFETY: the caller's contract, and each grid is its region's.
        unsafe {
            // A driver that cannot follow pointers in a table gets them one by one.
            if regions.len() > 1 && self.context.set_reached(self.fill_batch.raw(), regions).is_ok() {
                let arguments =
                    [Pointer(copy + upload.table_offset), Number(regions.len()), Number(upload.period), Pointer(copy)];
                let groups = regions.iter().map(|region| grid(region).groups).sum();
                return self.launch(queue, &self.fill_batch, groups, &arguments);
            }
            regions.iter().try_for_each(|region| {
                let Grid { words, groups } = grid(region);
                let arguments =
                    [Pointer(region.at.address), Bytes(bytes_of(&words)), Number(upload.period), Pointer(copy)];
                self.launch(queue, &self.fill_long, groups, &arguments)
            })
        }
    }

    /// # Safety
    /// `queue` is of this context, as are both boxes, which stay valid until it has finished.
    pub unsafe fn copy(&self, queue: cl_command_queue, transfer: &Transfer) -> Result<()> {
        let (Transfer { to, from, extent, .. }, unit) = (*transfer, copy_unit(transfer));
        let Grid { words, groups } = Grid::new(to, extent, extent.width / unit, self.group);
        let arguments = [
            Pointer(to.address),
            Bytes(bytes_of(&words)),
            Pointer(from.address),
            Number(from.row_pitch),
            Number(from.slice_pitch),
            Number(unit),
        ];
        // SAFETY: the caller's contract, and the grid is the box's.
        unsafe { self.launch(queue, &self.copy_box, groups, &arguments) }
    }

    /// # Safety
    /// `arguments` are those of `kernel` after the first, and send it only to memory that it may use.
    unsafe fn launch(
        &self,
        queue: cl_command_queue,
        kernel: &Owned,
        groups: usize,
        arguments: &[Argument],
    ) -> Result<()> {
        let (api, kernel) = (self.context.hardware.api, kernel.raw());
        // SAFETY: the caller's contract; the driver copies each argument, and the kernel is this queue's alone.
        unsafe {
            let set =
                |index, bytes: &[u8]| call!(api.clSetKernelArg(kernel, index, bytes.len(), bytes.as_ptr().cast()));
            for (index, argument) in (1..).zip(arguments) {
                match argument {
                    Pointer(address) => self.context.set_pointer(kernel, index, *address),
                    Number(number) => set(index, bytes_of(number)),
                    Bytes(bytes) => set(index, bytes),
                }?;
            }
            (0..groups).step_by(GROUPS_PER_LAUNCH).try_for_each(|first| {
                set(0, bytes_of(&first))?;
                let items = (groups - first).min(GROUPS_PER_LAUNCH) * self.group;
                call!(api.clEnqueueNDRangeKernel(queue, kernel, 1, null(), &items, &self.group, 0, null(), null_mut()))
            })
        }
    }
}
