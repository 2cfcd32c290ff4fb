//! The checker's findings as text. The checker itself is ompmem's `src/checker/`, which runs in the program and sends
//! a raw [`Fault`](crate::record::Fault) or [`Misuse`](crate::record::Misuse) for each thing that it finds.
//!
//! - A finding names the block, its variable, and where it was allocated, freed and found. `history.rs` keeps those.
//! - Findings of one kind with the same variable and sites count as one.
//! - Each is printed when it first occurs. At the end `report.rs` prints a table of all, the leaks, and what was not
//!   checked.
//!
//! ompmem's `src/checker/findings.rs` lists the steps for adding a kind of finding.
//!
//! It may call `record`, `sites`, `summary` and `text`.

mod finding;
mod history;
mod report;

pub use report::Report;
