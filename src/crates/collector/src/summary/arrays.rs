//! A summary's arrays, and the changes to the program that it advises.

use super::site::Site;
use super::totals::{DeviceNumber, Totals, add, joined};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// A call takes about as long as moving this many bytes. Lists are ordered by calls and bytes, which are the same in
/// every run, as times are not.
const BYTES_PER_CALL: u64 = 128 << 10;

/// What decides the order of a list.
pub fn weight(calls: u64, bytes: u64) -> u64 {
    calls.saturating_mul(BYTES_PER_CALL).saturating_add(bytes)
}

/// Host data with all that directives have done for it, or the blocks that a routine has allocated at one site.
#[derive(Clone, Serialize, Deserialize)]
pub struct Array {
    pub device: DeviceNumber,
    /// Its name and its place where it was first mapped or allocated.
    pub variable: Option<String>,
    pub site: Site,
    /// The largest size that it has had.
    pub bytes: u64,
    /// The directives and calls that have allocated or moved it.
    pub sites: u64,
    /// Their time includes that of the frees.
    pub allocations: Totals,
    pub uploads: Totals,
    pub downloads: Totals,
    /// Who changes and uses it, such as `constant`. It is known only with `--advice`.
    pub role: Option<String>,
    /// The most that better mapping could save of its time.
    pub saving_nanoseconds: u64,
}

/// A change to the program.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    /// A few words, such as `constant` or `unused upload`.
    pub title: String,
    /// The arrays that it is for.
    pub variables: Vec<String>,
    /// Their first directive or call.
    pub site: Site,
    /// What was seen, in sentences without figures, so that ranks share them.
    pub reason: String,
    /// What to write. It is empty if that is not known, and `reason` then says what is missing.
    pub edits: Vec<Edit>,
    /// The calls, bytes and time that the edits save; without edits, the most that could be saved.
    pub saving: Totals,
    /// Whether it mends an error of the checker's. Those come first, and save nothing.
    pub is_error: bool,
    /// The processes that it is for.
    pub processes: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edit {
    pub file: String,
    pub line: u32,
    pub action: Action,
    /// A directive; a clause for [`Action::Clause`]; or a list of items for [`Action::Remove`].
    pub text: String,
    /// What else to mind there, as a phrase.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Add the directive before the line.
    Before,
    /// In the directive at the line, map the clause's items as it says.
    Clause,
    /// Take the items out of the directive at the line, and delete that if it has no others.
    Remove,
    /// Add the directive after the line.
    After,
}

impl Array {
    pub fn total(&self) -> Totals {
        let mut total = Totals { bytes: 0, ..self.allocations };
        total += self.uploads;
        total += self.downloads;
        total
    }

    /// One for each array of several processes, the costliest first.
    pub(super) fn merged<'a>(arrays: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let mut arrays = joined(
            arrays,
            |it| (&it.site, &it.variable, it.device, &it.role),
            |sum, it| {
                (sum.bytes, sum.sites) = (sum.bytes.max(it.bytes), sum.sites.max(it.sites));
                sum.allocations += it.allocations;
                sum.uploads += it.uploads;
                sum.downloads += it.downloads;
                add([&mut sum.saving_nanoseconds], [it.saving_nanoseconds]);
            },
        );
        arrays.sort_by_key(|it| Reverse((weight(it.total().calls, it.total().bytes), it.bytes)));
        arrays
    }
}

impl Change {
    /// One for each change that several processes share, the best first.
    pub(super) fn merged<'a>(changes: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let mut changes = joined(
            changes,
            |it| (&it.site, &it.variables, &it.title, &it.edits, &it.reason),
            |sum, it| {
                sum.saving += it.saving;
                add([&mut sum.processes], [it.processes]);
            },
        );
        changes.sort_by_key(|it| Reverse((it.is_error, weight(it.saving.calls, it.saving.bytes))));
        changes
    }
}
