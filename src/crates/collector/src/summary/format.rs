//! A process's summary as it is stored, and the sum of several.
//!
//! No type here has a flattened or untyped field, which would make reading keep a tree of the whole file.

use super::arrays::{Array, Change};
use super::check::Check;
use super::memory::{FailedAllocation, Holding, Timeline};
use super::site::Site;
use super::totals::{DeviceNumber, Totals, add, joined};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub const FORMAT: &str = "ompmem-summary";
/// Raised when an older reader would misread a file. Added fields do not raise it.
pub const VERSION: u64 = 1;
/// The note in a file that was written while its process ran.
pub const UNFINISHED_NOTE: &str =
    "The end of the run: the process was killed, or still runs. What it had allocated counts as never freed.";

/// The note for one rank's edits.
pub const OTHER_RANKS_NOTE: &str =
    "How other ranks use the arrays. `ompmem report` of all ranks' files gives only the edits that suit them all.";

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub format: String,
    pub version: u64,
    pub process: Process,
    /// From the first call to the end.
    pub elapsed_nanoseconds: Option<u64>,
    /// The time that the figures cover: from the program's start to its end, without pauses and `--advice`'s own work.
    /// For several processes it is the sum.
    pub run_nanoseconds: Option<u64>,
    /// The most that better mapping could save of that, with no call counted twice. Files of releases that had no
    /// `arrays` and `changes` lack it.
    pub saving_nanoseconds: Option<u64>,
    /// Whether `--advice` has looked at the data.
    #[serde(default)]
    pub is_data_examined: bool,
    /// What the figures lack, a sentence each.
    #[serde(default = "without_directives")]
    pub notes: Vec<String>,
    pub calls: Vec<Calls>,
    pub devices: Vec<DeviceUse>,
    pub leaks: Vec<Leak>,
    #[serde(default)]
    pub refusals: Vec<Refusal>,
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub arrays: Vec<Array>,
    #[serde(default)]
    pub changes: Vec<Change>,
    #[serde(default)]
    pub failed_allocations: Vec<FailedAllocation>,
    /// In the order in which they first began. It is empty if the program names none.
    #[serde(default)]
    pub phases: Vec<Phase>,
    /// If the checker was on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
}

/// The notes for a file of the first release, which has none.
fn without_directives() -> Vec<String> {
    vec!["The release that wrote the file did not see directives and refused calls.".into()]
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pub rank: Option<u32>,
    pub ranks: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub program: String,
    /// Distinguishes it from other processes with its number. It stays the same through `exec`.
    pub id: Option<String>,
    /// The same in all ranks of one launch, if the launcher names that.
    pub job: Option<String>,
    /// Of its first call, since 1970.
    pub start_nanoseconds: Option<u64>,
}

/// This machine's name, as [`Process::host`] has it.
pub fn this_host() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Calls {
    pub operation: String,
    /// For a copy.
    pub source_device: Option<DeviceNumber>,
    pub device: DeviceNumber,
    pub site: Site,
    pub variable: Option<String>,
    pub calls: u64,
    pub failed: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
}

/// The parts of a run that the program has given one name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Phase {
    /// `None` for the time outside the named phases.
    pub name: Option<String>,
    pub nanoseconds: u64,
    pub peak_bytes: u64,
    /// By the `operation` of [`Calls`].
    pub operations: BTreeMap<String, Totals>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DeviceUse {
    pub device: DeviceNumber,
    pub name: String,
    pub peak_bytes: u64,
    #[serde(default)]
    pub pinned_peak_bytes: u64,
    #[serde(default)]
    pub runtime_peak_bytes: u64,
    /// What makes up `peak_bytes`, the largest first.
    #[serde(default)]
    pub at_peak: Vec<Holding>,
    pub timeline: Option<Timeline>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Leak {
    pub device: DeviceNumber,
    #[serde(default)]
    pub pinned: bool,
    pub site: Site,
    pub variable: Option<String>,
    pub allocations: u64,
    pub bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Refusal {
    pub routine: String,
    pub site: Site,
    pub calls: u64,
    /// That of the first call.
    pub message: String,
}

/// Work that a change to the program would save.
#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    /// One of [`finding`].
    pub kind: String,
    pub device: DeviceNumber,
    pub site: Site,
    pub variable: Option<String>,
    /// All such calls at the site.
    pub calls: u64,
    /// Those that need not be, with their bytes and time.
    pub needless_calls: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
    /// Whether the site is a directive or a routine of OpenACC's, so that the remedy is in its words.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub openacc: bool,
}

/// The kinds of findings.
pub mod finding {
    pub const MAPPED_AGAIN: &str = "mapped_again";
    pub const ALLOCATED_AGAIN: &str = "allocated_again";
    pub const SMALL_TRANSFERS: &str = "small_transfers";
    pub const DUPLICATE_UPLOAD: &str = "duplicate_upload";
    pub const DUPLICATE_DOWNLOAD: &str = "duplicate_download";
    pub const ROUND_TRIP: &str = "round_trip";
    pub const UNUSED_ALLOCATION: &str = "unused_allocation";
    pub const UNUSED_UPLOAD: &str = "unused_upload";
    pub const UNUSED_DOWNLOAD: &str = "unused_download";
}

impl Calls {
    pub fn totals(&self) -> Totals {
        Totals { calls: self.calls, failed: self.failed, bytes: self.bytes, nanoseconds: self.nanoseconds }
    }
}

impl Finding {
    /// The figures of its needless calls.
    pub fn needless(&self) -> Totals {
        Totals { calls: self.needless_calls, failed: 0, bytes: self.bytes, nanoseconds: self.nanoseconds }
    }
}

impl Phase {
    /// One for each name, in the order of their first appearance.
    fn merged<'a>(phases: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let (mut sums, mut indices) = (Vec::new(), BTreeMap::new());
        for phase in phases {
            let index = *indices.entry(&phase.name).or_insert_with(|| {
                sums.push(Self {
                    name: phase.name.clone(),
                    nanoseconds: 0,
                    peak_bytes: 0,
                    operations: BTreeMap::new(),
                });
                sums.len() - 1
            });
            let sum = &mut sums[index];
            add([&mut sum.nanoseconds], [phase.nanoseconds]);
            sum.peak_bytes = sum.peak_bytes.max(phase.peak_bytes);
            phase.operations.iter().for_each(|(name, &it)| *sum.operations.entry(name.clone()).or_default() += it);
        }
        sums
    }
}

impl Summary {
    /// Adds up what they count, the largest first, and takes the highest peaks and the longest time. The process is
    /// that of the first.
    pub fn merged(parts: &[Self]) -> Self {
        let mut calls = joined(
            parts.iter().flat_map(|part| &part.calls),
            |it| (&it.operation, it.source_device, it.device, &it.site, &it.variable),
            |sum, it| {
                let sums = [&mut sum.calls, &mut sum.failed, &mut sum.bytes, &mut sum.nanoseconds];
                add(sums, [it.calls, it.failed, it.bytes, it.nanoseconds]);
            },
        );
        let devices = joined(
            parts.iter().flat_map(|part| &part.devices),
            |it| (it.device, &it.name),
            |most, it| {
                if it.peak_bytes > most.peak_bytes {
                    (most.at_peak, most.timeline) = (it.at_peak.clone(), it.timeline.clone());
                }
                most.peak_bytes = most.peak_bytes.max(it.peak_bytes);
                most.pinned_peak_bytes = most.pinned_peak_bytes.max(it.pinned_peak_bytes);
                most.runtime_peak_bytes = most.runtime_peak_bytes.max(it.runtime_peak_bytes);
            },
        );
        let mut leaks = joined(
            parts.iter().flat_map(|part| &part.leaks),
            |it| (it.device, it.pinned, &it.site, &it.variable),
            |sum, it| add([&mut sum.allocations, &mut sum.bytes], [it.allocations, it.bytes]),
        );
        let mut refusals = joined(
            parts.iter().flat_map(|part| &part.refusals),
            |it| (&it.routine, &it.site),
            |sum, it| add([&mut sum.calls], [it.calls]),
        );
        let mut findings = joined(
            parts.iter().flat_map(|part| &part.findings),
            |it| (&it.kind, it.device, &it.site, &it.variable),
            |sum, it| {
                let sums = [&mut sum.calls, &mut sum.needless_calls, &mut sum.bytes, &mut sum.nanoseconds];
                add(sums, [it.calls, it.needless_calls, it.bytes, it.nanoseconds]);
            },
        );
        let failed_allocations = joined(
            parts.iter().flat_map(|part| &part.failed_allocations),
            |it| (&it.site, &it.variable, it.device),
            |sum, it| add([&mut sum.calls], [it.calls]),
        );
        let sum = |figure: fn(&Self) -> Option<u64>| {
            parts.iter().try_fold(0u64, |sum, part| Some(sum.saturating_add(figure(part)?)))
        };
        calls.sort_by_key(|calls| Reverse(calls.nanoseconds));
        leaks.sort_by_key(|leak| Reverse(leak.bytes));
        refusals.sort_by_key(|refusal| Reverse(refusal.calls));
        findings.sort_by_key(|finding| Reverse(finding.nanoseconds));
        let arrays = parts.iter().enumerate().flat_map(|(index, part)| part.arrays.iter().map(move |it| (index, it)));
        let mut changes = Change::merged(parts.iter().flat_map(|part| &part.changes), arrays);
        // One process may have a change for several devices.
        changes.iter_mut().for_each(|change| change.processes = change.processes.min(parts.len() as u64));
        let has_all_ranks = parts.len() > 1 && parts.iter().all(|it| it.process.ranks <= Some(parts.len() as u32));
        let mut seen = BTreeSet::from_iter(has_all_ranks.then_some(OTHER_RANKS_NOTE));
        Self {
            format: FORMAT.into(),
            version: VERSION,
            process: parts.first().map(|part| part.process.clone()).unwrap_or_default(),
            elapsed_nanoseconds: parts.iter().filter_map(|part| part.elapsed_nanoseconds).max(),
            run_nanoseconds: sum(|part| part.run_nanoseconds.or(part.elapsed_nanoseconds)),
            saving_nanoseconds: sum(|part| part.saving_nanoseconds),
            is_data_examined: parts.iter().all(|part| part.is_data_examined),
            notes: parts.iter().flat_map(|part| &part.notes).filter(|note| seen.insert(note)).cloned().collect(),
            calls,
            devices,
            leaks,
            refusals,
            findings,
            arrays: Array::merged(parts.iter().flat_map(|part| &part.arrays)),
            changes,
            failed_allocations,
            phases: Phase::merged(parts.iter().flat_map(|part| &part.phases)),
            check: Self::check_of(parts),
        }
    }

    /// The checker's findings in all of them, if it was on in any.
    pub fn check_of(parts: &[Self]) -> Option<Check> {
        let mut checks = parts.iter().filter_map(|part| part.check.as_ref()).peekable();
        checks.peek().is_some().then(|| Check::merged(checks))
    }

    pub fn by_operation(&self) -> BTreeMap<&str, Totals> {
        let mut operations = BTreeMap::<_, Totals>::new();
        for calls in &self.calls {
            *operations.entry(calls.operation.as_str()).or_default() += calls.totals();
        }
        operations
    }
}
