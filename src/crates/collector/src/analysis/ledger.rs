//! The allocations that are live, and each device's totals.

use std::collections::BTreeMap;

/// The kinds of memory that are counted separately.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Memory {
    Device,
    Pinned,
    /// What a runtime takes for itself, which is no leak of the program's.
    Runtime,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub bytes: u64,
    pub memory: Memory,
    /// The row of its allocation.
    pub row: usize,
    /// Identifies its host data.
    pub identity: u64,
    /// Whether one like it had been freed before.
    pub is_repeat: bool,
}

#[derive(Default)]
pub struct Ledger {
    /// By device and address.
    live: BTreeMap<(i32, u64), Block>,
    totals: BTreeMap<(i32, Memory), Usage>,
}

#[derive(Default, Clone, Copy)]
pub struct Usage {
    pub live: u64,
    pub peak: u64,
}

impl Ledger {
    pub fn add(&mut self, device: i32, address: u64, block: Block) {
        // An address that comes again was freed where we could not see it.
        self.remove(device, address);
        self.live.insert((device, address), block);
        let usage = self.totals.entry((device, block.memory)).or_default();
        usage.live += block.bytes;
        usage.peak = usage.peak.max(usage.live);
    }

    /// `None` if the allocation is unknown, as a parent process's is.
    pub fn remove(&mut self, device: i32, address: u64) -> Option<Block> {
        let block = self.live.remove(&(device, address))?;
        self.totals.get_mut(&(device, block.memory))?.live -= block.bytes;
        Some(block)
    }

    pub fn holding(&self, device: i32, address: u64) -> Option<Block> {
        let (&(_, base), &block) = self.live.range((device, 0)..=(device, address)).next_back()?;
        (address - base < block.bytes).then_some(block)
    }

    pub fn usage(&self, device: i32, memory: Memory) -> Usage {
        self.totals.get(&(device, memory)).copied().unwrap_or_default()
    }

    /// The number and bytes of the program's live allocations, by their row and whether they are pinned.
    pub fn leaks(&self) -> BTreeMap<(usize, bool), (u64, u64)> {
        let mut leaks = BTreeMap::<_, (u64, u64)>::new();
        for block in self.live.values().filter(|block| block.memory != Memory::Runtime) {
            let leak = leaks.entry((block.row, block.memory == Memory::Pinned)).or_default();
            *leak = (leak.0 + 1, leak.1 + block.bytes);
        }
        leaks
    }
}
