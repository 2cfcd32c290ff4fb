//! What the library finds in a program that `ompmem doctor` has started, and how the command asks for it.

use serde::{Deserialize, Serialize};
use std::io;
use std::path::{Path, PathBuf};

/// Its value is a [`Question`].
pub const VARIABLE: &str = "OMPMEM_DOCTOR";

#[derive(Serialize, Deserialize)]
pub struct Question {
    /// The file for the answer.
    pub file: PathBuf,
    /// If not, the program is stopped before `main`.
    pub runs_to_first_directive: bool,
    /// The command's process group. The program is in another.
    pub commands_group: i32,
}

impl Question {
    pub fn from_environment() -> Option<Self> {
        serde_json::from_str(&std::env::var(VARIABLE).ok()?).ok()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The executable, and the libraries that have directives.
    pub code: Vec<String>,
    /// The files of the OpenMP runtimes and their plugins, and those of the drivers.
    pub runtimes: Vec<String>,
    pub drivers: Vec<String>,
    /// The name of the runtime that has the device routines.
    pub runtime: Option<String>,
    pub is_supported: bool,
    /// Whose unsupported runtime is in the process.
    pub vendor: Option<String>,
    /// Whether the program's calls of the standard routines reach ompmem.
    pub has_routines: bool,
    /// Whether the profiler sees the runtime's allocations and transfers.
    pub is_recorded: bool,
    pub has_sanitizer: bool,
    pub devices: Vec<Device>,
    /// Why the runtime's calls of a driver are not intercepted.
    pub not_intercepted: Vec<String>,
    /// Why the checker cannot run some regions again.
    pub side_effects: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Device {
    pub number: i32,
    pub name: String,
    /// `runtime` if the device is forwarded.
    pub plugin: String,
    /// Whether the runtime's allocations on it reach ompmem while the checker is on.
    pub is_intercepted: bool,
    /// Whether regions work on the host's own data.
    pub is_unified: bool,
}

impl Diagnosis {
    pub fn write(&self, file: &Path) -> io::Result<()> {
        std::fs::write(file, serde_json::to_vec(self)?)
    }
}
