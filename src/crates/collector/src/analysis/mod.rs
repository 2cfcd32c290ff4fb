//! The profiler's analysis: from one process's records to the figures of its summary and the events of its trace.
//!
//! - `tally.rs` gets every record, and adds operations up by site and variable.
//! - `ledger.rs` has the live allocations, from which come peaks and leaks.
//! - `waste.rs` finds needless work: repeated allocations, small transfers and duplicate transfers.
//! - `occupancy.rs` has a device's memory by array: now, at its peak and over time.
//! - `arrays.rs` follows each array, and `clauses.rs` has what each directive has done for it.
//! - `phases.rs` divides the time and the operations by the program's phases and pauses.
//! - `trace.rs` formats the trace's events.
//! - `blind_spots.rs` notes what the summary lacks.
//!
//! It writes no file. It may call `checker`, `sites`, `record`, `setup`, `summary` and `text`.

pub mod arrays;
pub mod blind_spots;
pub mod clauses;
mod ledger;
mod occupancy;
mod phases;
pub mod tally;
pub mod trace;
mod waste;
