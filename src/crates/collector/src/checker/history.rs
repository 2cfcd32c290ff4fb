//! Where each of the program's blocks was allocated and freed, for the checker's findings.

use crate::record::{Kind, Op, flag};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

/// The freed blocks that are remembered for each device. That is more than its quarantine holds.
const GRAVES: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct Life {
    pub device: i32,
    pub address: u64,
    pub bytes: u64,
    pub variable: u64,
    /// The stacks of its allocation and its free.
    pub allocated: u64,
    pub freed: Option<u64>,
    /// Tells it from other blocks at its address.
    serial: u64,
}

#[derive(Default)]
struct Thread {
    /// That of its last operation.
    stack: u64,
    /// The bytes between the guards of the block that it is allocating.
    guarded: Option<u64>,
}

#[derive(Default)]
pub struct History {
    /// By address. Blocks that have guards never share one, whatever their devices.
    blocks: BTreeMap<u64, Life>,
    /// The addresses and serials of each device's freed blocks, the oldest first.
    graves: FxHashMap<i32, VecDeque<(u64, u64)>>,
    threads: FxHashMap<u32, Thread>,
    pub allocations: u64,
    /// How many of those had no guards, by device.
    pub unguarded: BTreeMap<i32, u64>,
}

impl History {
    pub fn follow(&mut self, op: &Op) {
        let thread = self.threads.entry(op.thread).or_default();
        match op.kind {
            Kind::Digest => return,
            Kind::Redzones => return thread.guarded = Some(op.bytes),
            _ => thread.stack = op.stack,
        }
        match op.kind {
            Kind::Alloc | Kind::Map if !op.has(flag::FAILED | flag::RUNTIME) => {
                let guarded = thread.guarded.take();
                self.allocate(op, guarded);
            }
            Kind::Release => self.free(op),
            _ => {}
        }
    }

    fn allocate(&mut self, op: &Op, guarded: Option<u64>) {
        let Op { device, address, variable, .. } = *op;
        let bytes = guarded.unwrap_or(op.bytes);
        self.allocations += 1;
        if guarded.is_none() {
            *self.unguarded.entry(device).or_default() += 1;
        }
        while let Some((&stale, _)) = self.blocks.range(address..address.saturating_add(bytes)).next() {
            self.blocks.remove(&stale);
        }
        let life =
            Life { device, address, bytes, variable, allocated: op.stack, freed: None, serial: self.allocations };
        self.blocks.insert(address, life);
    }

    fn free(&mut self, op: &Op) {
        let Some(life) = self.blocks.get_mut(&op.address).filter(|life| life.freed.is_none()) else { return };
        life.freed = Some(op.stack);
        let graves = self.graves.entry(life.device).or_default();
        graves.push_back((life.address, life.serial));
        if let Some((address, serial)) = (graves.len() > GRAVES).then(|| graves.pop_front()).flatten()
            && self.blocks.get(&address).is_some_and(|life| life.serial == serial)
        {
            self.blocks.remove(&address);
        }
    }

    /// The block that holds an address or ends there, or that did so last.
    pub fn at(&self, address: u64) -> Option<Life> {
        self.blocks.range(..=address).next_back().map(|it| *it.1).filter(|life| address - life.address <= life.bytes)
    }

    pub fn last_stack(&self, thread: u32) -> u64 {
        self.threads.get(&thread).map_or(0, |thread| thread.stack)
    }

    pub fn live(&self) -> impl Iterator<Item = &Life> {
        self.blocks.values().filter(|life| life.freed.is_none())
    }
}
