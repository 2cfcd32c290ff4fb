//! Device memory: over time, at its peak, when an allocation failed, and what was never freed.

use super::chart::{Chart, Colour, Layers, Quantity, Stack, thinned};
use super::document::{Block, Card, Cell, Table, Text, first_of, headed};
use super::sources::Sources;
use crate::outcome::Result;
use collector::summary::{DeviceUse, FailedAllocation, Holding, Series, Site, Summary, Timeline, sum};
use collector::text::{counted, size, time};
use std::cmp::Reverse;

/// The devices with the highest peaks get a chart.
const MOST_DEVICES: usize = 8;
const MOST_STEPS: usize = 256;
const MOST_FAILURES: usize = 8;
const OTHERS: &str = "other arrays";

pub fn section(sum: &Summary, run: &[Summary], sources: &mut Sources) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    for (index, device) in fullest(sum).into_iter().enumerate() {
        blocks.extend(over_time(device, run, "")?);
        let drawn = device.timeline.as_ref().map(named_series).unwrap_or_default();
        let peak = holdings(format!("peak-{index}"), &device.at_peak, &drawn, sources);
        blocks.extend(headed(&format!("Device {} at its peak of {}", device.device, size(device.peak_bytes)), [peak]));
    }
    let rows = sum.devices.iter().map(|it| {
        let [peak, pinned, runtime] = [it.peak_bytes, it.pinned_peak_bytes, it.runtime_peak_bytes].map(Cell::bytes);
        [Cell::name(it.device.to_string()), Cell::name(&it.name), peak, pinned, runtime]
    });
    let headings = ["device", "name", ">peak", ">pinned host memory", ">the runtime's own"];
    blocks.extend(headed("Peaks", [Table::block("devices", headings, rows)]));
    let rows = sum.leaks.iter().map(|it| {
        let device = Cell::name(format!("{}{}", it.device, if it.pinned { ", pinned" } else { "" }));
        [
            Cell::optional(&it.variable),
            device,
            Cell::count(it.allocations),
            Cell::bytes(it.bytes),
            sources.cell(&it.site),
        ]
    });
    let headings = ["variable", "device", ">allocations", ">bytes", "allocated at"];
    blocks.extend(headed("Never freed", [Table::block("leaks", headings, rows)]));
    if sum.is_all_freed() {
        blocks.push(Block::Paragraph("Every allocation was freed.".into()));
    }
    Ok(blocks)
}

/// In the order of their numbers.
pub fn fullest(sum: &Summary) -> Vec<&DeviceUse> {
    let mut devices = Vec::from_iter(&sum.devices);
    devices.sort_by_key(|it| Reverse(it.peak_bytes));
    devices.truncate(MOST_DEVICES);
    devices.sort_by_key(|it| it.device);
    devices
}

/// A heading that ends with `suffix`, and the chart, if the device has a timeline.
pub fn over_time(device: &DeviceUse, run: &[Summary], suffix: &str) -> Result<Vec<Block>> {
    let Some(chart) = device.timeline.as_ref().map(chart).transpose()?.flatten() else { return Ok(Vec::new()) };
    let mut blocks = vec![Block::Chart(chart)];
    let is_it =
        |it: &DeviceUse| (it.device, &it.name, it.peak_bytes) == (device.device, &device.name, device.peak_bytes);
    if let Some(Summary { process, .. }) = run.iter().find(|it| run.len() > 1 && it.devices.iter().any(is_it)) {
        blocks.push(Block::Remark(format!("The process with the highest peak: {process}.").into()));
    }
    Ok(headed(&format!("Device {} over time{suffix}: {}", device.device, Text::name(&device.name)), blocks))
}

fn stands_for_others(variable: &Option<String>, site: &Site) -> bool {
    variable.is_none() && *site == Site::default()
}

/// The series that get a colour of their own, which are the largest.
fn named_series(timeline: &Timeline) -> Vec<&Series> {
    let all = timeline.series.iter();
    let mut named = Vec::from_iter(all.filter(|it| !stands_for_others(&it.variable, &it.site)));
    named.sort_by_cached_key(|it| Reverse(it.bytes.iter().max().copied()));
    named.truncate(Colour::PALETTE.len());
    // The longest-lived lie at the bottom, where the others' coming and going does not move them.
    named.sort_by_cached_key(|it| Reverse(it.bytes.iter().filter(|&&bytes| bytes > 0).count()));
    named
}

fn chart(timeline: &Timeline) -> Result<Option<Chart>> {
    let mut totals = vec![0u64; timeline.series.iter().map(|it| it.bytes.len()).max().unwrap_or(0)];
    for series in &timeline.series {
        totals.iter_mut().zip(&series.bytes).for_each(|(total, &bytes)| *total = total.saturating_add(bytes));
    }
    if totals.is_empty() {
        return Ok(None);
    }
    let named = named_series(timeline);
    let label = |series: &Series| {
        let is_ambiguous = named.iter().filter(|other| other.variable == series.variable).count() > 1;
        match series.variable.as_ref().map(|variable| Text::within(variable, 32)) {
            Some(variable) if is_ambiguous => format!("{variable} in {}", Text::within(&series.site.to_string(), 48)),
            Some(variable) => variable.to_string(),
            None => Text::within(&series.site.to_string(), 48).to_string(),
        }
    };
    let mut legend = Vec::from_iter(Colour::PALETTE.into_iter().zip(named.iter().map(|it| label(it))));
    let has_others = named.len() < timeline.series.len();
    legend.extend(has_others.then(|| (Colour::GREY, OTHERS.into())));
    let stacks = thinned(totals.len(), MOST_STEPS, |step| totals[step]).into_iter().map(|step| {
        let mut values = Vec::from_iter(named.iter().map(|it| it.bytes.get(step).copied().unwrap_or(0)));
        values.extend(has_others.then_some(totals[step] - sum(values.iter().copied())));
        Stack { label: format!("at {}", time(timeline.step_nanoseconds.saturating_mul(step as u64))), values }
    });
    let duration = timeline.step_nanoseconds as f64 * totals.len() as f64;
    let layers = Layers { quantity: Quantity::Bytes, legend };
    layers.columns("Device memory over time, by array", &Vec::from_iter(stacks), Some(duration)).map(Some)
}

/// The bars have the colours of the series that are `drawn`.
fn holdings(id: String, held: &[Holding], drawn: &[&Series], sources: &mut Sources) -> Block {
    let total = sum(held.iter().map(|it| it.bytes));
    let rows = held.iter().map(|Holding { variable, site, bytes }| {
        let index = drawn.iter().position(|it| (&it.variable, &it.site) == (variable, site));
        let share = Cell::share(*bytes, total, index.map_or(Colour::GREY, |index| Colour::PALETTE[index]));
        match stands_for_others(variable, site) {
            true => [Cell::name(OTHERS), Cell::bytes(*bytes), share, Cell::none()],
            false => [Cell::optional(variable), Cell::bytes(*bytes), share, sources.cell(site)],
        }
    });
    Table::block(id, ["array", ">bytes", ">share", "allocated at"], rows)
}

pub fn failures(summary: &Summary, sources: &mut Sources) -> Vec<Block> {
    let mut index = 0..;
    first_of(&summary.failed_allocations, MOST_FAILURES, |it| {
        let FailedAllocation { device, site, variable, calls, bytes, held } = it;
        let what = variable.as_ref().map(|name| format!(" for {}", Text::name(name))).unwrap_or_default();
        let in_use = size(sum(held.iter().map(|it| it.bytes)));
        let card = Card {
            class: "error",
            title: format!("Device {device} could not allocate {}{what}", size(*bytes)).into(),
            figure: counted(*calls, "time").into(),
            message: format!("The process had {in_use} on the device.").into(),
            lines: vec![("at".into(), sources.cell(site))],
        };
        let table = holdings(format!("held-{}", index.next().unwrap_or(0)), held, &[], sources);
        [Block::Card(card)].into_iter().chain((!held.is_empty()).then_some(table)).collect()
    })
}
