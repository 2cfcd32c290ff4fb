//! The end of a summary: what the profiler did not see, and what was not printed.

use super::lists::Lists;
use crate::text::{Page, counted};

/// The title of the notes.
pub const NOTES: &str = "Not in this summary";

pub fn advise_debug_information(page: &mut Page, lists: &Lists) {
    if lists.calls.iter().any(|calls| calls.site.object.is_some()) {
        page.paragraph("\n", "Compile with -g to get the lines of all sites, and from LLVM the names of variables.");
    }
}

/// Takes the number of rows that each list lacks, and the word for one.
pub fn print_left_out(page: &mut Page, lists: impl IntoIterator<Item = (usize, &'static str)>) {
    let lacking = lists.into_iter().filter(|&(rows, _)| rows > 0);
    let lacking = Vec::from_iter(lacking.map(|(rows, what)| counted(rows as u64, what))).join(", ");
    if !lacking.is_empty() {
        page.paragraph("\n", &format!("Not shown: {lacking}. `--top N` and `--all` show more."));
    }
}
