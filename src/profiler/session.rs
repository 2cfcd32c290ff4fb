//! What one process has done so far.

use super::ledger::Ledger;
use super::output::{Output, without_signals};
use super::sites::{Location, Sites};
use super::summary::{self, Calls, Device, DeviceUse, Kind, Leak, Process, Summary, Totals, Usage};
use super::writer::Writer;
use super::{Settings, lock, rank, trace};
use crate::log;
use ompt::{DataOp, Op, Place};
use process::thread::{uncancelled, with_room};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const SHARDS: usize = 64;
/// A shard writes its trace events when it has this many bytes of them, or when they are this old.
const FLUSH_BYTES: usize = 256 << 10;
const FLUSH_NANOSECONDS: u64 = 1_000_000_000;

pub struct Session {
    settings: &'static Settings,
    process: Process,
    /// One moment by both clocks; the second is `CLOCK_MONOTONIC` in nanoseconds.
    epoch: (Instant, u64),
    /// A thread keeps to one shard, so threads seldom wait for each other.
    shards: Vec<Padded>,
    /// With the time of its last change.
    ledger: Mutex<(Ledger, u64)>,
    sites: Mutex<Sites>,
    trace: Option<&'static Writer>,
    summary_file: Option<Mutex<Output>>,
}

#[derive(Default)]
#[repr(align(128))]
struct Padded(Mutex<Shard>);

#[derive(Default)]
struct Shard {
    rows: BTreeMap<Key, Row>,
    events: Vec<u8>,
    flushed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    caller: usize,
    op: Op,
    asynchronous: bool,
    source: Device,
    destination: Device,
}

struct Row {
    totals: Totals,
    slice_start: Box<[u8]>,
}

impl Session {
    pub(super) fn new(settings: &'static Settings, is_first: bool) -> Self {
        let job = rank::job();
        let program = std::env::current_exe().unwrap_or_default();
        let process = Process {
            program: program.file_name().unwrap_or_default().to_string_lossy().into(),
            host: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into(),
            pid: std::process::id(),
            rank: job.rank,
            ranks: job.ranks,
        };
        let open = |what, path: &Option<std::path::PathBuf>| Output::create(what, path.as_ref()?, is_first);
        let mut trace = open("trace", &settings.trace_file);
        if let Some(trace) = &mut trace {
            trace.write(trace::start(process.pid, &process.to_string()).as_bytes());
        }
        Self {
            settings,
            process,
            epoch: (Instant::now(), monotonic()),
            shards: (0..SHARDS).map(|_| Padded::default()).collect(),
            ledger: Mutex::default(),
            sites: Mutex::default(),
            trace: trace.map(|output| &*Box::leak(Box::new(Writer::new(output)))),
            summary_file: open("summary", &settings.summary_file).map(Mutex::new),
        }
    }

    #[inline]
    pub fn record(&self, op: &DataOp, succeeded: bool, started: Instant, took: Duration) {
        let DataOp { caller, asynchronous, source, destination, .. } = *op;
        let [from, to] = self.devices([source, destination]);
        let key = Key { caller, op: op.op, asynchronous, source: from, destination: to };
        let (thread, bytes, duration) = (thread(), op.bytes as u64, took.as_nanos() as u64);
        let mutex = self.shard(thread);
        let mut shard = lock(mutex);
        loop {
            let Shard { rows, events, .. } = &mut *shard;
            let Some(row) = rows.get_mut(&key) else {
                drop(shard);
                let row = self.new_row(key);
                shard = lock(mutex);
                shard.rows.entry(key).or_insert(row);
                continue;
            };
            let done = if succeeded { bytes } else { 0 };
            row.totals += Totals { calls: 1, failed: (!succeeded).into(), bytes: done, nanoseconds: duration };
            if self.trace.is_some() {
                let start = self.time(started);
                trace::slice(events, &row.slice_start, trace::Slice { thread, start, duration, bytes, succeeded });
                if events.len() >= FLUSH_BYTES || start + duration >= shard.flushed + FLUSH_NANOSECONDS {
                    shard.flushed = start + duration;
                    self.flush(&mut shard);
                }
            }
            break;
        }
        drop(shard);
        if op.op == Op::Alloc && succeeded && destination.address != 0 {
            self.account(destination, |ledger, device| Some(ledger.add(device, destination.address, bytes, caller)));
        }
    }

    pub fn release(&self, place: Place) {
        self.account(place, |ledger, device| ledger.remove(device, place.address));
    }

    /// Changes the ledger, and traces the live bytes that `change` returns.
    fn account(&self, place: Place, change: impl FnOnce(&mut Ledger, i32) -> Option<u64>) {
        let [device] = self.devices([place]);
        let mut ledger = lock(&self.ledger);
        if let Some(live) = change(&mut ledger.0, device.0)
            && self.trace.is_some()
        {
            // Viewers sort by time, so the times must have the order of the changes.
            let time = self.time(Instant::now()).max(ledger.1 + 1);
            ledger.1 = time;
            drop(ledger);
            trace::counter(&mut lock(self.shard(thread())).events, self.process.pid, device, time, live);
        }
    }

    fn shard(&self, thread: u32) -> &Mutex<Shard> {
        &self.shards[thread as usize % SHARDS].0
    }

    fn time(&self, moment: Instant) -> u64 {
        // A forked child's first operation begins before its session.
        match moment.checked_duration_since(self.epoch.0) {
            Some(since) => self.epoch.1 + since.as_nanos() as u64,
            None => self.epoch.1.saturating_sub((self.epoch.0 - moment).as_nanos() as u64),
        }
    }

    fn devices<const N: usize>(&self, places: [Place; N]) -> [Device; N] {
        let host = (self.settings.host_device)();
        places.map(|place| if place.device == host { Device::HOST } else { Device(place.device) })
    }

    #[cold]
    fn new_row(&self, key: Key) -> Row {
        if let Some(location) = uncancelled(|| Location::of(key.caller)) {
            lock(&self.sites).note(key.caller, location);
        }
        let slice_start = self.trace.and_then(|_| with_room(|| trace::slice_start(self.process.pid, &self.kind(key))));
        Row { totals: Totals::default(), slice_start: slice_start.unwrap_or_default() }
    }

    /// It reads debug information, which takes more stack than a program's thread may have.
    fn kind(&self, key: Key) -> Kind {
        let name = match key.op {
            Op::Alloc => "alloc",
            Op::Delete => "free",
            Op::Associate => "associate",
            Op::Disassociate => "disassociate",
            Op::Transfer => "memcpy",
            Op::TransferRect => "memcpy_rect",
            Op::Memset => "memset",
            _ => "other",
        };
        Kind {
            operation: format!("{name}{}", if key.asynchronous { "_async" } else { "" }),
            source_device: matches!(key.op, Op::Transfer | Op::TransferRect).then_some(key.source),
            device: key.destination,
            site: lock(&self.sites).name(key.caller),
        }
    }

    fn flush(&self, shard: &mut Shard) {
        if let Some(trace) = self.trace.filter(|_| !shard.events.is_empty()) {
            let is_full = shard.events.len() >= FLUSH_BYTES;
            trace.write(&mut shard.events, is_full);
        }
    }

    pub fn finish(&self) {
        if let Some(trace) = &self.trace {
            for Padded(shard) in &self.shards {
                self.flush(&mut lock(shard));
            }
            trace.finish(trace::END);
        }
        if self.summary_file.is_none() && !self.settings.print_summary {
            return;
        }
        let Some(summary) = with_room(|| self.summary()) else { return };
        if let Some(file) = &self.summary_file {
            lock(file).finish(format!("{:#}\n", serde_json::json!(summary)).as_bytes());
        }
        if self.settings.print_summary {
            let text = format!("ompmem summary of {}\n{}", summary.process, summary.usage);
            without_signals(|| log::write_line(text));
        }
    }

    fn summary(&self) -> Summary {
        let mut rows = BTreeMap::<Key, Totals>::new();
        for Padded(shard) in &self.shards {
            for (&key, row) in &lock(shard).rows {
                *rows.entry(key).or_default() += row.totals;
            }
        }
        let calls: Vec<_> = rows.into_iter().map(|(key, totals)| Calls { kind: self.kind(key), totals }).collect();
        let (mut peaks, leaks) = {
            let ledger = &lock(&self.ledger).0;
            (ledger.peaks(), ledger.leaks())
        };
        for Calls { kind, .. } in calls.iter().filter(|calls| calls.kind.device != Device::HOST) {
            peaks.entry(kind.device.0).or_default();
        }
        let names = self.settings.device_names.read(BTreeMap::clone);
        let devices = peaks.into_iter().map(|(device, peak_bytes)| DeviceUse {
            device: Device(device),
            name: names.get(&device).cloned().unwrap_or_default(),
            peak_bytes,
        });
        let leaks = leaks.into_iter().map(|((device, caller), (allocations, bytes))| Leak {
            device: Device(device),
            site: lock(&self.sites).name(caller),
            allocations,
            bytes,
        });
        // One line of source can be several addresses.
        let usage = Usage::merged([&Usage { calls, devices: devices.collect(), leaks: leaks.collect() }]);
        Summary { format: summary::FORMAT.into(), version: summary::VERSION, process: self.process.clone(), usage }
    }
}

fn monotonic() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The kernel's number of this thread.
#[inline]
fn thread() -> u32 {
    thread_local! {
        /// With the fork generation in which it was read.
        static THREAD: Cell<Option<(u32, u32)>> = const { Cell::new(None) };
    }
    if let Some((thread, _)) = THREAD.get().filter(|known| known.1 == process::generation()) {
        return thread;
    }
    let thread = process::thread::id();
    THREAD.set(Some((thread, process::generation())));
    thread
}
