//! The tables of arrays and of call sites.

use super::document::{Block, Cell, Table};
use super::sources::Sources;
use super::time::figures;
use collector::summary::{Summary, Totals};
use collector::text::counted;

pub fn arrays(sum: &Summary, sources: &mut Sources) -> Option<Block> {
    let moved = |it: Totals| match it.calls {
        0 => Cell::none(),
        calls => Cell::bytes(it.bytes).with_below(counted(calls, "call")),
    };
    let rows = sum.arrays.iter().map(|it| {
        [
            Cell::optional(&it.variable).with_below(counted(it.sites, "site")),
            Cell::optional(&it.role),
            Cell::name(it.device.to_string()),
            Cell::bytes(it.bytes),
            Cell::count(it.allocations.calls),
            moved(it.uploads),
            moved(it.downloads),
            Cell::time(it.total().nanoseconds),
            Cell::time(it.saving_nanoseconds),
            sources.cell(&it.site),
        ]
    });
    let headings = [
        "array",
        "role",
        "device",
        ">size",
        ">allocations",
        ">uploaded",
        ">downloaded",
        ">time",
        ">to save",
        "first at",
    ];
    (!sum.arrays.is_empty()).then(|| Table::block("array-table", headings, rows))
}

pub fn sites(sum: &Summary, sources: &mut Sources) -> Option<Block> {
    let rows = sum.calls.iter().map(|it| {
        let devices = it.source_device.map_or(it.device.to_string(), |source| format!("{source} → {}", it.device));
        let [calls, bytes, time, rate] = figures(&it.operation, it.totals());
        let (operation, variable) = (Cell::name(&it.operation), Cell::optional(&it.variable));
        [operation, variable, Cell::name(devices), calls, bytes, time, rate, sources.cell(&it.site)]
    });
    let headings = ["operation", "variable", "device", ">calls", ">bytes", ">time", ">GB/s", "site"];
    (!sum.calls.is_empty()).then(|| Table::block("site-table", headings, rows))
}
