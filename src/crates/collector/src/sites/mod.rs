//! Naming: from a stack of raw addresses to a *site*, the function, file and line in the program's own code.
//!
//! - Frames in the OpenMP runtimes, in system libraries and in wrappers such as Kokkos are skipped.
//! - A stack is named as soon as it arrives, because its files may be replaced while the program runs.
//! - Without debug information, or without the feature `source-lines`, a site is an object and an offset.
//!
//! It also names the host data in the checker's findings. A wrong name is worse than none.
//!
//! | Step | Files |
//! |---|---|
//! | Choose among a list item, a symbol and a description | `data` |
//! | Read a source file as whole lines | `lines` |
//! | Read a directive from its source: GCC passes no names | `source`, `directive`, `acc_directive`, `list_item` |
//! | Match its items with GCC's entries | `gcc_entries`, `assignment` |
//! | Find a variable's type | `variables`, `types`, `dwarf`, `shape` |
//! | Word elements, sections and members | `data_name` |
//!
//! `outline` finds the statements and loops around a site, for the profiler's advice.
//! `arguments` writes a list item in the names of a caller.
//!
//! It may call `acc_call`, `map_record`, `record`, `setup`, `summary` and `text`.

mod acc_directive;
mod arguments;
mod assignment;
mod data;
mod data_name;
#[cfg_attr(not(feature = "source-lines"), path = "no_debug_file.rs")]
mod debug_file;
mod directive;
#[cfg(feature = "source-lines")]
mod dwarf;
mod gcc_entries;
mod lines;
mod list_item;
mod names;
mod outline;
mod paths;
mod shape;
mod source;
#[cfg(test)]
mod tests;
#[cfg(feature = "source-lines")]
mod types;
#[cfg(feature = "source-lines")]
mod variables;

pub use data_name::DataName;
pub use directive::{Directive, MapType};
pub use list_item::ListItem;
pub use names::{Names, RUNTIME, UNKNOWN_SITE, backtrace};
pub use outline::{HostCode, Outline, Statement};
pub use paths::Frame;
