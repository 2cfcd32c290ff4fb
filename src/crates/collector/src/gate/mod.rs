//! The gate for CI: which of the checker's findings fail a run, and the files that a run leaves for other tools.
//!
//! - `suppressions.rs` reads and writes the lists of findings that are to be ignored, and `sarif.rs` writes SARIF.
//! - A run [begins](Gate::begin) once, before its program: in `ompmem run`, or else in a linked program.
//! - All its processes then add to one suppressions file. A run's monitor writes one SARIF file for them all.
//!
//! It may call `paths`, `summary` and `text`.

pub mod sarif;
mod suppressions;

use crate::paths::{is_own_file, with_rank};
use crate::summary::{Check, CheckFinding, Level};
use process::descriptor::without_write_signals;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io;
use std::path::Path;
pub use suppressions::Suppressions;

/// Why no block was checked in a program that has called ompmem.
pub(crate) const NO_BLOCKS: &str = "no device block was allocated or mapped where the checker could guard it. The \
    regions ran on the host or in unified shared memory, or ompmem did not intercept the maps (OMPMEM_LOG=info tells \
    more).";

/// The settings. All paths are absolute.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Gate {
    /// The lowest level that fails the run.
    pub fail_on: Level,
    pub suppressions: Option<OsString>,
    pub write_suppressions: Option<OsString>,
    pub sarif: Option<OsString>,
    /// The working directory, to which SARIF's locations are relative.
    pub root: OsString,
}

impl Gate {
    /// The error names the file and the line.
    pub fn read_suppressions(&self) -> Result<Suppressions, String> {
        self.suppressions.as_ref().map_or(Ok(Suppressions::default()), |path| Suppressions::read(path.as_ref()))
    }

    /// Reads the suppressions, and replaces the files of an earlier run. The error is for the user.
    pub fn begin(&self) -> Result<Suppressions, String> {
        let (suppressions, job) = (self.read_suppressions()?, process::rank::job());
        let input = self.suppressions.as_ref().map(Path::new);
        without_write_signals(|| {
            self.write_to_suppressions(|path| is_own_file(path).and_then(|()| suppressions::begin(path, input, job)))?;
            self.of_rank(job.rank).write_sarif(&Check::default())
        })?;
        Ok(suppressions)
    }

    /// With the rank in the SARIF file's name.
    pub fn of_rank(&self, rank: Option<u32>) -> Self {
        Self { sarif: self.sarif.as_ref().map(|path| with_rank(path.as_ref(), rank).into()), ..self.clone() }
    }

    pub(crate) fn write_sarif(&self, check: &Check) -> Result<(), String> {
        let Some(path) = self.sarif.as_ref().map(Path::new) else { return Ok(()) };
        let write = |()| std::fs::write(path, sarif::text(check, self.root.as_ref()));
        is_own_file(path).and_then(write).map_err(|error| format!("cannot write SARIF to {}: {error}", path.display()))
    }

    /// Adds a line for each finding that the file does not suppress yet.
    pub(crate) fn add_suppressions<'a>(&self, findings: impl Iterator<Item = &'a CheckFinding>) -> Result<(), String> {
        self.write_to_suppressions(|path| is_own_file(path).and_then(|()| suppressions::add(path, findings)))
    }

    fn write_to_suppressions(&self, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), String> {
        let Some(path) = self.write_suppressions.as_ref().map(Path::new) else { return Ok(()) };
        write(path).map_err(|error| format!("cannot write the suppressions to {}: {error}", path.display()))
    }
}
