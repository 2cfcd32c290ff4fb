//! A run's time and operations, divided by the program's commands: its phases and its pauses.
//!
//! Records are taken in the order of their ends. So an operation that another thread has under way at a command counts
//! wholly for what follows the command.

use super::ledger::Memory;
use super::trace::Trace;
use crate::record::Control;
use crate::summary::{Phase, Totals};
use crate::text;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The phases with further names share the row [`OTHERS`].
const MOST_NAMES: usize = 256;
const OTHERS: &str = "(other phases)";
/// The name of a pause's slice in the trace.
const PAUSED: &str = "(paused)";

/// The figures of one name.
#[derive(Default)]
struct Sums {
    name: Option<String>,
    nanoseconds: u64,
    peak_bytes: u64,
    /// By the index of the tally's row.
    rows: FxHashMap<usize, Totals>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Paused,
    Ended,
}

pub struct Phases {
    /// The first is for the time outside the named phases.
    sums: Vec<Sums>,
    indices: FxHashMap<String, usize>,
    current: usize,
    state: State,
    /// The moment of the last command, or else the program's start. The time before it has been added up.
    since: u64,
    /// The moment up to which a summary reaches.
    pub end: u64,
    paused_nanoseconds: u64,
    /// Whether no command and no operation has come yet.
    is_untouched: bool,
    /// The live bytes, by device.
    live: BTreeMap<(i32, Memory), u64>,
}

impl Phases {
    /// `start` holds until the program has sent its own.
    pub fn new(start: u64) -> Self {
        Self {
            sums: vec![Sums::default()],
            indices: FxHashMap::default(),
            current: 0,
            state: State::Running,
            since: start,
            end: start,
            paused_nanoseconds: 0,
            is_untouched: true,
            live: BTreeMap::new(),
        }
    }

    pub fn begin_at(&mut self, start: u64) {
        self.since = start;
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.state != State::Running
    }

    /// Takes what the tally adds to one of its rows.
    #[inline]
    pub fn add(&mut self, row: usize, totals: Totals) {
        self.is_untouched = false;
        *self.sums[self.current].rows.entry(row).or_default() += totals;
    }

    /// Takes a device's live bytes after an allocation or a free, also during a pause.
    #[inline]
    pub fn note_live(&mut self, device: i32, memory: Memory, bytes: u64) {
        self.live.insert((device, memory), bytes);
        if memory == Memory::Device {
            self.raise_peak(bytes);
        }
    }

    fn raise_peak(&mut self, bytes: u64) {
        if !self.is_paused() {
            let peak = &mut self.sums[self.current].peak_bytes;
            *peak = bytes.max(*peak);
        }
    }

    /// Takes a command that the program gave at `moment`.
    pub fn obey(&mut self, command: Control, moment: u64, trace: Option<&mut Trace>) {
        // Two threads' commands may arrive in another order than that of their moments.
        let moment = moment.max(self.since);
        let elapsed = moment - std::mem::replace(&mut self.since, moment);
        let is_first_pause = std::mem::take(&mut self.is_untouched) && command == Control::Pause;
        if self.is_paused() || is_first_pause {
            self.paused_nanoseconds += elapsed;
        } else {
            self.sums[self.current].nanoseconds += elapsed;
        }
        let was_paused = self.is_paused();
        match command {
            _ if self.state == State::Ended => {}
            Control::Start => self.state = State::Running,
            Control::Pause => self.state = State::Paused,
            Control::End => self.state = State::Ended,
            Control::Phase(name) => self.current = name.map_or(0, |name| self.index_of(name)),
        }
        let on_devices = self.live.iter().filter(|((_, memory), _)| *memory == Memory::Device);
        self.raise_peak(on_devices.map(|(_, &bytes)| bytes).max().unwrap_or(0));

        let Some(trace) = trace else { return };
        if !(was_paused && self.is_paused()) {
            trace.phase(if self.is_paused() { Some(PAUSED) } else { self.sums[self.current].name.as_deref() }, moment);
        }
        if was_paused && !self.is_paused() {
            // The counters have stood still.
            self.live.iter().for_each(|(&(device, memory), &bytes)| trace.counter(device, memory, moment, bytes));
        }
    }

    /// Ends the trace's last phase or pause.
    pub fn finish(&self, trace: &mut Trace) {
        trace.phase(None, self.end.max(self.since));
    }

    fn index_of(&mut self, name: String) -> usize {
        let has_room = self.indices.len() < MOST_NAMES;
        let name = if has_room || self.indices.contains_key(&name) { name } else { OTHERS.into() };
        *self.indices.entry(name).or_insert_with_key(|name| {
            self.sums.push(Sums { name: Some(name.clone()), ..Sums::default() });
            self.sums.len() - 1
        })
    }

    /// The time from the last command to the end: what counts, and what is paused.
    fn last_stretch(&self) -> (u64, u64) {
        let nanoseconds = self.end.saturating_sub(self.since);
        if self.is_paused() { (0, nanoseconds) } else { (nanoseconds, 0) }
    }

    /// The time from the start to the end, without the pauses.
    pub fn run_nanoseconds(&self) -> u64 {
        self.sums.iter().map(|sums| sums.nanoseconds).sum::<u64>() + self.last_stretch().0
    }

    /// Says how much was paused, if anything was. A rank's note is rounded, so that a job's report has only a few.
    pub fn note(&self, is_rank: bool) -> Option<String> {
        let paused = Some(self.paused_nanoseconds + self.last_stretch().1).filter(|&paused| paused > 0)?;
        let whole = paused + self.run_nanoseconds();
        let share = match (paused as f64 / whole as f64 * 4.0) as u32 {
            _ if !is_rank => format!("{} of {}", text::time(paused), text::time(whole)),
            quarters => format!("{} to {}% of a rank's run", 25 * quarters.min(3), 25 * quarters.min(3) + 25),
        };
        Some(format!("What the program did while it had paused the profile: {share}. Peaks and leaks include it."))
    }

    /// Empty unless the program has named a phase. `operation` names a row of the tally, if the summary shows it.
    pub fn summary(&self, operation: impl Fn(usize) -> Option<String>) -> Vec<Phase> {
        if self.indices.is_empty() {
            return Vec::new();
        }
        let mut names = FxHashMap::default();
        let phases = self.sums.iter().enumerate().map(|(index, sums)| {
            let mut operations = BTreeMap::<_, Totals>::new();
            for (&row, &totals) in &sums.rows {
                if let Some(name) = names.entry(row).or_insert_with(|| operation(row)) {
                    *operations.entry(name.clone()).or_default() += totals;
                }
            }
            let nanoseconds = sums.nanoseconds + if index == self.current { self.last_stretch().0 } else { 0 };
            Phase { name: sums.name.clone(), nanoseconds, peak_bytes: sums.peak_bytes, operations }
        });
        // A phase may lie wholly inside a pause.
        phases.filter(|phase| phase.nanoseconds > 0 || !phase.operations.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str) -> Control {
        Control::Phase(Some(name.into()))
    }

    /// A run from 100 to 1000.
    fn after(commands: impl IntoIterator<Item = (u64, Control)>) -> Phases {
        let mut phases = Phases::new(100);
        commands.into_iter().for_each(|(moment, command)| phases.obey(command, moment, None));
        phases.end = 1000;
        phases
    }

    fn times(phases: &Phases) -> String {
        let row = |phase: Phase| format!("{}={}", phase.name.unwrap_or_default(), phase.nanoseconds);
        Vec::from_iter(phases.summary(|_| None).into_iter().map(row)).join(" ")
    }

    #[test]
    fn a_name_adds_up_without_its_pauses() {
        let commands = [named("a"), named("b"), Control::Pause, named("a"), Control::Start, Control::Phase(None)];
        let phases = after([110, 130, 170, 250, 410, 730].into_iter().zip(commands));
        assert_eq!((&*times(&phases), phases.run_nanoseconds()), ("=280 a=340 b=40", 660));
        assert!(phases.note(false).unwrap().contains("240.00ns of 900.00ns"));
        assert!(phases.note(true).unwrap().contains("25 to 50% of a rank's run"));
    }

    #[test]
    fn only_a_pause_before_all_else_reaches_back_to_the_start() {
        let pause = || [(300, Control::Pause), (400, Control::Start)];
        assert_eq!(after(pause()).run_nanoseconds(), 600);
        assert_eq!(after([(200, Control::Start)].into_iter().chain(pause())).run_nanoseconds(), 800);
        let mut phases = after([]);
        assert_eq!((phases.run_nanoseconds(), phases.note(false), &*times(&phases)), (900, None, ""));
        phases.add(0, Totals::default());
        pause().into_iter().for_each(|(moment, command)| phases.obey(command, moment, None));
        assert_eq!(phases.run_nanoseconds(), 800);
    }

    #[test]
    fn nothing_undoes_the_end_and_time_never_runs_back() {
        let phases = after([(300, named("a")), (200, named("b")), (500, Control::End), (600, Control::Start)]);
        assert_eq!((&*times(&phases), phases.run_nanoseconds()), ("=200 b=200", 400));
    }
}
