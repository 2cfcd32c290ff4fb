//! One device's associations of host ranges with its memory.

use process::Durable;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;

#[derive(Default)]
pub struct Associations {
    /// A forked child keeps its parent's associations on host devices.
    pub tables: Durable<Tables>,
    /// Spares `free` the lock in programs that associate nothing.
    pub is_used: AtomicBool,
}

#[derive(Clone, Default)]
pub struct Tables {
    pub by_host: BTreeMap<usize, Mapping>,
    /// Those that end when their block is freed, as device address and host address.
    pub by_device: BTreeSet<(usize, usize)>,
}

#[derive(Clone, Copy)]
pub struct Mapping {
    pub bytes: usize,
    pub target: usize,
}

impl Tables {
    /// The last association that overlaps the host bytes `first..=last`. An empty one holds its address.
    pub fn overlapping(&self, first: usize, last: usize) -> Option<(usize, Mapping)> {
        let (&base, &mapping) = self.by_host.range(..=last).next_back()?;
        (first.saturating_sub(base) < mapping.bytes.max(1)).then_some((base, mapping))
    }

    pub fn remove(&mut self, host: usize) -> Option<Mapping> {
        let mapping = self.by_host.remove(&host)?;
        self.by_device.remove(&(mapping.target, host));
        Some(mapping)
    }
}
