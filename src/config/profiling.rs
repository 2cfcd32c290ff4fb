//! The settings of the profiler and the checker. They are needed before the program starts, which may still set them.

use super::reader::{Reader, number, one_of, parse_size, switch, variable};
use collector::gate::Gate;
use collector::summary::{Length, Level};
use collector::{MAX_DEPTH, Naming};
use once_cell::race::OnceBox;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub struct Profiling {
    pub prints_summary: bool,
    pub summary_length: Length,
    pub summary_file: Option<PathBuf>,
    pub trace_file: Option<PathBuf>,
    pub finds_duplicates: bool,
    pub advises: bool,
    pub naming: Naming,
    pub checking: Option<Checking>,
}

pub struct Checking {
    pub scope: Scope,
    /// The most bytes of freed blocks that each device holds back.
    pub quarantine: usize,
    /// `None` if it runs only for `--advice`. Then it prints nothing and fails no run.
    pub gate: Option<Gate>,
}

/// How much the checker does. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Redzones, poison, the quarantine and the routines' arguments.
    Memory,
    /// Map clauses too, within a share of the run's time.
    Maps,
    /// Every region is examined, and all blocks are verified after it.
    EveryRegion,
}

const DEFAULT_QUARANTINE: usize = 256 << 20;

/// Without the spaces around it, and absolute: the program may change its directory before a child opens its files.
fn path(name: &str) -> Option<PathBuf> {
    std::path::absolute(OsStr::from_bytes(std::env::var_os(name)?.as_bytes().trim_ascii())).ok()
}

/// The working directory when the checker's settings were first read, which for a linked program is before `main`.
fn first_directory() -> &'static PathBuf {
    static DIRECTORY: OnceBox<PathBuf> = OnceBox::new();
    DIRECTORY.get_or_init(|| Box::new(std::env::current_dir().unwrap_or("/".into())))
}

/// The same as [`path`], from [`first_directory`].
fn gate_path(name: &str) -> Option<OsString> {
    let value = std::env::var_os(name)?;
    let text = Some(value.as_bytes().trim_ascii()).filter(|text| !text.is_empty())?;
    Some(first_directory().join(OsStr::from_bytes(text)).into())
}

/// The settings that decide whether a run fails, if the checker is on. It is for the `ompmem` command.
pub fn gate() -> Option<Gate> {
    profiling().0?.checking?.gate
}

pub fn debug_folder() -> Option<OsString> {
    path("OMPMEM_DEBUG_DIR").map(PathBuf::into_os_string)
}

/// The settings if they turn the profiler on, and whether one of them is bad.
pub fn profiling() -> (Option<Profiling>, bool) {
    let mut reader = Reader { variable: &variable, problems: Vec::new() };
    (reader.profile(), !reader.problems.is_empty())
}

/// Advice takes the checks of map clauses.
fn for_advice(asked_for: Option<Checking>) -> Checking {
    let checking = asked_for.unwrap_or(Checking { scope: Scope::Maps, quarantine: 0, gate: None });
    Checking { scope: checking.scope.max(Scope::Maps), ..checking }
}

impl Reader<'_> {
    pub(super) fn profile(&mut self) -> Option<Profiling> {
        let list =
            |text: &str| Ok(text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect());
        let advises = self.get("OMPMEM_ADVICE", switch).unwrap_or(false);
        let length = self.get("OMPMEM_TOP", Length::parse);
        let settings = Profiling {
            prints_summary: self.get("OMPMEM_SUMMARY", switch).unwrap_or(length.is_some()),
            advises,
            summary_length: length.unwrap_or_default(),
            summary_file: path("OMPMEM_SUMMARY_FILE"),
            trace_file: path("OMPMEM_TRACE"),
            finds_duplicates: self.get("OMPMEM_DUPLICATES", switch).unwrap_or(false),
            naming: Naming {
                depth: self.get("OMPMEM_DEPTH", number(1, MAX_DEPTH)).unwrap_or(1),
                wrappers: self.get("OMPMEM_WRAPPERS", list).unwrap_or_default(),
                debug_folder: debug_folder(),
            },
            checking: if advises { Some(for_advice(self.checking())) } else { self.checking() },
        };
        // Duplicates and advice are shown in a summary, so asking for them asks for one.
        let prints_summary =
            settings.prints_summary || ((settings.finds_duplicates || advises) && settings.summary_file.is_none());
        let writes_file = settings.summary_file.is_some() || settings.trace_file.is_some();
        let is_on = prints_summary || writes_file || settings.checking.is_some();
        is_on.then_some(Profiling { prints_summary, ..settings })
    }

    fn checking(&mut self) -> Option<Checking> {
        let quarantine = self.get("OMPMEM_QUARANTINE", parse_size).unwrap_or(DEFAULT_QUARANTINE);
        let scopes = [
            ("on", Some(Scope::Maps)),
            ("off", None),
            ("memory", Some(Scope::Memory)),
            ("regions", Some(Scope::EveryRegion)),
        ];
        let scope =
            |text: &str| switch(text).map(|is_on| is_on.then_some(Scope::Maps)).or_else(|_| one_of(&scopes)(text));
        let fail_on = self.get("OMPMEM_FAIL_ON", one_of(&[("error", Level::Error), ("warning", Level::Warning)]));
        let (suppressions, sarif) = (gate_path("OMPMEM_SUPPRESSIONS"), gate_path("OMPMEM_SARIF"));
        let write_suppressions = gate_path("OMPMEM_WRITE_SUPPRESSIONS");
        let is_implied = fail_on.is_some() || suppressions.is_some() || write_suppressions.is_some() || sarif.is_some();
        let scope = self.get("OMPMEM_CHECK", scope).unwrap_or(is_implied.then_some(Scope::Maps))?;
        let (fail_on, root) = (fail_on.unwrap_or_default(), first_directory().into());
        Some(Checking {
            scope,
            quarantine,
            gate: Some(Gate { fail_on, suppressions, write_suppressions, sarif, root }),
        })
    }
}
