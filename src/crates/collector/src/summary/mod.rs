//! A process's summary: the stored JSON file (`format.rs`), and its text for people (`print.rs`).
//!
//! - Field names are the file format. A new field has a default, so that the files of every release still open.
//! - [`VERSION`] is raised only when an older reader would misread a file.
//!
//! It may call `record` and `text`.

mod format;
mod print;

pub use format::*;
pub(crate) use print::callers;
pub use print::moves_bytes;
