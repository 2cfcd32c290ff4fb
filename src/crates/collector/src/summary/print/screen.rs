//! The default summary: as many rows of each list as fit on one screen, by priority.
//!
//! What is always printed is cut to a few lines each, so that it fits whatever the data. A row is then added only if
//! the whole page still fits with it.

use super::ending::{NOTES, advise_debug_information, print_left_out};
use super::lists::{Lists, first};
use super::{arrays, changes, details, memory, verdict};
use crate::summary::{Change, SCREEN_LINES};
use crate::text::Page;

/// The frames that are shown above a site.
const CALLERS: usize = 2;
/// The most lines of a note.
const NOTE_LINES: usize = 4;

#[derive(Clone, Copy)]
enum List {
    Failures,
    Phases,
    Arrays,
    Devices,
    Changes,
    /// Those of the first change, if it is too long to be shown whole.
    Edits,
    Operations,
    Regions,
    Notes,
}

/// The number of rows of each [`List`].
type Rows = [usize; List::Notes as usize + 1];

/// Each step lets one list grow to so many rows.
const STEPS: &[(List, usize)] = &[
    (List::Notes, 1),
    (List::Changes, 1),
    (List::Failures, usize::MAX),
    (List::Arrays, 1),
    (List::Devices, 1),
    (List::Edits, usize::MAX),
    (List::Phases, 2),
    (List::Changes, 3),
    (List::Arrays, 3),
    (List::Notes, 3),
    (List::Phases, 4),
    (List::Changes, 5),
    (List::Arrays, 5),
    (List::Devices, 2),
    (List::Phases, 10),
    (List::Notes, usize::MAX),
    (List::Devices, 4),
    (List::Arrays, 8),
    (List::Operations, 8),
    (List::Regions, 5),
    (List::Devices, 8),
    (List::Phases, usize::MAX),
];

struct Screen<'a> {
    lists: &'a Lists<'a>,
    /// Those that are worth the room.
    changes: Vec<&'a Change>,
}

pub fn print(page: &mut Page, lists: &Lists) {
    let run = lists.summary.split().total();
    let is_worth_it = |it: &&Change| it.is_error || it.saving.nanoseconds.saturating_mul(1000) >= run;
    let screen = Screen { lists, changes: lists.summary.changes.iter().filter(is_worth_it).collect() };
    let mut rows = Rows::default();
    rows[List::Failures as usize] = screen.length(List::Failures).min(1);
    let mut best = screen.after(page, rows);
    for &(list, most) in STEPS {
        while rows[list as usize] < most.min(screen.length(list)) {
            let mut more = rows;
            more[list as usize] += 1;
            let longer = screen.after(page, more);
            if longer.text.lines().count() > SCREEN_LINES {
                break;
            }
            (rows, best) = (more, longer);
        }
    }
    *page = best;
}

impl Screen<'_> {
    fn length(&self, list: List) -> usize {
        let Lists { summary, operations, regions, arrays, .. } = self.lists;
        match list {
            List::Failures => summary.failed_allocations.len(),
            List::Phases => summary.phases.len(),
            List::Arrays => arrays.len(),
            List::Devices => summary.devices.len(),
            List::Changes => self.changes.len(),
            List::Edits => self.changes.first().map_or(0, |change| change.edits.len()),
            List::Operations => operations.len(),
            List::Regions => regions.len(),
            List::Notes => summary.notes.len(),
        }
    }

    /// A page with what `heading` has, and then the summary.
    fn after(&self, heading: &Page, rows: Rows) -> Page {
        let Lists { summary, job, operations, calls, regions, arrays, findings } = self.lists;
        let (mut whole, rows) = (heading.clone(), |list| rows[list as usize]);
        let page = &mut whole;
        let changes = first(&self.changes, rows(List::Changes));
        verdict::print(page, summary, *job, changes);
        if let Some(job) = job {
            page.paragraph_within("", &job.imbalance, 3);
        }
        memory::print_failures(page, first(&summary.failed_allocations, rows(List::Failures)), None);
        verdict::print_phases(page, first(&summary.phases, rows(List::Phases)));
        arrays::print(page, first(arrays, rows(List::Arrays)), CALLERS);
        memory::print_in_brief(page, summary, rows(List::Devices));
        let cut_change = self.changes.first().filter(|_| changes.is_empty());
        match cut_change {
            Some(change) => changes::print_start(page, change, *job, rows(List::Edits)),
            None => changes::print(page, changes, *job),
        }
        details::print_operations(page, first(operations, rows(List::Operations)));
        details::print_regions(page, regions, rows(List::Regions), CALLERS);
        if rows(List::Notes) > 0 {
            page.title(NOTES);
            let notes = first(&summary.notes, rows(List::Notes));
            notes.iter().for_each(|note| page.paragraph_within("  - ", note, NOTE_LINES));
        }
        advise_debug_information(page, self.lists);
        let lacking = |list| self.length(list) - rows(list);
        let left_out = [
            (lacking(List::Failures), "failed allocation"),
            (lacking(List::Phases), "phase"),
            (lacking(List::Arrays), "array"),
            (lacking(List::Devices), "device"),
            (summary.changes.len() - changes.len() - usize::from(cut_change.is_some()), "change"),
            (lacking(List::Operations), "operation"),
            (calls.len(), "call site"),
            (findings.len(), "finding"),
            (lacking(List::Notes), "note"),
        ];
        print_left_out(page, left_out);
        whole
    }
}
