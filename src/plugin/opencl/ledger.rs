//! What a context has allocated. SVM cannot be asked, and drivers promise more memory than they have.

use crate::plugin::{Located, MemoryKind};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Ledger {
    blocks: BTreeMap<usize, (usize, MemoryKind)>,
    /// The bytes of those blocks, and of those being allocated, that take room on the device.
    used: usize,
}

fn room_taken(bytes: usize, memory: MemoryKind) -> usize {
    if memory == MemoryKind::Pinned { 0 } else { bytes }
}

impl Ledger {
    /// Sets room aside, if there is any. [`Self::settle`] must follow.
    pub fn reserve(&mut self, bytes: usize, memory: MemoryKind, capacity: u64) -> bool {
        let used = self.used.checked_add(room_taken(bytes, memory)).filter(|&used| used as u64 <= capacity);
        self.used = used.unwrap_or(self.used);
        used.is_some()
    }

    pub fn settle(&mut self, address: Option<usize>, bytes: usize, memory: MemoryKind) {
        match address {
            Some(address) => drop(self.blocks.insert(address, (bytes, memory))),
            None => self.used -= room_taken(bytes, memory),
        }
    }

    pub fn remove(&mut self, address: usize) {
        self.used -= self.blocks.remove(&address).map_or(0, |(bytes, memory)| room_taken(bytes, memory));
    }

    pub fn locate(&self, address: usize) -> Option<Located> {
        let (&base, &(bytes, memory)) = self.blocks.range(..=address).next_back()?;
        (address - base < bytes).then(|| Located { memory, bounds: Some(base..base + bytes) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use MemoryKind::{Device, Pinned};

    #[test]
    fn room_comes_back_after_a_failure_or_a_free() {
        let mut ledger = Ledger::default();
        assert!(ledger.reserve(60, Device, 100));
        assert!(!ledger.reserve(60, Device, 100) && !ledger.reserve(usize::MAX, Device, 100));
        assert!(ledger.reserve(60, Pinned, 100));
        ledger.settle(None, 60, Device);
        assert!(ledger.reserve(100, Device, 100));
        ledger.settle(Some(1000), 100, Device);
        let found = [0, 999, 1000, 1099, 1100, usize::MAX].map(|address| ledger.locate(address).is_some());
        assert_eq!(found, [false, false, true, true, false, false]);
        ledger.remove(1000);
        assert!(ledger.locate(1000).is_none() && ledger.reserve(100, Device, 100));
    }
}
