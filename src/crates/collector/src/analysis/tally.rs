//! Adding a process's operations up, by site and variable.

use super::arrays::{Arrays, Event};
use super::ledger::{Block, Ledger, Memory};
use super::phases::Phases;
use super::trace::Trace;
use super::waste::{Past, SCALARS, Streak, Waste};
use crate::acc_call::AccCall;
use crate::checker;
use crate::record::{self, Fact, HOST, Kind, OPEN_REGION, Op, flag};
use crate::setup::Setup;
use crate::sites::{Names, RUNTIME, UNKNOWN_SITE};
use crate::summary::{Calls, DeviceNumber, DeviceUse, Finding, Leak, Refusal, Summary, Totals};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// What the operations of one row have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    kind: Kind,
    openacc: AccCall,
    is_async: bool,
    source: i32,
    device: i32,
    stack: u64,
    variable: u64,
}

struct Row {
    key: Key,
    totals: Totals,
    /// For each kind of [`Waste`].
    wasted: [Totals; Waste::ALL.len()],
    /// The text with which each of its events in the trace starts.
    slice_start: Box<[u8]>,
}

/// Where the time of one operation goes: to its row, and to the rows that its waste is blamed on.
#[derive(Clone, Copy)]
struct Account {
    row: usize,
    is_small: bool,
    repeat: Option<usize>,
    clause: Option<usize>,
}

#[derive(Default)]
struct Thread {
    streak: Streak,
    /// The block whose free is under way.
    released: Option<Block>,
    /// A data directive's transfers with their bytes, which the runtime has started and may not have waited for.
    started: Vec<(Account, u64)>,
    /// The end of its last operation.
    idle_from: u64,
    /// The stack, the device and OpenACC's name of each data region that it is in.
    open: Vec<(u64, i32, AccCall)>,
}

impl Thread {
    /// Gives the end of a data region, and what is done for it, the place of its start.
    #[inline]
    fn placed(&mut self, mut op: Op) -> Op {
        if op.has(flag::OPENS) {
            self.open.push((op.stack, op.device, op.openacc));
        } else if op.stack == OPEN_REGION && op.kind == Kind::ExitData {
            (op.stack, op.device, op.openacc) = self.open.pop().unwrap_or((0, HOST, op.openacc));
        } else if op.stack == OPEN_REGION {
            op.stack = self.open.last().map_or(0, |region| region.0);
        }
        op
    }
}

/// Everything that is known of one process so far.
pub struct Tally {
    pub names: Names,
    rows: Vec<Row>,
    indices: FxHashMap<Key, usize>,
    threads: FxHashMap<u32, Thread>,
    ledger: Ledger,
    pub arrays: Arrays,
    /// How far the clock of the records is behind.
    pub clock_stopped_for: u64,
    /// The end and the variable of each [`Kind::Part`], by its start.
    parts: BTreeMap<u64, (u64, u64)>,
    pub past: Past,
    device_names: BTreeMap<i32, String>,
    /// The count and the first message, by stack and routine.
    refusals: BTreeMap<(u64, String), (u64, String)>,
    pub trace: Option<Trace>,
    pub phases: Phases,
    /// The checker's findings, if it is on.
    pub checker: Option<checker::Report>,
    /// When the collector began.
    pub first_moment: u64,
}

impl Tally {
    pub fn new(setup: &Setup, pid: u32, traces: bool, checker: Option<checker::Report>) -> Self {
        let mut names = Names::new(setup.naming.clone(), pid);
        if setup.advises {
            names.keep_paths();
        }
        Self {
            names,
            arrays: Arrays::default(),
            clock_stopped_for: 0,
            rows: Vec::new(),
            indices: Default::default(),
            threads: Default::default(),
            ledger: Ledger::default(),
            parts: BTreeMap::new(),
            past: Past::default(),
            device_names: BTreeMap::new(),
            refusals: BTreeMap::new(),
            trace: traces.then(|| Trace::new(&setup.process)),
            phases: Phases::new(record::now()),
            checker,
            first_moment: record::now(),
        }
    }

    /// The text of the trace that is still to be written.
    #[inline]
    pub fn events(&mut self) -> Option<&mut Vec<u8>> {
        self.trace.as_mut().map(|trace| &mut trace.text)
    }

    /// Takes a fact that is not a stack, a blind spot or a finding.
    pub fn learn(&mut self, fact: Fact) {
        match fact {
            Fact::Variable { id, place } => self.names.learn_variable(id, &place),
            Fact::Device { number, name } => _ = self.device_names.insert(number, name),
            Fact::Refusal { stack, routine, message } => {
                self.refusals.entry((self.names.representative(stack), routine)).or_insert((0, message)).0 += 1
            }
            Fact::GccItems(items) => self.names.learn_gcc_items(&items),
            _ => {}
        }
    }

    /// Takes an operation.
    pub fn count(&mut self, op: Op) {
        let thread = self.threads.entry(op.thread).or_default();
        let ends_data_region = op.stack == OPEN_REGION && op.kind == Kind::ExitData;
        let op = thread.placed(op);
        let whole_stack = op.stack;
        // There is a row for each site, however many call paths lead to it.
        let op = &Op { stack: self.names.representative(op.stack), ..op };
        if let Some(checker) = &mut self.checker {
            checker.history.follow(op);
        }
        let time = op.start.saturating_sub(self.first_moment);
        let clause = self.arrays.follow(&Event {
            op,
            whole_stack,
            time,
            is_paused: self.phases.is_paused(),
            names: &self.names,
        });
        match op.kind {
            kind if kind.is_directive() => self.clock_stopped_for = self.clock_stopped_for.max(op.address),
            Kind::Digest if self.phases.is_paused() => return,
            Kind::Digest => return self.check_for_duplicate(op),
            Kind::Part => return self.parts.extend([(op.address, (op.address.saturating_add(op.bytes), op.variable))]),
            Kind::Redzones | Kind::Variable | Kind::Item | Kind::Exposure | Kind::Usage | Kind::HostFree => return,
            _ => {}
        }
        let is_small = thread.streak.continues(op);
        let released = if matches!(op.kind, Kind::Free | Kind::Unmap) { thread.released.take() } else { None };
        let is_directive = op.kind.is_directive();
        if !thread.started.is_empty() && (is_directive || op.kind == Kind::Release) {
            let until = op.start + if is_directive { op.duration } else { 0 };
            let (started, wait) = (std::mem::take(&mut thread.started), until.saturating_sub(thread.idle_from));
            self.share_out(&started, wait);
        }
        if op.kind == Kind::Release {
            return self.release(op);
        }

        let is_moved_for_directive = matches!(op.kind, Kind::Upload | Kind::Download);
        let block = if is_moved_for_directive { self.block_of(op) } else { released };
        let row = self.row(op, op.kind, block);
        if self.phases.is_paused() {
            if matches!(op.kind, Kind::Alloc | Kind::Map) && !op.has(flag::FAILED) {
                self.allocate(op, row);
            }
            return;
        }
        let bytes = released.map_or(op.bytes, |block| block.bytes);
        if let Some(trace) = &mut self.trace {
            trace.slice(&self.rows[row].slice_start, op, bytes);
        }
        let (is_done, mut repeat) = (!op.has(flag::FAILED), None);
        if matches!(op.kind, Kind::Alloc | Kind::Map) && is_done && self.allocate(op, row) {
            self.rows[row].wasted[Waste::Repeat as usize] += Totals { calls: 1, bytes, ..Totals::default() };
            repeat = Some(row);
        } else if op.within != Kind::Update && !op.has(flag::RUNTIME) {
            repeat = block.filter(|block| block.is_repeat).map(|block| block.row);
        }
        // The start has counted the construct.
        let calls = (!ends_data_region).into();
        let one = Totals { calls, failed: (!is_done).into(), bytes: if is_done { bytes } else { 0 }, nanoseconds: 0 };
        self.rows[row].totals += one;
        self.phases.add(row, one);
        if is_small {
            self.rows[row].wasted[Waste::Small as usize] += one;
        }
        let account = Account { row, is_small, repeat, clause };
        self.charge(account, if is_directive { op.detail } else { op.duration });
        // OpenACC's directives have rows of their own for that time.
        if matches!(op.within, Kind::EnterData | Kind::ExitData | Kind::Update) && op.openacc == AccCall::None {
            let thread = self.threads.entry(op.thread).or_default();
            if is_moved_for_directive {
                thread.started.push((account, bytes));
            }
            thread.idle_from = op.start + op.duration;
        }
    }

    fn charge(&mut self, Account { row, is_small, repeat, clause }: Account, nanoseconds: u64) {
        let is_wasted = is_small || repeat.is_some_and(|row| self.rows[row].key.kind == Kind::Alloc);
        clause.inspect(|&clause| self.arrays.charge(clause, nanoseconds, is_wasted));
        self.rows[row].totals.nanoseconds += nanoseconds;
        self.phases.add(row, Totals { nanoseconds, ..Totals::default() });
        self.rows[row].wasted[Waste::Small as usize].nanoseconds += if is_small { nanoseconds } else { 0 };
        if let Some(row) = repeat {
            self.rows[row].wasted[Waste::Repeat as usize].nanoseconds += nanoseconds;
        }
    }

    /// Charges transfers with the wait for their end, each by its bytes.
    fn share_out(&mut self, transfers: &[(Account, u64)], wait: u64) {
        let all = transfers.iter().map(|&(_, bytes)| bytes as f64).sum::<f64>();
        for &(account, bytes) in transfers {
            self.charge(account, (wait as f64 * bytes as f64 / all) as u64);
        }
    }

    fn block_of(&self, transfer: &Op) -> Option<Block> {
        self.ledger.holding(if transfer.device == HOST { transfer.source } else { transfer.device }, transfer.address)
    }

    /// The variable whose part of a shared block has all of a transfer.
    fn part_of(&self, transfer: &Op) -> Option<u64> {
        let (_, &(end, variable)) = self.parts.range(..=transfer.address).next_back()?;
        (transfer.address.saturating_add(transfer.bytes) <= end).then_some(variable)
    }

    /// Returns whether it is a repeat.
    fn allocate(&mut self, op: &Op, row: usize) -> bool {
        let memory = match () {
            () if op.has(flag::RUNTIME) => Memory::Runtime,
            () if op.has(flag::PINNED) => Memory::Pinned,
            () => Memory::Device,
        };
        let is_repeat = memory != Memory::Runtime && self.past.is_repeat(op) && !self.phases.is_paused();
        self.ledger.add(op.device, op.address, Block { bytes: op.bytes, memory, row, identity: op.detail, is_repeat });
        self.trace_usage(op, memory);
        is_repeat
    }

    fn release(&mut self, op: &Op) {
        let block = self.ledger.remove(op.device, op.address);
        self.threads.entry(op.thread).or_default().released = block;
        let Some(block) = block else { return };
        while let Some((&part, _)) = self.parts.range(op.address..op.address.saturating_add(block.bytes)).next() {
            self.parts.remove(&part);
        }
        if block.memory != Memory::Runtime {
            self.past.free(op.device, block.bytes, block.identity);
        }
        self.trace_usage(op, block.memory);
    }

    fn trace_usage(&mut self, op: &Op, memory: Memory) {
        self.phases.note_live(op.device, memory, self.ledger.usage(op.device, memory).live);
        if let Some(trace) = self.trace.as_mut().filter(|_| !self.phases.is_paused()) {
            trace.counter(op.device, memory, op.start + op.duration, self.ledger.usage(op.device, memory).live);
        }
    }

    fn check_for_duplicate(&mut self, digest: &Op) {
        let block = if digest.within == Kind::Memcpy { None } else { self.block_of(digest) };
        let is_programs = block.is_none_or(|block| block.memory != Memory::Runtime);
        let Some(is_round_trip) = is_programs.then(|| self.past.find_duplicate(digest)).flatten() else { return };
        let row = self.row(digest, digest.within, block);
        for waste in [Waste::Duplicate].into_iter().chain(is_round_trip.then_some(Waste::RoundTrip)) {
            self.rows[row].wasted[waste as usize] +=
                Totals { calls: 1, failed: 0, bytes: digest.bytes, nanoseconds: digest.duration };
        }
    }

    /// The index of the operation's row. An operation without a variable or a site takes that of its `block`.
    #[inline]
    fn row(&mut self, op: &Op, kind: Kind, block: Option<Block>) -> usize {
        let variable = if op.has(flag::RUNTIME) { RUNTIME } else { op.variable };
        let source = if kind.is_copy() { op.source } else { HOST };
        let Op { openacc, device, stack, .. } = *op;
        let mut key = Key { kind, openacc, is_async: op.has(flag::ASYNC), source, device, stack, variable };
        if let Some(made) = block.map(|block| self.rows[block.row].key) {
            // A compute construct's block has the name of its array, and also holds its scalars.
            let is_own = self.names.variable(variable).is_some() || openacc.is_compute() && variable != 0;
            if !is_own {
                key.variable = self.part_of(op).filter(|_| kind.is_copy()).unwrap_or(made.variable);
            }
            if kind == Kind::Unmap && made.kind == Kind::Alloc {
                key.kind = Kind::Free;
            } else if kind == Kind::Unmap && self.names.index(key.stack) == UNKNOWN_SITE {
                // A runtime's own thread ends a `nowait` directive.
                key.stack = made.stack;
            }
        }
        if let Some(&index) = self.indices.get(&key) {
            return index;
        }
        let slice_start = self.trace.as_ref().map(|trace| trace.slice_start(&self.calls(key, Totals::default())));
        let slice_start = slice_start.unwrap_or_default();
        self.rows.push(Row { key, totals: Totals::default(), wasted: Default::default(), slice_start });
        *self.indices.entry(key).or_insert(self.rows.len() - 1)
    }

    fn calls(&self, key: Key, Totals { calls, failed, bytes, nanoseconds }: Totals) -> Calls {
        let in_source = self.names.openacc(key.stack).filter(|it| key.openacc.is_compute() && it.is_compute());
        let operation = match in_source.unwrap_or(key.openacc) {
            call if call == AccCall::None || !key.kind.is_directive() => {
                format!("{}{}", key.kind.name(), if key.is_async { "_async" } else { "" })
            }
            call if key.is_async => call.queued_name(),
            call => call.name().into(),
        };
        Calls {
            operation,
            source_device: key.kind.is_copy().then_some(DeviceNumber(key.source)),
            device: DeviceNumber(key.device),
            site: self.names.site(key.stack),
            variable: self.names.variable(key.variable).cloned(),
            calls,
            failed,
            bytes,
            nanoseconds,
        }
    }

    /// Its lists may have a site several times, because a variable has a number for each directive.
    pub fn summary(&self, end: u64) -> Summary {
        let label = |array| self.arrays.label(array, &self.names);
        let end = end.saturating_sub(self.first_moment + self.clock_stopped_for);
        // The time of these is in the trace, and that of their operations in rows of their own.
        let is_openmps_data_directive =
            |key: Key| key.openacc == AccCall::None && key.kind.is_directive() && key.kind != Kind::Target;
        let rows = self.rows.iter().filter(|row| !is_openmps_data_directive(row.key));
        let used = BTreeSet::from_iter(rows.clone().flat_map(|row| [row.key.source, row.key.device]));
        let devices = used.into_iter().filter_map(|device| {
            let peaks = [Memory::Device, Memory::Pinned, Memory::Runtime].map(|it| self.ledger.usage(device, it).peak);
            let [peak_bytes, pinned_peak_bytes, runtime_peak_bytes] = peaks;
            let unnamed = if device == HOST { "The host" } else { "A device of the OpenMP runtime" };
            let name = self.device_names.get(&device).map_or(unnamed, String::as_str).into();
            let occupancy = self.arrays.occupancy.get(&device);
            let at_peak = occupancy.map(|it| it.at_peak(&label)).unwrap_or_default();
            let timeline = occupancy.and_then(|it| it.timeline(end, &label));
            let usage = DeviceUse {
                device: DeviceNumber(device),
                name,
                peak_bytes,
                pinned_peak_bytes,
                runtime_peak_bytes,
                at_peak,
                timeline,
            };
            (device != HOST || peaks != [0; 3]).then_some(usage)
        });
        let leaks = self.ledger.leaks().into_iter().map(|((row, pinned), (allocations, bytes))| {
            let Calls { device, site, variable, .. } = self.calls(self.rows[row].key, Totals::default());
            Leak { device, pinned, site, variable, allocations, bytes }
        });
        let refusals = self.refusals.iter().map(|((stack, routine), (calls, message))| Refusal {
            routine: routine.clone(),
            site: self.names.site(*stack),
            calls: *calls,
            message: message.clone(),
        });
        // A row whose operations were all in pauses only names its blocks.
        let rows = rows.filter(|row| row.totals.calls > 0 || row.totals.nanoseconds > 0);
        let shown = |row: usize| Some(self.rows[row].key).filter(|&key| !is_openmps_data_directive(key));
        Summary {
            run_nanoseconds: Some(self.phases.run_nanoseconds()),
            phases: self.phases.summary(|row| Some(self.calls(shown(row)?, Totals::default()).operation)),
            calls: rows.map(|row| self.calls(row.key, row.totals)).collect(),
            devices: devices.collect(),
            leaks: leaks.collect(),
            refusals: refusals.collect(),
            findings: self.findings(),
            failed_allocations: self.arrays.failures.values().cloned().collect(),
            ..Summary::default()
        }
    }

    fn findings(&self) -> Vec<Finding> {
        let mut by_site = FxHashMap::<_, (Key, u64, [Totals; Waste::ALL.len()])>::default();
        for Row { key, totals, wasted, .. } in &self.rows {
            let alike =
                (Key { stack: 0, variable: 0, ..*key }, self.names.index(key.stack), self.names.variable(key.variable));
            let (_, calls, sums) = by_site.entry(alike).or_insert((*key, 0, Default::default()));
            *calls += totals.calls;
            sums.iter_mut().zip(wasted).for_each(|(sum, wasted)| *sum += *wasted);
        }
        let findings = by_site.into_values().flat_map(|(key, calls, wasted)| {
            Waste::ALL.into_iter().zip(wasted).filter_map(move |(waste, wasted)| {
                let kind = waste.finding(wasted.calls, key.kind, key.device)?.into();
                let Calls { site, variable, calls: needless_calls, bytes, nanoseconds, .. } = self.calls(key, wasted);
                let device = DeviceNumber(if key.device == HOST { key.source } else { key.device });
                let is_compilers = key.openacc.is_compute() && variable.is_none() && bytes <= SCALARS * needless_calls;
                let openacc = key.openacc != AccCall::None;
                (!is_compilers).then_some(Finding {
                    kind,
                    device,
                    site,
                    variable,
                    calls,
                    needless_calls,
                    bytes,
                    nanoseconds,
                    openacc,
                })
            })
        });
        findings.collect()
    }
}
