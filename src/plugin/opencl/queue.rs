//! An in-order command queue, with the memory and kernels that its commands use.

use super::api::{self, Owned, create};
use super::context::Context;
use super::kernels::{self, Kernels, Upload};
use super::memory::Block;
use super::native;
use crate::plugin::dynamic::call;
use crate::plugin::{CommandQueue, DeviceTime, Direction, Mark, MemoryKind, Result, STAGING_BYTES, Transfer};
use crate::shape::pattern::repeat_into;
use crate::shape::region::{Layout, Region};
use opencl_sys::*;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

/// The driver copies rows this long faster, one by one, than our kernel moves them in small units.
const LONG_ROW: usize = 1 << 20;

enum Staging {
    /// Memory that kernels reach.
    Pinned(Block),
    /// A buffer in host memory that stays mapped: page-locked, but beyond a kernel's pointers.
    Mapped { address: usize, _buffer: Owned },
}

pub struct Commands {
    plain: Owned,
    /// Profiling slows a queue down, so timed work has its own.
    profiled: Option<Owned>,
    /// Commands go to `profiled` while this has its start.
    marks: [Option<Owned>; 2],
    kernels: Option<Kernels>,
    staging: Option<Staging>,
    /// Device memory for a fill's upload or a staged box.
    scratch: Option<Block>,
    /// What a command in flight may be reading.
    upload: Option<Upload>,
    context: Arc<Context>,
}

fn new_queue(context: &Context, properties: cl_command_queue_properties) -> Result<Owned> {
    let api = context.hardware.api;
    // SAFETY: the device is the context's, and the new queue is ours.
    unsafe {
        let queue = create!(api.clCreateCommandQueue(context.handle.raw(), context.hardware.id.0, properties))?;
        Ok(Owned::new(queue, api.clReleaseCommandQueue))
    }
}

impl Commands {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let plain = new_queue(&context, 0)?;
        Ok(Self {
            plain,
            profiled: None,
            marks: [None, None],
            kernels: None,
            staging: None,
            scratch: None,
            upload: None,
            context,
        })
    }

    /// Goes back to the plain queue, once everything has been waited for.
    pub fn stop_timing(&mut self) {
        self.marks = [None, None];
    }

    fn raw(&self) -> cl_command_queue {
        self.marks[Mark::Start as usize].as_ref().and(self.profiled.as_ref()).unwrap_or(&self.plain).raw()
    }

    fn load_kernels(&mut self) -> Result<()> {
        if self.kernels.is_none() {
            self.kernels = Kernels::new(&self.context)?;
        }
        Ok(())
    }

    /// The address of `bytes` of device memory; `None` if the device is full.
    fn scratch(&mut self, bytes: usize) -> Result<Option<usize>> {
        if self.scratch.as_ref().is_none_or(|block| block.bytes < bytes) {
            self.synchronize()?;
            self.scratch = None;
            self.scratch = Block::new(&self.context, bytes.max(4096).next_power_of_two(), MemoryKind::Device).ok();
        }
        Ok(self.scratch.as_ref().map(|block| block.address))
    }

    fn new_staging(&self) -> Result<Staging> {
        if self.context.hardware.pointers.offer(MemoryKind::Pinned) {
            return Block::new(&self.context, STAGING_BYTES, MemoryKind::Pinned).map(Staging::Pinned);
        }
        let (api, context, access) = (self.context.hardware.api, self.context.handle.raw(), CL_MAP_READ | CL_MAP_WRITE);
        // SAFETY: the new buffer is ours, and the mapping covers it and is waited for.
        unsafe {
            let raw = create!(api.clCreateBuffer(context, CL_MEM_ALLOC_HOST_PTR, STAGING_BYTES, null_mut()))?;
            let _buffer = Owned::new(raw, api.clReleaseMemObject);
            let (queue, bytes) = (self.raw(), STAGING_BYTES);
            let address =
                create!(api.clEnqueueMapBuffer(queue, raw, CL_TRUE, access, 0, bytes, 0, null(), null_mut()))?;
            Ok(Staging::Mapped { address: address as usize, _buffer })
        }
    }
}

impl CommandQueue for Commands {
    unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize, _: Direction) -> Result<()> {
        native::pieces(0..bytes).try_for_each(|piece| {
            // SAFETY: the same contract, for a part of each range.
            unsafe { self.context.copy(self.raw(), to + piece.start, from + piece.start, piece.len()) }
        })
    }

    fn synchronize(&mut self) -> Result<()> {
        // SAFETY: the queue is ours.
        unsafe { call!(self.context.hardware.api.clFinish(self.raw())) }?;
        self.upload = None;
        self.scratch.take_if(|block| block.bytes > STAGING_BYTES);
        Ok(())
    }

    unsafe fn native_fill(&mut self, &Region { at, extent }: &Region, pattern: &[u8]) -> Result<bool> {
        let (period, large) = (pattern.len(), extent.width >= native::LARGE);
        let longest = if large { self.context.hardware.fast_pattern } else { native::LONGEST_PATTERN };
        if !(extent.is_linear() && period.is_power_of_two() && period <= longest && at.address.is_multiple_of(period)) {
            return Ok(false);
        }
        let mut wide = [0; native::WIDE];
        repeat_into(&mut wide, pattern);
        for (range, length) in native::fills(at.address..at.address + extent.width, period) {
            let pattern = if length == period { pattern } else { &wide };
            // SAFETY: the same contract, for a part of the range; the driver copies the pattern at once.
            unsafe { self.context.fill(self.raw(), range.start, pattern, range.len()) }?;
        }
        Ok(true)
    }

    unsafe fn kernel_fill(&mut self, regions: &[Region], pattern: &[u8]) -> Result<bool> {
        self.load_kernels()?;
        let Some(kernels) = &self.kernels else { return Ok(false) };
        if let [region] = regions
            // SAFETY: the same contract.
            && unsafe { kernels.fill_short(self.raw(), region, pattern) }?
        {
            return Ok(true);
        }
        let Some(upload) = kernels.prepare(regions, pattern) else { return Ok(false) };
        if self.upload.is_some() {
            self.synchronize()?;
        }
        let (Some(scratch), Some(kernels), queue) = (self.scratch(upload.bytes.len())?, &self.kernels, self.raw())
        else {
            return Ok(false);
        };
        let upload = self.upload.insert(upload);
        // SAFETY: the same contract; the upload and the scratch memory are kept until the wait.
        unsafe {
            self.context.copy(queue, scratch, upload.bytes.as_ptr() as usize, upload.bytes.len())?;
            kernels.fill_uploaded(queue, regions, upload, scratch).map(|()| true)
        }
    }

    unsafe fn kernel_copy_box(&mut self, transfer: &Transfer) -> Result<bool> {
        let Transfer { to, from, extent, direction } = *transfer;
        if extent.width >= LONG_ROW && kernels::copy_unit(transfer) < 4 {
            return Ok(false);
        }
        self.load_kernels()?;
        let direct = direction == Direction::OnDevice || self.context.hardware.pointers.offer(MemoryKind::Pinned);
        if direct || self.kernels.is_none() {
            let Some(kernels) = &self.kernels else { return Ok(false) };
            // SAFETY: the same contract.
            return unsafe { kernels.copy(self.raw(), transfer) }.map(|()| true);
        }
        // The host's side is staging memory that kernels cannot reach, so the box stops on the device.
        let host = if direction == Direction::Upload { from } else { to };
        if !host.is_packed(extent) {
            return Ok(false);
        }
        let (Some(scratch), Some(kernels), queue) = (self.scratch(extent.bytes())?, &self.kernels, self.raw()) else {
            return Ok(false);
        };
        let packed = Layout::packed(scratch, extent);
        // SAFETY: the same contract, and the scratch memory holds the packed box.
        unsafe {
            if direction == Direction::Upload {
                self.context.copy(queue, scratch, from.address, extent.bytes())?;
                kernels.copy(queue, &Transfer { from: packed, ..*transfer })?;
            } else {
                kernels.copy(queue, &Transfer { to: packed, ..*transfer })?;
                self.context.copy(queue, to.address, scratch, extent.bytes())?;
            }
        }
        Ok(true)
    }

    fn staging(&mut self) -> Option<usize> {
        if self.staging.is_none() {
            self.staging = self.new_staging().ok();
        }
        self.staging.as_ref().map(|staging| match *staging {
            Staging::Pinned(Block { address, .. }) | Staging::Mapped { address, .. } => address,
        })
    }

    fn mark(&mut self, mark: Mark) -> Result<()> {
        let api = self.context.hardware.api;
        let queue = match &self.profiled {
            Some(queue) => queue,
            None => self.profiled.insert(new_queue(&self.context, CL_QUEUE_PROFILING_ENABLE)?),
        };
        let mut event = null_mut();
        // SAFETY: the queue is ours, and so is the new event.
        unsafe {
            call!(api.clEnqueueMarkerWithWaitList(queue.raw(), 0, null(), &mut event))?;
            self.marks[mark as usize] = Some(Owned::new(event, api.clReleaseEvent));
        }
        Ok(())
    }

    fn elapsed(&mut self) -> DeviceTime {
        let api = self.context.hardware.api;
        let [start, end] = self.marks.each_ref().map(|mark| {
            let event = mark.as_ref()?.raw();
            // SAFETY: the event is ours, and `value` gives room for `size` bytes.
            api::value::<cl_ulong>(|size, to, needed| unsafe {
                (api.clGetEventProfilingInfo)(event, CL_PROFILING_COMMAND_END, size, to, needed)
            })
        });
        end?.checked_sub(start?).filter(|&time| time > 0).map(Duration::from_nanos)
    }
}
