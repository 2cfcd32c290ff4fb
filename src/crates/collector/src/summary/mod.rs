//! A process's summary: the stored JSON file (`format.rs`), and its text for people (`print.rs`). `check.rs` has both
//! for the checker's findings, and `site.rs` for a place in the code.
//!
//! - Field names are the file format. A new field has a default, so that the files of every release still open.
//! - [`VERSION`] is raised only when an older reader would misread a file.
//!
//! It may call `level`, `record` and `text`.

mod arrays;
mod check;
mod format;
mod memory;
mod print;
mod site;
mod split;

pub use crate::level::Level;
pub use arrays::{Action, Array, Change, Edit, weight};
pub use check::{Check, CheckFinding, Place, title};
pub use format::*;
pub use memory::{FailedAllocation, Holding, Series, Timeline};
pub use print::moves_bytes;
pub use site::{MAX_DEPTH, Site};
pub use split::Split;
