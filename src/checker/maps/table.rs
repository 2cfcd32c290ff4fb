//! What the checker knows of the mappings of each device, and the lock around that.
//!
//! The lock is held across calls of the device's driver, and during a trial across the runtime's call for the region.
//! The runtime's own locks come first otherwise, so under this one no other call of the runtime is made.

use super::budget;
use super::device_memory::Memory;
use super::guards::{overlap, starts_overlapping};
use super::mapping::{Change, Mapping};
use super::sections::Sections;
use super::tripwire::Tripwire;
use crate::checker::findings;
use crate::checker::state::Checker;
use crate::plugin;
use crate::profiler::thread::thread;
use crate::runtime::OffloadRuntime;
use collector::map_record::MapFinding;
use collector::record::Fact;
use process::{AppendList, Lock, Mutex};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

/// An intercepted device of an OpenMP runtime.
pub struct Device {
    pub number: i32,
    pub memory: Memory,
    pub runtime: &'static OffloadRuntime,
    generation: u32,
    table: Mutex<Table>,
    /// Whether OpenACC has put work on a queue of it. libgomp then frees blocks in the queue's callbacks. The holder of
    /// the table may be waiting for such a queue, so those blocks are only listed, for the next holder.
    pub has_queues: AtomicBool,
    pub freed_in_callbacks: Lock<Vec<Range<usize>>>,
    /// Whether `acc_shutdown` has ended the context that `memory` is of.
    pub is_shut_down: AtomicBool,
}

/// A transfer that a thread's directive has started.
pub struct Transfer {
    pub thread: u32,
    pub host: Range<usize>,
    pub is_download: bool,
}

/// What has been done at one `target` directive.
#[derive(Default)]
pub struct Site {
    pub runs: u64,
    /// Hashes of the first few lists of data that it has been given.
    pub arguments: Vec<u64>,
    /// The suspicions for which it has been tried.
    pub tried: Vec<u64>,
}

#[derive(Default)]
pub struct Table {
    /// Its device's.
    number: i32,
    /// By their starts on the host.
    pub mappings: BTreeMap<usize, Mapping>,
    /// Those starts by the starts on the device.
    by_device: BTreeMap<usize, usize>,
    /// The starts of the `declare target` variables, and the number of images that those are from.
    pub variables: Vec<usize>,
    pub images: usize,
    /// The starts of the mappings whose host memory has been freed.
    pub freed: Vec<usize>,
    pub tripwires: Vec<Tripwire>,
    /// For `--advice`.
    pub sections: Sections,
    /// The starts of the blocks from `acc_malloc`, which the runtime allocates like those of mappings.
    pub routines_blocks: BTreeSet<usize>,
    /// Whether a queue of OpenACC's has work that the program has not waited for.
    pub has_busy_queue: bool,
    /// Whether a suspended mapping has had a transfer since the copies of those were last compared.
    pub has_suspended: bool,
    /// The last read of uninitialised data of which a result has been downloaded.
    pub downloaded_taint: Option<MapFinding>,

    /// What is left for the end of a directive: its transfers, the data that its mappers have mapped, the mappings
    /// whose guards are lifted, its tripwires, and the changed data that it has unmapped and that cannot be guarded.
    /// With a `Change`, that is a finding only if the region has had no other result.
    pub transfers: Vec<Transfer>,
    pub from_mappers: Vec<(u32, Range<usize>)>,
    pub lifted: Vec<usize>,
    pub unarmed: Vec<Tripwire>,
    pub dropped: Vec<(MapFinding, Option<Change>)>,

    /// By the return address of the directive.
    pub sites: BTreeMap<usize, Site>,
    /// The only thread that has used the device.
    user: Option<u32>,
    /// Why other work than a thread's own directive may be under way on the device.
    pub concurrency: Option<&'static str>,
    /// Counts the regions and routines that may have written device memory without our looking.
    pub unexamined: u64,
    /// Counts the regions, and those of them that were not examined.
    pub regions: u64,
    pub skipped_regions: u64,
    /// Those that were not examined because a queue was busy.
    pub regions_beside_queues: u64,
    pub downloads: u64,
}

static DEVICES: AppendList<Device> = AppendList::new();

/// The thread that has used any device: 0 if none has, and the greatest number if several have.
static ONLY_USER: AtomicU32 = AtomicU32::new(0);

/// The same by a device's number, for the threads whose routines have begun before it had a table.
static EARLY_USERS: [AtomicU32; 64] = [const { AtomicU32::new(0) }; _];

thread_local! {
    static HOLDS_A_TABLE: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside [`Device::with`].
pub fn is_held() -> bool {
    HOLDS_A_TABLE.get()
}

/// Whether no other thread than this one has used a device.
pub fn is_only_user(thread: u32) -> bool {
    [0, thread].contains(&ONLY_USER.load(SeqCst))
}

/// Those that are open. A forked child has none.
pub fn devices() -> impl Iterator<Item = &'static Device> {
    DEVICES.iter().filter(|device| device.generation == process::generation() && !device.is_shut_down.load(SeqCst))
}

pub fn find(number: i32) -> Option<&'static Device> {
    devices().find(|device| device.number == number)
}

/// As [`find`]. If there is none yet, the routine may still be under way when there is.
pub fn find_for_routine(number: i32) -> Option<&'static Device> {
    find(number).or_else(|| {
        add_user(early_user(number));
        find(number)
    })
}

fn early_user(number: i32) -> &'static AtomicU32 {
    &EARLY_USERS[number as usize % EARLY_USERS.len()]
}

fn add_user(only_user: &AtomicU32) {
    if only_user.compare_exchange(0, thread(), SeqCst, SeqCst).is_err_and(|user| user != thread()) {
        only_user.store(u32::MAX, SeqCst);
    }
}

pub fn add(checker: &'static Checker, runtime: &'static OffloadRuntime) -> Option<&'static Device> {
    let (number, generation) = (checker.inner.device.number, checker.inner.device.generation);
    let table = Mutex::new(Table { number, ..Table::default() });
    let (memory, (has_queues, freed_in_callbacks, is_shut_down)) = (Memory(checker), Default::default());
    let device = Device { number, memory, runtime, generation, table, has_queues, freed_in_callbacks, is_shut_down };
    DEVICES.insert(device, |listed, new| listed.number == new.number);
    find(number)
}

pub fn report(finding: MapFinding) {
    findings::send(|_| Fact::Map(finding));
}

impl Device {
    /// Runs `work` on the table. `None` if this thread has one already, or the driver fails.
    pub fn with<R>(&self, work: impl FnOnce(&mut Table) -> plugin::Result<R>) -> Option<R> {
        if HOLDS_A_TABLE.replace(true) {
            return None;
        }
        let _leave = process::Finally(|| HOLDS_A_TABLE.set(false));
        let result = work(self.brought_up_to_date(&mut self.table.lock()));
        let number = self.number;
        result
            .map_err(|error| findings::note_unchecked(format_args!("Some map clauses on device {number}: {error}.")))
            .ok()
    }

    /// The same if no thread holds the lock, as one may that `exit` has stopped.
    pub fn with_if_free(&self, work: impl FnOnce(&mut Table)) {
        if let Some(mut table) = self.table.try_lock() {
            work(self.brought_up_to_date(&mut table));
        }
    }

    fn brought_up_to_date<'a>(&self, table: &'a mut Table) -> &'a mut Table {
        if self.has_queues.load(SeqCst) {
            for block in self.freed_in_callbacks.with(std::mem::take) {
                table.on_device_in(block).into_iter().for_each(|start| drop(table.remove(start)));
            }
        }
        table
    }

    /// As [`Self::with`], and counts the time as the checker's.
    pub fn spend<R>(&self, work: impl FnOnce(&mut Table) -> plugin::Result<R>) -> Option<R> {
        self.with(|table| budget::spend(|| work(table)))
    }
}

impl Table {
    /// Notes that this thread uses the device.
    pub fn note_user(&mut self) {
        add_user(&ONLY_USER);
        let has_had_another = ![0, thread()].contains(&early_user(self.number).load(SeqCst));
        if *self.user.get_or_insert(thread()) != thread() || has_had_another {
            self.concurrency.get_or_insert("several threads use the device");
        }
    }

    /// Whether a transfer of any of these bytes of the host may be under way, on any thread.
    pub fn is_in_transfer(&self, host: &Range<usize>) -> bool {
        self.transfers.iter().any(|transfer| overlap(&transfer.host, host))
    }

    /// The starts of the mappings that have any of these bytes of the host.
    pub fn overlapping(&self, range: &Range<usize>) -> Vec<usize> {
        starts_overlapping(&self.mappings, range, |mapping| mapping.host.end)
    }

    /// Runs `work` on each of those.
    pub fn each_in(&mut self, range: &Range<usize>, mut work: impl FnMut(&mut Mapping)) {
        let below = self.mappings.range_mut(..range.end).rev();
        below.take_while(|(_, mapping)| mapping.host.end > range.start).for_each(|(_, mapping)| work(mapping));
    }

    /// The mapping that holds a host address, or else one that ends there.
    pub fn at(&self, address: usize) -> Option<&Mapping> {
        self.mappings.range(..=address).next_back().map(|it| it.1).filter(|mapping| address <= mapping.host.end)
    }

    /// The same for an address on the device.
    pub fn on_device_at(&self, address: usize) -> Option<&Mapping> {
        let mapping = &self.mappings[self.by_device.range(..=address).next_back()?.1];
        (address - mapping.device.address <= mapping.device.bytes).then_some(mapping)
    }

    /// The starts on the host of the mappings in a range of the device.
    pub fn on_device_in(&self, range: Range<usize>) -> Vec<usize> {
        self.by_device.range(range).map(|it| *it.1).collect()
    }

    /// The mapping with this start, which is in the table.
    pub fn get(&mut self, start: usize) -> &mut Mapping {
        self.mappings.get_mut(&start).expect("the start is that of a mapping")
    }

    /// Adds a mapping, unless it overlaps another on either side. Returns whether it has.
    pub fn insert(&mut self, mapping: Mapping) -> bool {
        let is_new =
            self.overlapping(&mapping.host).is_empty() && !self.by_device.contains_key(&mapping.device.address);
        if is_new {
            self.by_device.insert(mapping.device.address, mapping.host.start);
            self.mappings.insert(mapping.host.start, mapping);
        }
        is_new
    }

    pub fn remove(&mut self, start: usize) -> Option<Mapping> {
        let mapping = self.mappings.remove(&start)?;
        self.by_device.remove(&mapping.device.address);
        self.freed.retain(|&freed| freed != start);
        Some(mapping)
    }
}
