//! A summary for people.
//!
//! - By default it is one screen, filled by priority (`screen.rs`). Otherwise it has every list.
//! - No list is ordered by measured time, so two runs of a program give one order (`lists.rs`).
//! - The other files each print one part, with as many rows as they are told.

mod arrays;
mod changes;
mod details;
mod ending;
mod findings;
mod lists;
mod memory;
mod screen;
mod verdict;

pub use details::bytes_of;
pub use lists::{Job, moves_bytes, operation_order};

use super::format::{DeviceNumber, Process, Summary};
use super::length::Length;
use crate::text::Page;
use ending::{NOTES, advise_debug_information, print_left_out};
use lists::{Lists, first};
use std::fmt::{self, Display, Formatter};

impl Summary {
    /// Everything but the heading. What the page already has counts towards [`Length::Screen`].
    pub fn print(&self, page: &mut Page, length: Length, job: Option<&Job>) {
        let lists = Lists::new(self, job);
        match length.rows() {
            None => screen::print(page, &lists),
            Some(rows) => print_every_list(page, &lists, rows),
        }
    }
}

fn print_every_list(page: &mut Page, lists: &Lists, rows: usize) {
    let Lists { summary, job, operations, calls, regions, arrays, findings } = lists;
    let changes = Vec::from_iter(summary.changes.iter().take(rows));
    verdict::print(page, summary, *job, &changes);
    memory::print_failures(page, first(&summary.failed_allocations, rows), Some(rows));
    verdict::print_phases(page, first(&summary.phases, rows));
    arrays::print(page, first(arrays, rows), usize::MAX);
    memory::print_holdings(page, first(&summary.devices, rows), rows);
    changes::print(page, &changes, *job);
    details::print_operations(page, first(operations, rows));
    if calls.len() > rows {
        details::print_regions(page, regions, rows, usize::MAX);
    }
    details::print_calls(page, first(calls, rows));
    memory::print_peaks(page, first(&summary.devices, rows));
    memory::print_leaks(page, summary, rows);
    details::print_refusals(page, first(&summary.refusals, rows));
    findings::print(page, first(findings, rows));
    page.list(NOTES, &summary.notes);
    advise_debug_information(page, lists);
    let lengths = [
        (summary.failed_allocations.len(), "failed allocation"),
        (summary.phases.len(), "phase"),
        (arrays.len(), "array"),
        (summary.changes.len(), "change"),
        (operations.len(), "operation"),
        (calls.len(), "call site"),
        (summary.devices.len(), "device"),
        (summary.leaks.len(), "leak"),
        (summary.refusals.len(), "refusal"),
        (findings.len(), "finding"),
    ];
    print_left_out(page, lengths.map(|(length, what)| (length.saturating_sub(rows), what)));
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
