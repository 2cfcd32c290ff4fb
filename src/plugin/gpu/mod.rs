//! The plugin that CUDA, HIP and HSA share. Each supplies a [`Driver`]; streams, kernels and the choice
//! between a kernel and the driver's own command are here.

pub mod bundle;
mod choice;
mod launch;
mod stream;

pub use launch::THREADS;

use super::idle::Idle;
use super::{
    Access, DeviceInfo, DeviceTime, Direction, Fill, Located, MemoryKind, Piece, Plugin, Queue, Result, Transfer,
    ladder, run,
};
use crate::region::{Corner, Extent, Layout, Region};
use process::thread::uncancelled;
use process::{Lock, Once};
use std::ffi::CStr;
use std::ops::Range;
use stream::{Stream, Worker};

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

/// In this mode, CUDA and HIP let a thread wait and allocate while another one captures a stream.
const CAPTURE_RELAXED: u32 = 2;

/// One device of a driver. Every method from `address_range` on is called between `enter` and `leave`.
///
/// The contract of every unsafe method: handles are this device's, and memory is as [`Queue`] says.
pub trait Driver: Send + Sync + Sized + 'static {
    /// Whether its own copies of boxes, and within a device, are only for a device without our kernels.
    const PREFERS_KERNELS: bool = false;
    /// As [`Plugin::stages_up_to`].
    const STAGES_UP_TO: usize = usize::MAX;
    /// Whether shared memory moves to the device. If not, it is pinned memory by another name.
    const HAS_MANAGED_MEMORY: bool = true;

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
    /// As [`Plugin::in_context_of`].
    fn in_context_of(&self, _address: usize) -> Option<Self> {
        None
    }
    /// This device's access flags for `address`, if that is in a mapping of a reserved range.
    fn mapping_flags(&self, address: usize) -> Option<u64>;
    fn locate(&self, address: usize) -> Option<Located>;
    /// As [`Plugin::takes_host_memory`].
    fn takes_host_memory(&self, _address: usize) -> bool {
        false
    }
    /// As [`Plugin::is_unified`].
    fn is_unified(&self) -> bool {
        false
    }
    /// Whether [`Self::enable_peer`] covers the allocation at `address`.
    fn can_read_peer_at(&self, _address: usize) -> bool {
        true
    }

    /// The mapping or allocation that holds `address`.
    fn address_range(&self, address: usize) -> Result<Range<usize>>;
    fn alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize>;
    /// # Safety
    /// As for [`Plugin::data_free`].
    unsafe fn free(&self, address: usize, memory: MemoryKind) -> Result<()>;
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
    fn load_kernels(&self, names: [&CStr; 3]) -> Result<[Handle; 3]>;
    /// Launches blocks of [`THREADS`] threads. `argument` is copied.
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

pub struct Gpu<D> {
    driver: D,
    info: DeviceInfo,
    streams: Idle<Stream>,
    kernels: Once<Option<[Handle; 3]>>,
    /// The ordinals asked about, and whether this device reaches each.
    peers: Lock<Vec<(usize, bool)>>,
}

impl<D: Driver> Gpu<D> {
    pub fn new(driver: D, info: DeviceInfo) -> Self {
        Self { driver, info, streams: Idle::new(), kernels: Once::new(), peers: Lock::default() }
    }

    pub fn driver(&self) -> &D {
        &self.driver
    }

    /// Runs `work` with the device current.
    #[inline]
    pub fn current<R>(&self, work: impl FnOnce(&D) -> Result<R>) -> Result<R> {
        let before = self.driver.enter()?;
        let mode = self.driver.swap_capture_mode(CAPTURE_RELAXED);
        let result = work(&self.driver);
        let _ = mode.and_then(|mode| self.driver.swap_capture_mode(mode));
        // The work is done or has its own error, and an allocation must not be lost.
        if let Some(Err(error)) = before.map(|before| self.driver.leave(before)) {
            crate::log::refusal(format_args!(
                "ompmem: the thread's current {} device was not restored: {error}",
                self.info.plugin
            ));
        }
        result
    }

    fn kernels(&self) -> Option<&[Handle; 3]> {
        let load = || {
            let kernels = self.driver.load_kernels(launch::NAMES);
            kernels
                .inspect_err(|error| tracing::warn!(%error, device = self.info.name, "working without our kernels"))
                .ok()
        };
        self.kernels.get_or_make(load)?.as_ref()
    }
}

impl<D: Driver> Plugin for Gpu<D> {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn data_alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        self.current(|driver| driver.alloc(bytes, memory))
    }

    unsafe fn data_free(&self, address: usize, memory: MemoryKind) -> Result<()> {
        // SAFETY: the same contract; the outer result is an error only if the driver was not asked to free.
        let free = || self.current(|driver| Ok(unsafe { driver.free(address, memory) }));
        // No one remembers the block after this call, so making the device current gets a second try.
        match free().or_else(|_| free()).flatten() {
            // CUDA's and HIP's code for having shut down at exit, which frees everything.
            Err(super::DriverError::Call { code: 4, .. }) => Ok(()),
            other => other,
        }
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        self.current(D::free_bytes).map(Some)
    }

    fn locate(&self, address: usize) -> Option<Located> {
        self.driver.locate(address)
    }

    fn piece(&self, address: usize) -> Option<Piece> {
        // All three drivers have one bit for reading and the next for writing.
        let access = match self.driver.mapping_flags(address)? & 3 {
            3 => Some(Access::Write),
            1 => Some(Access::Read),
            _ => None,
        };
        let bounds = access.and_then(|_| uncancelled(|| self.current(|driver| driver.address_range(address))).ok());
        Some(match bounds {
            Some(bounds) if bounds.contains(&address) => Piece { bounds, access },
            _ => Piece { bounds: address..address, access: None },
        })
    }

    fn takes_host_memory(&self, address: usize) -> bool {
        uncancelled(|| self.driver.takes_host_memory(address))
    }

    fn is_unified(&self) -> bool {
        self.driver.is_unified()
    }

    fn in_context_of(&self, address: usize) -> Option<Box<dyn Plugin>> {
        Some(Box::new(Self::new(self.driver.in_context_of(address)?, self.info.clone())))
    }

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn Queue) -> Result<()>) -> Result<()> {
        self.current(|driver| {
            self.streams.lend(|| driver.new_stream().map(Stream::new), |stream| work(&mut Worker { gpu: self, stream }))
        })
    }

    fn reaches(&self, other: &DeviceInfo, address: usize) -> bool {
        let known = self.peers.with(|peers| peers.iter().find(|peer| peer.0 == other.ordinal).map(|peer| peer.1));
        let is_enabled = known.unwrap_or_else(|| {
            let answer = uncancelled(|| self.current(|driver| driver.enable_peer(other.ordinal)));
            answer.inspect(|&reaches| self.peers.with(|peers| peers.push((other.ordinal, reaches)))).unwrap_or(false)
        });
        is_enabled && self.driver.can_read_peer_at(address)
    }

    fn stages_up_to(&self) -> usize {
        D::STAGES_UP_TO
    }

    unsafe fn data_fill(&self, fill: &Fill) -> Result<DeviceTime> {
        let is_on_host = fill.memory == MemoryKind::Shared && !D::HAS_MANAGED_MEMORY;
        // SAFETY: the same contract.
        unsafe {
            ladder::fill(self, &Fill { memory: if is_on_host { MemoryKind::Pinned } else { fill.memory }, ..*fill })
        }
    }

    unsafe fn data_reorder(&self, transfer: &Transfer, timed: bool) -> Result<Option<DeviceTime>> {
        let mut is_done = false;
        // SAFETY: the same contract. Within a device it is the kernel or nothing, and that adds modulo 2⁶⁴.
        let time = run(self, timed, |queue| unsafe { queue.kernel_copy_box(transfer) }.map(|done| is_done = done))?;
        Ok(is_done.then_some(time))
    }
}

/// Each slice of a box, as its corner and size.
pub fn slices(extent: Extent) -> impl Iterator<Item = (Corner, Extent)> {
    (0..extent.slices).map(move |z| (Corner { x: 0, y: 0, z }, Extent { slices: 1, ..extent }))
}

/// The same box with a value in every pitch, if the drivers can take its rows.
fn for_driver(at: Layout, extent: Extent) -> Option<Layout> {
    let row_pitch = if extent.rows > 1 { at.row_pitch } else { extent.width };
    let slice_pitch = if extent.slices > 1 { at.slice_pitch } else { row_pitch * extent.rows };
    [row_pitch, slice_pitch / row_pitch].iter().all(|&n| i32::try_from(n).is_ok()).then_some(Layout {
        row_pitch,
        slice_pitch,
        ..at
    })
}

/// `call!(api.function(arguments))` calls a driver and has `api.check` judge its status. With `_` as
/// the first argument, it returns what the driver wrote there. It needs an `unsafe` block.
macro_rules! call {
    ($api:ident.$function:ident(_ $(, $argument:expr)*)) => {{
        let mut written = Default::default();
        $api.check(stringify!($function), ($api.$function)(&raw mut written $(, $argument)*)).map(|()| written)
    }};
    ($api:ident.$function:ident($($argument:expr),*)) => {
        $api.check(stringify!($function), ($api.$function)($($argument),*))
    };
}
pub(crate) use call;

/// The text before the first zero byte.
pub fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into()
}
