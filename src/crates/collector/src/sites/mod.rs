//! Naming: from a stack of raw addresses to a *site*, the function, file and line in the program's own code.
//!
//! - Frames in the OpenMP runtimes, in system libraries and in wrappers such as Kokkos are skipped.
//! - A stack is named as soon as it arrives, because its files may be replaced while the program runs.
//! - Without debug information, or without the feature `source-lines`, a site is an object and an offset.
//!
//! It may call `record`, `setup`, `summary` and `text`.

#[cfg_attr(not(feature = "source-lines"), path = "no_debug_file.rs")]
mod debug_file;
mod names;

pub use names::{Names, RUNTIME, UNKNOWN_SITE, backtrace};
