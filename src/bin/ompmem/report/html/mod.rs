//! `ompmem report --html`: one page that needs no other file and no network.
//!
//! - Each section is a list of blocks (`document.rs`), which the template `page.html` turns into HTML.
//! - Plotters draws the charts (`chart.rs`). The script, `page.js`, only sorts and folds, and gets no data.
//! - What a summary holds reaches the page as a `Text`, whose length is bounded. So is the length of every list, but
//!   for the table of ranks.
//!
//! It may call `compare`, `job` and the `collector` crate.

mod advice;
mod chart;
mod comparison;
mod document;
mod memory;
mod ranks;
mod sources;
mod tables;
mod time;

use super::job;
use crate::outcome::Result;
use askama::Template;
use collector::summary::Summary;
use document::{Block, Document, MOST_ROWS, Section, Text};
use sources::Sources;
use std::collections::BTreeSet;

/// The page for `run`, compared with the run `before` unless that is empty. `warnings` are about their files.
pub fn page(run: &[Summary], before: &[Summary], warnings: &str) -> Result<String> {
    let sums = [before, run].map(Summary::merged);
    let [sum_before, sum] = &sums;
    let sources = &mut Sources::new(run.iter().filter_map(|it| it.process.start_nanoseconds).min());
    let mut verdict = time::verdict(sum, run.len())?;
    let warnings = Vec::from_iter(warnings.split_whitespace()).join(" ");
    let warnings = [warnings].into_iter().filter(|it| !it.is_empty()).chain(job::missing_ranks(run));
    verdict.extend(warnings.map(|warning| Block::Paragraph(warning.into())));
    if !before.is_empty() && before.len() != run.len() {
        let (earlier, later) = (job::name(before), job::name(run));
        verdict.push(Block::Paragraph(format!("The runs differ in size: {earlier} before, and {later} after.").into()));
    }
    let comparison = if before.is_empty() { Vec::new() } else { comparison::section(&sums, before)? };

    let section = |id, title, blocks| Section { id, title, blocks };
    let mut sections = vec![
        section("verdict", "Verdict", verdict),
        section("comparison", "Before and after", comparison),
        section("failures", "Failed allocations", memory::failures(sum, sources)),
        section("check", "Checker", sum.check.as_ref().map(|it| advice::check(it, sources)).unwrap_or_default()),
        section("changes", "What to change", advice::changes(sum, run.len(), sources)),
        section("memory", "Memory", memory::section(sum, run, sources)?),
        section("time", "Time", time::section(sum)?),
        section("arrays", "Arrays", Vec::from_iter(tables::arrays(sum, sources))),
        section("sites", "Call sites", Vec::from_iter(tables::sites(sum, sources))),
        section("findings", "Findings", advice::findings(sum, sources)),
        section("ranks", "Ranks", ranks::section(run)?),
    ];
    let notes_before = job::missing_ranks(before).into_iter().chain(sum_before.notes.iter().cloned());
    let mut notes = sources.notes();
    if sum.calls.iter().any(|calls| calls.site.object.is_some()) {
        notes.push("The lines of code that was compiled without -g.".into());
    }
    notes.extend(sum.notes.iter().cloned().chain(notes_before.map(|note| format!("In the run before: {note}"))));
    if notes.len() > MOST_ROWS {
        let others = notes.drain(MOST_ROWS..).count();
        notes.push(format!("{others} more such notes."));
    }
    let list = (!notes.is_empty()).then(|| Block::List(notes.iter().map(Text::from).collect()));
    sections.push(section("notes", "Not in this page", Vec::from_iter(list)));
    sections.retain(|section| !section.blocks.is_empty());
    Ok(Document { title: Text::name(&sum.process.program), subtitle: subtitle(run, sum).into(), sections }.render()?)
}

fn subtitle(run: &[Summary], sum: &Summary) -> String {
    let nodes = BTreeSet::from_iter(run.iter().map(|it| &it.process.host)).len();
    let rank = sum.process.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
    let processes = if run.len() == 1 { format!("{rank}process {}", sum.process.pid) } else { job::name(run) };
    let place = if nodes == 1 { Text::name(&sum.process.host).to_string() } else { format!("{nodes} nodes") };
    let devices = BTreeSet::from_iter(sum.devices.iter().map(|it| Text::name(&it.name).to_string()));
    Vec::from_iter([format!("{processes} on {place}")].into_iter().chain(devices.into_iter().take(3))).join(" · ")
}
