//! The [`Plugin`] that CUDA, HIP and HSA share. Each supplies only a [`Driver`].
//!
//! - Each call makes the device current, and leaves the thread's context as it found it.
//! - Each concurrent call has a stream of its own, from a pool (`stream.rs`).
//! - Our kernels are embedded (`kernels/`, `bundle.rs`) and loaded at first use. Without them the driver does the work.
//! - `choice.rs` says when a kernel beats the driver's own command, and `launch.rs` divides a kernel's work.
//!
//! It may call `cpu` and the shared files of `plugin`, and none of the three plugins.

pub mod bundle;
mod choice;
mod driver;
mod launch;
mod stream;

use super::contract::zero_by_fills;
use super::idle::Idle;
use super::{
    Access, CommandQueue, DeviceInfo, DeviceTime, Fill, Located, MemoryKind, Piece, Plugin, Result, Transfer, ladder,
    run, transfer,
};
pub use driver::{Driver, Handle, Location};
pub use launch::THREADS;
use process::thread::uncancelled;
use process::{Mutex, Once};
use std::ops::Range;
use stream::{Stream, Worker};

/// In this mode, CUDA and HIP let a thread wait and allocate while another one captures a stream.
const CAPTURE_RELAXED: u32 = 2;

pub struct Gpu<D> {
    driver: D,
    info: DeviceInfo,
    streams: Idle<Stream>,
    kernels: Once<Option<[Handle; 4]>>,
    /// The ordinals asked about, and whether this device reaches each.
    peers: Mutex<Vec<(usize, bool)>>,
}

impl<D: Driver> Gpu<D> {
    pub fn new(driver: D, info: DeviceInfo) -> Self {
        Self { driver, info, streams: Idle::default(), kernels: Once::new(), peers: Mutex::default() }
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
            let plugin = self.info.plugin;
            crate::log::refusal(format_args!("ompmem: the thread's current {plugin} device was not restored: {error}"));
        }
        result
    }

    fn free_with(&self, free: impl Fn(&D) -> Result<()>) -> Result<()> {
        // The outer result is an error only if the driver was not asked to free.
        let attempt = || self.current(|driver| Ok(free(driver)));
        // No one remembers the block after this call, so making the device current gets a second try.
        match attempt().or_else(|_| attempt()).flatten() {
            // CUDA's and HIP's code for having shut down at exit, which frees everything.
            Err(super::DriverError::Call { code: 4, .. }) => Ok(()),
            other => other,
        }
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
        // SAFETY: the same contract.
        self.free_with(|driver| unsafe { driver.free(address, memory) })
    }

    unsafe fn free_idle(&self, address: usize) -> Result<()> {
        // SAFETY: the same contract.
        self.free_with(|driver| unsafe { driver.free_idle(address) })
    }

    fn wait_as_for_free(&self) -> Result<()> {
        self.current(D::wait_as_for_free)
    }

    fn trim(&self) -> Result<()> {
        self.free_with(D::trim)
    }

    fn granule(&self) -> usize {
        D::GRANULE
    }

    unsafe fn zero(&self, ranges: &[Range<usize>]) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { if self.current(|driver| driver.zero(ranges))? { Ok(()) } else { zero_by_fills(self, ranges) } }
    }

    fn make_current(&self) {
        if let Err(error) = self.driver.make_current() {
            tracing::debug!(%error, "the device's context was not made current");
        }
    }

    fn runtime_context(&self) -> Option<usize> {
        self.driver.runtime_context()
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

    fn reaches_pageable_memory(&self) -> bool {
        self.driver.reaches_pageable_memory()
    }

    fn in_context_of(&self, address: usize) -> Option<Box<dyn Plugin>> {
        Some(Box::new(Self::new(self.driver.in_context_of(address)?, self.info.clone())))
    }

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn CommandQueue) -> Result<()>) -> Result<()> {
        self.current(|driver| {
            self.streams.lend(
                || driver.new_stream().map(|handle| Stream { handle, ..Stream::default() }),
                |stream| work(&mut Worker { driver, kernels: &self.kernels, name: &self.info.name, stream }),
            )
        })
    }

    fn reaches(&self, other: &DeviceInfo, address: usize) -> bool {
        let known = self.peers.lock().iter().find(|peer| peer.0 == other.ordinal).map(|peer| peer.1);
        let is_enabled = known.unwrap_or_else(|| {
            // After an error the driver is asked again next time.
            let Ok(answer) = uncancelled(|| self.current(|driver| driver.enable_peer(other.ordinal))) else {
                return false;
            };
            self.peers.lock().push((other.ordinal, answer));
            answer
        });
        is_enabled && self.driver.can_read_peer_at(address)
    }

    fn stages_up_to(&self) -> usize {
        D::STAGES_UP_TO
    }

    unsafe fn data_fill(&self, fill: &Fill) -> Result<DeviceTime> {
        let is_on_host = fill.memory == MemoryKind::Shared && !D::HAS_MANAGED_MEMORY;
        let memory = if is_on_host { MemoryKind::Pinned } else { fill.memory };
        // SAFETY: the same contract.
        unsafe { ladder::fill(self, &Fill { memory, ..*fill }) }
    }

    unsafe fn data_copy(&self, transfer: &Transfer, timed: bool) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { transfer::copy(self, transfer, timed) }
    }

    unsafe fn data_reorder(&self, transfer: &Transfer, timed: bool) -> Result<Option<DeviceTime>> {
        let mut is_done = false;
        // SAFETY: the same contract. Within a device it is the kernel or nothing, and that adds modulo 2⁶⁴.
        let time = run(self, timed, |queue| unsafe { queue.kernel_copy_box(transfer) }.map(|done| is_done = done))?;
        Ok(is_done.then_some(time))
    }
}
