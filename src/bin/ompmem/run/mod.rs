//! `ompmem run`: starts a program with `libompmem.so` in `LD_PRELOAD`.
//!
//! - The command becomes the program by `exec`, so signals, the terminal and the exit status are the program's own.
//! - Each option only sets an environment variable, which the library reads.
//! - A separate process, the monitor, collects the profiles and outlives a killed program (`monitor.rs`).
//! - If the library cannot be preloaded the program runs without it, unless `--check` was given.
//!
//! It may call `collector::link` and the `process` crate. It opens no device.

mod inherited;
mod library;
mod monitor;

use crate::outcome::{Outcome, say};
use clap::builder::{OsStringValueParser, TypedValueParser};
use collector::MAX_DEPTH;
use collector::link::{self, Request, Run};
use library::Library;
use process::{descriptor, rank};
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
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
    #[arg(long, value_name = "FILE", value_parser = path())]
    summary_file: Option<PathBuf>,
    /// Write a trace that Perfetto opens; each MPI rank adds its number to the name
    #[arg(long, value_name = "FILE", value_parser = path())]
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
    #[arg(long, value_name = "FOLDER", value_parser = path())]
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

/// Reads a path as the library reads its settings: without the spaces around it, and from the present directory.
fn path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().try_map(|text| std::path::absolute(OsStr::from_bytes(text.as_bytes().trim_ascii())))
}

pub fn run(arguments: Arguments) -> Outcome {
    let program = arguments.command[0].display();
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    let settings: [(_, Option<OsString>); _] = [
        ("OMPMEM_CHECK", arguments.check.map(|check| if check == Check::On { "on" } else { "regions" }.into())),
        ("OMPMEM_SUMMARY", arguments.summary.then(|| "on".into())),
        ("OMPMEM_SUMMARY_FILE", arguments.summary_file.map(Into::into)),
        ("OMPMEM_TRACE", arguments.trace.map(Into::into)),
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
    let never_called = || {
        say(format!(
            "{program} never called ompmem. It calls no device memory routine and maps nothing to a GPU that ompmem \
             serves (OMPMEM_LOG=info tells more), or has its runtime linked statically, or loads libgomp only later, \
             or is set-user-ID, or a change to LD_PRELOAD has put another runtime first in the link order."
        ))
    };
    match library.and_then(|library| library.path_after(|kept| monitor::start(&run, kept, never_called))) {
        Ok(library) => {
            prepend(&mut command, "LD_PRELOAD", library.as_ref());
            // AddressSanitizer ends a program in which any library is loaded before its own.
            prepend(&mut command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
            command.env(link::VARIABLE, &run.name);
        }
        // Status 0 would say that the checker has found nothing.
        Err(why) if arguments.check.is_some() => return Err(why.into()),
        Err(why) => say(format!("{why}; {program} runs without ompmem")),
    }
    // SAFETY: the closure makes only system calls.
    let error = unsafe { command.pre_exec(inherited::restore) }.exec();
    // `exec` has failed. This keeps the monitor from saying that the program never called ompmem.
    run.send(Request::Loaded);
    say(format!("cannot run {program}: {error}"));
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

/// Puts `first` at the start of a list that colons separate.
fn prepend(command: &mut Command, name: &str, first: &OsStr) {
    let rest = std::env::var_os(name).filter(|rest| !rest.is_empty());
    let items: Vec<_> = [first].into_iter().chain(rest.as_deref()).collect();
    command.env(name, items.join(":".as_ref()));
}
