//! The report on one run: the sum of its processes, and how they differ.

use collector::summary::{Process, Summary, Totals, moves_bytes};
use collector::text::{Page, size, time};
use std::collections::{BTreeMap, BTreeSet};

pub fn describe(page: &mut Page, summaries: &[Summary]) {
    describe_profile(page, summaries);
    if let Some(check) = Summary::check_of(summaries) {
        page.line("");
        check.findings.iter().for_each(|finding| finding.print_stored(page));
        check.print_verdict(page, &name(summaries));
    }
}

fn describe_profile(page: &mut Page, summaries: &[Summary]) {
    page.paragraph("", &format!("ompmem summary of {}", name(summaries)));
    if let [summary @ Summary { process: Process { rank: None, .. }, .. }] = summaries {
        return summary.print(page);
    }
    if let Some(sentence) = missing_ranks(summaries) {
        page.paragraph("", &sentence);
    }
    Summary::merged(summaries).print(page);
    let rows = summaries.iter().map(row);
    page.table("By process", ["process", ">calls", ">moved", ">time", ">peak", ">never freed"], rows);
    imbalance(page, summaries);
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

pub fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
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

fn imbalance(page: &mut Page, summaries: &[Summary]) {
    // The times of the processes that have the operation. The sum of all comes last.
    let mut operations = BTreeMap::<_, Vec<_>>::new();
    for summary in summaries {
        let each = summary.by_operation().into_iter().map(|(name, totals)| ((false, name), totals));
        for (key, totals) in each.chain([((true, "all"), total(summary))]) {
            operations.entry(key).or_default().push((totals.nanoseconds, &summary.process));
        }
    }
    let rows = operations.iter().filter_map(|(&(_, operation), times)| {
        let &(most, slowest) = times.iter().max().filter(|most| most.0 > 0)?;
        let least = if times.len() < summaries.len() { 0 } else { times.iter().min()?.0 };
        let mean = times.iter().map(|&(time, _)| time as f64).sum::<f64>() / summaries.len() as f64;
        let slowest = slowest.rank.map_or(format!("process {}", slowest.pid), |rank| format!("rank {rank}"));
        let ratio = format!("{:.2}", most as f64 / mean);
        Some([operation.into(), time(least), time(mean as u64), time(most), ratio, slowest])
    });
    page.table("Imbalance of time", ["operation", ">least", ">mean", ">most", ">most/mean", "slowest"], rows);
}
