//! The profiler's findings in words.

use crate::summary::Finding;
use crate::summary::finding::*;
use crate::summary::site::callers;
use crate::text::{Page, size, time};

/// The findings after these get one row each.
const FINDINGS_IN_FULL: usize = 5;

pub fn print(page: &mut Page, findings: &[Finding]) {
    let (first, rest) = findings.split_at(findings.len().min(FINDINGS_IN_FULL));
    if !first.is_empty() {
        page.title("Findings, by their needless calls and bytes");
    }
    for (rank, finding) in (1..).zip(first) {
        let Finding { site, variable, calls, needless_calls, bytes, nanoseconds, .. } = finding;
        let (title, what, remedy) = wording(finding);
        let headline = format!("{}, {title}: {}", time(*nanoseconds), site.with(variable));
        page.paragraph(&format!("  {rank}. "), &headline);
        let count = format!("{needless_calls} of {calls} {what}, {} in all. {remedy}", size(*bytes));
        callers(site).chain([count]).for_each(|line| page.paragraph("     ", &line));
    }
    let rows = rest.iter().map(|it| {
        let calls = format!("{} of {}", it.needless_calls, it.calls);
        it.site.row(&it.variable, [time(it.nanoseconds), it.title().into(), calls, String::new()])
    });
    page.table("Lesser findings", [">time", "finding", ">calls", "site"], rows);
    let mut explained = Vec::from_iter(first.iter().map(wording));
    for words @ (title, _, remedy) in rest.iter().map(wording) {
        if !explained.contains(&words) {
            page.paragraph("  - ", &format!("For \"{title}\": {remedy}"));
            explained.push(words);
        }
    }
}

impl Finding {
    pub fn title(&self) -> &'static str {
        wording(self).0
    }

    pub fn remedy(&self) -> &'static str {
        wording(self).2
    }
}

/// A title, what the needless calls are, and the remedy.
fn wording(finding: &Finding) -> (&'static str, &'static str, &'static str) {
    let in_its_words = |openmp, openacc| if finding.openacc { openacc } else { openmp };
    match finding.kind.as_str() {
        MAPPED_AGAIN => (
            "mapped again",
            "mappings are of data that had been unmapped",
            in_its_words(
                "Map it once around the loop with `target data`, and move only what changes with `target update`.",
                "Map it once around the loop with `acc data`, and move only what changes with `acc update`.",
            ),
        ),
        ALLOCATED_AGAIN => (
            "allocated again",
            "allocations follow the free of a block of the same size",
            "Keep the block and use it again.",
        ),
        SMALL_TRANSFERS => (
            "small transfers",
            "transfers are small and follow another, with no region between them",
            "Move one larger section, or pack the pieces into one array.",
        ),
        DUPLICATE_UPLOAD => (
            "duplicate upload",
            "uploads are of bytes that the device had already had",
            "Keep them on the device, or set them there.",
        ),
        DUPLICATE_DOWNLOAD => (
            "duplicate download",
            "downloads are of bytes that the host had already had",
            in_its_words(
                "Map with `to`, or download only what has changed.",
                "Map with `copyin`, or download only what has changed.",
            ),
        ),
        ROUND_TRIP => (
            "round trip",
            "transfers bring back, unchanged, what had gone the other way",
            "Keep the data on the device, and move it only when the other side has changed it.",
        ),
        UNUSED_ALLOCATION => (
            "unused allocation",
            "allocations are of blocks that nothing on the device used",
            "Leave the data out of the directive, or allocate it only where it is needed.",
        ),
        UNUSED_UPLOAD => (
            "unused upload",
            "uploads are of bytes that no region used before they were overwritten or freed",
            in_its_words(
                "Map with `alloc` or `from`, or leave the upload out.",
                "Map with `create` or `copyout`, or leave the upload out.",
            ),
        ),
        UNUSED_DOWNLOAD => (
            "unused download",
            "downloads are of bytes that the host did not use",
            in_its_words(
                "Map with `to` or `alloc`, and download only when the host needs the data.",
                "Map with `copyin` or `create`, and download only when the host needs the data.",
            ),
        ),
        _ => ("other", "calls are needless", "A later release of ompmem tells more."),
    }
}
