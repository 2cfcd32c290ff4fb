//! Two runs, before and after a change. Its sites have no source lines, because the source is of one run at most.

use super::document::{Block, Cell, Table, headed};
use super::sources::without_source;
use super::{memory, time};
use crate::outcome::Result;
use crate::report::compare::{change, change_of_time, paired_arrays, paired_findings, paired_operations, paired_sites};
use crate::report::job;
use collector::summary::{Summary, Totals};

/// `sums` are those of the runs `before` and after.
pub fn section(sums: &[Summary; 2], before: &[Summary]) -> Result<Vec<Block>> {
    let stacks = [time::stack("before", sums[0].split()), time::stack("after", sums[1].split())];
    let mut blocks =
        vec![Block::Chart(time::kinds().bars("The time by kind, before and after", &stacks)?), totals(sums)];

    let operations = paired_operations(sums);
    let rows = operations.iter().map(|&(pair, it)| row(&it.operation, Cell::none(), pair, Cell::none()));
    let rows =
        rows.map(|[name, _, calls, bytes, before, after, change, _]| [name, calls, bytes, before, after, change]);
    let [_, _, calls, bytes, time_before, time_after, changed, _] = headings("");
    let table =
        Table::block("compared-operations", ["operation", calls, bytes, time_before, time_after, changed], rows);
    blocks.extend(headed("By operation", [table]));

    let arrays = paired_arrays(sums);
    let rows = arrays.iter().map(|&(pair, it)| {
        row(it.variable.as_deref().unwrap_or("–"), Cell::optional(&it.role), pair, without_source(&it.site))
    });
    let mut of_arrays = headings("array");
    of_arrays[1] = "role";
    blocks.extend(headed("By array", [Table::block("compared-arrays", of_arrays, rows)]));

    let sites = paired_sites(sums, usize::MAX);
    let rows = sites
        .iter()
        .map(|&(pair, it)| row(&it.operation, Cell::optional(&it.variable), pair, without_source(&it.site)));
    blocks.extend(headed("By call site", [Table::block("compared-sites", headings("operation"), rows)]));

    let findings = paired_findings(sums, usize::MAX);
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
        ("refused calls", |it| Some(job::refused(it)), Cell::count),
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
    let text = change_of_time(before, after).into();
    let change = Cell { text, ..relative_change(before.nanoseconds, after.nanoseconds) };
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
