//! The checker's findings as text. The checker itself is ompmem's `src/checker/`, which runs in the program and sends
//! a raw [`Fact`](crate::record::Fact) for each thing that it finds.
//!
//! - A finding on a block names its variable, and where it was allocated, freed and found. `history.rs` keeps those.
//! - `mistakes.rs` words the findings on `map` clauses, and `finding.rs` the others.
//! - Findings of one kind with the same variable and sites count as one.
//! - Each is printed when it first occurs, unless it is suppressed. At the end `report.rs` prints a table of all, the
//!   leaks, and what was not checked.
//!
//! ompmem's `src/checker/findings.rs` lists the steps for adding a kind of finding.
//!
//! It may call `gate`, `map_record`, `record`, `sites`, `summary` and `text`.

mod clauses;
mod finding;
mod history;
mod mistakes;
mod report;
#[cfg(test)]
mod tests;

pub use report::Report;
