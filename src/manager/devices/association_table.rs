//! One device's associations of host ranges with its memory.

use process::Durable;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;

#[derive(Default)]
pub struct Mappings {
    pub(super) tables: Durable<Tables>,
    /// Spares `free` the lock in programs that associate nothing.
    pub(super) used: AtomicBool,
}

#[derive(Clone, Default)]
pub(super) struct Tables {
    pub(super) by_host: BTreeMap<usize, Mapping>,
    /// Those that end when their block is freed, as device address and host address.
    pub(super) by_device: BTreeSet<(usize, usize)>,
}

#[derive(Clone, Copy)]
pub(super) struct Mapping {
    pub(super) bytes: usize,
    pub(super) target: usize,
}

impl Tables {
    /// The last association that meets the host bytes `first..=last`. An empty one holds its address.
    pub(super) fn meeting(&self, first: usize, last: usize) -> Option<(usize, Mapping)> {
        let (&base, &mapping) = self.by_host.range(..=last).next_back()?;
        (first.saturating_sub(base) < mapping.bytes.max(1)).then_some((base, mapping))
    }

    pub(super) fn remove(&mut self, host: usize) -> Option<Mapping> {
        let mapping = self.by_host.remove(&host)?;
        self.by_device.remove(&(mapping.target, host));
        Some(mapping)
    }
}
