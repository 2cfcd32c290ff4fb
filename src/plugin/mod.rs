//! What a device must do for the manager, and the algorithms that all devices share.
//!
//! A plugin implements [`Plugin`] and [`Queue`] over its driver, and gets fills ([`ladder`]) and
//! copies ([`transfer`]) of every shape from the provided methods. It validates nothing, because
//! the manager has, and it cannot reach tools. Addresses are plain integers.

mod bounce;
pub mod cpu;
pub mod cuda;
pub mod dynamic;
mod gpu;
mod guest;
pub mod hip;
pub mod host;
pub mod hsa;
pub mod idle;
mod info;
pub mod ladder;
pub mod level_zero;
pub mod opencl;
mod pageable;
mod poll;
mod queue;
pub mod rocr;
mod staged;
pub mod transfer;

pub use crate::error::DriverError;
pub use guest::{Guest, TheirStream};
pub use info::{DeviceInfo, DeviceKind, MemoryKind};
pub use queue::{Mark, Queue, STAGING_BYTES, run};

use crate::region::{Corner, Extent, Layout, Region};
use std::ops::Range;
use std::time::Duration;

pub type Result<T, E = DriverError> = std::result::Result<T, E>;

/// Every plugin, in the default order.
pub const BACKENDS: &[Backend] =
    &[cuda::BACKEND, hip::BACKEND, hsa::BACKEND, level_zero::BACKEND, opencl::BACKEND, host::BACKEND];

/// What every allocation is aligned to.
pub const ALIGNMENT: usize = 64;

/// A kind of driver.
pub struct Backend {
    /// Its name in `OMPMEM_PLUGINS`.
    pub name: &'static str,
    /// Lists its devices. It should leave contexts, queues and kernels to their first use.
    pub discover: fn(&Request) -> Found,
}

pub struct Request<'a> {
    /// Whether `OMPMEM_PLUGINS` names this plugin.
    pub named: bool,
    /// How many devices the plugins before it gave.
    pub found_so_far: usize,
    /// The [`DeviceInfo::vendor`] of each of those.
    pub vendors_so_far: &'a [&'a str],
}

#[derive(Default)]
pub struct Found {
    pub devices: Vec<Box<dyn Plugin>>,
    /// Why there is no device or why one was left out, and what to do about it.
    pub notes: Vec<String>,
}

impl Found {
    pub fn nothing(note: impl Into<String>) -> Self {
        Self { devices: Vec::new(), notes: vec![note.into()] }
    }

    /// Devices `0..count` of a driver, with a note for each that cannot be opened.
    pub fn each(count: i32, open: impl Fn(i32) -> Result<Box<dyn Plugin>>) -> Self {
        let mut found = Self::default();
        for ordinal in 0..count {
            match open(ordinal) {
                Ok(device) => found.devices.push(device),
                Err(error) => found.notes.push(format!("its device {ordinal} is left out: {error}")),
            }
        }
        found
    }
}

/// What a driver knows of an address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Located {
    pub memory: MemoryKind,
    /// The allocation that holds it, if the driver can tell.
    pub bounds: Option<Range<usize>>,
}

/// One mapping in an address range that a program has reserved, and backs with memory piece by piece.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece {
    pub bounds: Range<usize>,
    /// What the device may do there.
    pub access: Option<Access>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

/// The time that the device's own clock gave an operation, if it was asked for and there is one.
pub type DeviceTime = Option<Duration>;

/// Regions to fill. Each row starts with the pattern's first byte and holds whole patterns.
#[derive(Debug, Clone, Copy)]
pub struct Fill<'a> {
    /// At least one. They may overlap only where they would get the same bytes.
    pub regions: &'a [Region],
    /// Not empty, and apart from every region.
    pub pattern: &'a [u8],
    /// `Device` if some regions are of that kind and the others shared.
    pub memory: MemoryKind,
    /// Whether to measure the [`DeviceTime`].
    pub timed: bool,
}

/// Which sides of a copy are on the device. The other side is in host memory, pinned or not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Upload,
    Download,
    /// Both; the source may be on a device that this one [`Plugin::reaches`].
    OnDevice,
}

/// A copy between two boxes that share no byte.
#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    pub to: Layout,
    pub from: Layout,
    pub extent: Extent,
    pub direction: Direction,
}

impl Transfer {
    pub fn linear(to: usize, from: usize, bytes: usize, direction: Direction) -> Self {
        let extent = Extent::linear(bytes);
        Self { to: Layout::packed(to, extent), from: Layout::packed(from, extent), extent, direction }
    }

    /// The part of size `extent` that starts at `corner`.
    pub fn part(&self, (corner, extent): (Corner, Extent)) -> Self {
        Self { to: self.to.moved_to(corner), from: self.from.moved_to(corner), extent, ..*self }
    }

    /// Whether neither side has gaps.
    pub fn is_packed(&self) -> bool {
        self.to.is_packed(self.extent) && self.from.is_packed(self.extent)
    }
}

/// One device. Any number of threads call it at once, and each call leaves the thread's current
/// context or device as it found it. It lives until the process ends.
pub trait Plugin: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Allocates `bytes`, which is not 0, at an address that is a multiple of [`ALIGNMENT`].
    /// A full device gives [`DriverError::OutOfMemory`].
    fn data_alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize>;

    /// # Safety
    /// `address` came from [`Self::data_alloc`] with this `memory`, and is not used again.
    unsafe fn data_free(&self, address: usize, memory: MemoryKind) -> Result<()>;

    /// The device's memory that no process has allocated, if its driver tells.
    fn free_bytes(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// The bytes that it has allocated and the manager's table does not hold.
    fn untabled_bytes(&self) -> usize {
        0
    }

    /// Vouches for an address that this device can use, whoever allocated it. Any integer is safe
    /// to ask about; ordinary host memory and other devices' memory give `None`.
    fn locate(&self, address: usize) -> Option<Located>;

    /// The mapping that holds an address, if it is in memory of that sort. The bounds from
    /// [`Self::locate`] then do not say how far it can be used.
    fn piece(&self, _address: usize) -> Option<Piece> {
        None
    }

    /// Whether this device can use the host memory at `address`, although [`Self::locate`] does not know it.
    fn takes_host_memory(&self, _address: usize) -> bool {
        false
    }

    /// Whether the host can use this device's memory too, so that no pointer is on the wrong side.
    fn is_unified(&self) -> bool {
        false
    }

    /// This device for use beside a runtime that has allocated `address` in a context of its own, and
    /// leaves work unfinished on the default stream. Its work is in that context, and follows the stream's.
    fn in_context_of(&self, _address: usize) -> Option<Box<dyn Plugin>> {
        None
    }

    /// Lends an idle queue that no other call is using. Calls may nest. Use [`run`], which waits.
    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn Queue) -> Result<()>) -> Result<()>;

    /// Whether this device's copies can read the allocation at `address` on `other`, a second device
    /// of the same plugin, as if it were its own. It sets that up if it must.
    fn reaches(&self, _other: &DeviceInfo, _address: usize) -> bool {
        false
    }

    /// The longest copy from or to pageable memory that the driver does well by itself.
    fn stages_up_to(&self) -> usize {
        usize::MAX
    }

    /// Fills, and waits until that is done.
    ///
    /// # Safety
    /// Every region is writable memory of this device, of the stated kind.
    unsafe fn data_fill(&self, fill: &Fill) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { ladder::fill(self, fill) }
    }

    /// Copies, and waits until that is done.
    ///
    /// # Safety
    /// The source is readable and the destination writable, each where the direction says.
    unsafe fn data_copy(&self, transfer: &Transfer, timed: bool) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { transfer::copy(self, transfer, timed) }
    }

    /// Copies within the device from a source whose pitches are anything modulo 2⁶⁴, and waits. Returns `None`, having
    /// done nothing, if it cannot.
    ///
    /// # Safety
    /// As for [`Self::data_copy`].
    unsafe fn data_reorder(&self, _transfer: &Transfer, _timed: bool) -> Result<Option<DeviceTime>> {
        Ok(None)
    }
}
