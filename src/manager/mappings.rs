//! Associations of host ranges with device memory.

use super::{Call, Device, Place, roster};
use crate::error::{Error, Result};
use crate::sync::Lock;
use ompt::{Op, runtime};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Default)]
pub struct Mappings {
    tables: Lock<Tables>,
    /// Spares `free` the lock in programs that associate nothing.
    used: AtomicBool,
}

#[derive(Default)]
struct Tables {
    by_host: BTreeMap<usize, Mapping>,
    /// The same, as device address and host address.
    by_device: BTreeSet<(usize, usize)>,
}

#[derive(Clone, Copy)]
struct Mapping {
    bytes: usize,
    target: usize,
}

impl Tables {
    /// The last association that meets the host bytes `first..=last`. An empty one holds its address.
    fn meeting(&self, first: usize, last: usize) -> Option<(usize, Mapping)> {
        let (&base, &mapping) = self.by_host.range(..=last).next_back()?;
        (first.saturating_sub(base) < mapping.bytes.max(1)).then_some((base, mapping))
    }

    fn remove(&mut self, host: usize) -> Option<Mapping> {
        let mapping = self.by_host.remove(&host)?;
        self.by_device.remove(&(mapping.target, host));
        Some(mapping)
    }
}

impl Mappings {
    /// Ends every association with device memory in `range`.
    pub fn forget(&self, range: Range<usize>) {
        if self.used.load(Relaxed) {
            self.tables.with(|tables| {
                while let Some(&(_, host)) = tables.by_device.range((range.start, 0)..(range.end, 0)).next() {
                    tables.remove(host);
                }
            });
        }
    }
}

/// Associates `bytes` at `host` with those at `offset` from `target`.
pub fn associate(call: Call, host: usize, target: Place, offset: usize, bytes: usize) -> Result<()> {
    let device = Device::open(target.device)?;
    if device.is_initial {
        return Err(Error::HostAssociation { device: device.number });
    }
    // The host range is only a key, and need not be memory.
    if host == 0 {
        return Err(Error::Null { argument: "host_ptr" });
    }
    let mapping = Mapping { bytes, target: device.check("device_ptr", target.address, offset, bytes)?.address };
    let last = host.checked_add(bytes.saturating_sub(1)).ok_or(Error::Overflow { what: "host range" })?;
    device.mappings.used.store(true, Relaxed);
    let is_new =
        device.mappings.tables.with(|tables| match tables.meeting(host, host).or(tables.meeting(host, last)) {
            // OpenMP lets the same pair of pointers pass whatever the size, with no effect.
            Some((base, other)) if (base, other.target) == (host, mapping.target) => Ok(false),
            Some((base, other)) => {
                Err(Error::AlreadyAssociated { bytes, address: host, size: other.bytes, base, device: device.number })
            }
            None => {
                tables.by_host.insert(host, mapping);
                Ok(tables.by_device.insert((mapping.target, host)))
            }
        })?;
    if is_new { report(call, Op::Associate, host, device, mapping) } else { Ok(()) }
}

/// Ends the association that starts at the host address in `host`.
pub fn disassociate(call: Call, host: Place) -> Result<()> {
    let device = Device::open(host.device)?;
    let mapping = device.mappings.tables.with(|tables| tables.remove(host.address));
    let mapping = mapping.ok_or(Error::NotAssociated { address: host.address, device: device.number })?;
    report(call, Op::Disassociate, host.address, device, mapping)
}

fn report(call: Call, op: Op, host: usize, device: &Device, mapping: Mapping) -> Result<()> {
    if runtime::active() {
        runtime::instant(&call.op(op, roster()?.host().place(host), device.place(mapping.target), mapping.bytes));
    }
    Ok(())
}

/// Where the host address in `host` lies on its device; 0 if it is not present there.
pub fn mapped_address(host: Place) -> Result<usize> {
    let (device, address) = (roster::device(host.device)?, host.address);
    if device.is_initial {
        return Ok(address);
    }
    let found = device.mappings.tables.with(|tables| tables.meeting(address, address));
    Ok(found.map_or(0, |(base, mapping)| mapping.target + (address - base)))
}
