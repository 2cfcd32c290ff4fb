//! A summary's lists in the order in which they are printed. Calls, bytes and the source decide that, and never time.

use crate::acc_call;
use crate::summary::arrays::{Array, weight};
use crate::summary::format::{Calls, Finding, Summary};
use crate::summary::totals::{DeviceNumber, Totals, add, joined};
use std::cmp::Reverse;

/// The processes of which a summary is the sum.
pub struct Job {
    pub processes: usize,
    /// `ranks` or `processes`.
    pub noun: &'static str,
    /// How they differ, in a sentence or two.
    pub imbalance: String,
}

pub struct Lists<'a> {
    pub summary: &'a Summary,
    pub job: Option<&'a Job>,
    pub operations: Vec<(&'a str, Totals)>,
    /// Transfers and allocations, the heaviest first, and then regions in the order of the source.
    pub calls: Vec<&'a Calls>,
    /// In the order of the source. Here and below, what several devices share is one item.
    pub regions: Vec<Calls>,
    pub arrays: Vec<Array>,
    pub findings: Vec<Finding>,
}

impl<'a> Lists<'a> {
    pub fn new(summary: &'a Summary, job: Option<&'a Job>) -> Self {
        let mut operations = Vec::from_iter(summary.by_operation());
        operations.sort_by_key(|&(name, _)| operation_order(name));

        let mut calls = Vec::from_iter(&summary.calls);
        calls.sort_by_key(|&it| {
            let moved = if moves_bytes(&it.operation) { it.bytes } else { 0 };
            let cost = (!is_region(&it.operation)).then(|| (weight(it.calls, moved), it.bytes));
            let rest = (operation_order(&it.operation), &it.variable, it.source_device, it.device);
            (Reverse(cost), it.site.source_order(), rest)
        });
        let regions = joined(
            summary.calls.iter().filter(|it| is_region(&it.operation)),
            |it| (it.site.source_order(), &it.operation, it.device == DeviceNumber::HOST),
            |sum, it| add([&mut sum.calls, &mut sum.nanoseconds], [it.calls, it.nanoseconds]),
        );

        let on_one_device = summary.arrays.iter().map(|it| Array { device: DeviceNumber(0), ..it.clone() });
        let arrays = Array::merged(Vec::from_iter(on_one_device).iter());

        let mut findings = joined(
            summary.findings.iter(),
            |it| (it.site.source_order(), &it.variable, &it.kind),
            |sum, it| {
                let Finding { calls, needless_calls, bytes, nanoseconds, .. } = sum;
                add(
                    [calls, needless_calls, bytes, nanoseconds],
                    [it.calls, it.needless_calls, it.bytes, it.nanoseconds],
                );
            },
        );
        findings.sort_by_key(|it| Reverse(weight(it.needless_calls, it.bytes)));
        Self { summary, job, operations, calls, regions, arrays, findings }
    }
}

pub fn first<T>(items: &[T], count: usize) -> &[T] {
    &items[..count.min(items.len())]
}

pub fn moves_bytes(operation: &str) -> bool {
    operation.starts_with("mem") || operation == "upload" || operation == "download"
}

/// OpenACC's other directives and its routines count too: like a region, they have a time of their own and no bytes.
pub fn is_region(operation: &str) -> bool {
    operation.starts_with("target") || operation.starts_with(acc_call::PREFIX)
}

/// A key that sorts operations: regions, transfers, allocations, and then the others.
pub fn operation_order(operation: &str) -> (usize, &str) {
    let starts = ["target", "upload", "download", "mem", "map", "unmap", "alloc", "free", acc_call::PREFIX];
    (starts.iter().position(|start| operation.starts_with(start)).unwrap_or(starts.len()), operation)
}
