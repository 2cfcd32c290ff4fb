//! `ompmem run`.

mod child;
mod collector;
mod library;

use crate::outcome::Outcome;
use collector::Collector;
use library::Library;
use profile::collector::MAX_DEPTH;
use profile::{link, rank};
use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Write};
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

#[derive(clap::Args)]
pub struct Arguments {
    /// Find overruns, writes after free, unwritten downloads, leaks and refused calls; an error makes the status 70.
    /// With `regions`, also verify after every region, to name the one that did the damage
    #[arg(long, value_name = "WHEN", ignore_case = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    check: Option<Check>,
    /// Print routines and directives by call site, peak memory, leaks and findings when the program ends
    #[arg(long)]
    summary: bool,
    /// Save the summary for `ompmem report`; each MPI rank adds its number to the name
    #[arg(long, value_name = "FILE")]
    summary_file: Option<PathBuf>,
    /// Write a trace that Perfetto opens; each MPI rank adds its number to the name
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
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
    #[arg(long, value_name = "FOLDER")]
    debug_dir: Option<PathBuf>,
    /// Under mpirun or srun, set OMP_DEFAULT_DEVICE to the rank on this node modulo N
    #[arg(long, value_name = "N")]
    devices_per_node: Option<NonZeroUsize>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Check {
    On,
    Regions,
}

pub fn run(arguments: Arguments) -> Outcome {
    let Arguments {
        check,
        summary,
        summary_file,
        trace,
        duplicates,
        depth,
        wrappers,
        debug_dir,
        devices_per_node,
        command: words,
    } = arguments;
    let library = Library::find()?;
    let program = words[0].display();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    prepend(&mut command, "LD_PRELOAD", library.path.as_ref());
    // AddressSanitizer ends a program in which any library is loaded before its own.
    prepend(&mut command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
    let settings = [
        ("OMPMEM_CHECK", check.map(|check| if check == Check::On { "on" } else { "regions" }.into())),
        ("OMPMEM_SUMMARY", summary.then(|| "on".into())),
        ("OMPMEM_DUPLICATES", duplicates.then(|| "on".into())),
        ("OMPMEM_DEPTH", depth.map(|depth| depth.to_string())),
        ("OMPMEM_WRAPPERS", wrappers),
    ];
    command.envs(settings.into_iter().filter_map(|(name, value)| Some((name, value?))));
    for (name, file) in
        [("OMPMEM_SUMMARY_FILE", &summary_file), ("OMPMEM_TRACE", &trace), ("OMPMEM_DEBUG_DIR", &debug_dir)]
    {
        if let Some(file) = file {
            command.env(name, std::path::absolute(file)?);
        }
    }
    match devices_per_node.map(|count| rank::job().device(count.get())) {
        Some(Some(device)) => _ = command.env("OMP_DEFAULT_DEVICE", device.to_string()),
        Some(None) => say("--devices-per-node finds no rank; in a job, put `ompmem run` after mpirun or srun".into()),
        None => {}
    }
    // Each process that calls the library leaves a mark here. The program can run without it.
    let marks = tempfile::Builder::new().prefix("ompmem-run-").tempdir().ok();
    command.env("OMPMEM_RUN_FOLDER", marks.as_ref().map_or("".as_ref(), |marks| marks.path()));

    let is_set = |name: &&str| std::env::var_os(name).is_some() || command.get_envs().any(|(set, _)| set == *name);
    let is_profiled = ["OMPMEM_CHECK", "OMPMEM_SUMMARY", "OMPMEM_SUMMARY_FILE", "OMPMEM_TRACE", "OMPMEM_DUPLICATES"]
        .iter()
        .any(is_set);
    // Without it, each process collects for itself.
    let collector = marks.as_ref().filter(|_| is_profiled).and_then(|marks| Collector::start(marks.path()).ok());

    let status = child::run(&mut command);
    let is_collected = collector.map(Collector::finish).is_some();
    let status = match status {
        Ok(status) => status,
        Err(error) => {
            say(format!("cannot run {program}: {error}"));
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    if status.success() && marks.as_ref().is_some_and(|marks| marks.path().join(link::ERROR_MARK).exists()) {
        return Ok(ExitCode::from(link::ERROR_STATUS));
    }
    let unreached = marks.is_some_and(|marks| marks.path().read_dir().is_ok_and(|mut marks| marks.next().is_none()));
    match status.signal() {
        Some(signal) if !unreached && !is_collected && (summary || summary_file.is_some()) => {
            say(format!("{program} was ended by signal {signal}, before it could finish its summary"));
        }
        None if unreached => say(format!(
            "{program} never called ompmem. It calls no device memory routine and maps nothing to a GPU that ompmem \
             serves (OMPMEM_LOG=info tells more), or has its runtime linked statically, or loads libgomp only later, \
             or is set-user-ID, or a change to LD_PRELOAD has put another runtime first in the link order."
        )),
        _ => {}
    }
    Ok(child::end_like(status))
}

/// Puts `first` at the start of a list that colons separate.
fn prepend(command: &mut Command, name: &str, first: &OsStr) {
    let rest = std::env::var_os(name).filter(|rest| !rest.is_empty());
    let items: Vec<_> = [first].into_iter().chain(rest.as_deref()).collect();
    command.env(name, items.join(":".as_ref()));
}

/// A closed stderr must not change the exit status.
fn say(message: String) {
    let _ = std::io::stderr().write_all(format!("ompmem: {message}\n").as_bytes());
}
