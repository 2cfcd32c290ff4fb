//! A budget for CI: how much the bytes moved and the peak memory may grow from one run to the next.

use super::job;
use collector::summary::{Summary, UNFINISHED_NOTE, sum};
use collector::text::{Page, counted, size};
use std::collections::BTreeSet;
use std::process::ExitCode;

/// The status if a figure has grown by more than its budget. A file that cannot be read gives 1, and a bad option 2.
const EXCEEDED: u8 = 3;
/// The status if the files do not hold the whole of both runs.
const UNDECIDED: u8 = 4;

#[derive(clap::Args)]
pub struct Budgets {
    /// Exit with status 3 if the bytes moved have grown by more than this, such as 5% or 64MiB
    #[arg(long, requires = "before", value_name = "GROWTH", value_parser = Growth::parse, allow_hyphen_values = true)]
    max_bytes_growth: Option<Growth>,
    /// Exit with status 3 if the highest peak of device memory has grown by more than this
    #[arg(long, requires = "before", value_name = "GROWTH", value_parser = Growth::parse, allow_hyphen_values = true)]
    max_peak_growth: Option<Growth>,
}

#[derive(Clone, Copy)]
enum Growth {
    Percent(f64),
    Bytes(u64),
}

impl Growth {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim().trim_start_matches('+');
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let growth =
            number.parse::<f64>().ok().filter(|number| number.is_finite()).and_then(|number| match unit.trim() {
                "%" => Some(Self::Percent(number)),
                // `0.05` is more likely meant as a share than as bytes.
                "" if number.fract() != 0.0 => None,
                _ => Some(Self::Bytes((number * ompmem::parse_size(&format!("1 {unit}")).ok()? as f64) as u64)),
            });
        growth.ok_or("expected a percentage such as 5%, or a size such as 0, 512K or 1.5GiB")
    }

    /// In bytes.
    fn allowed(self, before: u64) -> u64 {
        match self {
            Self::Percent(percent) => (before as f64 * percent / 100.0) as u64,
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl Budgets {
    /// Says of each budget whether it holds, and returns the command's status.
    pub fn judge(&self, page: &mut Page, runs: [&[Summary]; 2]) -> ExitCode {
        let moved: fn(&[Summary]) -> u64 = |run| sum(run.iter().map(job::moved));
        let peak: fn(&[Summary]) -> u64 = |run| run.iter().map(job::peak).max().unwrap_or(0);
        let budgets = [("bytes moved", self.max_bytes_growth, moved), ("peak memory", self.max_peak_growth, peak)];
        if budgets.iter().all(|(_, growth, _)| growth.is_none()) {
            return ExitCode::SUCCESS;
        }
        let gaps = gaps(runs);
        let mut status = if gaps.is_empty() { 0 } else { UNDECIDED };
        let mut rows = Vec::new();
        for (name, growth, figure) in budgets {
            let Some(growth) = growth else { continue };
            let [before, after] = runs.map(figure);
            let allowed = growth.allowed(before);
            let verdict = match after.saturating_sub(before).saturating_sub(allowed) {
                _ if !gaps.is_empty() => "undecided".into(),
                0 => "holds".into(),
                excess => {
                    status = EXCEEDED;
                    format!("exceeded by {}", size(excess))
                }
            };
            let grown = format!("{}{}", if after < before { "-" } else { "" }, size(after.abs_diff(before)));
            rows.push([name.into(), size(before), size(after), grown, size(allowed), verdict]);
        }
        page.table("Budget", ["figure", ">before", ">after", ">growth", ">allowed", "verdict"], rows.into_iter());
        page.list("The budget is undecided", &gaps);
        ExitCode::from(status)
    }
}

/// Why the figures of the two runs cannot be compared, a sentence each.
fn gaps(runs: [&[Summary]; 2]) -> Vec<String> {
    let mut gaps = Vec::new();
    for (name, run) in ["Before", "After"].into_iter().zip(runs) {
        let unfinished = run.iter().find(|it| it.notes.iter().any(|note| note == UNFINISHED_NOTE));
        let unfinished = unfinished.map(|it| format!("The file of {} is unfinished.", it.process));
        gaps.extend(job::missing_ranks(run).into_iter().chain(unfinished).map(|gap| format!("{name}: {gap}")));
    }
    // A program that crashes half way moves fewer bytes. One that always ends by `_exit` has the note in both runs.
    let [before, after] = runs.map(|run| BTreeSet::from_iter(run.iter().flat_map(|it| &it.notes)));
    let new_notes = after.difference(&before).filter(|&&note| note != UNFINISHED_NOTE);
    gaps.extend(new_notes.map(|note| format!("Only the summary after lacks this. {note}")));
    // Some launchers do not say how many ranks a job has.
    let [before, after] = runs.map(|run| BTreeSet::from_iter(run.iter().map(|it| it.process.rank.unwrap_or(0))));
    if let Some(rank) = before.symmetric_difference(&after).next() {
        gaps.push(format!("Only one of the runs has a file for rank {rank}."));
    }
    // What could not be allocated is in neither figure.
    let [before, after] = runs.map(|run| {
        let allocations = run.iter().flat_map(|it| &it.calls).filter(|it| ["map", "alloc"].contains(&&*it.operation));
        sum(allocations.map(|it| it.failed))
    });
    if after > before {
        gaps.push(format!("After: {} failed, and before {before}.", counted(after, "allocation")));
    }
    gaps
}
