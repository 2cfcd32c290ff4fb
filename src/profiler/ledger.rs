//! The allocations that are live, and each device's total.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Ledger {
    /// The size and caller of each allocation, by device and address.
    live: BTreeMap<(i32, usize), (u64, usize)>,
    devices: BTreeMap<i32, Usage>,
}

#[derive(Default)]
struct Usage {
    live: u64,
    peak: u64,
}

impl Ledger {
    /// Returns the device's live bytes.
    pub fn add(&mut self, device: i32, address: usize, bytes: u64, caller: usize) -> u64 {
        // An address that comes again was freed where we could not see it.
        let replaced = self.live.insert((device, address), (bytes, caller)).map_or(0, |(bytes, _)| bytes);
        let usage = self.devices.entry(device).or_default();
        usage.live = usage.live - replaced + bytes;
        usage.peak = usage.peak.max(usage.live);
        usage.live
    }

    /// Returns the device's live bytes, unless the allocation is unknown, as a parent process's is.
    pub fn remove(&mut self, device: i32, address: usize) -> Option<u64> {
        let (bytes, _) = self.live.remove(&(device, address))?;
        let usage = self.devices.get_mut(&device)?;
        usage.live -= bytes;
        Some(usage.live)
    }

    pub fn peaks(&self) -> BTreeMap<i32, u64> {
        self.devices.iter().map(|(&device, usage)| (device, usage.peak)).collect()
    }

    /// The number and bytes of the live allocations, by device and caller.
    pub fn leaks(&self) -> BTreeMap<(i32, usize), (u64, u64)> {
        let mut leaks = BTreeMap::<_, (u64, u64)>::new();
        for (&(device, _), &(bytes, caller)) in &self.live {
            let leak = leaks.entry((device, caller)).or_default();
            *leak = (leak.0 + 1, leak.1 + bytes);
        }
        leaks
    }
}
