//! The part of ompmem's profiler that does not run on the program's threads.
//!
//! Those only put [records](record) with raw addresses into a [ring]. A [collector](run) reads the ring, names the
//! addresses, and writes the [summary] and the trace. Under `ompmem run` it is in [another process](link), which
//! outlives a killed program. Otherwise it is a thread of the program.
#![allow(missing_docs, reason = "only ompmem's library and command use this crate")]

mod analysis;
pub mod id_set;
pub mod life;
pub mod link;
pub mod record;
pub mod ring;
pub mod summary;
pub mod text;

pub use analysis::{Files, MAX_DEPTH, Naming, Setup, Target, backtrace, run};
