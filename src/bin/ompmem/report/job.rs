//! The report on one run: the sum of its processes, and how they differ.

use collector::summary::{Job, Length, Process, Split, Summary, Totals, moves_bytes, operation_order, sum};
use collector::text::{Page, size, time};
use std::collections::{BTreeMap, BTreeSet};

pub fn describe(page: &mut Page, summaries: &[Summary], length: Length) {
    describe_profile(page, summaries, length);
    if let Some(check) = Summary::check_of(summaries) {
        page.line("");
        check.findings.iter().for_each(|finding| finding.print_stored(page));
        check.print_verdict(page, &name(summaries));
    }
}

fn describe_profile(page: &mut Page, summaries: &[Summary], length: Length) {
    // A screen is made of what the files of earlier releases lack.
    let is_earlier = summaries.iter().any(|summary| summary.saving_nanoseconds.is_none());
    let length = if is_earlier && length == Length::Screen { Length::All } else { length };
    page.paragraph_within("", &format!("ompmem summary of {}", name(summaries)), 2);
    if let [summary @ Summary { process: Process { rank: None, .. }, .. }] = summaries {
        return summary.print(page, length, None);
    }
    if let Some(sentence) = missing_ranks(summaries) {
        page.paragraph("", &sentence);
    }
    let are_ranks = summaries.iter().map(|it| it.process.rank).is_sorted_by(|a, b| a.is_some() && a < b);
    let noun = if are_ranks { "ranks" } else { "processes" };
    let job = (summaries.len() > 1).then(|| Job { processes: summaries.len(), noun, imbalance: in_brief(summaries) });
    Summary::merged(summaries).print(page, length, job.as_ref());
    let Some(rows) = length.rows() else { return };
    let title = if rows < summaries.len() { format!("By process, the first {rows}") } else { "By process".into() };
    let headings = ["process", ">calls", ">moved", ">time", ">peak", ">never freed"];
    page.table(&title, headings, summaries.iter().take(rows).map(row));
    imbalance(page, summaries, rows);
}

pub fn name(summaries: &[Summary]) -> String {
    match summaries {
        [Summary { process: process @ Process { rank: None, .. }, .. }] => process.to_string(),
        [_] => "1 process".into(),
        _ => format!("{} processes", summaries.len()),
    }
}

pub fn missing_ranks(summaries: &[Summary]) -> Option<String> {
    let present: BTreeSet<_> = summaries.iter().filter_map(|summary| summary.process.rank).collect();
    let ranks = summaries.iter().filter_map(|summary| summary.process.ranks).max()?;
    let first = (0..ranks).find(|rank| !present.contains(rank))?;
    let missing = ranks as usize - present.range(..ranks).count();
    Some(format!("No file is given for {missing} of the job's {ranks} ranks; the first is rank {first}."))
}

pub fn refused(summary: &Summary) -> u64 {
    sum(summary.refusals.iter().map(|refusal| refusal.calls))
}

/// Its rank, or else its number.
pub fn label(process: &Process) -> String {
    process.rank.map_or(format!("process {}", process.pid), |rank| format!("rank {rank}"))
}

pub fn moved(summary: &Summary) -> u64 {
    sum(summary.calls.iter().filter(|calls| moves_bytes(&calls.operation)).map(|calls| calls.bytes))
}

pub fn peak(summary: &Summary) -> u64 {
    summary.devices.iter().map(|device| device.peak_bytes).max().unwrap_or(0)
}

pub fn leaked(summary: &Summary) -> u64 {
    sum(summary.leaks.iter().map(|leak| leak.bytes))
}

pub fn total(summary: &Summary) -> Totals {
    let mut total = Totals::default();
    summary.calls.iter().for_each(|calls| total += calls.totals());
    total
}

fn row(summary: &Summary) -> [String; 6] {
    let (all, [moved, peak, leaked]) = (total(summary), [moved, peak, leaked].map(|bytes| size(bytes(summary))));
    [summary.process.to_string(), all.calls.to_string(), moved, time(all.nanoseconds), peak, leaked]
}

/// How one figure differs between the processes.
struct Spread {
    least: u64,
    mean: f64,
    most: u64,
    /// The process that has the most.
    leader: String,
}

impl Spread {
    /// Those of the `processes` that have no figure count as 0. There is none if all are 0.
    fn of(figures: &[(u64, &Process)], processes: usize) -> Option<Self> {
        let &(most, leader) = figures.iter().max().filter(|most| most.0 > 0)?;
        Some(Self {
            least: if figures.len() < processes { 0 } else { figures.iter().min()?.0 },
            mean: figures.iter().map(|&(figure, _)| figure as f64).sum::<f64>() / processes as f64,
            most,
            leader: label(leader),
        })
    }

    fn ratio(&self) -> String {
        format!("{:.2}", self.most as f64 / self.mean)
    }
}

/// The imbalance in a sentence.
fn in_brief(summaries: &[Summary]) -> String {
    let figures = Vec::from_iter(summaries.iter().map(|summary| {
        let Split { regions, transfers, allocation, .. } = summary.split();
        ([regions, transfers, allocation, peak(summary)], &summary.process)
    }));
    let kinds = ["regions", "transfers", "allocation", "peak memory"].into_iter().enumerate();
    let spreads = kinds.filter_map(|(index, kind)| {
        let each = Vec::from_iter(figures.iter().map(|(figures, process)| (figures[index], *process)));
        let spread = Spread::of(&each, summaries.len())?;
        let leader = if spread.least < spread.most { format!(" ({})", spread.leader) } else { String::new() };
        Some(format!("{kind} {}{leader}", spread.ratio()))
    });
    let spreads = Vec::from_iter(spreads).join(", ");
    format!("Imbalance, as most/mean: {}.", if spreads.is_empty() { "none" } else { &spreads })
}

/// So many `operations`, and the sum of all.
fn imbalance(page: &mut Page, summaries: &[Summary], operations: usize) {
    // The times of the processes that have the operation.
    let mut times = BTreeMap::<_, Vec<_>>::new();
    for summary in summaries {
        for (name, totals) in summary.by_operation() {
            times.entry(operation_order(name)).or_default().push((totals.nanoseconds, &summary.process));
        }
    }
    let all = Vec::from_iter(summaries.iter().map(|summary| (total(summary).nanoseconds, &summary.process)));
    let times = times.iter().take(operations).map(|(&(_, name), times)| (name, times)).chain([("all", &all)]);
    let rows = times.filter_map(|(operation, times)| {
        let it = Spread::of(times, summaries.len())?;
        Some([operation.into(), time(it.least), time(it.mean as u64), time(it.most), it.ratio(), it.leader])
    });
    page.table("Imbalance of time", ["operation", ">least", ">mean", ">most", ">most/mean", "slowest"], rows);
}
