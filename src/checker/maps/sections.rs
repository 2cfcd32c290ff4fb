//! For `--advice`: what is known of each range of host data that has been transferred, also while it is not mapped.

use super::device_memory::Memory;
use super::guards::{self, Guard, page_of};
use super::host_memory::Origin;
use super::mapping::stack_of;
use crate::plugin::Result;
use crate::plugin::scan::{self, PAGE, Paged};
use crate::profiler::{is_check_asked_for, session};
use collector::record::{Kind, Op};
use collector::usage::*;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use twox_hash::XxHash3_64;

/// Up to this size, reading the device's copy is quicker than a kernel that hashes it.
const SHORT: usize = 64 << 10;
/// The device's copy is read in pieces of this size, which is a multiple of a page.
const PIECE: usize = 4 << 20;
/// The addresses on the device for which a section's digest is kept. A cache gives out few different ones.
const MOST_DIGESTS: usize = 8;
/// After so many needed transfers of a section in a row, its later ones count as needed without a look.
const ALWAYS_NEEDED: u32 = 32;

#[derive(Default)]
pub struct Sections {
    /// By their starts. They do not overlap.
    pub by_start: BTreeMap<usize, Section>,
    /// The starts of those that are mapped, by their addresses on the device.
    pub by_device: BTreeMap<usize, usize>,
    /// The transfers of the directive under way, as their records, which are still to be sent.
    pub started: Vec<Op>,
    /// The starts of the sections whose watches are lifted until its end.
    pub lifted: Vec<usize>,
    /// The starts of the sections that have an [`Section::arrival`].
    pub awaited: BTreeSet<usize>,
    /// Counts the directives that have mapped or transferred anything.
    pub directives: u64,
}

pub struct Section {
    pub host: Range<usize>,
    pub origin: Origin,
    /// Its address on the device while it is mapped.
    pub address: Option<usize>,
    /// The hash of what the device has, or would have if the data had stayed mapped. A region may have changed it since
    /// the last transfer, if it is mapped.
    pub on_device: Option<u64>,
    /// The hash of the host's copy after the last transfer, and the kind and the directive of that.
    pub on_host: Option<u64>,
    pub last: (Kind, u64),
    /// The last download that has brought new bytes, until it is known whether the host uses them.
    pub arrival: Option<Arrival>,
    /// The uploads in a row that have brought new bytes.
    pub changes_in_a_row: u32,
    pub has_uploads: bool,
    /// Whether a region has been seen to change it since the last transfer.
    pub is_changed_on_device: bool,
    uses_in_a_row: u32,
    /// For addresses on the device: the digest that it has there with the bytes of a hash.
    digests: Vec<(usize, u64, u64)>,
}

pub struct Arrival {
    /// Its second record, so far.
    pub record: Op,
    pub hash: Option<u64>,
    watch: Option<Guard>,
    /// [`guards::REGIONS`] at the download.
    regions: u64,
}

pub fn send(record: &Op) {
    session::current().inspect(|session| session.ring.push(record));
}

fn page_hashes(bytes: &[u8]) -> Vec<u64> {
    let hash = |page: usize| XxHash3_64::oneshot(&bytes[page * PAGE..bytes.len().min((page + 1) * PAGE)]);
    match bytes.len() <= SHORT {
        true => (0..bytes.len().div_ceil(PAGE)).map(hash).collect(),
        false => scan::for_each_page(bytes.len().div_ceil(PAGE), &hash),
    }
}

fn joined(hashes: &[u64]) -> u64 {
    XxHash3_64::oneshot(bytemuck::cast_slice(hashes))
}

impl Sections {
    /// The starts of those that have any of these bytes of the host.
    pub fn overlapping(&self, range: &Range<usize>) -> Vec<usize> {
        guards::starts_overlapping(&self.by_start, range, |section| section.host.end)
    }

    /// Ends its watch for ompmem's or the runtime's own access, until the end of the directive.
    pub fn lift(&mut self, start: usize) {
        if self.by_start.get_mut(&start).is_some_and(Section::lift) {
            self.lifted.push(start);
        }
    }

    /// Forgets a section. Unless it `is_over`, the host may still use its last download.
    pub fn remove(&mut self, start: usize, is_over: bool) {
        let Some(mut section) = self.by_start.remove(&start) else { return };
        section.address.inspect(|address| _ = self.by_device.remove(address));
        self.awaited.remove(&start);
        section.lift();
        if section.address.is_some() {
            section.set_on_device(None);
        }
        if let Some(Arrival { record, hash, .. }) = &mut section.arrival {
            record.detail &= if is_over { !0 } else { !(UNUSED | BUT_FOR_EDGES) };
            record.detail |= if is_over && hash.is_some() && *hash == section.on_device { LAST } else { 0 };
        }
        section.end_arrival();
    }
}

impl Section {
    pub fn new(host: Range<usize>) -> Self {
        Self {
            origin: Origin::of(host.start),
            host,
            address: None,
            on_device: None,
            on_host: None,
            last: (Kind::Other, 0),
            arrival: None,
            changes_in_a_row: 0,
            has_uploads: false,
            is_changed_on_device: false,
            uses_in_a_row: 0,
            digests: Vec::new(),
        }
    }

    /// # Safety
    /// The runtime is about to transfer the section, or has just done so.
    pub unsafe fn hash_on_host(&self) -> u64 {
        // SAFETY: the caller's contract.
        joined(&page_hashes(unsafe { std::slice::from_raw_parts(self.host.start as *const u8, self.host.len()) }))
    }

    /// Whether it is in a block from `malloc` of which the system has yet to provide any of these pages.
    pub fn is_untouched(&self) -> bool {
        let (start, end) = (page_of(self.host.start).start, page_of(self.host.end - 1).end);
        let mut residence = vec![1u8; (end - start) / PAGE];
        // SAFETY: there is a byte for each page, and the system's pages are no smaller than ours.
        let mut ask = || unsafe { libc::mincore(start as *mut _, end - start, residence.as_mut_ptr()) } == 0;
        matches!(self.origin, Origin::Heap(block) if !block.is_zeroed && self.host.end <= block.range().end)
            && ask()
            && residence.iter().all(|page| page & 1 == 0)
            // A page that has been swapped out is not resident either.
            // SAFETY: the bytes are in a live block.
            && unsafe { std::slice::from_raw_parts(self.host.start as *const u8, self.host.len()) }.iter().all(|&it| it == 0)
    }

    /// Forgets [`Self::on_device`] if a region has changed the device's copy. No kernel is running.
    pub fn verify_device(&mut self, memory: Memory) -> Result<()> {
        let (Some(address), Some(hash)) = (self.address, self.on_device) else { return Ok(()) };
        // In case the driver fails.
        self.on_device = None;
        let range = address..address + self.host.len();
        let digest = || Ok(joined(&memory.digests(&[Paged::new(range.clone())], None)?));
        let digest = (range.len() > SHORT).then(digest).and_then(|it: Result<u64>| it.ok());
        let known = self.digests.iter().find(|it| (it.0, it.1) == (address, hash));
        let is_same = match known.zip(digest) {
            Some((known, digest)) => known.2 == digest,
            None => {
                let mut hashes = Vec::new();
                for start in range.clone().step_by(PIECE) {
                    hashes.extend(page_hashes(&memory.read(Some(start..range.end.min(start + PIECE)))?));
                }
                let found = joined(&hashes);
                self.digests.truncate(MOST_DIGESTS - 1);
                self.digests.splice(..0, digest.map(|digest| (address, found, digest)));
                found == hash
            }
        };
        self.set_on_device(is_same.then_some(hash));
        self.is_changed_on_device = !is_same;
        Ok(())
    }

    pub fn set_on_device(&mut self, hash: Option<u64>) {
        self.on_device = hash;
        if let Some(arrival) = self.arrival.as_mut().filter(|arrival| hash.is_none() || arrival.hash != hash) {
            arrival.record.detail |= OUTDATED;
        }
    }

    /// Whether more of its transfers would tell nothing new.
    pub fn is_always_needed(&self) -> bool {
        self.changes_in_a_row >= ALWAYS_NEEDED || self.uses_in_a_row >= ALWAYS_NEEDED && !self.has_uploads
    }

    /// Takes note of a download that has brought new bytes. They are still to be watched.
    pub fn begin_arrival(&mut self, record: Op, hash: Option<u64>) {
        self.end_arrival();
        let detail = if self.uses_in_a_row < ALWAYS_NEEDED { UNUSED } else { USED };
        self.arrival = Some(Arrival {
            record: Op { detail, start: 0, ..record },
            hash,
            watch: None,
            regions: guards::REGIONS.load(SeqCst),
        });
    }

    fn end_arrival(&mut self) {
        if let Some(Arrival { record, .. }) = self.arrival.take() {
            self.uses_in_a_row = if record.detail & USED == 0 { 0 } else { self.uses_in_a_row.saturating_add(1) };
            send(&record);
        }
    }

    /// Whether the host cannot have changed its copy since the last transfer.
    pub fn is_shielded(&self) -> bool {
        let is_whole = |it: &&Arrival| it.record.detail & BUT_FOR_EDGES == 0;
        self.arrival.as_ref().filter(is_whole).and_then(|it| it.watch.as_ref()).is_some_and(|watch| !watch.is_broken())
    }

    /// Takes note that the host has used it at `stack`, which may be 0.
    pub fn note_use(&mut self, stack: u64) {
        if let Some(Arrival { record, watch, .. }) = self.arrival.as_mut().filter(|it| it.record.detail & UNUSED != 0) {
            (record.detail, record.start, *watch) = (record.detail & !(UNUSED | BUT_FOR_EDGES) | USED, stack, None);
        }
    }

    /// Ends the watch. Returns whether there was one, and the host had not broken it.
    fn lift(&mut self) -> bool {
        let Some(watch) = self.arrival.as_mut().and_then(|arrival| arrival.watch.take()) else { return false };
        if watch.is_broken() {
            let (frames, regions) = watch.first_access();
            self.note_use(stack_of(&frames));
            self.arrival.iter_mut().filter(|it| it.regions != regions).for_each(|it| it.record.detail |= AFTER_REGION);
        }
        !watch.is_broken()
    }

    /// Watches the last download, unless the host has used it.
    pub fn watch(&mut self) {
        let is_unwatched = |it: &&mut Arrival| it.record.detail & UNUSED != 0 && it.watch.is_none();
        let Some(Arrival { record, watch, .. }) = self.arrival.as_mut().filter(is_unwatched) else { return };
        let whole = page_of(self.host.start).start..page_of(self.host.end - 1).end;
        let pages = match self.origin {
            Origin::Heap(block) if whole.end <= self.origin.guardable(&block.range()).end => whole.clone(),
            Origin::Static => self.origin.guardable(&self.host),
            _ => 0..0,
        };
        // A watch breaks the checker's guard on the same pages, which comes first if the user has asked for a check.
        let is_taken = || is_check_asked_for() && guards::find(&pages).is_some();
        *watch = (!pages.is_empty() && !is_taken()).then(|| Guard::watch(pages.clone())).flatten();
        record.detail |= if pages == whole { 0 } else { BUT_FOR_EDGES };
        record.detail &= if watch.is_some() { !0 } else { !(UNUSED | BUT_FOR_EDGES) };
    }
}
