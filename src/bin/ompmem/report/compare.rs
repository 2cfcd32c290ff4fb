//! The report on two runs, before and after a change.

use super::job;
use collector::summary::{Array, Calls, Finding, Length, Site, Summary, Totals, bytes_of, operation_order, weight};
use collector::text::{Page, bare, size, time};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

/// The sites that are shown, of those that have changed.
const SITES: usize = 20;

/// A name, how to take it from a summary, and how to show it.
type Figure = (&'static str, fn(&Summary) -> Option<u64>, fn(u64) -> String);

pub fn describe(page: &mut Page, runs: [&[Summary]; 2], length: Length) {
    let [before, after] = runs.map(job::name);
    page.paragraph("", &format!("ompmem comparison of {before}, before, and {after}, after"));
    let sums = runs.map(Summary::merged);
    let figures: [Figure; _] = [
        ("elapsed time", |it| it.elapsed_nanoseconds, time),
        ("time in operations", |it| Some(job::total(it).nanoseconds), time),
        ("time in regions", |it| Some(it.split().regions), time),
        ("time in transfers", |it| Some(it.split().transfers), time),
        ("time in allocation", |it| Some(it.split().allocation), time),
        ("time on the host", |it| it.run_nanoseconds.map(|_| it.split().host), time),
        ("most that mapping could save", |it| it.saving_nanoseconds, time),
        ("bytes moved", |it| Some(job::moved(it)), size),
        ("peak memory", |it| Some(job::peak(it)), size),
        ("peak pinned memory", |it| Some(it.devices.iter().map(|it| it.pinned_peak_bytes).max().unwrap_or(0)), size),
        ("never freed", |it| Some(job::leaked(it)), size),
        ("refused calls", |it| Some(job::refused(it)), |calls| calls.to_string()),
    ];
    let rows = figures.iter().filter_map(|(name, figure, show)| {
        let [before, after] = [figure(&sums[0])?, figure(&sums[1])?];
        Some([name.to_string(), show(before), show(after), change(before, after)])
    });
    page.table("In all", ["figure", ">before", ">after", ">change"], rows);

    let mut operations = paired_operations(&sums);
    operations.sort_by_key(|(_, calls)| operation_order(&calls.operation));
    let rows = operations.iter().map(|&([before, after], calls)| {
        let bytes = format!("{} -> {}", bytes_of(&calls.operation, before), bytes_of(&calls.operation, after));
        let [count, time, change] = cells(before, after);
        [calls.operation.clone(), count, bytes, time, change]
    });
    page.table("By operation", ["operation", ">calls", ">bytes", ">time", ">change"], rows);

    let sites = paired_sites(&sums, length.rows().unwrap_or(SITES));
    let rows = sites.iter().map(|&([before, after], calls)| {
        let [count, time, change] = cells(before, after);
        calls.site.row(&calls.variable, [calls.operation.clone(), count, time, change, String::new()])
    });
    page.table("The largest changes by call site", ["operation", ">calls", ">time", ">change", "site"], rows);

    let findings = paired_findings(&sums, length.rows().unwrap_or(usize::MAX));
    let rows = findings.iter().map(|&([before, after], finding)| {
        let [count, _, change] = cells(before, after);
        finding.site.row(&finding.variable, [finding.title().into(), count, change, String::new()])
    });
    page.table("Findings", ["finding", ">needless calls", ">time", "site"], rows);
    for ((name, run), sum) in ["before", "after"].into_iter().zip(runs).zip(&sums) {
        let notes = Vec::from_iter(job::missing_ranks(run).into_iter().chain(sum.notes.iter().cloned()));
        page.list(&format!("Not in the summary {name}"), &notes);
    }
}

/// An item with its totals before and after.
pub type Pair<'a, T> = ([Totals; 2], &'a T);

pub fn paired_operations(sums: &[Summary; 2]) -> Vec<Pair<'_, Calls>> {
    paired(sums, usize::MAX, |it| it.calls.iter().map(|it| (&it.operation, &it.site, it.totals(), it)))
}

pub fn paired_sites(sums: &[Summary; 2], count: usize) -> Vec<Pair<'_, Calls>> {
    paired(sums, count, |it| {
        it.calls.iter().map(|it| {
            let key = (&it.operation, it.source_device, it.device, &it.variable, place(&it.site));
            (key, &it.site, it.totals(), it)
        })
    })
}

pub fn paired_findings(sums: &[Summary; 2], count: usize) -> Vec<Pair<'_, Finding>> {
    paired(sums, count, |it| {
        it.findings.iter().map(|it| ((&it.kind, &it.variable, place(&it.site)), &it.site, it.needless(), it))
    })
}

/// An array's first site moves when a data region is added, so one with a name is matched by that alone.
pub fn paired_arrays(sums: &[Summary; 2]) -> Vec<Pair<'_, Array>> {
    paired(sums, usize::MAX, |it| {
        it.arrays.iter().map(|it| {
            let key = (&it.variable, it.variable.is_none().then(|| place(&it.site)));
            (key, &it.site, it.total(), it)
        })
    })
}

/// What stays of a site when lines are added above it, or the program is built in another folder.
fn place(site: &Site) -> (Option<String>, Option<&std::ffi::OsStr>) {
    let file = site.file.as_ref().or(site.object.as_ref());
    (site.function.as_deref().map(bare), file.and_then(|it| Path::new(it).file_name()))
}

/// For the `count` keys that have changed most, the totals in both runs and an item of the last run that has one.
///
/// The largest change in calls and bytes comes first. Time only chooses among equals, and never decides the order.
fn paired<'a, K: Ord, T, I: Iterator<Item = (K, &'a Site, Totals, &'a T)>>(
    sums: &'a [Summary; 2],
    count: usize,
    items: impl Fn(&'a Summary) -> I,
) -> Vec<Pair<'a, T>> {
    let mut pairs = BTreeMap::new();
    for run in [1, 0] {
        // Stored lists are ordered by time, which must not choose the item.
        let mut items = Vec::from_iter(items(&sums[run]));
        items.sort_by_key(|&(_, site, ..)| site);
        for (key, _, totals, item) in items {
            pairs.entry(key).or_insert(([Totals::default(); 2], item)).0[run] += totals;
        }
    }
    let mut pairs = Vec::from_iter(pairs.into_values().enumerate());
    let moved =
        |[before, after]: [Totals; 2]| weight(before.calls.abs_diff(after.calls), before.bytes.abs_diff(after.bytes));
    pairs.sort_by_key(|&(_, (pair, _))| Reverse((moved(pair), pair[0].nanoseconds.abs_diff(pair[1].nanoseconds))));
    pairs.truncate(count);
    pairs.sort_by_key(|&(index, (pair, _))| (Reverse(moved(pair)), index));
    pairs.into_iter().map(|(_, pair)| pair).collect()
}

/// The calls, the time, and its change.
fn cells(before: Totals, after: Totals) -> [String; 3] {
    let calls = format!("{} -> {}", before.calls, after.calls);
    [calls, format!("{} -> {}", time(before.nanoseconds), time(after.nanoseconds)), change_of_time(before, after)]
}

pub fn change_of_time(before: Totals, after: Totals) -> String {
    match (before.calls, after.calls) {
        (0, 1..) => "new".into(),
        (1.., 0) => "gone".into(),
        _ => change(before.nanoseconds, after.nanoseconds),
    }
}

pub fn change(before: u64, after: u64) -> String {
    match before {
        _ if before == after => "0%".into(),
        0 => "new".into(),
        _ => format!("{:+.0}%", 100.0 * (after as f64 / before as f64 - 1.0)),
    }
}
