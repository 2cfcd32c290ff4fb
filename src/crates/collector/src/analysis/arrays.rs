//! Follows each array through the directives that map and move it.
//!
//! An *instance* is one range of the host on one device. An *array* is all instances that were first mapped by the same
//! item of one directive, such as a temporary that is allocated in each step; or all blocks of one call of a routine.

use super::clauses::{Clause, Stacks};
use super::occupancy::Occupancy;
use crate::acc_call::AccCall;
use crate::record::{HOST, Kind, Op, flag};
use crate::sites::Names;
use crate::summary::{DeviceNumber, FailedAllocation, Site, Totals};
use crate::usage;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// With more, those that are not mapped are forgotten.
const MOST_INSTANCES: usize = 1 << 16;
/// After so many uploads to parts of an instance with no region between them, those of one clause are joined.
const MOST_UPLOADS: usize = 8;

#[derive(Default)]
pub struct Array {
    pub device: i32,
    pub stack: u64,
    pub variable: u64,
    /// The whole stack by which it was first mapped.
    pub whole_stack: u64,
    pub bytes: u64,
    pub is_from_routine: bool,
    pub instances: u64,
    /// The instances whose memory the host has not been seen to free, and the most at a time.
    alive: u64,
    pub most_alive: u64,
    /// Whether a directive has named only a part of an instance, or a range that overlaps it.
    pub has_parts: bool,
    /// Where the host has allocated its instances, and where it has freed them.
    pub allocations: Stacks,
    pub frees: Stacks,
}

struct Instance {
    end: u64,
    array: usize,
    storage: Storage,
    /// The uploads that no region has followed, as of `regions`.
    uploads: Vec<Upload>,
    regions: u64,
}

/// Where an instance is on its device.
#[derive(Clone, Copy)]
enum Storage {
    /// In the block at this address, by this clause, since the device had this count of regions.
    Mapped { block: u64, clause: usize, regions: u64 },
    /// It is a `declare target` variable, or associated.
    Unseen,
    /// It has been unmapped. The host may have freed it unseen, and given its address to other data.
    Gone,
}

impl Instance {
    fn is_mapped(&self) -> bool {
        matches!(self.storage, Storage::Mapped { .. })
    }

    /// Whether a transfer with an address in this instance moves its data. `block` has its address on the device.
    fn owns(&self, transfer: &Op, block: Option<u64>) -> bool {
        match self.storage {
            Storage::Mapped { block: own, .. } => block == Some(own) || !transfer.has(flag::UNLISTED),
            Storage::Unseen => !transfer.is_unlisted_upload(),
            Storage::Gone => false,
        }
    }
}

/// Calls that no region has followed yet.
struct Upload {
    start: u64,
    end: u64,
    clause: usize,
    calls: u64,
    is_downloaded: bool,
}

/// One array's bytes in a block.
struct Share {
    array: usize,
    /// The start of its instance, or 0.
    host: u64,
    bytes: u64,
    variable: u64,
    /// The bytes of its item, if that has `to` and no upload has been seen; or 0.
    awaited: u64,
}

#[derive(Default)]
pub struct Arrays {
    pub arrays: Vec<Array>,
    /// By device, site, and the name or else the number of the variable.
    by_name: FxHashMap<(i32, u64, Result<String, u64>), usize>,
    /// In the order of their first calls.
    pub clauses: Vec<Clause>,
    by_use: FxHashMap<(usize, u64, u64, Kind), usize>,
    /// By device and start.
    instances: BTreeMap<(i32, u64), Instance>,
    /// The live blocks by device and address, with the largest share first.
    blocks: BTreeMap<(i32, u64), Vec<Share>>,
    /// For each thread, the items that its next block may be for, and the shares of the block that it is freeing.
    items: FxHashMap<u32, Vec<Op>>,
    released: FxHashMap<u32, Vec<Share>>,
    /// The regions that have ended on each device.
    regions: FxHashMap<i32, u64>,
    /// Whether other code than regions may use mapped data.
    is_exposed: bool,
    /// By the site and the kind of a directive: how often it has run, and by which whole stacks.
    pub directives: FxHashMap<(u64, Kind), (u64, Stacks)>,
    pub occupancy: BTreeMap<i32, Occupancy>,
    pub failures: BTreeMap<(i32, u64, u64), FailedAllocation>,
}

/// An operation, with what the tally knows of it.
pub struct Event<'a> {
    /// Its stack is the one that stands for its site.
    pub op: &'a Op,
    pub whole_stack: u64,
    /// Nanoseconds since the run began.
    pub time: u64,
    pub is_paused: bool,
    pub names: &'a Names,
}

impl Arrays {
    /// Takes any record. Returns the clause that its time is to be [charged](Self::charge) to.
    pub fn follow(&mut self, event: &Event) -> Option<usize> {
        let op = event.op;
        // The program knows the address of associated memory.
        self.is_exposed |= matches!(op.kind, Kind::Exposure | Kind::Associate) || op.openacc == AccCall::MapData;
        match op.kind {
            Kind::Item => self.items.entry(op.thread).or_default().push(*op),
            Kind::Usage => {
                let (_, instance) = self.instance_at(op.device, op.address)?;
                let clause = *self.by_use.get(&(instance.array, op.stack, op.variable, op.within))?;
                self.clauses[clause].counts.learn(op);
                if op.detail & usage::TRANSFER != 0 && op.start != 0 {
                    self.arrays[self.clauses[clause].array].allocations.add(op.start);
                }
            }
            Kind::HostFree => self.free_on_host(op, event.whole_stack),
            Kind::Release => self.release(event),
            Kind::Map | Kind::Alloc => return self.allocate(event),
            Kind::Unmap | Kind::Free => {
                let shares = self.released.remove(&op.thread)?;
                let count = |it: &Share| self.count(event, it.array, Kind::Unmap, it.variable, 0);
                return shares.iter().map(count).min();
            }
            _ if op.has(flag::FAILED | flag::RUNTIME) => {}
            kind if kind.is_copy() => return self.transfer(event),
            kind if kind.is_directive() => {
                let (runs, stacks) = self.directives.entry((op.stack, kind)).or_default();
                *runs += 1;
                stacks.add(event.whole_stack);
                *self.regions.entry(op.device).or_default() += u64::from(kind == Kind::Target);
            }
            _ => {}
        }
        None
    }

    pub fn charge(&mut self, clause: usize, nanoseconds: u64, is_wasted: bool) {
        let clause = &mut self.clauses[clause];
        clause.totals.nanoseconds += nanoseconds;
        clause.first_nanoseconds += if clause.totals.calls == 1 { nanoseconds } else { 0 };
        clause.wasted_nanoseconds += if is_wasted { nanoseconds } else { 0 };
    }

    /// An array's name and place.
    pub fn label(&self, array: usize, names: &Names) -> (Option<String>, Site) {
        (names.label(self.arrays[array].variable), names.site(self.arrays[array].stack))
    }

    fn count(&mut self, event: &Event, array: usize, kind: Kind, variable: u64, bytes: u64) -> usize {
        let Op { stack, within, openacc, .. } = *event.op;
        let index = *self.by_use.entry((array, stack, variable, kind)).or_insert_with(|| {
            self.clauses.push(Clause { array, kind, within, openacc, stack, variable, ..Clause::default() });
            self.clauses.len() - 1
        });
        let clause = &mut self.clauses[index];
        clause.counts.calls += 1;
        clause.counts.always += u64::from(event.op.has(flag::ALWAYS));
        if !event.is_paused {
            clause.totals += Totals { calls: 1, bytes, ..Totals::default() };
        }
        index
    }

    fn array(&mut self, event: &Event, device: i32, variable: u64, bytes: u64) -> usize {
        let (stack, name) = (event.op.stack, event.names.variable(variable).cloned().ok_or(variable));
        let index = *self.by_name.entry((device, stack, name)).or_insert_with(|| {
            let is_from_routine = event.op.kind == Kind::Alloc;
            self.arrays.push(Array {
                device,
                stack,
                variable,
                whole_stack: event.whole_stack,
                is_from_routine,
                ..Array::default()
            });
            self.arrays.len() - 1
        });
        let array = &mut self.arrays[index];
        (array.bytes, array.instances, array.alive) = (array.bytes.max(bytes), array.instances + 1, array.alive + 1);
        array.most_alive = array.most_alive.max(array.alive);
        index
    }

    fn instance_at(&self, device: i32, address: u64) -> Option<(u64, &Instance)> {
        let (&(_, start), instance) = self.instances.range((device, 0)..=(device, address)).next_back()?;
        (address < instance.end).then_some((start, instance))
    }

    fn overlapping(&self, device: i32, start: u64, end: u64) -> Vec<u64> {
        let below = self.instances.range((device, 0)..(device, end)).rev();
        below.take_while(|(_, instance)| instance.end > start).map(|(key, _)| key.1).collect()
    }

    /// The instance with exactly these bytes, which takes the place of any that overlap it.
    fn instance(&mut self, event: &Event, device: i32, start: u64, bytes: u64, variable: u64) -> &mut Instance {
        let end = start.saturating_add(bytes);
        if self.instances.get(&(device, start)).is_none_or(|instance| instance.end != end) {
            let array = self.array(event, device, variable, bytes);
            for other in self.overlapping(device, start, end) {
                let other = self.instances.remove(&(device, other)).map_or(array, |other| other.array);
                (self.arrays[array].has_parts, self.arrays[other].has_parts) = (true, true);
            }
            if self.instances.len() % MOST_INSTANCES == MOST_INSTANCES - 1 {
                self.instances.retain(|_, instance| instance.is_mapped());
            }
            let instance = Instance { end, array, storage: Storage::Gone, uploads: Vec::new(), regions: 0 };
            self.instances.insert((device, start), instance);
        }
        self.instances.get_mut(&(device, start)).expect("it has just been added")
    }

    fn free_on_host(&mut self, op: &Op, stack: u64) {
        for device in Vec::from_iter(self.occupancy.keys().copied()) {
            for start in self.overlapping(device, op.address, op.address.saturating_add(op.bytes)) {
                let Some(instance) = self.instances.remove(&(device, start)) else { continue };
                self.arrays[instance.array].alive -= 1;
                self.arrays[instance.array].frees.add(stack);
            }
        }
    }

    /// Those of the thread's items that are new to the device and fit into the block, the largest first.
    fn new_items(&mut self, block: &Op) -> Vec<Op> {
        let (mut items, mut room) = (self.items.remove(&block.thread).unwrap_or_default(), block.bytes);
        let is_only_one = items.len() == 1 && items[0].address == block.detail;
        items.sort_by_key(|item| std::cmp::Reverse(item.bytes));
        items.retain(|item| {
            let is_mapped = self.instance_at(block.device, item.address).is_some_and(|it| it.1.is_mapped());
            let fits = item.bytes > 0 && item.bytes <= room && (is_only_one || !is_mapped);
            room -= if fits { item.bytes } else { 0 };
            fits
        });
        items
    }

    fn allocate(&mut self, event: &Event) -> Option<usize> {
        let (op, device) = (event.op, event.op.device);
        let items = self.new_items(op);
        if op.has(flag::FAILED) {
            self.note_failure(event, items.first().map_or(op.variable, |item| item.variable));
        }
        if op.has(flag::FAILED | flag::RUNTIME | flag::PINNED) {
            return None;
        }
        let (mut shares, mut clauses, regions) = (Vec::new(), Vec::new(), self.regions_on(device));
        for &Op { address: host, bytes, variable, flags, .. } in items.iter().filter(|_| op.kind == Kind::Map) {
            let (array, has_to) = (self.instance(event, device, host, bytes, variable).array, flags & flag::TO != 0);
            let clause = self.count(event, array, Kind::Map, variable, bytes);
            self.clauses[clause].counts.with_to += u64::from(has_to);
            self.instance(event, device, host, bytes, variable).storage =
                Storage::Mapped { block: op.address, clause, regions };
            shares.push(Share { array, host, bytes, variable, awaited: if has_to { bytes } else { 0 } });
            clauses.push(clause);
        }
        if shares.is_empty() {
            let array = self.array(event, device, op.variable, op.bytes);
            shares.push(Share { array, host: 0, bytes: 0, variable: op.variable, awaited: 0 });
            clauses.push(self.count(event, array, Kind::Map, op.variable, op.bytes));
        }
        // The padding, and a kernel's arguments.
        shares[0].bytes += op.bytes - shares.iter().map(|share| share.bytes).sum::<u64>();
        // An address that comes again was freed where we could not see it.
        self.release(event);
        // The first allocation includes the start of the driver, which is no cost of that array.
        let is_first = !self.occupancy.contains_key(&device);
        let occupancy = self.occupancy.entry(device).or_default();
        shares.iter().for_each(|share| occupancy.add(share.array, share.bytes, event.time));
        self.blocks.insert((device, op.address), shares);
        clauses.into_iter().min().filter(|_| !is_first)
    }

    fn note_failure(&mut self, event: &Event, variable: u64) {
        let Op { device, stack, bytes, .. } = *event.op;
        if !self.failures.contains_key(&(device, stack, variable)) {
            let held = self.occupancy.get(&device).map(|it| it.now(&|array| self.label(array, event.names)));
            let (site, name) = (event.names.site(stack), event.names.variable(variable).cloned());
            let (number, held) = (DeviceNumber(device), held.unwrap_or_default());
            let failure = FailedAllocation { device: number, site, variable: name, calls: 0, bytes, held };
            self.failures.insert((device, stack, variable), failure);
        }
        self.failures.entry((device, stack, variable)).and_modify(|failure| failure.calls += 1);
    }

    fn release(&mut self, event: &Event) {
        let (op, device) = (event.op, event.op.device);
        let Some(shares) = self.blocks.remove(&(device, op.address)) else { return };
        for share in &shares {
            self.occupancy.entry(device).or_default().remove(share.array, share.bytes, event.time);
            self.end_mapping(device, share.host);
        }
        if op.kind == Kind::Release {
            self.released.insert(op.thread, shares);
        }
    }

    fn regions_on(&self, device: i32) -> u64 {
        self.regions.get(&device).copied().unwrap_or(0)
    }

    /// Counts the instance's map and uploads if no region has followed them.
    fn end_mapping(&mut self, device: i32, start: u64) {
        let regions = self.regions_on(device);
        let Some(instance) = self.instances.get_mut(&(device, start)) else { return };
        let map = match std::mem::replace(&mut instance.storage, Storage::Gone) {
            Storage::Mapped { clause, regions: then, .. } if then == regions => {
                Some(Upload { start, end: instance.end, clause, calls: 1, is_downloaded: false })
            }
            _ => None,
        };
        let is_current = instance.regions == regions;
        let uploads = instance.uploads.drain(..).filter(|_| is_current);
        Vec::from_iter(uploads.chain(map)).into_iter().for_each(|unused| self.note_unused(unused));
    }

    /// The same for all that is still mapped when the program has ended, unless that may be for lack of memory.
    pub fn end(&mut self) {
        for (device, start) in Vec::from_iter(self.instances.keys().copied().filter(|_| self.failures.is_empty())) {
            self.end_mapping(device, start);
        }
    }

    fn note_unused(&mut self, Upload { clause, calls, is_downloaded, .. }: Upload) {
        let Clause { within, counts, .. } = &mut self.clauses[clause];
        // A region's own record comes after those of its operations, and a deferred directive's before them.
        if matches!(within, Kind::EnterData | Kind::Update) && !self.is_exposed {
            counts.without_region += calls;
            counts.only_downloaded += if is_downloaded { calls } else { 0 };
        }
    }

    fn transfer(&mut self, event: &Event) -> Option<usize> {
        let op = event.op;
        let (kind, device) = if op.device == HOST { (Kind::Download, op.source) } else { (Kind::Upload, op.device) };
        let block = self.blocks.range_mut((device, 0)..=(device, op.address)).next_back();
        let is_in_it = |(key, shares): &(&(i32, u64), &mut Vec<Share>)| {
            op.address - key.1 < shares.iter().map(|share| share.bytes).sum()
        };
        let (block, shares) = block.filter(is_in_it).map_or((None, &mut [][..]), |(key, shares)| (Some(key.1), shares));
        if !matches!(op.kind, Kind::Upload | Kind::Download) || shares.first().is_some_and(|it| it.host == 0) {
            let array = shares.first()?.array;
            return Some(self.count(event, array, kind, op.variable, op.bytes));
        }
        // libgomp uploads the small items of a new block together, through a buffer of its own.
        let is_packed = op.has(flag::UNLISTED) && op.within != Kind::Update && op.bytes > 8;
        let (mut packed, mut room) = (Vec::new(), if is_packed { op.bytes } else { 0 });
        for share in shares.iter_mut().filter(|share| share.awaited > 0 && kind == Kind::Upload) {
            if share.host == op.detail {
                share.awaited = 0;
            } else if share.awaited <= room {
                room -= share.awaited;
                packed.push((share.host..share.host + std::mem::take(&mut share.awaited), share.variable));
            }
        }
        if !packed.is_empty() {
            let whole = |(host, variable)| self.transfer_instance(event, kind, device, host, variable);
            return packed.into_iter().filter_map(whole).min();
        }
        if !self.instance_at(device, op.detail).is_some_and(|(_, instance)| instance.owns(op, block)) {
            if op.has(flag::UNLISTED) || op.bytes == 0 {
                return None;
            }
            self.instance(event, device, op.detail, op.bytes, op.variable).storage = Storage::Unseen;
        }
        self.transfer_instance(event, kind, device, op.detail..op.detail.saturating_add(op.bytes), op.variable)
    }

    fn transfer_instance(
        &mut self,
        event: &Event,
        kind: Kind,
        device: i32,
        host: std::ops::Range<u64>,
        variable: u64,
    ) -> Option<usize> {
        let (start, &Instance { array, end, storage, .. }) = self.instance_at(device, host.start)?;
        // The end of one of GCC's data regions has no items.
        let variable = match storage {
            Storage::Mapped { clause, .. } if variable == 0 => self.clauses[clause].variable,
            _ => variable,
        };
        self.arrays[array].has_parts |= host != (start..end);
        let (clause, regions) =
            (self.count(event, array, kind, variable, host.end - host.start), self.regions_on(device));
        let instance = self.instances.get_mut(&(device, start))?;
        if std::mem::replace(&mut instance.regions, regions) != regions {
            instance.uploads.clear();
        }
        if kind == Kind::Download {
            instance.uploads.iter_mut().for_each(|upload| upload.is_downloaded = true);
            return Some(clause);
        }
        // A region's own uploads come before its end is counted, and it has not run yet.
        let is_covered = |it: &mut Upload| host.start <= it.start && it.end <= host.end;
        let overwritten = Vec::from_iter(instance.uploads.extract_if(.., is_covered));
        let is_full = instance.uploads.len() >= MOST_UPLOADS;
        match instance.uploads.iter_mut().rfind(|upload| is_full && upload.clause == clause) {
            Some(it) => (it.start, it.end, it.calls) = (it.start.min(host.start), it.end.max(host.end), it.calls + 1),
            None => instance.uploads.push(Upload {
                start: host.start,
                end: host.end,
                clause,
                calls: 1,
                is_downloaded: false,
            }),
        }
        overwritten.into_iter().for_each(|upload| self.note_unused(upload));
        Some(clause)
    }
}
