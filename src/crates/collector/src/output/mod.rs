//! The trace file, the summary file, and the reports on stderr.
//!
//! - The program opens the files (`open.rs`), and its collector writes them (`write.rs`).
//! - A regular file is whole JSON after every write, so a killed run leaves one that can be read.
//! - A file that cannot be written gets one message, and never stops the program.
//! - No file that a running process writes is emptied, and nothing goes to a descriptor that the program has reused.
//!
//! It may call `analysis::trace`, `paths`, `setup`, `summary` and `text`.

pub mod open;
pub mod write;
