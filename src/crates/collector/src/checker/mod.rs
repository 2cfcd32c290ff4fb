//! The checker's findings as text. The checker itself is ompmem's `src/checker/`, which runs in the program and sends
//! a raw [`Fault`](crate::record::Fault) or [`Misuse`](crate::record::Misuse) for each thing that it finds.
//!
//! - A finding names the block, its variable, and where it was allocated, freed and found. `history.rs` keeps those.
//! - Findings of one kind with the same variable and sites count as one.
//! - Each is printed when it first occurs. At the end `report.rs` prints a table of all, the leaks, and what was not
//!   checked.
//!
//! # Adding a kind of finding
//!
//! 1. In `record.rs`, add a variant: to `Violation` for wrong bytes in memory, or to `Verdict` for a wrong call. Say in
//!    `is_error` there whether it is an error or a warning. Raise `PROTOCOL` in `link/protocol.rs`.
//! 2. In `finding.rs`, give it a title and a message: in `Finding::of_fault` or `Finding::of_misuse`.
//! 3. Detect it in ompmem's `src/checker/`, and send the record from there.
//! 4. Add a test under `tests/check/` that provokes it and expects that text, and a row to the table in
//!    `docs/check.md`.
//!
//! It may call `record`, `sites`, `summary` and `text`.

mod finding;
mod history;
mod report;

pub use report::Report;
