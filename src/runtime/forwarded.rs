//! A forwarded device: one of the runtime's that no plugin handles. It is a plugin that calls the runtime's routines.

use super::{OffloadRuntime, device_count};
use crate::plugin::{
    CommandQueue, DeviceInfo, DeviceKind, DeviceTime, Direction, DriverError, Fill, Located, MemoryKind, Plugin,
    Result, Transfer, ladder, transfer,
};
use crate::shape::region::Region;
use process::Durable;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Its allocations have the runtime's alignment and any size, so the manager keeps them out of the cache and the table.
pub struct Forwarded {
    info: DeviceInfo,
    commands: Commands,
    /// The size of each block allocated through us, by its address.
    blocks: Durable<BTreeMap<Disguised, usize>>,
}

/// An address in a form that a leak checker does not take for a pointer. The order is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Disguised(Reverse<usize>);

impl Disguised {
    fn new(address: usize) -> Self {
        Self(Reverse(!address))
    }

    fn get(self) -> usize {
        !self.0.0
    }
}

impl Forwarded {
    pub fn new(runtime: &'static OffloadRuntime, device: i32) -> Self {
        let info = DeviceInfo {
            plugin: "runtime",
            ordinal: device as usize,
            name: format!("Device {device} of the OpenMP runtime"),
            uid: format!("RUNTIME-{device}"),
            kind: DeviceKind::Other,
            vendor: "unknown".into(),
            ..DeviceInfo::default()
        };
        Self { info, commands: Commands { runtime, device }, blocks: Durable::default() }
    }
}

impl Plugin for Forwarded {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn data_alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        if memory != MemoryKind::Device {
            return Err(DriverError::Unsupported("no plugin serves it, so it has no pinned or shared memory".into()));
        }
        let address = self.commands.runtime.alloc(self.commands.device, bytes)?;
        self.blocks.change(|blocks| blocks.insert(Disguised::new(address), bytes));
        Ok(address)
    }

    unsafe fn data_free(&self, address: usize, _: MemoryKind) -> Result<()> {
        self.blocks.change(|blocks| blocks.remove(&Disguised::new(address)));
        // SAFETY: the caller's contract.
        unsafe { self.commands.runtime.free(self.commands.device, address) };
        Ok(())
    }

    fn untabled_bytes(&self) -> usize {
        self.blocks.read(|blocks| blocks.values().sum())
    }

    /// No one can say that an address is not the runtime's, so each is left for it to judge.
    fn locate(&self, address: usize) -> Option<Located> {
        let block = self.blocks.read(|blocks| {
            blocks.range(..=Disguised::new(address)).next_back().map(|(base, &size)| base.get()..base.get() + size)
        });
        Some(Located { memory: MemoryKind::Device, bounds: block.filter(|block| block.contains(&address)) })
    }

    unsafe fn data_fill(&self, fill: &Fill) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { ladder::fill(self, fill) }
    }

    unsafe fn data_copy(&self, transfer: &Transfer, timed: bool) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { transfer::copy(self, transfer, timed) }
    }

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn CommandQueue) -> Result<()>) -> Result<()> {
        work(&mut { self.commands })
    }
}

/// Each has finished when it returns.
#[derive(Clone, Copy)]
struct Commands {
    runtime: &'static OffloadRuntime,
    device: i32,
}

impl CommandQueue for Commands {
    unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize, direction: Direction) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.native_copy_box(&Transfer::linear(to, from, bytes, direction)) }.map(drop)
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }

    /// LLVM's memset uploads a host buffer of the fill's size, and a copy within a device may take one too.
    fn longest_fill_step(&self) -> usize {
        4 << 20
    }

    unsafe fn native_fill(&mut self, region: &Region, pattern: &[u8]) -> Result<bool> {
        match *pattern {
            // SAFETY: the caller's contract.
            [value] if region.extent.is_linear() => unsafe {
                self.runtime.memset(self.device, region.at.address, value, region.extent.width)
            },
            _ => Ok(false),
        }
    }

    unsafe fn native_copy_box(&mut self, transfer: &Transfer) -> Result<bool> {
        let (to, from) = match transfer.direction {
            Direction::Upload => (self.device, device_count()),
            Direction::Download => (device_count(), self.device),
            Direction::OnDevice => (self.device, self.device),
        };
        // SAFETY: the caller's contract.
        unsafe { self.runtime.copy(transfer, to, from) }.map(|()| true)
    }
}
