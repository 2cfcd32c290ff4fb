//! One range of host data that is mapped to a device, and how its two copies differ.

use super::baseline::Baseline;
use super::device_memory::Memory;
use super::guards::{self, Guard};
use super::host_memory::{self, Origin};
use crate::checker::uninitialised::POISON;
use crate::memory::table;
use crate::plugin::Result;
use crate::plugin::scan::{PAGE, Paged};
use crate::profiler::{self, session};
use collector::map_record::{HostData, MapFinding, Mistake, Role};
use std::ops::Range;

/// More runs of changed pages are guarded as one.
const MOST_RUNS: usize = 16;

/// Where the program names some host data.
#[derive(Clone, Copy, Default)]
pub struct Name {
    pub variable: u64,
    /// That of the directive.
    pub stack: u64,
}

/// A finding on all of `host`, with the places that are known.
pub fn finding(mistake: Mistake, device: i32, name: Name, host: &Range<usize>, places: &[(Role, u64)]) -> MapFinding {
    let origin = Origin::of(host.start);
    let allocated = if let Origin::Heap(block) = origin { stack_of(&[block.caller]) } else { 0 };
    let static_address =
        matches!(origin, Origin::Static | Origin::Other).then(|| profiler::static_address(host.start)).flatten();
    let (Name { variable, stack }, bytes) = (name, host.len() as u64);
    let places =
        places.iter().enumerate().filter(|&(index, place)| index == 0 || place.1 != 0).map(|it| *it.1).collect();
    let data = HostData { variable, stack, bytes, allocated, static_address };
    MapFinding { mistake, is_error: false, device, data, offset: 0, bytes, places }
}

/// The same for a part of the data.
pub fn narrowed(finding: MapFinding, offsets: Range<usize>) -> MapFinding {
    MapFinding { offset: offsets.start as u64, bytes: offsets.len() as u64, ..finding }
}

/// The id of the stack with these return addresses.
pub fn stack_of(frames: &[usize]) -> u64 {
    session::current().map_or(0, |session| session.stacks.identify_frames(&session.ring, frames))
}

/// A bit for each byte of a page of the host.
#[derive(Clone)]
pub struct Mask(pub [u64; PAGE / 64]);

impl Mask {
    pub const EMPTY: Self = Self([0; _]);

    /// Of the page that has the bytes at `addresses`. `is_set` gets an index into those.
    pub fn new(addresses: Range<usize>, is_set: impl Fn(usize) -> bool) -> Self {
        let mut mask = Self::EMPTY;
        for (index, address) in addresses.enumerate() {
            mask.0[address % PAGE / 64] |= u64::from(is_set(index)) << (address % 64);
        }
        mask
    }

    pub fn has(&self, address: usize) -> bool {
        self.0[address % PAGE / 64] >> (address % 64) & 1 != 0
    }

    pub fn is_empty(&self) -> bool {
        self.0 == Self::EMPTY.0
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|bits| bits.count_ones() as usize).sum()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// It is mapped for one region.
    Region,
    /// It is mapped by `enter data` or a data region.
    Entered,
    /// It is a `declare target` variable.
    Program,
}

/// The last region that is known to have changed a mapping.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub stack: u64,
    /// The device's counts at that time.
    pub downloads: u64,
    pub regions: u64,
    pub unexamined: u64,
    pub has_other_results: bool,
}

/// A read of uninitialised data or of a redzone, whose result is in a mapping.
pub struct Taint {
    pub finding: MapFinding,
    /// Some of the pages that depend on it, with their digests after that region.
    pub pages: Vec<(usize, u64)>,
    /// Whether the poison has only been copied there, which is no finding yet.
    pub is_copy: bool,
}

pub struct Mapping {
    pub host: Range<usize>,
    pub device: Paged,
    pub device_number: i32,
    pub origin: Origin,
    pub name: Name,
    pub lifetime: Lifetime,
    /// Whether it is only there for the sake of members or pointers in it.
    pub is_parent: bool,
    /// The directives that hold a reference to it.
    pub holders: Vec<u64>,
    /// Whether the program has shown, by `from`, that it wants the device's values on the host.
    pub expects_results: bool,
    /// Whether the program has used its device address. It may then keep the copies apart on purpose, so that stale data
    /// is only suspect.
    pub is_used_by_address: bool,
    /// Whether its copies may be transferred at moments that we do not see, or the host's is gone.
    pub is_abandoned: bool,
    /// Whether that is only for a transfer on a [queue](super::queued).
    pub is_suspended: bool,
    /// The stack of the free of its host memory, and the serial of the heap's last block at that time.
    pub freed: Option<(u64, u64)>,

    pub baseline: Option<Baseline>,
    /// The device's count of unexamined work when the host's copy was last compared. If that has risen, a region may
    /// have overwritten a change of the host's, as a correct program may.
    pub compared_at: Option<u64>,

    /// For each page, whether a region has changed it since it was last transferred.
    pub changed: Vec<bool>,
    pub change: Change,
    guard: Option<Guard>,
    /// The host's pages that the guard may have.
    guardable: Range<usize>,

    /// Stacks, or 0: the last transfer, the host's first write since, and a `to` that has copied nothing since.
    pub transfer: u64,
    pub host_write: u64,
    pub no_upload: u64,
    /// An `exit data` whose `from` has copied nothing, and the holders before it.
    pub no_download: Option<(u64, Vec<u64>)>,
    pub taint: Option<Taint>,
    /// Whether a read of the redzone before it, and of the one after it, has been reported.
    pub is_overread: [bool; 2],
}

impl Mapping {
    pub fn new(
        host: Range<usize>,
        (device_number, address): (i32, usize),
        origin: Origin,
        name: Name,
        lifetime: Lifetime,
    ) -> Self {
        let device = Paged { address, bytes: host.len(), skew: host.start % PAGE };
        let has_baseline = lifetime != Lifetime::Region && origin.is_readable(&host);
        // SAFETY: it is asked only about pages without a guard, after `is_readable`.
        let baseline = has_baseline.then(|| unsafe { Baseline::new(Paged { address: host.start, ..device }) });
        Self {
            host,
            device,
            device_number,
            origin,
            name,
            lifetime,
            baseline,
            is_parent: false,
            holders: Vec::new(),
            expects_results: false,
            is_used_by_address: false,
            is_abandoned: false,
            is_suspended: false,
            freed: None,
            compared_at: None,
            changed: vec![false; device.page_count()],
            change: Change::default(),
            guard: None,
            guardable: 0..0,
            transfer: 0,
            host_write: 0,
            no_upload: 0,
            no_download: None,
            taint: None,
            is_overread: [false; 2],
        }
    }

    pub fn finding(&self, mistake: Mistake, places: &[(Role, u64)]) -> MapFinding {
        finding(mistake, self.device_number, self.name, &self.host, places)
    }

    /// `places`, followed by the directives that hold it.
    pub fn with_holders(&self, places: &[(Role, u64)]) -> Vec<(Role, u64)> {
        places.iter().copied().chain(self.holders.iter().map(|&holder| (Role::Open, holder))).collect()
    }

    pub fn is_readable(&self) -> bool {
        !self.is_abandoned && self.origin.is_readable(&self.host)
    }

    /// Follows neither copy from now on.
    pub fn abandon(&mut self) {
        self.forget_changes();
        (self.is_abandoned, self.is_suspended, self.baseline) = (true, false, None);
    }

    /// Undoes that for copies that are the same now. The host's can be read.
    pub fn follow_again(&mut self) {
        (self.is_abandoned, self.is_suspended, self.taint) = (false, false, None);
        (self.host_write, self.no_upload, self.no_download) = (0, 0, None);
        if self.lifetime != Lifetime::Region {
            // SAFETY: as in `new`.
            let baseline =
                self.baseline.insert(unsafe { Baseline::new(Paged { address: self.host.start, ..self.device }) });
            baseline.renew(&(0..self.host.len()));
        }
    }

    /// The offsets of the bytes that it has in common with a range of the host.
    pub fn offsets(&self, range: &Range<usize>) -> Range<usize> {
        let offset = |address: usize| address.clamp(self.host.start, self.host.end) - self.host.start;
        offset(range.start)..offset(range.end)
    }

    pub fn page_at(&self, address: usize) -> usize {
        address / PAGE - self.host.start / PAGE
    }

    pub fn host_addresses(&self, page: usize) -> Range<usize> {
        Paged { address: self.host.start, ..self.device }.addresses(page)
    }

    /// A page of the host's copy, which [`Self::is_readable`]. A guard on it would break.
    pub fn host_page(&self, page: usize) -> &[u8] {
        let addresses = self.host_addresses(page);
        // SAFETY: see above.
        unsafe { std::slice::from_raw_parts(addresses.start as *const u8, addresses.len()) }
    }

    /// The device's copy of each page.
    pub fn device_pages(&self, memory: Memory, pages: &[usize]) -> Result<Vec<Vec<u8>>> {
        let bytes = memory.read(pages.iter().map(|&page| self.device.addresses(page)))?;
        let mut rest = &bytes[..];
        Ok(pages.iter().filter_map(|&page| Some(rest.split_off(..self.device.offsets(page).len())?.to_vec())).collect())
    }

    /// The bytes of a page in which the copies differ and that `counts` accepts by their index. Pointers are meant to.
    pub fn differences(&self, page: usize, on_device: &[u8], counts: impl Fn(usize) -> bool) -> Mask {
        let (addresses, on_host) = (self.host_addresses(page), self.host_page(page));
        let mut mask = Mask::new(addresses.clone(), |index| on_host[index] != on_device[index] && counts(index));
        let first = addresses.start.wrapping_neg() % 8;
        let words = |bytes: &[u8]| {
            Vec::from_iter(
                bytes.get(first..).unwrap_or_default().as_chunks().0.iter().map(|&it| usize::from_ne_bytes(it)),
            )
        };
        for (address, (ours, theirs)) in
            (addresses.start + first..).step_by(8).zip(words(on_host).into_iter().zip(words(on_device)))
        {
            if ours != theirs && (host_memory::is_known_address(ours) || table::find(theirs).is_some()) {
                mask.0[address % PAGE / 64] &= !(0xff << (address % 64));
            }
        }
        mask
    }

    /// The bytes of a changed page whose new values only the device has.
    pub fn stale_on_host(&self, page: usize, on_device: &[u8]) -> Mask {
        let (on_host, start) = (self.host_page(page), self.device.addresses(page).start);
        let baseline = self.baseline.as_ref().filter(|baseline| baseline.knows(page));
        let before = baseline.and_then(|baseline| baseline.bytes(page));
        if before.is_none() && baseline.is_some_and(|baseline| !baseline.had(page, on_host)) {
            return Mask::EMPTY;
        }
        let is_hosts = |index: usize| before.is_some_and(|before| before[index] != on_host[index]);
        self.differences(page, on_device, |index| on_device[index] != POISON[(start + index) % 4] && !is_hosts(index))
    }

    /// From the first of the bytes in the masks to the last, as offsets.
    pub fn hull<'a>(&self, masks: impl Iterator<Item = (usize, &'a Mask)>) -> Range<usize> {
        let of_page = |(page, mask): (usize, &Mask)| {
            let mut set = self.host_addresses(page).filter(|&address| mask.has(address));
            let first = set.next()?;
            Some(first..set.next_back().unwrap_or(first) + 1)
        };
        self.offsets(
            &masks.filter_map(of_page).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default(),
        )
    }

    pub fn changed_pages(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.changed.len()).filter(|&page| self.changed[page])
    }

    /// The offsets from the first changed page to the last.
    pub fn changed_hull(&self) -> Range<usize> {
        let offsets = |page: Option<usize>| page.map_or(0..0, |page| self.device.offsets(page));
        offsets(self.changed_pages().next()).start..offsets(self.changed_pages().next_back()).end
    }

    /// The finding for a use of the host's copy, without the place of that use. `unmap` is a stack, or 0.
    pub fn stale_finding(&self, unmap: u64) -> MapFinding {
        let region = (Role::Region, self.change.stack);
        let finding = match &self.no_download {
            Some((exit, holders)) => {
                let holders = holders.iter().map(|&holder| (Role::Open, holder));
                self.finding(
                    Mistake::StillMapped,
                    &Vec::from_iter([(Role::NoCopy, *exit), region].into_iter().chain(holders)),
                )
            }
            None if unmap != 0 => {
                self.finding(Mistake::NotCopiedBack, &[(Role::Unmap, unmap), region, (Role::Map, self.name.stack)])
            }
            None => self.finding(Mistake::StaleOnHost, &[region, (Role::Transfer, self.transfer)]),
        };
        narrowed(finding, self.changed_hull())
    }

    pub fn is_guarded(&self, page: usize) -> bool {
        self.guard.is_some() && self.changed[page] && self.guardable.contains(&self.host_addresses(page).start)
    }

    pub fn has_guard_at(&self, address: usize) -> bool {
        self.guard.as_ref().is_some_and(|guard| guard.holds(address))
    }

    /// If its guard has been broken, the host may have written any of those pages since.
    pub fn notice_broken_guard(&mut self) {
        if self.guard.as_ref().is_some_and(Guard::is_broken) {
            self.forget_changes();
        }
    }

    pub fn forget_changes(&mut self) {
        self.guard = None;
        self.changed.fill(false);
    }

    /// Lifts the guard for the runtime's or our own use of the pages. Returns whether there was one, which is to be
    /// set again before the program goes on.
    pub fn lift_guard(&mut self) -> bool {
        self.notice_broken_guard();
        self.guard.take().is_some()
    }

    /// Gives a page back to the program.
    pub fn open_page(&mut self, page: usize) {
        self.changed[page] = false;
        self.guard.iter().for_each(|guard| guard.open(self.host_addresses(page).start));
    }

    /// The runs of changed pages that can be guarded. If there are many, the pages between them count as changed.
    pub fn runs_to_guard(&mut self) -> Vec<Range<usize>> {
        self.guardable = if self.is_abandoned { 0..0 } else { self.origin.guardable(&self.host) };
        let mut runs = Vec::<Range<usize>>::new();
        for page in self.changed_pages().map(|page| guards::page_of(self.host_addresses(page).start)) {
            match runs.last_mut() {
                _ if !self.guardable.contains(&page.start) => {}
                Some(last) if last.end == page.start => last.end = page.end,
                _ => runs.push(page),
            }
        }
        if let [first, .., last] = &runs[..]
            && runs.len() > MOST_RUNS
        {
            let pages = self.page_at(first.start)..=self.page_at(last.end - 1);
            self.changed[pages].fill(true);
            return Vec::from_iter(Some(first.start..last.end));
        }
        runs
    }

    /// Takes note that a region has changed these pages. If it `is_guarded` afterwards and `may_join_runs`, so may be
    /// the pages between them.
    pub fn note_changes(&mut self, pages: impl Iterator<Item = usize>, is_guarded: bool, may_join_runs: bool) {
        self.notice_broken_guard();
        let new = Vec::from_iter(pages.filter(|&page| !self.changed[page]));
        let runs = new.chunk_by(|a, b| a + 1 == *b).take(if may_join_runs { usize::MAX } else { MOST_RUNS / 2 });
        runs.flatten().for_each(|&page| self.changed[page] = true);
        if is_guarded && !new.is_empty() {
            self.set_guard();
        }
        // Where no fault shows the host's writes, the baseline has to.
        let is_unknown =
            |page: usize| self.baseline.as_ref().is_some_and(|it| !it.knows(page)) && !self.is_guarded(page);
        let unknown = Vec::from_iter(new.into_iter().filter(|&page| is_unknown(page)));
        if !unknown.is_empty() && self.is_readable() {
            unknown.into_iter().for_each(|page| self.learn_page(page));
        }
    }

    /// Adds a page to the baseline as the host has it now, unless it is there.
    pub fn learn_page(&mut self, page: usize) {
        if let Some(baseline) = self.baseline.as_mut().filter(|baseline| !baseline.knows(page)) {
            baseline.renew(&self.device.offsets(page));
        }
    }

    /// Guards the changed pages.
    pub fn set_guard(&mut self) {
        self.guard = None;
        let runs = self.runs_to_guard();
        self.guard = Guard::new(&runs, matches!(self.origin, Origin::Stack(..)));
    }
}
