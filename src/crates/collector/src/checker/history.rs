//! Where each of the program's blocks was allocated and freed, for the checker's findings.

use crate::record::{Kind, Op, flag};
use crate::sites::Names;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

/// The freed blocks that are remembered for each device. That is more than its quarantine holds.
const MOST_FREED: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct Block {
    pub device: i32,
    pub address: u64,
    pub bytes: u64,
    pub variable: u64,
    /// The stacks of its allocation and its free.
    pub allocated: u64,
    pub freed: Option<u64>,
    /// Distinguishes it from other blocks at its address.
    serial: u64,
}

/// The live blocks of one device, site and variable.
pub struct Live {
    pub first: Block,
    pub blocks: u64,
    pub bytes: u64,
}

#[derive(Default)]
struct Thread {
    /// That of its last operation.
    stack: u64,
    /// The bytes between the redzones of the block that it is allocating.
    usable_bytes: Option<u64>,
}

#[derive(Default)]
pub struct History {
    /// By address. Blocks that have redzones never share one, whatever their devices.
    blocks: BTreeMap<u64, Block>,
    /// The addresses and serials of each device's freed blocks, the oldest first.
    freed: FxHashMap<i32, VecDeque<(u64, u64)>>,
    threads: FxHashMap<u32, Thread>,
    allocations: u64,
    /// How many of those had redzones; and how many had none, by device.
    pub checked: u64,
    pub without_redzones: BTreeMap<i32, u64>,
}

impl History {
    /// Takes note of an operation. It gets every one, in order.
    pub fn follow(&mut self, op: &Op) {
        let thread = self.threads.entry(op.thread).or_default();
        match op.kind {
            Kind::Digest | Kind::Part | Kind::Item | Kind::Exposure | Kind::Usage | Kind::HostFree => return,
            Kind::Variable => return self.name(op),
            Kind::Redzones => return thread.usable_bytes = Some(op.bytes),
            _ => thread.stack = op.stack,
        }
        match op.kind {
            Kind::Alloc | Kind::Map if !op.has(flag::FAILED | flag::RUNTIME) => {
                let usable_bytes = thread.usable_bytes.take();
                self.allocate(op, usable_bytes);
            }
            Kind::Release => self.free(op),
            _ => {}
        }
    }

    fn allocate(&mut self, op: &Op, usable_bytes: Option<u64>) {
        let Op { device, address, variable, .. } = *op;
        let bytes = usable_bytes.unwrap_or(op.bytes);
        self.allocations += 1;
        match usable_bytes {
            Some(_) => self.checked += 1,
            None => *self.without_redzones.entry(device).or_default() += 1,
        }
        while let Some((&stale, _)) = self.blocks.range(address..address.saturating_add(bytes)).next() {
            self.blocks.remove(&stale);
        }
        let (allocated, serial) = (op.stack, self.allocations);
        self.blocks.insert(address, Block { device, address, bytes, variable, allocated, freed: None, serial });
    }

    fn name(&mut self, op: &Op) {
        if let Some(block) = self.blocks.get_mut(&op.address).filter(|block| block.variable == 0) {
            block.variable = op.variable;
        }
    }

    fn free(&mut self, op: &Op) {
        let Some(block) = self.blocks.get_mut(&op.address).filter(|block| block.freed.is_none()) else { return };
        block.freed = Some(op.stack);
        let freed = self.freed.entry(block.device).or_default();
        freed.push_back((block.address, block.serial));
        if freed.len() > MOST_FREED
            && let Some((address, serial)) = freed.pop_front()
            && self.blocks.get(&address).is_some_and(|block| block.serial == serial)
        {
            self.blocks.remove(&address);
        }
    }

    /// The block that holds an address or ends there, or that did so last.
    pub fn at(&self, address: u64) -> Option<Block> {
        self.blocks.range(..=address).next_back().map(|it| *it.1).filter(|block| address - block.address <= block.bytes)
    }

    pub fn last_stack(&self, thread: u32) -> u64 {
        self.threads.get(&thread).map_or(0, |thread| thread.stack)
    }

    /// The largest first.
    pub fn live(&self, names: &Names) -> Vec<Live> {
        let mut groups = BTreeMap::new();
        for block in self.blocks.values().filter(|block| block.freed.is_none()) {
            let key = (block.device, names.index(block.allocated), names.variable(block.variable));
            let group = groups.entry(key).or_insert(Live { first: *block, blocks: 0, bytes: 0 });
            (group.blocks, group.bytes) = (group.blocks + 1, group.bytes + block.bytes);
        }
        let mut live = Vec::from_iter(groups.into_values());
        live.sort_by_key(|group| Reverse(group.bytes));
        live
    }
}
