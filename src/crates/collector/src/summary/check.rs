//! The checker's findings as they are stored, their sum over processes, and their text.

use super::site::{Site, callers};
use crate::level::Level;
use crate::text::{Page, counted, fitted};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// What the checker has found in one process, or in several.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Check {
    pub blocks_checked: u64,
    /// How many findings are left out because a suppression matches them.
    pub suppressed: u64,
    pub findings: Vec<CheckFinding>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CheckFinding {
    pub level: Level,
    /// One of [`title::ALL`], or of a later release's.
    pub title: String,
    /// What happened the first time.
    pub message: String,
    /// The name alone, such as `rho`.
    pub variable: Option<String>,
    /// The list item, such as `rho[0:n]`, or a description of the data.
    pub item: Option<String>,
    /// The part of it that is affected.
    pub range: Option<String>,
    pub times: u64,
    /// Where it counts.
    pub site: Site,
    pub places: Vec<Place>,
    pub fix: Option<String>,
    pub ranks: BTreeSet<u32>,
}

/// A line of a finding, such as `found: by its free in main (a.c:6)`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    pub label: String,
    /// The words before the site.
    pub words: String,
    pub site: Option<Site>,
}

/// The kinds of the checker's findings.
pub mod title {
    macro_rules! titles {
        ($($name:ident $title:literal $meaning:literal)*) => {
            $(pub const $name: &str = $title;)*
            /// Each with what it means.
            pub const ALL: &[(&str, &str)] = &[$(($title, $meaning)),*];
        };
    }
    titles! {
        STALE_ON_DEVICE "stale on device" "A region uses old values of data that the host has changed."
        STALE_ON_HOST "stale on host" "The host uses old values of data that a region has changed."
        NOT_COPIED_BACK "not copied back" "A region's changes are unmapped without a download."
        STILL_MAPPED "still mapped" "A `from` copies nothing, because of the reference count."
        HOST_WRITE_LOST "host write lost" "A download overwrites what the host has written."
        FREED_WHILE_MAPPED "freed while mapped" "Host memory is freed while it is mapped."
        OUT_OF_SCOPE "out of scope while mapped" "A function returns while data on its stack is mapped."
        NOT_PRESENT "not present" "OpenACC's `present` or `update` names data that is not on the device."
        UPDATE_NOT_MAPPED "update not mapped" "An update names data that is not mapped."
        UPDATE_PARTLY_MAPPED "update partly mapped" "An update names data that is mapped only in part."
        SECTION_TOO_LONG "section too long" "An array section leaves its allocation on the host."
        UNMAPPED_POINTER "unmapped pointer" "A region gets a host pointer that nothing maps."
        UNINITIALISED_READ "uninitialised read" "A region uses device memory that nothing has written."
        READ_OUT_OF_BOUNDS "read out of bounds" "A region uses bytes before or after the mapped data."
        CRASH "crash" "The runtime has aborted, a kernel has faulted or a device is full."
        OVERRUN "overrun" "Bytes after the end of a device block were written."
        UNDERRUN "underrun" "Bytes before the start of a device block were written."
        WRITE_AFTER_FREE "write after free" "A freed or unmapped device block was written."
        NEVER_WRITTEN "never written" "All of a download is uninitialised."
        PARTLY_WRITTEN "partly written" "Part of a download is uninitialised."
        LEAK "leak" "A device block was never freed or unmapped."
        REFUSED_CALL "refused call" "A routine has refused its arguments, or its driver has failed."
        FAILED_CALL "failed call" "A routine has failed in a way that a correct program may handle."
        MISUSE "misuse" "A call breaks OpenMP's rules, but was carried out."
        NOTHING_CHECKED "nothing checked" "The checker has seen no block that it could check."
    }

    /// A title as one word, for suppressions and SARIF.
    pub fn id(title: &str) -> String {
        title.replace(' ', "-")
    }
}

impl Check {
    /// Adds up those of several processes. An error stands for a warning that is like it, and errors come first.
    pub fn merged<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut sum, mut indices) = (Self::default(), BTreeMap::new());
        for part in parts {
            sum.blocks_checked = sum.blocks_checked.saturating_add(part.blocks_checked);
            sum.suppressed = sum.suppressed.saturating_add(part.suppressed);
            // What one process has told apart stays apart, such as two refusals of one call.
            let mut seen = BTreeMap::<_, usize>::new();
            for finding in &part.findings {
                let likeness = (&finding.title, &finding.variable, &finding.site);
                let ordinal = *seen.entry(likeness).and_modify(|count| *count += 1).or_default();
                let index = *indices.entry((likeness, ordinal)).or_insert(sum.findings.len());
                match sum.findings.get_mut(index) {
                    Some(known) => _ = known.add(finding),
                    None => sum.findings.push(finding.clone()),
                }
            }
        }
        sum.findings.sort_by_key(|finding| finding.level != Level::Error);
        sum
    }

    /// One line, however narrow the page is, for scripts to read.
    pub fn print_verdict(&self, page: &mut Page, subject: &str) {
        let count = |level: Level| {
            counted(self.findings.iter().filter(|finding| finding.level == level).count() as u64, level.name())
        };
        let (errors, warnings) = (count(Level::Error), count(Level::Warning));
        let checked = counted(self.blocks_checked, "block");
        let suppressed = if self.suppressed > 0 { format!(", {} suppressed", self.suppressed) } else { String::new() };
        page.line(&format!("ompmem check of {subject}: {errors}, {warnings}, {checked} checked{suppressed}"));
    }
}

impl CheckFinding {
    /// The finding of a run in which no block was checked.
    pub fn nothing_checked(why: &str) -> Self {
        Self { title: title::NOTHING_CHECKED.into(), message: why.into(), times: 1, ..Self::default() }
    }

    /// Counts a finding that is like it. Returns whether that has raised it from a warning to an error.
    pub(crate) fn add(&mut self, other: &Self) -> bool {
        let (times, ranks) = (self.times.saturating_add(other.times), &self.ranks | &other.ranks);
        let is_raised = other.level > self.level;
        if is_raised {
            *self = other.clone();
        }
        (self.times, self.ranks) = (times, ranks);
        is_raised
    }

    /// The item and its range.
    pub fn data(&self) -> Option<String> {
        let item = self.item.as_ref()?;
        Some(self.range.as_ref().map_or(item.clone(), |range| format!("{item}, {range}")))
    }

    /// As it is printed when it occurs.
    pub(crate) fn print_new(&self, page: &mut Page, rank: Option<u32>) {
        self.print(page, &rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default(), &[]);
    }

    /// Such as `0-2, 7`.
    pub fn rank_spans(&self) -> String {
        let ranks = Vec::from_iter(self.ranks.iter().copied());
        let spans = ranks.chunk_by(|rank, next| next - rank == 1).map(|span| match span {
            [first, .., last] => format!("{first}-{last}"),
            _ => span[0].to_string(),
        });
        Vec::from_iter(spans).join(", ")
    }

    /// With its count and its ranks.
    pub fn print_stored(&self, page: &mut Page) {
        let counts = [("times", self.times.to_string()), ("ranks", self.rank_spans())];
        self.print(page, "", &counts[..if self.ranks.is_empty() { 1 } else { 2 }]);
    }

    fn print(&self, page: &mut Page, prefix: &str, counts: &[(&str, String)]) {
        let line = |page: &mut Page, label: &str, text: &str| {
            page.paragraph(&format!("    {:12}", fitted(label, 10) + ":"), text);
        };
        page.paragraph("ompmem: ", &format!("{prefix}{}: {}: {}", self.level.name(), self.title, self.message));
        self.data().iter().for_each(|data| line(page, "variable", data));
        for place in &self.places {
            line(page, &place.label, &place.text());
            place.site.iter().flat_map(callers).for_each(|caller| page.paragraph(&" ".repeat(16), &caller));
        }
        counts.iter().for_each(|(label, text)| line(page, label, text));
        self.fix.iter().for_each(|fix| line(page, "fix", fix));
    }
}

impl Place {
    pub fn text(&self) -> String {
        self.site.as_ref().map_or(self.words.clone(), |site| format!("{} {site}", self.words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_merged_and_an_error_stands_for_a_warning() {
        let of_rank = |rank: u32| {
            let level = if rank == 2 { Level::Error } else { Level::Warning };
            let (title, message, ranks) = (title::STALE_ON_HOST.into(), format!("of {rank}"), [rank].into());
            let finding = CheckFinding { level, title, message, times: 2, ranks, ..CheckFinding::default() };
            Check { blocks_checked: 1, suppressed: 1, findings: vec![finding; if rank == 7 { 2 } else { 1 }] }
        };
        let (sum, mut page) = (Check::merged(&[0, 1, 2, 7].map(of_rank)), Page::of_width(80));
        sum.findings[0].print_stored(&mut page);
        let subject = "a long name ".repeat(9);
        sum.print_verdict(&mut page, &subject);
        let verdict = format!("ompmem check of {subject}: 1 error, 1 warning, 4 blocks checked, 4 suppressed");
        let lines = ["ompmem: error: stale on host: of 2", "    times:      8", "    ranks:      0-2, 7", &verdict];
        assert_eq!(Vec::from_iter(page.text.lines()), lines);
    }
}
