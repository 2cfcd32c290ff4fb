//! Associations of host ranges with device memory.
//!
//! On a device of the program's OpenMP runtime, its table decides what is mapped. Ours then repeats
//! the associations made through us, to find overlaps and to give a tool their sizes.

use crate::error::{Error, Result, reserved};
use crate::manager::devices::association_table::{Mapping, Tables};
use crate::manager::validate::tolerated_misuse::Misuse;
use crate::manager::{Call, ManagedDevice, device_list, events};
use crate::plugin::Access;
use crate::runtime::OffloadRuntime;
use ompt::{Op, Place};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Indices of [`OffloadRuntime::association_routines`].
const ASSOCIATE: usize = 0;
const DISASSOCIATE: usize = 1;

impl ManagedDevice {
    /// Ends the associations with device memory in `range`. Those that the standard routine has made in a runtime's
    /// table stay until they are disassociated, as they do without ompmem.
    #[inline]
    pub fn end_associations(&self, range: Range<usize>) {
        if self.associations.is_used.load(Relaxed) {
            self.end_each_association(range);
        }
    }

    fn end_each_association(&self, range: Range<usize>) {
        let end_one = |tables: &mut Tables| {
            let &(_, host) = tables.by_device.range((range.start, 0)..(range.end, 0)).next()?;
            tables.remove(host).map(|_| host)
        };
        while let Some(host) = self.associations.tables.change(end_one) {
            if let Some(Err(error)) =
                self.ownership.mapping_runtime().map(|runtime| runtime.disassociate(self.number, host))
            {
                tracing::warn!(%error, host, "the runtime keeps a mapping to memory that was freed");
            }
        }
    }

    /// Where a host address lies on this device; 0 if it is not present there.
    pub fn mapped_address(&self, host: usize) -> usize {
        if self.is_host() {
            return host;
        }
        if let Some(runtime) = self.ownership.mapping_runtime() {
            return runtime.mapped_address(self.number, host);
        }
        let found = self.associations.tables.read(|tables| tables.overlapping(host, host));
        found.map_or(0, |(base, mapping)| mapping.target + (host - base))
    }

    /// Refuses host bytes that overlap an association, unless it is of the same pair of pointers. Returns whether it is.
    fn has_pair(&self, tables: &Tables, host: usize, Mapping { bytes, target }: Mapping) -> Result<bool> {
        let last = host.checked_add(bytes.saturating_sub(1)).ok_or(Error::Overflow { what: "host range" })?;
        match tables.overlapping(host, host).or(tables.overlapping(host, last)) {
            Some((base, other)) if (base, other.target) != (host, target) => {
                Err(Error::AlreadyAssociated { bytes, address: host, size: other.bytes, base, device: self.number })
            }
            found => Ok(found.is_some()),
        }
    }

    /// The runtime's routine with this index, if the caller is to jump to it.
    fn tail_call(&self, call: Call, routine: usize) -> Option<TailCall> {
        let runtime =
            self.ownership.mapping_runtime().filter(|_| call.is_standard && self.ownership.runtime_reports())?;
        Some(TailCall(runtime.association_routines()[routine]))
    }
}

/// The address of the runtime's routine that must finish a standard call, with the same arguments.
/// Its event names its caller, so the C interface jumps there and does not call.
pub struct TailCall(pub usize);

/// Associates `bytes` at `host` with those at `offset` from `target`.
pub fn associate(call: Call, host: usize, target: Place, offset: usize, bytes: usize) -> Result<Option<TailCall>> {
    let device = ManagedDevice::open(target.device)?;
    if device.is_host() {
        return Err(Error::HostAssociation { device: device.number });
    }
    // A B-tree aborts if it cannot grow, so see first that the heap has room for its nodes.
    drop(std::hint::black_box(reserved::<u8>(32 << 10)?));
    let (tables, runtime) = (&device.associations.tables, device.ownership.mapping_runtime());
    if let Some(runtime) = runtime.filter(|_| call.is_standard) {
        return associate_in_runtime(call, runtime, device, host, (target.address, offset), bytes);
    }
    let mapping = checked_mapping(device, host, (target.address, offset), bytes)?;
    let mapped = runtime.map_or(0, |runtime| runtime.mapped_address(device.number, host));
    device.associations.is_used.store(true, Relaxed);
    let is_new = tables.change(|tables| {
        // OpenMP lets the same pair of pointers pass whatever the size, with no effect.
        if device.has_pair(tables, host, mapping)? || mapped == mapping.target {
            return Ok(false);
        }
        // Under unified shared memory, an address that has no mapping may be its own device address.
        if mapped != 0 && mapped != host {
            return Err(Error::Misuse(format!(
                "{host:#x} is already mapped to {mapped:#x} on device {}",
                device.number
            )));
        }
        tables.by_host.insert(host, mapping);
        Ok(tables.by_device.insert((mapping.target, host)))
    })?;
    if !is_new {
        return Ok(None);
    }
    if let Some(Err(cause)) = runtime.map(|runtime| runtime.associate(device.number, host, mapping.target, 0, bytes)) {
        tables.change(|tables| tables.remove(host));
        return Err(device.failure(cause));
    }
    report(call, Op::Associate, host, device, mapping).map(|()| None)
}

fn checked_mapping(
    device: &'static ManagedDevice,
    host: usize,
    (target, offset): (usize, usize),
    bytes: usize,
) -> Result<Mapping> {
    // The host range is only a key, and need not be memory.
    if host == 0 {
        return Err(Error::Null { argument: "host_ptr" });
    }
    Ok(Mapping { bytes, target: device.check("device_ptr", Access::Read, target, offset, bytes)?.address })
}

/// An association touches no memory, so the runtime alone decides. If it takes one that we would refuse, we warn.
fn associate_in_runtime(
    call: Call,
    runtime: &OffloadRuntime,
    device: &'static ManagedDevice,
    host: usize,
    (target, offset): (usize, usize),
    bytes: usize,
) -> Result<Option<TailCall>> {
    let (tables, mapping) = (&device.associations.tables, Mapping { bytes, target: target.wrapping_add(offset) });
    let mapped = if host == 0 { 0 } else { runtime.mapped_address(device.number, host) };
    // A pair that the runtime has already is not ours to remember: its mapping may end without us.
    let has_no_effect = mapped != 0 && mapped == mapping.target;
    let check = || {
        checked_mapping(device, host, (target, offset), bytes)?;
        tables.read(|tables| device.has_pair(tables, host, mapping))
    };
    let refusal = if has_no_effect { None } else { check().err() };
    // We do not see the result of a routine that we jump to.
    let will_succeed = has_no_effect || refusal.is_none() && mapped == 0 && bytes > 0;
    let tail_call = device.tail_call(call, ASSOCIATE).filter(|_| will_succeed);
    if tail_call.is_none()
        && let Err(cause) = runtime.associate(device.number, host, target, offset, bytes)
    {
        return Err(refusal.unwrap_or_else(|| device.failure(cause)));
    }
    if has_no_effect {
        return Ok(tail_call);
    }
    refusal.map_or(Ok(()), |refusal| call.tolerate(Misuse::IrregularAssociation, refusal))?;
    tables.change(|tables| {
        tables.remove(host);
        tables.by_host.insert(host, mapping);
    });
    report(call, Op::Associate, host, device, mapping).map(|()| tail_call)
}

/// Ends the association that starts at the host address in `host`.
pub fn disassociate(call: Call, host: Place) -> Result<Option<TailCall>> {
    let (device, host) = (ManagedDevice::open(host.device)?, host.address);
    let (tables, unknown) =
        (&device.associations.tables, Error::NotAssociated { address: host, device: device.number });
    let Some(runtime) = device.ownership.mapping_runtime() else {
        let mapping = tables.change(|tables| tables.remove(host)).ok_or(unknown)?;
        return report(call, Op::Disassociate, host, device, mapping).map(|()| None);
    };
    let (target, is_ours) =
        (runtime.mapped_address(device.number, host), tables.read(|tables| tables.by_host.contains_key(&host)));
    if target == 0 && !is_ours {
        return Err(unknown);
    }
    let tail_call = device.tail_call(call, DISASSOCIATE).filter(|_| is_ours);
    if tail_call.is_none() {
        runtime.disassociate(device.number, host).map_err(|cause| device.failure(cause))?;
    }
    let mapping = tables.change(|tables| tables.remove(host));
    report(call, Op::Disassociate, host, device, mapping.unwrap_or(Mapping { bytes: 0, target })).map(|()| tail_call)
}

fn report(call: Call, op: Op, host: usize, device: &ManagedDevice, mapping: Mapping) -> Result<()> {
    if ompt::runtime::active() {
        let mut op = call.op(op, device_list()?.host().place(host), device.place(mapping.target), mapping.bytes);
        events::report_instant(device.ownership.runtime_reports(), &mut op);
    }
    Ok(())
}
