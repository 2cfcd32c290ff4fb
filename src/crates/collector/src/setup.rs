//! What a process asks of its collector, and how far that process has come.

use crate::gate::Gate;
use crate::summary::{Length, Process};
use process::descriptor::Identity;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

/// What a process asks of its collector.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub process: Process,
    pub prints_summary: bool,
    /// Whether the data is looked at, with the checker.
    pub advises: bool,
    pub summary_length: Length,
    /// The checker's settings, if it is on.
    pub gate: Option<Gate>,
    /// Whether it is an error that this process has no checked block. A monitor decides that for its whole run.
    pub requires_blocks: bool,
    /// Whether to keep silent about files that cannot be written.
    pub is_quiet: bool,
    pub naming: Naming,
    /// The trace and the summary file.
    pub targets: [Option<Target>; 2],
}

/// How stacks become sites.
#[derive(Clone, Serialize, Deserialize)]
pub struct Naming {
    /// The frames of a site.
    pub depth: usize,
    /// Beside the usual ones: beginnings of functions' names, and parts of files' paths.
    pub wrappers: Vec<String>,
    /// Where separate debug files are, beside the system's folder.
    pub debug_folder: Option<OsString>,
}

/// A file that the collector is to write.
#[derive(Serialize, Deserialize)]
pub struct Target {
    pub(crate) path: OsString,
    /// Whether it can only be added to: a pipe, a device, or a file that the process has open for its own output.
    pub(crate) is_stream: bool,
    /// Which file it is, or why it could not be opened.
    pub(crate) opened: Result<Identity, String>,
}

/// How far the process has come.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Running,
    Exited,
    /// The program is gone without `exit`: by a signal, `_exit` or `exec`.
    Killed,
}
