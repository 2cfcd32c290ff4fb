//! A process's summary: the stored JSON file (`format.rs`), and its text for people (`print.rs`). `check.rs` has both
//! for the checker's findings.
//!
//! - Field names are the file format. A new field has a default, so that the files of every release still open.
//! - [`VERSION`] is raised only when an older reader would misread a file.
//!
//! It may call `record` and `text`.

mod check;
mod format;
mod print;

pub use check::{Check, CheckFinding, Level, Place, title};
pub use format::*;
pub use print::moves_bytes;
