//! The [`Driver`] trait: what CUDA, HIP and HSA each supply.

use crate::plugin::{Direction, Located, MemoryKind, Result, Transfer};
use crate::shape::region::{Extent, Layout, Region};
use std::ffi::CStr;
use std::ops::Range;

/// A driver's stream, event, module, function or context.
pub type Handle = usize;

/// `CUmemLocation` and `hipMemLocation`.
#[repr(C)]
pub struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    pub fn device(id: i32) -> Self {
        Self { kind: 1, id }
    }
}

/// One device of a driver. Every method from `address_range` on is called between `enter` and `leave`.
///
/// The contract of every unsafe method: handles are this device's, and memory is as [`crate::plugin::CommandQueue`] says.
pub trait Driver: Send + Sync + Sized + 'static {
    /// Whether its own copies of boxes, and within a device, are only for a device without our kernels.
    const PREFERS_KERNELS: bool = false;
    /// As [`crate::plugin::Plugin::stages_up_to`].
    const STAGES_UP_TO: usize = usize::MAX;
    /// Whether shared memory moves to the device. If not, it is pinned memory by another name.
    const HAS_MANAGED_MEMORY: bool = true;
    /// As [`crate::plugin::Plugin::granule`].
    const GRANULE: usize = 1;

    /// Makes the device current on this thread, and returns what [`Self::leave`] must put back.
    fn enter(&self) -> Result<Option<Handle>> {
        Ok(None)
    }
    fn leave(&self, _before: Handle) -> Result<()> {
        Ok(())
    }
    /// Sets this thread's mode of stream capture, and returns the one before.
    fn swap_capture_mode(&self, mode: u32) -> Result<u32> {
        Ok(mode)
    }
    /// As [`crate::plugin::Plugin::in_context_of`].
    fn in_context_of(&self, _address: usize) -> Option<Self> {
        None
    }
    /// As [`crate::plugin::Plugin::make_current`].
    fn make_current(&self) -> Result<()> {
        Ok(())
    }
    /// As [`crate::plugin::Plugin::runtime_context`].
    fn runtime_context(&self) -> Option<Handle> {
        None
    }
    /// This device's access flags for `address`, if that is in a mapping of a reserved range.
    fn mapping_flags(&self, address: usize) -> Option<u64>;
    fn locate(&self, address: usize) -> Option<Located>;
    /// As [`crate::plugin::Plugin::takes_host_memory`].
    fn takes_host_memory(&self, _address: usize) -> bool {
        false
    }
    /// As [`crate::plugin::Plugin::is_unified`].
    fn is_unified(&self) -> bool {
        false
    }
    /// As [`crate::plugin::Plugin::reaches_pageable_memory`]. On AMD's GPUs that takes an APU with XNACK. HIP's own
    /// `pageableMemoryAccessUsesHostPageTables` is set on an APU without XNACK too, whose kernels would fault.
    fn reaches_pageable_memory(&self) -> bool {
        self.is_unified()
    }
    /// Whether [`Self::enable_peer`] covers the allocation at `address`.
    fn can_read_peer_at(&self, _address: usize) -> bool {
        true
    }

    /// The mapping or allocation that holds `address`.
    fn address_range(&self, address: usize) -> Result<Range<usize>>;
    fn alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize>;
    /// # Safety
    /// As for [`crate::plugin::Plugin::data_free`].
    unsafe fn free(&self, address: usize, memory: MemoryKind) -> Result<()>;
    /// # Safety
    /// As for [`crate::plugin::Plugin::free_idle`].
    unsafe fn free_idle(&self, address: usize) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.free(address, MemoryKind::Device) }
    }
    /// As [`crate::plugin::Plugin::wait_as_for_free`]. On AMD's GPUs runtimes free with HSA, which waits for nothing.
    fn wait_as_for_free(&self) -> Result<()> {
        Ok(())
    }
    /// As [`crate::plugin::Plugin::trim`].
    fn trim(&self) -> Result<()> {
        Ok(())
    }
    /// Returns `false`, having done nothing, if it has no better way than a fill.
    ///
    /// # Safety
    /// As for [`crate::plugin::Plugin::zero`].
    unsafe fn zero(&self, _ranges: &[Range<usize>]) -> Result<bool> {
        Ok(false)
    }
    /// The device's memory that no process has allocated.
    fn free_bytes(&self) -> Result<usize>;
    /// Lets this device read the one with that ordinal, if the hardware can.
    fn enable_peer(&self, ordinal: usize) -> Result<bool>;

    /// A stream that waits for the default stream only in a runtime's own context.
    fn new_stream(&self) -> Result<Handle>;
    /// # Safety
    /// See [`Driver`].
    unsafe fn synchronize(&self, stream: Handle) -> Result<()>;
    /// # Safety
    /// See [`Driver`].
    unsafe fn copy(&self, stream: Handle, to: usize, from: usize, bytes: usize, direction: Direction) -> Result<()>;
    /// Copies a box whose row pitches are at least its width and below 2 GiB, and divide its slice pitches.
    /// Returns `false` if the driver declines it.
    ///
    /// # Safety
    /// See [`Driver`].
    unsafe fn copy_box(&self, stream: Handle, transfer: &Transfer) -> Result<bool>;
    /// Fills one slice with elements of `size` bytes (1, 2 or 4), to which its address and pitch
    /// are aligned; the pitch is below 2 GiB. Returns `false` if the driver has no such command.
    ///
    /// # Safety
    /// See [`Driver`].
    unsafe fn fill(&self, stream: Handle, region: &Region, value: u32, size: usize) -> Result<bool>;

    /// Loads our kernels for this device, and returns those with these names.
    fn load_kernels(&self, names: [&CStr; 4]) -> Result<[Handle; 4]>;
    /// Launches blocks of [`super::THREADS`] threads. `argument` is copied.
    ///
    /// # Safety
    /// See [`Driver`]; `argument` is what the kernel takes.
    unsafe fn launch<A>(&self, stream: Handle, kernel: Handle, blocks: u32, argument: &A) -> Result<()>;

    fn new_event(&self) -> Result<Handle>;
    /// # Safety
    /// See [`Driver`].
    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()>;
    /// # Safety
    /// See [`Driver`].
    unsafe fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32>;
}

/// The layout with a value in every pitch, if its row pitch and its rows in a slice fit the drivers' 31 bits.
pub(super) fn for_driver(at: Layout, extent: Extent) -> Option<Layout> {
    let row_pitch = if extent.rows > 1 { at.row_pitch } else { extent.width };
    let slice_pitch = if extent.slices > 1 { at.slice_pitch } else { row_pitch * extent.rows };
    let fits = i32::try_from(row_pitch).is_ok() && i32::try_from(slice_pitch / row_pitch).is_ok();
    fits.then_some(Layout { row_pitch, slice_pitch, ..at })
}
