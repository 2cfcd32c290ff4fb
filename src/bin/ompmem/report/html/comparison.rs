//! Two runs, before and after a change. Its sites have no source lines, because the source is of one run at most.

use super::document::{Block, Cell, Table, headed};
use super::sources::without_source;
use super::{memory, time};
use crate::outcome::Result;
use crate::report::compare::{Placed, change, paired, place};
use crate::report::job;
use collector::summary::{Array, Site, Summary, Totals, sum};

/// `sums` are those of the runs `before` and after.
pub fn section(sums: &[Summary; 2], before: &[Summary]) -> Result<Vec<Block>> {
    let stacks = [time::stack("before", sums[0].split()), time::stack("after", sums[1].split())];
    let mut blocks =
        vec![Block::Chart(time::kinds().bars("The time by kind, before and after", &stacks)?), totals(sums)];

    let operations = paired(sums, usize::MAX, |it| it.calls.iter().map(|it| (&it.operation, it.totals(), it)));
    let rows = operations.iter().map(|&(pair, it)| row(&it.operation, Cell::none(), pair, Cell::none()));
    let rows =
        rows.map(|[name, _, calls, bytes, before, after, change, _]| [name, calls, bytes, before, after, change]);
    let [_, _, calls, bytes, time_before, time_after, changed, _] = headings("");
    let table =
        Table::block("compared-operations", ["operation", calls, bytes, time_before, time_after, changed], rows);
    blocks.extend(headed("By operation", [table]));

    // An array's first site moves when a data region is added, so one with a name is matched by that alone.
    let arrays = paired(sums, usize::MAX, |it| {
        it.arrays.iter().map(|it| ((&it.variable, it.variable.is_none().then(|| place(&it.site))), it.total(), it))
    });
    let rows = arrays.iter().map(|&(pair, it)| {
        row(it.variable.as_deref().unwrap_or("–"), Cell::optional(&it.role), pair, without_source(&it.site))
    });
    let mut of_arrays = headings("array");
    of_arrays[1] = "role";
    blocks.extend(headed("By array", [Table::block("compared-arrays", of_arrays, rows)]));

    let sites = paired(sums, usize::MAX, |it| {
        let calls = it.calls.iter();
        calls.map(|it| ((&it.operation, it.source_device, it.device, &it.variable, place(&it.site)), it.totals(), it))
    });
    let rows = sites
        .iter()
        .map(|&(pair, it)| row(&it.operation, Cell::optional(&it.variable), pair, without_source(&it.site)));
    blocks.extend(headed("By call site", [Table::block("compared-sites", headings("operation"), rows)]));

    let findings = paired(sums, usize::MAX, |it| {
        it.findings.iter().map(|it| {
            let needless = Totals { calls: it.needless_calls, failed: 0, bytes: it.bytes, nanoseconds: it.nanoseconds };
            ((&it.kind, &it.variable, place(&it.site)), needless, it)
        })
    });
    let rows = findings
        .iter()
        .map(|&(pair, it)| row(it.title(), Cell::optional(&it.variable), pair, without_source(&it.site)));
    blocks.extend(headed("Needless work", [Table::block("compared-findings", headings("finding"), rows)]));

    for device in memory::fullest(&sums[0]) {
        blocks.extend(memory::over_time(device, before, ", before")?);
    }
    blocks.push(Block::Remark("The sections below are of the run after the change.".into()));
    Ok(blocks)
}

impl Placed for Array {
    fn site(&self) -> &Site {
        &self.site
    }
}

fn totals(sums: &[Summary; 2]) -> Block {
    type Figure = (&'static str, fn(&Summary) -> Option<u64>, fn(u64) -> Cell);
    let figures: [Figure; 8] = [
        ("run time", |it| it.run_nanoseconds, Cell::time),
        ("regions", |it| Some(it.split().regions), Cell::time),
        ("transfers", |it| Some(it.split().transfers), Cell::time),
        ("allocation", |it| Some(it.split().allocation), Cell::time),
        ("bytes moved", |it| Some(job::moved(it)), Cell::bytes),
        ("peak memory", |it| Some(job::peak(it)), Cell::bytes),
        ("never freed", |it| Some(job::leaked(it)), Cell::bytes),
        ("refused calls", |it| Some(sum(it.refusals.iter().map(|it| it.calls))), Cell::count),
    ];
    let rows = figures.iter().filter_map(|(name, figure, cell)| {
        let [before, after] = [figure(&sums[0])?, figure(&sums[1])?];
        Some([Cell::name(name), cell(before), cell(after), relative_change(before, after)])
    });
    Block::Table(Table::whole("compared-totals", ["figure", ">before", ">after", ">change"], rows))
}

fn headings(first: &'static str) -> [&'static str; 8] {
    [first, "variable", ">calls", ">bytes", ">time before", ">time after", ">change", "site"]
}

fn row(name: &str, detail: Cell, [before, after]: [Totals; 2], site: Cell) -> [Cell; 8] {
    let both = |cell: fn(u64) -> Cell, before, after| cell(after).with_below(format!("was {}", cell(before).text));
    let mut change = relative_change(before.nanoseconds, after.nanoseconds);
    match (before.calls, after.calls) {
        (0, 1..) => change.text = "new".into(),
        (1.., 0) => change.text = "gone".into(),
        _ => {}
    }
    let (calls, bytes) = (both(Cell::count, before.calls, after.calls), both(Cell::bytes, before.bytes, after.bytes));
    [
        Cell::name(name),
        detail,
        calls,
        bytes,
        Cell::time(before.nanoseconds),
        Cell::time(after.nanoseconds),
        change,
        site,
    ]
}

fn relative_change(before: u64, after: u64) -> Cell {
    Cell::number((after as f64 - before as f64) / before.max(1) as f64, change(before, after))
}
