//! The checker's findings: each is printed when it first occurs, and counted from then on.

use super::history::{History, Life};
use super::names::Names;
use crate::record::{Fact, Fault, Misuse, Moment, Verdict, Violation};
use crate::summary::{DeviceNumber, Process, callers};
use crate::text::{Page, size};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Later findings are only in the table at the end.
const PRINTED_IN_FULL: usize = 50;
/// The most rows for leaks, and for downloads that were written in part.
const ROWS: usize = 20;
const PARTLY_WRITTEN: &str = "partly written";

struct Finding {
    title: &'static str,
    is_error: bool,
    /// What happened the first time.
    message: String,
    block: Option<Life>,
    /// How it was found, as the words before the site, and the stack if there is one.
    found: (&'static str, Option<u64>),
    /// Whether that stack is where it happened, and not merely where the checker has looked.
    is_found_at_cause: bool,
    times: u64,
}

/// What equal findings share: the title, the words of a call's message, the variable, and three sites.
type Likeness = (&'static str, String, Option<String>, [usize; 3]);

pub struct Checks {
    process: Process,
    pub history: History,
    findings: Vec<Finding>,
    indices: FxHashMap<Likeness, usize>,
    /// How many findings have had their turn to be printed, and how many of them were.
    passed: usize,
    printed: usize,
    notes: Vec<String>,
}

fn counted(count: u64, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

impl Checks {
    pub fn new(process: Process) -> Self {
        let (history, indices) = Default::default();
        Self { process, history, findings: Vec::new(), indices, passed: 0, printed: 0, notes: Vec::new() }
    }

    pub fn learn(&mut self, fact: &Fact, names: &Names) {
        match fact {
            Fact::Fault(fault) => self.count(self.of_fault(fault), String::new(), names),
            Fact::Misuse(misuse) => {
                let is_figure = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
                let words = misuse.message.split(' ').filter(|word| !is_figure(word)).collect();
                self.count(self.of_misuse(misuse), words, names);
            }
            Fact::Unchecked(note) if !self.notes.contains(note) => self.notes.push(note.clone()),
            _ => {}
        }
    }

    fn of_fault(&self, fault: &Fault) -> Finding {
        let Fault { violation, moment, address, size, offset, bytes, .. } = *fault;
        let block = self.history.at(address);
        let (affected, on) =
            (counted(bytes, "byte"), block.map(|it| format!(" on device {}", DeviceNumber(it.device))));
        let (on, verb) = (on.unwrap_or_default(), if bytes == 1 { "was" } else { "were" });
        let written =
            |state| format!("{affected} {verb} written at offset {offset} of a {state}block of {size} bytes{on}");
        let start = offset + block.map_or(0, |block| (address - block.address) as i64);
        let (title, message) = match violation {
            Violation::Underrun => ("underrun", written("")),
            Violation::Overrun => ("overrun", written("")),
            Violation::WriteAfterFree => ("write after free", written("freed ")),
            Violation::Uninitialised if bytes < size => {
                (PARTLY_WRITTEN, format!("{bytes} of {size} bytes from offset {start}"))
            }
            Violation::Uninitialised => (
                "never written",
                format!(
                    "{affected} at offset {start} of a block{on} were downloaded, and hold the pattern of fresh memory"
                ),
            ),
        };
        let stack = Some(self.history.last_stack(fault.thread));
        let found = match moment {
            Moment::Free => ("by its free in", stack),
            Moment::Region => ("after the region in", stack),
            Moment::Download => ("by the download in", stack),
            Moment::Eviction => ("when it left the quarantine, with the program in", stack),
            Moment::Flush => ("when the quarantine was emptied", None),
            Moment::Exit => ("at exit", None),
        };
        let is_found_at_cause = matches!(moment, Moment::Region | Moment::Download);
        Finding { title, is_error: fault.is_error(), message, block, found, is_found_at_cause, times: 0 }
    }

    fn of_misuse(&self, misuse: &Misuse) -> Finding {
        Finding {
            title: match misuse.verdict {
                Verdict::Refused => "refused call",
                Verdict::Failed => "failed call",
                Verdict::Tolerated => "misuse",
            },
            is_error: misuse.is_error(),
            message: misuse.message.clone(),
            block: misuse.address.and_then(|address| self.history.at(address)),
            found: ("by the call in", Some(misuse.stack)),
            is_found_at_cause: true,
            times: 0,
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
            finding.variable(names).inspect(|variable| line("    variable:   ", variable, None));
            finding.block.inspect(|block| line("    allocated:  ", "in", Some(block.allocated)));
            finding.block.and_then(|block| block.freed).inspect(|&freed| line("    freed:      ", "in", Some(freed)));
            line("    found:      ", finding.found.0, finding.found.1);
            self.printed += 1;
        }
        self.passed = self.findings.len();
    }

    /// A process that has not `exited` has had no chance to free its blocks.
    pub fn print_end(&self, page: &mut Page, names: &Names, exited: bool) {
        let mut leaks = BTreeMap::<_, (Life, u64, u64)>::new();
        for life in self.history.live().filter(|_| exited) {
            let key = (life.device, names.index(life.allocated), names.variable(life.variable));
            let (_, count, bytes) = leaks.entry(key).or_insert((*life, 0, 0));
            (*count, *bytes) = (*count + 1, *bytes + life.bytes);
        }
        let errors = self.findings.iter().filter(|finding| finding.is_error).count();
        let [errors, warnings] = [errors, self.findings.len() - errors + leaks.len()].map(|count| count as u64);
        let checked = self.history.allocations - self.history.unguarded.values().sum::<u64>();
        let [errors, warnings, checked] =
            [(errors, "error"), (warnings, "warning"), (checked, "block")].map(|it| counted(it.0, it.1));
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
                names
                    .site(it.stack())
                    .row(&it.variable(names), [it.times.to_string(), it.message.clone(), String::new()])
            });
            page.table("Downloads that were written only in part", [">times", "never written", "site"], rows);
            print_rest(page, partial.len());
        }
        if !leaks.is_empty() {
            let mut leaks = Vec::from_iter(leaks.into_values());
            leaks.sort_by_key(|&(_, _, bytes)| Reverse(bytes));
            let rows = leaks.iter().take(ROWS).map(|&(life, count, bytes)| {
                let cells = [DeviceNumber(life.device).to_string(), count.to_string(), size(bytes), String::new()];
                names.site(life.allocated).row(&names.variable(life.variable).cloned(), cells)
            });
            page.table("Leaks", ["device", ">blocks", ">bytes", "allocated in"], rows);
            print_rest(page, leaks.len());
        }
        self.print_notes(page, exited);
    }

    fn print_notes(&self, page: &mut Page, exited: bool) {
        let unguarded = self.history.unguarded.iter().map(|(&device, &count)| {
            format!(
                "{} on device {}, which ompmem did not allocate or had no room to guard. OMPMEM_LOG=info tells more.",
                counted(count, "block"),
                DeviceNumber(device)
            )
        });
        let end = "The blocks that were live or in the quarantine at the end: the process was killed, or left \
                   by `_exit` or `exec`.";
        let notes = Vec::from_iter(unguarded.chain(self.notes.iter().cloned()).chain((!exited).then(|| end.into())));
        if !notes.is_empty() {
            page.text += "\nNot checked:\n";
            notes.iter().for_each(|note| page.paragraph("  - ", note));
        }
    }
}

fn print_rest(page: &mut Page, rows: usize) {
    if rows > ROWS {
        page.paragraph("  ", &format!("and {} more", rows - ROWS));
    }
}

impl Finding {
    fn level(&self) -> &'static str {
        if self.is_error { "error" } else { "warning" }
    }

    fn variable(&self, names: &Names) -> Option<String> {
        names.variable(self.block?.variable).cloned()
    }

    fn cause(&self) -> Option<u64> {
        self.found.1.filter(|_| self.is_found_at_cause)
    }

    /// The one that stands for it in a table.
    fn stack(&self) -> u64 {
        self.cause().or(self.block.map(|block| block.allocated)).unwrap_or(0)
    }
}
