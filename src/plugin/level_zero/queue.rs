//! An immediate command list, put in order by barriers and waited for through an event.

use super::api::written;
use super::context::Context;
use super::sys::*;
use crate::plugin::dynamic::call;
use crate::plugin::{
    ALIGNMENT, CommandQueue, DeviceTime, Direction, Mark, MemoryKind, Result, STAGING_BYTES, Transfer,
};
use crate::shape::region::{Corner, Extent, Layout, Region};
use std::ops::Range;
use std::ptr::null;
use std::time::Duration;

/// The most that a region copy may span: its sizes have 32 bits, and so has the driver's arithmetic.
const REGION_SPAN: usize = 1 << 31;
/// The most for one fill. Intel's driver cuts the size to 32 bits, from 4 or 16 GiB on, and reports success.
const LONGEST_FILL: usize = 1 << 30;
/// How often a wait is tried. Giving up leaves commands running on memory that the caller may free.
const WAIT_ATTEMPTS: usize = 3;

/// The commands since the last barrier, which the device may run in any order.
#[derive(PartialEq, Eq)]
enum Unordered {
    Nothing,
    /// Only fills, all within this range.
    Fills(Range<usize>),
    Anything,
}

pub struct Commands {
    context: Context,
    list: Handle,
    pool: Handle,
    done: Handle,
    unordered: Unordered,
    /// Whether `done` must be reset before it is used again.
    signalled: bool,
    /// Whether a wait was given up, so that the list and its event are in an unknown state.
    pub is_lost: bool,
    /// Pinned memory, made at first use.
    staging: Option<usize>,
    timestamps: Option<usize>,
}

impl Commands {
    pub fn new(context: Context) -> Result<Self> {
        let Context { api, handle, hardware } = context;
        let list = ze_command_queue_desc_t {
            ordinal: hardware.group,
            mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            ..Default::default()
        };
        let pool = ze_event_pool_desc_t { flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE, count: 1, ..Default::default() };
        let event =
            ze_event_desc_t { signal: ZE_EVENT_SCOPE_FLAG_HOST, wait: ZE_EVENT_SCOPE_FLAG_HOST, ..Default::default() };
        let mut queue = Self {
            context,
            list: Handle::NULL,
            pool: Handle::NULL,
            done: Handle::NULL,
            unordered: Unordered::Nothing,
            signalled: false,
            is_lost: false,
            staging: None,
            timestamps: None,
        };
        // SAFETY: the device is of the context's driver. If a step fails, `drop` undoes the others.
        unsafe {
            queue.list = written(|to| call!(api.zeCommandListCreateImmediate(handle, hardware.handle, &list, to)))?;
            queue.pool = written(|to| call!(api.zeEventPoolCreate(handle, &pool, 1, &hardware.handle, to)))?;
            queue.done = written(|to| call!(api.zeEventCreate(queue.pool, &event, to)))?;
        }
        Ok(queue)
    }

    fn barrier(&self, signal: Handle) -> Result<()> {
        // SAFETY: the list and the event are ours.
        unsafe { call!(self.context.api.zeCommandListAppendBarrier(self.list, signal, 0, null())) }
    }

    /// Makes the next command follow all earlier ones. Lists that keep order themselves came late
    /// to Level Zero, and older loaders refuse the flag.
    fn keep_order(&mut self) -> Result<()> {
        if self.unordered != Unordered::Nothing {
            self.barrier(Handle::NULL)?;
        }
        self.unordered = Unordered::Anything;
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let (api, done) = (self.context.api, self.done);
        // SAFETY: the event is ours, and it is reset only when no command is to signal it.
        unsafe {
            if self.signalled {
                with_retries(|| call!(api.zeEventHostReset(done)))?;
            }
            self.signalled = true;
            with_retries(|| self.barrier(done))?;
            with_retries(|| call!(api.zeEventHostSynchronize(done, u64::MAX)))
        }
    }

    /// # Safety
    /// See [`CommandQueue`]. The box is one of those that [`region_step`] gives.
    unsafe fn copy_region(&self, Transfer { to, from, extent, .. }: Transfer) -> Result<()> {
        let [width, height, depth] = [extent.width, extent.rows, extent.slices].map(|size| size as u32);
        let region = ze_copy_region_t { width, height, depth, ..Default::default() };
        let [(to_row, to_slice), (from_row, from_slice)] = [to, from].map(|at| {
            let row = if extent.rows > 1 { at.row_pitch } else { extent.width };
            (row as u32, if extent.slices > 1 { at.slice_pitch } else { row * extent.rows } as u32)
        });
        let (api, to, from) = (self.context.api, to.address, from.address);
        let copy = api.zeCommandListAppendMemoryCopyRegion;
        // SAFETY: the caller's contract; the driver copies `region` at once.
        let status = unsafe {
            copy(self.list, to, &region, to_row, to_slice, from, &region, from_row, from_slice, Handle::NULL, 0, null())
        };
        api.check("zeCommandListAppendMemoryCopyRegion", status)
    }
}

fn with_retries(attempt: impl Fn() -> Result<()>) -> Result<()> {
    (1..WAIT_ATTEMPTS).fold(attempt(), |result, _| result.or_else(|_| attempt()))
}

/// The largest part of a box that one region copy takes, if its rows are not too long.
fn region_step(&Transfer { to, from, extent, .. }: &Transfer) -> Option<Extent> {
    let fit = |count: usize, pitch: fn(Layout) -> usize| {
        if count > 1 { (REGION_SPAN / pitch(to).max(pitch(from))).clamp(1, count) } else { 1 }
    };
    let rows = fit(extent.rows, |at| at.row_pitch);
    // The driver expects a slice to hold its rows' whole pitches.
    let stacks = [to, from].iter().all(|at| rows == 1 || at.slice_pitch >= at.row_pitch * rows);
    let slices = if rows == extent.rows && stacks { fit(extent.slices, |at| at.slice_pitch) } else { 1 };
    (extent.width <= REGION_SPAN).then_some(Extent { rows, slices, ..extent })
}

impl CommandQueue for Commands {
    unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize, _: Direction) -> Result<()> {
        self.keep_order()?;
        let api = self.context.api;
        // SAFETY: the same contract.
        unsafe { call!(api.zeCommandListAppendMemoryCopy(self.list, to, from, bytes, Handle::NULL, 0, null())) }
    }

    fn synchronize(&mut self) -> Result<()> {
        if self.unordered != Unordered::Nothing {
            self.wait().inspect_err(|_| self.is_lost = true)?;
            self.unordered = Unordered::Nothing;
        }
        Ok(())
    }

    unsafe fn native_fill(&mut self, &Region { at, extent }: &Region, pattern: &[u8]) -> Result<bool> {
        let (api, period) = (self.context.api, pattern.len());
        let takes = period.is_power_of_two() && period <= self.context.hardware.longest_pattern;
        if !(takes && extent.is_linear() && at.address.is_multiple_of(period)) {
            return Ok(false);
        }
        let (start, end) = (at.address, at.address + extent.width);
        // The ranges of a batch need not wait for each other.
        self.unordered = Unordered::Fills(match &self.unordered {
            Unordered::Fills(others) if start >= others.end || end <= others.start => {
                start.min(others.start)..end.max(others.end)
            }
            _ => self.keep_order().map(|()| start..end)?,
        });
        for at in (start..end).step_by(LONGEST_FILL) {
            let (from, bytes) = (pattern.as_ptr(), LONGEST_FILL.min(end - at));
            // SAFETY: the same contract, which keeps the pattern alive as the driver requires.
            unsafe {
                call!(api.zeCommandListAppendMemoryFill(self.list, at, from, period, bytes, Handle::NULL, 0, null()))
            }?;
        }
        Ok(true)
    }

    unsafe fn native_copy_box(&mut self, transfer: &Transfer) -> Result<bool> {
        let (whole, Some(step)) = (transfer.extent, region_step(transfer)) else { return Ok(false) };
        self.keep_order()?;
        for z in (0..whole.slices).step_by(step.slices) {
            for y in (0..whole.rows).step_by(step.rows) {
                let extent =
                    Extent { rows: step.rows.min(whole.rows - y), slices: step.slices.min(whole.slices - z), ..whole };
                // SAFETY: the same contract, for a part of the box no larger than the step.
                unsafe { self.copy_region(transfer.part((Corner { x: 0, y, z }, extent))) }?;
            }
        }
        Ok(true)
    }

    fn staging(&mut self) -> Option<usize> {
        self.staging = self.staging.or_else(|| self.context.alloc(STAGING_BYTES, MemoryKind::Pinned).ok());
        self.staging
    }

    fn mark(&mut self, mark: Mark) -> Result<()> {
        let timestamps = match self.timestamps {
            Some(address) => address,
            None => *self.timestamps.insert(self.context.alloc(ALIGNMENT, MemoryKind::Pinned)?),
        };
        self.keep_order()?;
        let slot = timestamps + mark as usize * size_of::<u64>();
        let api = self.context.api;
        // SAFETY: the slot is aligned pinned memory that lives as long as the list.
        unsafe { call!(api.zeCommandListAppendWriteGlobalTimestamp(self.list, slot, Handle::NULL, 0, null())) }
    }

    fn elapsed(&mut self) -> DeviceTime {
        let hardware = &self.context.hardware;
        // SAFETY: the device has written both slots, and is done with them.
        let [start, end] = unsafe { (self.timestamps? as *const [u64; 2]).read_volatile() };
        let ticks = end.wrapping_sub(start) & hardware.tick_mask;
        Duration::try_from_secs_f64(ticks as f64 / hardware.ticks_per_second as f64).ok()
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        let api = self.context.api;
        // SAFETY: all of it is ours. The list goes first, and with it whatever a lost one had left to run.
        unsafe {
            for (handle, destroy) in [
                (self.list, api.zeCommandListDestroy),
                (self.done, api.zeEventDestroy),
                (self.pool, api.zeEventPoolDestroy),
            ] {
                if handle != Handle::NULL {
                    destroy(handle);
                }
            }
            for address in [self.staging, self.timestamps].into_iter().flatten() {
                let _ = self.context.free(address);
            }
        }
    }
}
