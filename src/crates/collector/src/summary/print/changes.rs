//! The changes to the program that a summary advises, each with its edits.

use super::lists::Job;
use crate::summary::site::file_name;
use crate::summary::{Action, Change, Edit};
use crate::text::{Page, counted, size, time, without_section};

const TITLE: &str = "Changes, the best first";
const INDENT: &str = "     ";

pub fn print(page: &mut Page, changes: &[&Change], job: Option<&Job>) {
    if !changes.is_empty() {
        page.title(TITLE);
    }
    for (number, change) in (1..).zip(changes) {
        page.paragraph(&format!("{number:>3}. "), &headline(change, job));
        page.paragraph(INDENT, &change.reason);
        change.edits.iter().for_each(|edit| print_edit(page, edit));
    }
}

/// A first change that is too long for the screen, with so many of its `edits`.
pub fn print_start(page: &mut Page, change: &Change, job: Option<&Job>, edits: usize) {
    page.title(TITLE);
    page.paragraph_within("  1. ", &headline(change, job), 3);
    page.paragraph_within(INDENT, &change.reason, 3);
    change.edits.iter().take(edits).for_each(|edit| print_edit(page, edit));
    let warning = match change.edits.len().saturating_sub(edits) {
        0 => "`--top 1` shows this change whole.".into(),
        rest => format!("It also needs {}, which `--top 1` shows.", counted(rest as u64, "more edit")),
    };
    page.paragraph(INDENT, &warning);
}

fn headline(
    Change { title, variables, site, edits, saving, is_error, processes, .. }: &Change,
    job: Option<&Job>,
) -> String {
    let variables = Vec::from_iter(variables.iter().map(|item| without_section(item)));
    let subject = if variables.is_empty() { site.to_string() } else { format!("{} in {site}", variables.join(", ")) };
    let mut text = format!("{}{title}: {subject}", if *is_error { "error, " } else { "" });
    if let Some(job) = job {
        text += &format!(", in {processes} of {} {}", job.processes, job.noun);
    }
    if saving.nanoseconds > 0 || saving.bytes > 0 {
        text += &format!("; saves {}{}", if edits.is_empty() { "at most " } else { "" }, time(saving.nanoseconds));
    }
    if saving.bytes > 0 {
        text += &format!(" and {}", size(saving.bytes));
    }
    text
}

/// What is to be written ends its line, and is neither shortened nor broken, so that it can be pasted.
fn print_edit(page: &mut Page, Edit { file, line, action, text, note }: &Edit) {
    let place = format!("{}:{line}", file_name(file));
    let mut lead = match action {
        Action::Before => format!("before {place}: "),
        Action::After => format!("after {place}: "),
        Action::Clause => format!("at {place}, map as: "),
        Action::Remove => format!("at {place}, remove: "),
    };
    // A directive may have continuation lines.
    text.split('\n').for_each(|line| page.line(&format!("{INDENT}{}{line}", std::mem::take(&mut lead))));
    if let Some(note) = note {
        page.paragraph(&format!("{INDENT}  "), &format!("({note})"));
    }
}
