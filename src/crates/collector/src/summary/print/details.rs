//! The tables of operations, regions, call sites and refused calls.

use super::lists::{is_region, moves_bytes};
use crate::summary::format::{Calls, Refusal};
use crate::summary::totals::{DeviceNumber, Totals};
use crate::text::{Page, size, time};
use std::cmp::Reverse;

pub fn print_operations(page: &mut Page, operations: &[(&str, Totals)]) {
    let rows = operations.iter().map(|&(name, totals)| {
        let [calls, bytes, time, rate] = figures(name, totals);
        [name.into(), calls, bytes, time, rate]
    });
    page.table("By operation", ["operation", ">calls", ">bytes", ">time", ">GB/s"], rows);
}

/// The `count` regions that took longest, in the order in which they are given, each with at most so many `callers`.
pub fn print_regions(page: &mut Page, regions: &[Calls], count: usize, callers: usize) {
    let mut costliest = Vec::from_iter(0..regions.len());
    costliest.sort_by_key(|&index| Reverse(regions[index].nanoseconds));
    costliest.truncate(count);
    costliest.sort();
    let rows = costliest.iter().map(|&index| {
        let Calls { operation, device, site, calls, nanoseconds, .. } = &regions[index];
        let place = if *device == DeviceNumber::HOST { ", on the host" } else { "" };
        let mut row = site.row(&None, [operation.clone(), calls.to_string(), time(*nanoseconds), place.into()]);
        row.further.truncate(callers);
        row
    });
    page.table("The costliest regions, in the source's order", ["operation", ">calls", ">time", "site"], rows);
}

pub fn print_calls(page: &mut Page, calls: &[&Calls]) {
    let rows = calls.iter().map(|it| {
        let devices = it.source_device.map_or(it.device.to_string(), |source| format!("{source}->{}", it.device));
        let [calls, bytes, time, rate] = figures(&it.operation, it.totals());
        let failed = if it.failed > 0 { format!(", {} failed", it.failed) } else { String::new() };
        it.site.row(&it.variable, [it.operation.clone(), devices, calls, bytes, time, rate, failed])
    });
    page.table("By call site", ["operation", "device", ">calls", ">bytes", ">time", ">GB/s", "site"], rows);
}

pub fn print_refusals(page: &mut Page, refusals: &[Refusal]) {
    let rows = refusals.iter().map(|it| {
        let mut row = it.site.row(&None, [it.routine.clone(), it.calls.to_string(), String::new()]);
        row.further.push(it.message.clone());
        row
    });
    page.table("Refused calls", ["routine", ">calls", "site, and the first message"], rows);
}

/// Calls, bytes, time, and the rate of an operation that moves its bytes.
fn figures(operation: &str, totals @ Totals { calls, failed, bytes, nanoseconds }: Totals) -> [String; 4] {
    let has_rate = moves_bytes(operation) && nanoseconds > 0 && failed < calls;
    let rate = if has_rate { format!("{:.2}", bytes as f64 / nanoseconds as f64) } else { "-".into() };
    let time = if nanoseconds == 0 { "-".into() } else { time(nanoseconds) };
    [calls.to_string(), bytes_of(operation, totals), time, rate]
}

/// Only the calls that succeed count bytes, so if none has there is no figure.
pub fn bytes_of(operation: &str, totals: Totals) -> String {
    if is_region(operation) || totals.failed >= totals.calls { "-".into() } else { size(totals.bytes) }
}
