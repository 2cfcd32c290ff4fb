//! The verdict, and the run's time by kind, by operation and by phase.

use super::chart::{Colour, Layers, Quantity, Stack, thinned};
use super::document::{Block, Cell, Figure, Table, Text, headed};
use crate::outcome::Result;
use crate::report::job;
use collector::summary::{Level, Phase, Split, Summary, Totals, moves_bytes, sum};
use collector::text::{counted, percent, size, time};
use std::cmp::Reverse;

const MOST_PHASE_BARS: usize = 24;

pub fn kinds() -> Layers {
    let [blue, orange, green, ..] = Colour::PALETTE;
    let legend = [(blue, "regions"), (orange, "transfers"), (green, "allocation"), (Colour::GREY, "host")];
    Layers { quantity: Quantity::Nanoseconds, legend: legend.map(|(colour, name)| (colour, name.into())).into() }
}

pub fn stack(label: &str, split: Split) -> Stack {
    Stack { label: Text::within(label, 24).to_string(), values: split.parts().into() }
}

pub fn verdict(sum: &Summary, processes: usize) -> Result<Vec<Block>> {
    let (split, calls) = (sum.split(), job::total(sum).calls);
    let total = split.total();
    let figure = |label, value, remark: String| Figure { label, value, remark };
    let mut figures = vec![match (sum.run_nanoseconds, processes) {
        (None, _) => figure("Time in operations", time(total), "the run's own time is not recorded".into()),
        (_, 1) => figure("Run time", time(total), counted(calls, "operation")),
        _ => figure("Run time", time(total), format!("summed over {processes} processes")),
    }];
    if let Some(saving) = sum.saving_nanoseconds {
        let remark = format!("at most, {:.0}% of the run", percent(saving, total));
        figures.push(figure("Mapping could save", time(saving), remark));
    }
    let in_transfers = format!("in {:.0}% of the time", percent(split.transfers, total));
    figures.push(figure("Bytes moved", size(job::moved(sum)), in_transfers));
    figures.push(figure("Peak device memory", size(job::peak(sum)), format!("{} never freed", size(job::leaked(sum)))));
    if let Some(check) = &sum.check {
        let errors = check.findings.iter().filter(|it| it.level == Level::Error).count();
        let warnings = counted((check.findings.len() - errors) as u64, "warning");
        figures.push(figure("Checker", counted(errors as u64, "error"), warnings));
    }
    let mut blocks = vec![Block::Figures(figures)];
    if sum.calls.is_empty() {
        blocks.push(Block::Paragraph("No memory operations were seen.".into()));
    }
    if sum.run_nanoseconds.is_some_and(|run| run < total) {
        blocks.push(Block::Remark("Threads overlap, so the run time is the sum of its parts.".into()));
    }
    if total > 0 {
        let mut chart = kinds().bars("The run's time by kind", &[stack("run", split)])?;
        for ((_, name), part) in chart.legend.iter_mut().zip(split.parts()) {
            *name += &format!(" {} ({:.0}%)", time(part), percent(part, total));
        }
        blocks.push(Block::Chart(chart));
    }
    Ok(blocks)
}

/// Calls, bytes, time, and the rate of an operation that moves its bytes.
pub fn figures(operation: &str, Totals { calls, failed, bytes, nanoseconds }: Totals) -> [Cell; 4] {
    let rate = bytes as f64 / nanoseconds as f64;
    [
        if failed > 0 { Cell::count(calls).with_below(format!("{failed} failed")) } else { Cell::count(calls) },
        if bytes > 0 { Cell::bytes(bytes) } else { Cell::none() },
        Cell::time(nanoseconds),
        if moves_bytes(operation) && nanoseconds > 0 { Cell::number(rate, format!("{rate:.2}")) } else { Cell::none() },
    ]
}

pub fn section(sum: &Summary) -> Result<Vec<Block>> {
    let mut operations = Vec::from_iter(sum.by_operation());
    operations.sort_by_key(|(_, totals)| Reverse(totals.nanoseconds));
    let total = sum.split().total();
    let rows = operations.iter().map(|&(name, totals)| {
        let [calls, bytes, time, rate] = figures(name, totals);
        [Cell::name(name), calls, bytes, time, rate, Cell::share(totals.nanoseconds, total, Colour::GREY)]
    });
    let headings = ["operation", ">calls", ">bytes", ">time", ">GB/s", ">share of the run"];
    let mut blocks = headed("By operation", [Table::block("operations", headings, rows)]);
    if !sum.phases.is_empty() {
        blocks.extend(headed("By phase", phases(&sum.phases)?));
    }
    Ok(blocks)
}

fn phases(phases: &[Phase]) -> Result<Vec<Block>> {
    let name = |phase: &Phase| phase.name.clone().unwrap_or("(outside the phases)".into());
    let drawn = thinned(phases.len(), MOST_PHASE_BARS, |index| phases[index].nanoseconds);
    let stacks = Vec::from_iter(drawn.iter().map(|&index| stack(&name(&phases[index]), phases[index].split())));
    let mut blocks = vec![Block::Chart(kinds().bars("The time of each phase by kind", &stacks)?)];
    if drawn.len() < phases.len() {
        blocks.push(Block::Remark("Each bar is the longest of several phases that follow each other.".into()));
    }
    let rows = phases.iter().map(|phase| {
        let [regions, transfers, allocation, host] = phase.split().parts().map(Cell::time);
        let moved = sum(phase.operations.iter().filter(|it| moves_bytes(it.0)).map(|it| it.1.bytes));
        let [moved, peak] = [moved, phase.peak_bytes].map(Cell::bytes);
        [Cell::name(name(phase)), Cell::time(phase.nanoseconds), regions, transfers, allocation, host, moved, peak]
    });
    let headings = ["phase", ">time", ">regions", ">transfers", ">allocation", ">host", ">moved", ">peak"];
    blocks.push(Table::block("phases", headings, rows));
    Ok(blocks)
}
