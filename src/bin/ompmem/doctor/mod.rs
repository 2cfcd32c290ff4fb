//! `ompmem doctor`: says what a program will get from ompmem on this machine.
//!
//! - It starts the program with the library preloaded, which stops it and describes the process ([`probe`]).
//! - It reads the compiler and the debug information from the files ([`file`]).
//! - [`verdicts`] turns those facts into an answer for each feature.
//!
//! It may call `run`'s library and `collector::diagnosis`. It opens no device itself.

mod file;
mod probe;
mod verdicts;

use crate::outcome::Outcome;
use collector::diagnosis::Diagnosis;
use collector::text::{Page, Plain};
use file::Code;
use std::ffi::{CStr, OsString};
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run it up to its first directive, for a script or a program that loads its OpenMP code later, as Python does
    #[arg(long)]
    run: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// How the names start of the variables that bear on devices and runtimes.
const SETTINGS: [&str; 12] = [
    "OMP_",
    "OMPX_",
    "OMPMEM_",
    "LIBOMPTARGET_",
    "GOMP_",
    "ACC_",
    "HSA_",
    "CUDA_VISIBLE",
    "ROCR_VISIBLE",
    "HIP_VISIBLE",
    "LD_PRELOAD",
    "LD_LIBRARY_PATH",
];

pub fn run(arguments: Arguments) -> Outcome {
    let mut page = Page::for_output(std::io::stdout());
    let words = Vec::from_iter(arguments.command.iter().map(|word| word.to_string_lossy()));
    let variables = std::env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    let mut settings = Vec::from_iter(variables.filter(|it| SETTINGS.iter().any(|name| it.starts_with(name))));
    settings.sort();
    facts(&mut page, "ompmem", [format!("{}, {}", env!("CARGO_PKG_VERSION"), system())]);
    facts(&mut page, "Program", [words.join(" ")]);
    facts(&mut page, "Settings", settings);
    let diagnosis = probe::diagnose(&arguments.command, arguments.run);
    if let Ok(diagnosis) = &diagnosis {
        describe(&mut page, diagnosis, arguments.run);
    }
    std::io::stdout().write_all(page.text.as_bytes())?;
    diagnosis.map(|_| ExitCode::SUCCESS)
}

fn describe(page: &mut Page, diagnosis: &Diagnosis, has_run: bool) {
    let code = Vec::from_iter(diagnosis.code.iter().filter_map(|path| Code::read(path.as_ref()).ok()));
    let mut compilers = Vec::from_iter(code.iter().flat_map(|it| it.compilers.iter().cloned()));
    compilers.sort();
    compilers.dedup();
    let device = |it: &collector::diagnosis::Device| format!("{}  {} (plugin {})", it.number, it.name, it.plugin);
    facts(page, "Code", diagnosis.code.iter().cloned());
    facts(page, "Compiler", compilers);
    facts(page, "Runtime", diagnosis.runtimes.iter().cloned());
    facts(page, "Driver", diagnosis.drivers.iter().cloned());
    facts(page, "Devices", diagnosis.devices.iter().map(device));
    page.line("");
    for (feature, verdict) in verdicts::all(diagnosis, &code, has_run) {
        let answer = if verdict.works { "yes" } else { "no" };
        page.paragraph(&format!("{feature:<10}{answer:<5}"), &Plain(&verdict.text).to_string());
    }
}

/// A line for each, or one that says that there is none. They are not wrapped, so that a path can be copied.
fn facts(page: &mut Page, label: &str, values: impl IntoIterator<Item = String>) {
    let mut values = values.into_iter();
    let first = values.next().unwrap_or("none".into());
    page.line(&format!("{label:<10}{}", Plain(&first)));
    values.for_each(|value| page.line(&format!("{:<10}{}", "", Plain(&value))));
}

fn system() -> String {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    // SAFETY: it returns a static C string.
    let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    format!("Linux {} on {}, glibc {glibc}", kernel.trim(), std::env::consts::ARCH)
}
