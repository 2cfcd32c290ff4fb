//! Advice: from what directives have done for each array, to the edits that save its needless transfers.
//!
//! - A program with the edits must give the same results. So a transfer stays unless every call of it was seen to be
//!   needless, and without a place that is certain there is no edit.
//! - It holds for the input of this run.
//!
//! | Step | File |
//! |---|---|
//! | Join the arrays that share an item of a directive, and say who uses them | `group` |
//! | Find the loop around their directives | `placement` |
//! | Decide which transfers can go | `plan` |
//! | Word that as directives | `edits`, `spelling` |
//! | Rate each array, and list the changes | `changes` |
//!
//! It may call `analysis`'s `arrays` and `clauses`, `sites`, `record` and `summary`.

mod changes;
mod edits;
mod group;
mod placement;
mod plan;
mod spelling;

pub use changes::advise;
