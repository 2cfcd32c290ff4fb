//! Counting the checker's findings, and printing them: each when it first occurs, and tables at the end.

use super::finding::{Raw, of_crash, of_leak};
use super::history::{History, Live};
use super::mistakes::of_mistake;
use crate::gate::{NO_BLOCKS, Suppressions};
use crate::record::Fact;
use crate::sites::Names;
use crate::summary::{Check, CheckFinding, DeviceNumber, Level, Process, title};
use crate::text::{Page, counted, size};
use rustc_hash::FxHashMap;

/// Later findings are only in the table at the end.
const PRINTED_IN_FULL: usize = 50;
/// The most rows for live blocks, and for downloads that were written in part.
const ROWS: usize = 20;

/// What equal findings share: the title, the words of a call's message, the variable, and three sites.
type Likeness = (String, String, Option<String>, [usize; 3]);

/// One process's findings.
#[derive(Default)]
pub struct Report {
    process: Process,
    suppressions: Suppressions,
    pub history: History,
    /// Each with whether it is suppressed.
    findings: Vec<(CheckFinding, bool)>,
    indices: FxHashMap<Likeness, usize>,
    /// The highest level of those that are not suppressed.
    worst: Option<Level>,
    printed: usize,
    /// The leaks that are not suppressed.
    leaks: Vec<Live>,
    has_crashed: bool,
    notes: Vec<String>,
}

impl Report {
    pub fn new(process: Process, suppressions: Suppressions) -> Self {
        Self { process, suppressions, ..Self::default() }
    }

    /// Counts a finding, and puts it on the page if it is new.
    pub fn learn(&mut self, fact: &Fact, names: &mut Names, page: &mut Page) {
        let new = match fact {
            Fact::Fault(fault) => self.count_raw(Raw::of_fault(fault, &self.history), String::new(), names),
            Fact::Misuse(misuse) => {
                // Messages that differ only in addresses and sizes are one finding.
                let is_figure = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
                let words = misuse.message.split(' ').filter(|word| !is_figure(word)).collect();
                self.count_raw(Raw::of_misuse(misuse, &self.history), words, names)
            }
            Fact::Map(mistake) => {
                let (finding, data) = (of_mistake(mistake, names), &mistake.data);
                // Data without a name is told apart by where it comes from.
                let (variable, origin) = match &finding.variable {
                    Some(variable) => (variable.clone(), [0; 2]),
                    None => (data.variable.to_string(), [data.stack, data.allocated].map(|it| names.index(it))),
                };
                let sites = [names.index(mistake.first_stack()), origin[0], origin[1]];
                self.count((finding.title.clone(), String::new(), Some(variable), sites), finding)
            }
            Fact::Crash(crash) => {
                self.has_crashed = true;
                let likeness = (title::CRASH.into(), String::new(), None, [names.index(crash.stack), 0, 0]);
                if let Some(index) = self.count(likeness, of_crash(crash, names)) {
                    self.findings[index].0.print_new(page, self.process.rank);
                    self.print_device(page, names, crash.device);
                }
                None
            }
            Fact::Unchecked(note) if !self.notes.contains(note) => return self.notes.push(note.clone()),
            _ => None,
        };
        // A download that is uninitialised only in part is often harmless, so it gets only a table's row.
        let finding = new.map(|index| &self.findings[index].0).filter(|it| it.title != title::PARTLY_WRITTEN);
        if let Some(finding) = finding.filter(|_| self.printed < PRINTED_IN_FULL) {
            finding.print_new(page, self.process.rank);
            self.printed += 1;
        }
    }

    fn count_raw(&mut self, raw: Raw, words: String, names: &mut Names) -> Option<usize> {
        let stacks = [raw.block.map(|it| it.allocated), raw.block.and_then(|it| it.freed), raw.cause()];
        let sites = stacks.map(|stack| stack.map_or(0, |stack| names.index(stack)));
        let likeness = (raw.title.into(), words, raw.block.and_then(|it| names.variable(it.variable).cloned()), sites);
        if let Some(&index) = self.indices.get(&likeness) {
            self.findings[index].0.times += 1;
            return None;
        }
        self.count(likeness, raw.named(names))
    }

    /// Returns its index if it is to be printed: it is not suppressed, and is new or has been raised to an error.
    fn count(&mut self, likeness: Likeness, finding: CheckFinding) -> Option<usize> {
        let index = *self.indices.entry(likeness).or_insert(self.findings.len());
        let Some((known, is_suppressed)) = self.findings.get_mut(index) else { return self.add(finding) };
        let is_raised = known.add(&finding) && !*is_suppressed;
        self.worst = self.worst.max(is_raised.then_some(known.level));
        is_raised.then_some(index)
    }

    /// Returns its index unless it is suppressed.
    fn add(&mut self, mut finding: CheckFinding) -> Option<usize> {
        let is_suppressed = self.suppressions.has(&finding);
        finding.ranks.extend(self.process.rank);
        self.worst = self.worst.max((!is_suppressed).then_some(finding.level));
        self.findings.push((finding, is_suppressed));
        (!is_suppressed).then_some(self.findings.len() - 1)
    }

    /// Counts the leaks of a process that has called `exit`. After a crash it has had no chance to free its blocks.
    pub fn find_leaks(&mut self, names: &mut Names) {
        for leak in if self.has_crashed { Vec::new() } else { self.history.live(names) } {
            if self.add(of_leak(&leak, names)).is_some() {
                self.leaks.push(leak);
            }
        }
    }

    /// Makes it an error that no block was checked, unless there is a better reason to fail.
    pub fn require_blocks(&mut self, page: &mut Page) {
        if self.history.checked == 0
            && self.worst != Some(Level::Error)
            && let Some(index) = self.add(CheckFinding::nothing_checked(NO_BLOCKS))
        {
            self.findings[index].0.print_new(page, self.process.rank);
        }
    }

    pub fn worst(&self) -> Option<Level> {
        self.worst
    }

    /// The suppressed ones too.
    pub fn all(&self) -> impl Iterator<Item = &CheckFinding> {
        self.findings.iter().map(|it| &it.0)
    }

    pub fn check(&self) -> Check {
        let findings = Vec::from_iter(self.findings.iter().filter(|it| !it.1).map(|it| it.0.clone()));
        let suppressed = (self.findings.len() - findings.len()) as u64;
        Check { blocks_checked: self.history.checked, suppressed, findings }
    }

    fn print_device(&self, page: &mut Page, names: &Names, device: i32) {
        let mut live = self.history.live(names);
        live.retain(|it| it.first.device == device);
        let (device, bytes) = (DeviceNumber(device), size(live.iter().map(|it| it.bytes).sum()));
        if live.is_empty() {
            page.paragraph("\n", &format!("Nothing was mapped or allocated on device {device}."));
        } else {
            print_blocks(page, names, &format!("Mapped or allocated on device {device}, {bytes} in all"), &live);
        }
        page.line("");
    }

    /// A process that has not `exited` has had no chance to verify its blocks.
    pub fn print_end(&self, page: &mut Page, names: &Names, exited: bool) {
        let check = self.check();
        check.print_verdict(page, &self.process.to_string());
        let listed = check.findings.iter().filter(|it| ![title::LEAK, title::NOTHING_CHECKED].contains(&&*it.title));
        let (partial, mut others): (Vec<_>, Vec<_>) = listed.partition(|it| it.title == title::PARTLY_WRITTEN);
        others.sort_by_key(|finding| finding.level != Level::Error);
        if !others.is_empty() {
            let rows = others.iter().map(|it| {
                it.site.row(&it.item, [it.level.name().into(), it.title.clone(), it.times.to_string(), String::new()])
            });
            page.table("Findings", ["level", "finding", ">times", "site, or else the block's allocation"], rows);
        }
        if !partial.is_empty() {
            let row =
                |it: &&CheckFinding| it.site.row(&it.item, [it.times.to_string(), it.message.clone(), String::new()]);
            let rows = partial.iter().take(ROWS).map(row);
            page.table("Downloads that were written only in part", [">times", "never written", "site"], rows);
            print_rest(page, partial.len());
        }
        if !self.leaks.is_empty() {
            print_blocks(page, names, "Leaks", &self.leaks);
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

fn print_blocks(page: &mut Page, names: &Names, title: &str, live: &[Live]) {
    let rows = live.iter().take(ROWS).map(|&Live { first, blocks, bytes }| {
        let cells = [DeviceNumber(first.device).to_string(), blocks.to_string(), size(bytes), String::new()];
        names.site(first.allocated).row(&names.variable(first.variable).cloned(), cells)
    });
    page.table(title, ["device", ">blocks", ">bytes", "allocated in"], rows);
    print_rest(page, live.len());
}

fn print_rest(page: &mut Page, rows: usize) {
    if rows > ROWS {
        page.paragraph("  ", &format!("and {} more", rows - ROWS));
    }
}
