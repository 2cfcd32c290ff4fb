//! What to act on: the changes, the profiler's findings and the checker's.

use super::document::{Block, Card, Cell, Table, Text, first_of, headed};
use super::sources::Sources;
use collector::summary::{Action, Change, Check, CheckFinding, Edit, Summary};
use collector::text::{counted, size, time};
use std::collections::BTreeSet;
use std::path::Path;

const MOST_CARDS: usize = 200;
/// Of one card.
const MOST_LINES: usize = 100;

pub fn changes(sum: &Summary, processes: usize, sources: &mut Sources) -> Vec<Block> {
    let mut blocks = first_of(&sum.changes, MOST_CARDS, |it| vec![Block::Card(change(it, processes, sources))]);
    if !blocks.is_empty() && !sum.is_data_examined {
        let words = "The data was not looked at. A run with --advice tells who changes and uses each array.";
        blocks.push(Block::Remark(words.into()));
    }
    blocks
}

fn change(change: &Change, processes: usize, sources: &mut Sources) -> Card {
    let Change { title, variables, site, reason, edits, saving, is_error, .. } = change;
    let mut lines = vec![("seen at".into(), sources.cell(site))];
    lines.extend(edits.iter().take(MOST_LINES).map(|it| edit(it, sources)));
    if edits.len() > MOST_LINES {
        lines.push(("left out".into(), Cell::name(counted((edits.len() - MOST_LINES) as u64, "more edit"))));
    }
    if processes > 1 {
        lines.push(("for".into(), Cell::name(format!("{} of {processes} processes", change.processes))));
    }
    let saved = format!("{}, {}, {}", time(saving.nanoseconds), size(saving.bytes), counted(saving.calls, "call"));
    let figure = match (is_error, edits.is_empty()) {
        (true, _) => "mends an error".into(),
        (false, true) => format!("saves at most {saved}"),
        (false, false) => format!("saves {saved}"),
    };
    let names = Vec::from_iter(variables.iter().map(|name| Text::name(name).to_string())).join(", ");
    let title = if names.is_empty() { Text::name(title) } else { format!("{}: {names}", Text::name(title)).into() };
    let class = if *is_error { "error" } else { "advice" };
    Card { class, title, figure: figure.into(), message: reason.into(), lines }
}

fn edit(Edit { file, line, action, text, note }: &Edit, sources: &mut Sources) -> (Text, Cell) {
    let label = match action {
        Action::Before => "add before",
        Action::After => "add after",
        Action::Clause => "map as, at",
        Action::Remove => "remove, at",
    };
    let name = Path::new(file).file_name().unwrap_or_default().display();
    let cell = Cell {
        title: Some(file.into()),
        source: sources.line(file, *line),
        edit: text.lines().take(MOST_LINES).map(Text::from).collect(),
        below: note.iter().map(Text::from).collect(),
        ..Cell::name(format!("{name}:{line}"))
    };
    (label.into(), cell)
}

pub fn findings(sum: &Summary, sources: &mut Sources) -> Vec<Block> {
    let rows = sum.findings.iter().map(|it| {
        let needless = Cell::count(it.needless_calls).with_below(format!("of {}", it.calls));
        let (title, device) = (Cell::name(it.title()), Cell::name(it.device.to_string()));
        let (bytes, time) = (Cell::bytes(it.bytes), Cell::time(it.nanoseconds));
        [title, Cell::optional(&it.variable), device, needless, bytes, time, sources.cell(&it.site)]
    });
    let headings = ["finding", "variable", "device", ">needless calls", ">bytes", ">time", "site"];
    let mut blocks = headed("Needless work", [Table::block("waste", headings, rows)]);
    let remedies = BTreeSet::from_iter(sum.findings.iter().map(|it| (it.title(), it.remedy())));
    if !remedies.is_empty() {
        blocks.push(Block::List(remedies.iter().map(|(title, remedy)| format!("{title}: {remedy}").into()).collect()));
    }
    let rows = sum.refusals.iter().map(|it| {
        [Cell::name(&it.routine), Cell::count(it.calls), Cell::sentences(&it.message), sources.cell(&it.site)]
    });
    let headings = ["routine", ">calls", "the first message", "site"];
    blocks.extend(headed("Refused calls", [Table::block("refusals", headings, rows)]));
    blocks
}

pub fn check(check: &Check, sources: &mut Sources) -> Vec<Block> {
    let (checked, suppressed) = (counted(check.blocks_checked, "block"), check.suppressed);
    let verdict =
        format!("{}, {checked} checked, {suppressed} suppressed.", counted(check.findings.len() as u64, "finding"));
    let cards = first_of(&check.findings, MOST_CARDS, |it| vec![Block::Card(check_finding(it, sources))]);
    [Block::Paragraph(verdict.into())].into_iter().chain(cards).collect()
}

fn check_finding(finding: &CheckFinding, sources: &mut Sources) -> Card {
    let sentences = |label: &str, text: Option<String>| text.map(|text| (label.into(), Cell::sentences(text)));
    let mut lines = Vec::from_iter(sentences("variable", finding.data()));
    for place in finding.places.iter().take(MOST_LINES) {
        let cell = place.site.as_ref().map(|site| sources.cell(site)).unwrap_or_default();
        lines.push((Text::name(&place.label), Cell { text: place.text().into(), ..cell }));
    }
    lines.extend(sentences("ranks", (!finding.ranks.is_empty()).then(|| finding.rank_spans())));
    lines.extend(sentences("fix", finding.fix.clone()));
    Card {
        class: finding.level.name(),
        title: format!("{}: {}", finding.level.name(), Text::name(&finding.title)).into(),
        figure: counted(finding.times, "time").into(),
        message: (&finding.message).into(),
        lines,
    }
}
