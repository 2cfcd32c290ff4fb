//! Counting the checker's findings, and printing them: each when it first occurs, and a table at the end.

use super::finding::{Finding, PARTLY_WRITTEN, counted};
use super::history::{Block, History};
use crate::record::Fact;
use crate::sites::Names;
use crate::summary::{DeviceNumber, Process, callers};
use crate::text::{Page, size};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Later findings are only in the table at the end.
const PRINTED_IN_FULL: usize = 50;
/// The most rows for leaks, and for downloads that were written in part.
const ROWS: usize = 20;

/// What equal findings share: the title, the words of a call's message, the variable, and three sites.
type Likeness = (&'static str, String, Option<String>, [usize; 3]);

/// One process's findings.
#[derive(Default)]
pub struct Report {
    process: Process,
    pub history: History,
    findings: Vec<Finding>,
    indices: FxHashMap<Likeness, usize>,
    /// How many findings have had their turn to be printed, and how many of them were.
    passed: usize,
    printed: usize,
    notes: Vec<String>,
}

impl Report {
    pub fn new(process: Process) -> Self {
        Self { process, ..Self::default() }
    }

    pub fn learn(&mut self, fact: &Fact, names: &Names) {
        match fact {
            Fact::Fault(fault) => self.count(Finding::of_fault(fault, &self.history), String::new(), names),
            Fact::Misuse(misuse) => {
                // Messages that differ only in addresses and sizes are one finding.
                let is_figure = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
                let words = misuse.message.split(' ').filter(|word| !is_figure(word)).collect();
                self.count(Finding::of_misuse(misuse, &self.history), words, names);
            }
            Fact::Unchecked(note) if !self.notes.contains(note) => self.notes.push(note.clone()),
            _ => {}
        }
    }

    fn count(&mut self, finding: Finding, words: String, names: &Names) {
        let stacks = [finding.block.map(|it| it.allocated), finding.block.and_then(|it| it.freed), finding.cause()];
        let sites = stacks.map(|stack| stack.map_or(0, |stack| names.index(stack)));
        let index = *self.indices.entry((finding.title, words, finding.variable(names), sites)).or_insert_with(|| {
            self.findings.push(finding);
            self.findings.len() - 1
        });
        self.findings[index].times += 1;
    }

    pub fn print_new(&mut self, page: &mut Page, names: &Names) {
        let rank = self.process.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
        let new = self.findings[self.passed..].iter().filter(|it| it.title != PARTLY_WRITTEN);
        for finding in new.take(PRINTED_IN_FULL - self.printed) {
            page.paragraph("ompmem: ", &format!("{rank}{}: {}: {}", finding.level(), finding.title, finding.message));
            let mut line = |lead, words: &str, stack: Option<u64>| {
                let site = stack.map(|stack| names.site(stack));
                page.paragraph(lead, &site.as_ref().map_or(words.into(), |site| format!("{words} {site}")));
                site.iter().flat_map(callers).for_each(|caller| page.paragraph("                ", &caller));
            };
            if let Some(variable) = finding.variable(names) {
                line("    variable:   ", &variable, None);
            }
            if let Some(block) = finding.block {
                line("    allocated:  ", "in", Some(block.allocated));
                if block.freed.is_some() {
                    line("    freed:      ", "in", block.freed);
                }
            }
            line("    found:      ", finding.found.0, finding.found.1);
            self.printed += 1;
        }
        self.passed = self.findings.len();
    }

    /// A process that has not `exited` has had no chance to free its blocks.
    pub fn print_end(&self, page: &mut Page, names: &Names, exited: bool) {
        let mut leaks = BTreeMap::<_, (Block, u64, u64)>::new();
        for block in self.history.live().filter(|_| exited) {
            let key = (block.device, names.index(block.allocated), names.variable(block.variable));
            let (_, count, bytes) = leaks.entry(key).or_insert((*block, 0, 0));
            (*count, *bytes) = (*count + 1, *bytes + block.bytes);
        }
        let errors = self.findings.iter().filter(|finding| finding.is_error).count();
        let warnings = counted((self.findings.len() - errors + leaks.len()) as u64, "warning");
        let errors = counted(errors as u64, "error");
        let checked = counted(self.history.allocations - self.history.without_redzones.values().sum::<u64>(), "block");
        page.paragraph("", &format!("ompmem check of {}: {errors}, {warnings}, {checked} checked", self.process));

        let (partial, mut others): (Vec<_>, Vec<_>) = self.findings.iter().partition(|it| it.title == PARTLY_WRITTEN);
        others.sort_by_key(|finding| !finding.is_error);
        if !others.is_empty() {
            let rows = others.iter().map(|it| {
                let cells = [it.level().into(), it.title.into(), it.times.to_string(), String::new()];
                names.site(it.stack()).row(&it.variable(names), cells)
            });
            page.table("Findings", ["level", "finding", ">times", "site, or else the block's allocation"], rows);
        }
        if !partial.is_empty() {
            let rows = partial.iter().take(ROWS).map(|it| {
                let cells = [it.times.to_string(), it.message.clone(), String::new()];
                names.site(it.stack()).row(&it.variable(names), cells)
            });
            page.table("Downloads that were written only in part", [">times", "never written", "site"], rows);
            print_rest(page, partial.len());
        }
        if !leaks.is_empty() {
            let mut leaks = Vec::from_iter(leaks.into_values());
            leaks.sort_by_key(|&(_, _, bytes)| Reverse(bytes));
            let rows = leaks.iter().take(ROWS).map(|&(block, count, bytes)| {
                let cells = [DeviceNumber(block.device).to_string(), count.to_string(), size(bytes), String::new()];
                names.site(block.allocated).row(&names.variable(block.variable).cloned(), cells)
            });
            page.table("Leaks", ["device", ">blocks", ">bytes", "allocated in"], rows);
            print_rest(page, leaks.len());
        }
        self.print_notes(page, exited);
    }

    fn print_notes(&self, page: &mut Page, exited: bool) {
        let unchecked = self.history.without_redzones.iter().map(|(&device, &count)| {
            let why = "which ompmem did not allocate or had no room to guard. OMPMEM_LOG=info tells more.";
            format!("{} on device {}, {why}", counted(count, "block"), DeviceNumber(device))
        });
        let end = "The blocks that were live or in the quarantine at the end: the process was killed, or left \
                   by `_exit` or `exec`.";
        let notes = Vec::from_iter(unchecked.chain(self.notes.iter().cloned()).chain((!exited).then(|| end.into())));
        page.list("Not checked", &notes);
    }
}

fn print_rest(page: &mut Page, rows: usize) {
    if rows > ROWS {
        page.paragraph("  ", &format!("and {} more", rows - ROWS));
    }
}
