//! The collector: the part of ompmem's profiler and checker that does not run on the program's threads.
//!
//! Those threads only write [records](record) with raw addresses. Under `ompmem run` the collector is a thread of
//! [another process](link), which outlives a killed program. Otherwise it is a thread of the program. [`run`] takes
//! each record through the stages:
//!
//! | Stage | Folder | Does |
//! |---|---|---|
//! | Read | [`ring`] | Carries the records out of the program's threads |
//! | Name | `sites` | Turns addresses into functions, files and lines |
//! | Analyse | `analysis`, `checker` | Adds operations up and finds waste; words the checker's findings |
//! | Advise | `advice` | Works out the edits that save an array's needless transfers |
//! | Judge | [`gate`] | Suppresses findings, and writes them for other tools |
//! | Write | `output` | Writes the [summary], the trace and the reports |
//!
//! It knows no device or OpenMP runtime, and of ompmem's code calls only the `process` crate.
#![allow(missing_docs, reason = "only ompmem's library and command use this crate")]

pub mod acc_call;
mod advice;
mod analysis;
mod checker;
pub mod diagnosis;
pub mod gate;
pub mod id_set;
mod level;
pub mod life;
pub mod link;
pub mod map_record;
mod output;
mod paths;
pub mod record;
pub mod ring;
mod run;
mod setup;
mod sites;
pub mod summary;
pub mod text;
pub mod usage;

pub use output::open::Files;
pub use paths::tagged;
pub use run::run;
pub use setup::{Naming, Setup, Target};
pub use sites::backtrace;
pub use summary::MAX_DEPTH;
