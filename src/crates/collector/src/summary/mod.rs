//! A process's summary: the stored JSON file (`format.rs`), and its text for people (`print/`). `check.rs` has both
//! for the checker's findings, and `site.rs` for a place in the code.
//!
//! - Field names are the file format. A new field has a default, so that the files of every release still open.
//! - [`VERSION`] is raised only when an older reader would misread a file.
//!
//! It may call `level`, `record` and `text`.

mod arrays;
mod check;
mod format;
mod length;
mod memory;
mod print;
mod site;
mod split;
mod totals;

pub use crate::level::Level;
pub use arrays::{Action, Array, Change, Edit, weight};
pub use check::{Check, CheckFinding, Place, title};
pub use format::*;
pub use length::{Length, SCREEN_LINES};
pub use memory::{FailedAllocation, Holding, Series, Timeline};
pub use print::{Job, bytes_of, moves_bytes, operation_order};
pub use site::{MAX_DEPTH, Site};
pub use split::Split;
pub use totals::{DeviceNumber, Totals, sum};
