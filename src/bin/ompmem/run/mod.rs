//! `ompmem run`: starts a program with `libompmem.so` in `LD_PRELOAD`.
//!
//! - The command becomes the program by `exec`, so signals, the terminal and the exit status are the program's own.
//! - Each option only sets an environment variable, which the library reads.
//! - A separate process, the monitor, collects the profiles and outlives a killed program (`monitor.rs`).
//! - If the library cannot be preloaded the program runs without it, unless it is to be checked.
//!
//! It may call `collector::link`, `collector::gate`, the library's settings and the `process` crate. It opens no
//! device.

mod inherited;
pub mod library;
mod monitor;

use crate::outcome::{Outcome, say};
use clap::ValueEnum;
use clap::builder::{OsStringValueParser, TypedValueParser};
use collector::MAX_DEPTH;
use collector::gate::Gate;
use collector::link::{self, Request, Run};
use library::Library;
use process::{descriptor, rank};
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

#[derive(clap::Args)]
pub struct Arguments {
    /// Find wrong map clauses, overruns, writes after free, leaks and refused calls; an error makes the status 70
    #[arg(long, value_name = "SCOPE", ignore_case = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    check: Option<Check>,
    /// The lowest level of finding that makes the status 70; a leak is a warning. Implies --check [default: error]
    #[arg(long, value_name = "LEVEL", ignore_case = true, value_parser = ["error", "warning"])]
    fail_on: Option<String>,
    /// Ignore the findings that match a line of this file: FINDING VARIABLE FILE[:FUNCTION|:LINE]. Implies --check
    #[arg(long, value_name = "FILE", value_parser = path())]
    suppressions: Option<PathBuf>,
    /// Write a file that suppresses this run's findings, or add them to that of --suppressions. Implies --check
    #[arg(long, value_name = "FILE", value_parser = path())]
    write_suppressions: Option<PathBuf>,
    /// Write the findings as SARIF; after mpirun, each rank adds its number to the name. Implies --check
    #[arg(long, value_name = "FILE", value_parser = path())]
    sarif: Option<PathBuf>,
    /// When the program ends, print one screen: where the time went, the costliest arrays, and what to change
    #[arg(long)]
    summary: bool,
    /// Print every list of the summary, with at most N rows each. Implies --summary
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Print every list of the summary in full. Implies --summary
    #[arg(long, conflicts_with = "top")]
    all: bool,
    /// Save the summary for `ompmem report`; each MPI rank adds its number to the name
    #[arg(long, value_name = "FILE", value_parser = path())]
    summary_file: Option<PathBuf>,
    /// Write a trace that Perfetto opens; each MPI rank adds its number to the name
    #[arg(long, value_name = "FILE", value_parser = path())]
    trace: Option<PathBuf>,
    /// Look at who changes and uses each array, and print the directives that would save its needless transfers
    #[arg(long)]
    advice: bool,
    /// Also find transfers of bytes that had been sent before; this reads all data that is moved
    #[arg(long)]
    duplicates: bool,
    /// Tell call sites apart by this many frames of the program's own [default: 1]
    #[arg(long, value_name = "FRAMES", value_parser = clap::value_parser!(u8).range(1..=MAX_DEPTH as i64))]
    depth: Option<u8>,
    /// Give the caller as the site of functions whose names start so, and of files whose paths hold this
    #[arg(long, value_name = "NAME,...")]
    wrappers: Option<String>,
    /// Look for separate debug files here too
    #[arg(long, value_name = "FOLDER", value_parser = path())]
    debug_dir: Option<PathBuf>,
    /// Under mpirun or srun, set OMP_DEFAULT_DEVICE to the rank on this node modulo N
    #[arg(long, value_name = "N")]
    devices_per_node: Option<NonZeroUsize>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Check {
    /// Map clauses and device memory
    On,
    /// Device memory and the routines' arguments only, which costs least
    Memory,
    /// Examine every region and verify all blocks after it, to name the one that did the damage
    Regions,
}

/// Reads a path as the library reads its settings: without the spaces around it, and from the present directory.
fn path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().try_map(|text| std::path::absolute(OsStr::from_bytes(text.as_bytes().trim_ascii())))
}

pub fn run(arguments: Arguments) -> Outcome {
    let program = arguments.command[0].display();
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    let checker_settings: [(_, Option<OsString>); _] = [
        ("OMPMEM_CHECK", arguments.check.and_then(|check| Some(check.to_possible_value()?.get_name().into()))),
        ("OMPMEM_FAIL_ON", arguments.fail_on.map(Into::into)),
        ("OMPMEM_SUPPRESSIONS", arguments.suppressions.map(Into::into)),
        ("OMPMEM_WRITE_SUPPRESSIONS", arguments.write_suppressions.map(Into::into)),
        ("OMPMEM_SARIF", arguments.sarif.map(Into::into)),
    ];
    let gate = begin_check(checker_settings.into_iter().filter_map(|(name, value)| Some((name, value?))))?;
    let top = arguments.top.map(|rows| rows.to_string()).or(arguments.all.then(|| "all".into()));
    let settings: [(_, Option<OsString>); _] = [
        ("OMPMEM_SUMMARY", (arguments.summary || top.is_some()).then(|| "on".into())),
        ("OMPMEM_TOP", top.map(Into::into)),
        ("OMPMEM_SUMMARY_FILE", arguments.summary_file.map(Into::into)),
        ("OMPMEM_TRACE", arguments.trace.map(Into::into)),
        ("OMPMEM_ADVICE", arguments.advice.then(|| "on".into())),
        ("OMPMEM_DUPLICATES", arguments.duplicates.then(|| "on".into())),
        ("OMPMEM_DEPTH", arguments.depth.map(|depth| depth.to_string().into())),
        ("OMPMEM_WRAPPERS", arguments.wrappers.map(Into::into)),
        ("OMPMEM_DEBUG_DIR", arguments.debug_dir.map(Into::into)),
    ];
    command.envs(settings.into_iter().filter_map(|(name, value)| Some((name, value?))));
    match arguments.devices_per_node.map(|count| rank::job().device(count.get())) {
        Some(Some(device)) => _ = command.env("OMP_DEFAULT_DEVICE", device.to_string()),
        Some(None) => say("--devices-per-node finds no rank; in a job, put `ompmem run` after mpirun or srun".into()),
        None => {}
    }

    let (run, library) = (Run::create(), descriptor::without_write_signals(Library::find));
    let never_called = format!(
        "{program} never called ompmem. It calls no device memory routine and maps nothing to a GPU that ompmem \
             serves, or has its runtime linked statically, or is set-user-ID, or a change to LD_PRELOAD has put another \
             runtime first in the link order. `ompmem doctor` tells which."
    );
    let is_checked = gate.is_some();
    match library.and_then(|library| library.path_after(|kept| monitor::start(&run, gate, kept, &never_called))) {
        Ok(library) => {
            preload(&mut command, &library);
            command.env(link::VARIABLE, &run.name);
        }
        // Status 0 would say that the checker has found nothing.
        Err(why) if is_checked => return Err(why.into()),
        Err(why) => say(format!("{why}; {program} runs without ompmem")),
    }
    // SAFETY: the closure makes only system calls.
    let error = unsafe { command.pre_exec(inherited::restore) }.exec();
    // `exec` has failed. This keeps the monitor from saying that the program never called ompmem.
    run.send(Request::Loaded);
    say(format!("cannot run {program}: {error}"));
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

/// Sets the checker's variables. If they or the inherited ones turn it on, reads its files and prepares those to write.
fn begin_check(settings: impl Iterator<Item = (&'static str, OsString)>) -> Result<Option<Gate>, String> {
    // SAFETY: this process has no other thread.
    let set = |name: &str, value: &OsStr| unsafe { std::env::set_var(name, value) };
    let is_asked_for = settings.map(|(name, value)| set(name, &value)).count() > 0;
    if is_asked_for && ompmem::gate().is_none() {
        set("OMPMEM_CHECK", "on".as_ref());
    }
    let Some(gate) = ompmem::gate() else { return Ok(None) };
    gate.begin()?;
    // The program may change its directory before it starts another.
    let paths = [
        ("OMPMEM_SUPPRESSIONS", &gate.suppressions),
        ("OMPMEM_WRITE_SUPPRESSIONS", &gate.write_suppressions),
        ("OMPMEM_SARIF", &gate.sarif),
    ];
    paths.into_iter().filter_map(|(name, path)| Some((name, path.as_ref()?))).for_each(|(name, path)| set(name, path));
    Ok(Some(gate.of_rank(rank::job().rank)))
}

pub fn preload(command: &mut Command, library: &Path) {
    prepend(command, "LD_PRELOAD", library.as_ref());
    // AddressSanitizer ends a program in which any library is loaded before its own.
    prepend(command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
}

/// Puts `first` at the start of a list that colons separate.
fn prepend(command: &mut Command, name: &str, first: &OsStr) {
    let rest = std::env::var_os(name).filter(|rest| !rest.is_empty());
    let items: Vec<_> = [first].into_iter().chain(rest.as_deref()).collect();
    command.env(name, items.join(":".as_ref()));
}
