//! Associations of host ranges with device memory.
//!
//! On a device of the program's OpenMP runtime, its table decides what is mapped. Ours then repeats
//! the associations made through us, to refuse overlaps and to end them when their memory is freed.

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
    /// Host addresses whose association in a runtime ended with a free. The runtime alone would
    /// have kept it, so a program may still disassociate it.
    ended: BTreeSet<usize>,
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

impl Device {
    /// Ends every association with device memory in `range`.
    pub(super) fn end_associations(&self, range: Range<usize>) {
        let end_one = |tables: &mut Tables| {
            let &(_, host) = tables.by_device.range((range.start, 0)..(range.end, 0)).next()?;
            tables.ended.extend(self.mapper().map(|_| host));
            tables.remove(host).map(|_| host)
        };
        while self.mappings.used.load(Relaxed)
            && let Some(host) = self.mappings.tables.with(end_one)
        {
            if let Some(Err(error)) = self.mapper().map(|runtime| runtime.disassociate(self.number, host)) {
                tracing::warn!(%error, host, "the runtime keeps a mapping to memory that was freed");
            }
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
    // A B-tree aborts if it cannot grow, so see first that the heap has room for its nodes.
    drop(std::hint::black_box(super::reserved::<u8>(16 << 10)?));
    device.mappings.used.store(true, Relaxed);
    let is_new =
        device.mappings.tables.with(|tables| match tables.meeting(host, host).or(tables.meeting(host, last)) {
            // OpenMP lets the same pair of pointers pass whatever the size, with no effect.
            Some((base, other)) if (base, other.target) == (host, mapping.target) => Ok(false),
            Some((base, other)) => {
                Err(Error::AlreadyAssociated { bytes, address: host, size: other.bytes, base, device: device.number })
            }
            None => {
                tables.ended.remove(&host);
                tables.by_host.insert(host, mapping);
                Ok(tables.by_device.insert((mapping.target, host)))
            }
        })?;
    if !is_new {
        return Ok(());
    }
    if let Some(Err(cause)) =
        device.mapper().map(|runtime| runtime.associate(device.number, host, mapping.target, bytes))
    {
        device.mappings.tables.with(|tables| tables.remove(host));
        return Err(device.failure(cause));
    }
    report(call, Op::Associate, host, device, mapping)
}

/// Ends the association that starts at the host address in `host`.
pub fn disassociate(call: Call, host: Place) -> Result<()> {
    let device = Device::open(host.device)?;
    let unknown = Error::NotAssociated { address: host.address, device: device.number };
    let Some(runtime) = device.mapper() else {
        let mapping = device.mappings.tables.with(|tables| tables.remove(host.address)).ok_or(unknown)?;
        return report(call, Op::Disassociate, host.address, device, mapping);
    };
    if device.mappings.tables.with(|tables| tables.ended.remove(&host.address)) {
        return Ok(());
    }
    let target = runtime.mapped_address(device.number, host.address);
    if target == 0 && device.mappings.tables.with(|tables| !tables.by_host.contains_key(&host.address)) {
        return Err(unknown);
    }
    runtime.disassociate(device.number, host.address).map_err(|cause| device.failure(cause))?;
    let mapping = device.mappings.tables.with(|tables| tables.remove(host.address));
    report(call, Op::Disassociate, host.address, device, mapping.unwrap_or(Mapping { bytes: 0, target }))
}

fn report(call: Call, op: Op, host: usize, device: &Device, mapping: Mapping) -> Result<()> {
    if runtime::active() {
        let op = call.op(op, roster()?.host().place(host), device.place(mapping.target), mapping.bytes);
        if device.runtime_reports() { runtime::instant_for_subscribers(&op) } else { runtime::instant(&op) }
    }
    Ok(())
}

/// Whether the host address in `host` has storage on its device.
pub fn is_present(host: Place) -> Result<bool> {
    let device = roster::device(host.device)?;
    device
        .mapper()
        .map_or_else(|| Ok(mapped_address(host)? != 0), |runtime| Ok(runtime.is_present(device.number, host.address)))
}

/// Where the host address in `host` lies on its device; 0 if it is not present there.
pub fn mapped_address(host: Place) -> Result<usize> {
    let (device, address) = (roster::device(host.device)?, host.address);
    if device.is_initial {
        return Ok(address);
    }
    if let Some(runtime) = device.mapper() {
        return Ok(runtime.mapped_address(device.number, address));
    }
    let found = device.mappings.tables.with(|tables| tables.meeting(address, address));
    Ok(found.map_or(0, |(base, mapping)| mapping.target + (address - base)))
}
