//! A summary for people.

use super::format::finding::*;
use super::format::{DeviceNumber, Finding, Process, Summary, Totals};
use super::site::callers;
use crate::acc_call;
use crate::text::{Page, size, time};
use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};

/// The findings after these get one row each.
const FINDINGS_IN_FULL: usize = 5;

impl Summary {
    /// Everything but the heading. What needs attention comes last, where a terminal shows it.
    pub fn print(&self, page: &mut Page) {
        if self.calls.is_empty() {
            page.text += "\nNo memory operations were seen.\n";
        } else {
            self.print_calls(page);
        }
        self.print_memory(page);
        if !self.refusals.is_empty() {
            let rows = self.refusals.iter().map(|it| {
                let mut row = it.site.row(&None, [it.routine.clone(), it.calls.to_string(), String::new()]);
                row.further.push(it.message.clone());
                row
            });
            page.table("Refused calls", ["routine", ">calls", "site, and the first message"], rows);
        }
        self.print_findings(page);
        page.list("Not in this summary", &self.notes);
        if self.calls.iter().any(|calls| calls.site.object.is_some()) {
            let advice = "Compile with -g to get the lines of all sites, and from LLVM the names of variables.";
            page.paragraph("\n", advice);
        }
    }

    fn print_calls(&self, page: &mut Page) {
        let mut operations = Vec::from_iter(self.by_operation());
        operations.sort_by_key(|(_, totals)| Reverse(totals.nanoseconds));
        let operations = operations.iter().map(|&(name, totals)| {
            let [calls, bytes, time, rate] = figures(name, totals);
            [name.into(), calls, bytes, time, rate]
        });
        page.table("By operation", ["operation", ">calls", ">bytes", ">time", ">GB/s"], operations);

        let rows = self.calls.iter().map(|it| {
            let devices = it.source_device.map_or(it.device.to_string(), |source| format!("{source}->{}", it.device));
            let [calls, bytes, time, rate] = figures(&it.operation, it.totals());
            let failed = if it.failed > 0 { format!(", {} failed", it.failed) } else { String::new() };
            it.site.row(&it.variable, [it.operation.clone(), devices, calls, bytes, time, rate, failed])
        });
        page.table("By call site", ["operation", "device", ">calls", ">bytes", ">time", ">GB/s", "site"], rows);
    }

    fn print_memory(&self, page: &mut Page) {
        let peaks = self.devices.iter().flat_map(|it| {
            let other_kinds =
                [(it.pinned_peak_bytes, "pinned host memory"), (it.runtime_peak_bytes, "the runtime's own")];
            let all =
                [(it.peak_bytes, it.name.as_str())].into_iter().chain(other_kinds.into_iter().filter(|it| it.0 > 0));
            all.map(|(bytes, name)| [it.device.to_string(), size(bytes), name.into()])
        });
        if !self.devices.is_empty() {
            page.table("Peak memory", ["device", ">bytes", "name"], peaks);
        }
        if !self.leaks.is_empty() {
            let rows = self.leaks.iter().map(|it| {
                let device = format!("{}{}", it.device, if it.pinned { ", pinned" } else { "" });
                it.site.row(&it.variable, [device, it.allocations.to_string(), size(it.bytes), String::new()])
            });
            page.table("Never freed", ["device", ">allocations", ">bytes", "allocated at"], rows);
        } else if self.notes.is_empty() && !self.calls.is_empty() {
            page.text += "\nEvery allocation was freed.\n";
        }
    }

    fn print_findings(&self, page: &mut Page) {
        let (first, rest) = self.findings.split_at(self.findings.len().min(FINDINGS_IN_FULL));
        if !first.is_empty() {
            page.text += "\nFindings, by the most time that a change would save:\n";
        }
        for (rank, finding) in (1..).zip(first) {
            let Finding { site, variable, calls, needless_calls, bytes, nanoseconds, .. } = finding;
            let (title, what, remedy) = wording(finding);
            let headline = format!("{}, {title}: {}", time(*nanoseconds), site.with(variable));
            page.paragraph(&format!("  {rank}. "), &headline);
            let count = format!("{needless_calls} of {calls} {what}, {} in all. {remedy}", size(*bytes));
            callers(site).chain([count]).for_each(|line| page.paragraph("     ", &line));
        }
        if rest.is_empty() {
            return;
        }
        let rows = rest.iter().map(|it| {
            let calls = format!("{} of {}", it.needless_calls, it.calls);
            it.site.row(&it.variable, [time(it.nanoseconds), it.title().into(), calls, String::new()])
        });
        page.table("Lesser findings", [">time", "finding", ">calls", "site"], rows);
        let mut explained = Vec::from_iter(first.iter().map(wording));
        for words @ (title, _, remedy) in rest.iter().map(wording) {
            if !explained.contains(&words) {
                page.paragraph("  - ", &format!("For \"{title}\": {remedy}"));
                explained.push(words);
            }
        }
    }
}

impl Finding {
    pub fn title(&self) -> &'static str {
        wording(self).0
    }

    pub fn remedy(&self) -> &'static str {
        wording(self).2
    }
}

/// A title, what the needless calls are, and the remedy.
fn wording(finding: &Finding) -> (&'static str, &'static str, &'static str) {
    let in_its_words = |openmp, openacc| if finding.openacc { openacc } else { openmp };
    match finding.kind.as_str() {
        MAPPED_AGAIN => (
            "mapped again",
            "mappings are of data that had been unmapped",
            in_its_words(
                "Map it once around the loop with `target data`, and move only what changes with `target update`.",
                "Map it once around the loop with `acc data`, and move only what changes with `acc update`.",
            ),
        ),
        ALLOCATED_AGAIN => (
            "allocated again",
            "allocations follow the free of a block of the same size",
            "Keep the block and use it again.",
        ),
        SMALL_TRANSFERS => (
            "small transfers",
            "transfers are small and follow another, with no region between them",
            "Move one larger section, or pack the pieces into one array.",
        ),
        DUPLICATE_UPLOAD => (
            "duplicate upload",
            "uploads are of bytes that the device had already had",
            "Keep them on the device, or set them there.",
        ),
        DUPLICATE_DOWNLOAD => (
            "duplicate download",
            "downloads are of bytes that the host had already had",
            in_its_words(
                "Map with `to`, or download only what has changed.",
                "Map with `copyin`, or download only what has changed.",
            ),
        ),
        _ => ("other", "calls are needless", "A later release of ompmem tells more."),
    }
}

/// Calls, bytes, time, and the rate of an operation that moves its bytes.
fn figures(operation: &str, Totals { calls, bytes, nanoseconds, .. }: Totals) -> [String; 4] {
    let has_rate = moves_bytes(operation) && nanoseconds > 0;
    let rate = if has_rate { format!("{:.2}", bytes as f64 / nanoseconds as f64) } else { "-".into() };
    let is_directive = operation == "target" || operation.starts_with(acc_call::PREFIX);
    let bytes = if is_directive { "-".into() } else { size(bytes) };
    [calls.to_string(), bytes, if nanoseconds == 0 { "-".into() } else { time(nanoseconds) }, rate]
}

pub fn moves_bytes(operation: &str) -> bool {
    operation.starts_with("mem") || operation == "upload" || operation == "download"
}

impl Display for Process {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { program, host, pid, rank, .. } = self;
        match rank {
            Some(rank) => write!(f, "{program}, rank {rank} (process {pid} on {host})"),
            None => write!(f, "{program} (process {pid})"),
        }
    }
}

impl Display for DeviceNumber {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if *self == Self::HOST { f.write_str("host") } else { self.0.fmt(f) }
    }
}
