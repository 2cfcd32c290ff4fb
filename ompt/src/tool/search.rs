//! Finding a tool: in the process first, then in `OMP_TOOL_LIBRARIES`.

use crate::abi::{OPENMP_VERSION, StartTool, StartToolResult};
use libloading::os::unix::{Library, RTLD_LAZY};
use process::{loader, stderr};
use std::error::Error;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{self, NonNull};
use std::{env, fmt};

type Tool = NonNull<StartToolResult>;

const RUNTIME_VERSION: &str = concat!("ompmem ", env!("CARGO_PKG_VERSION"), "\0");
const ENTRY: &CStr = c"ompt_start_tool";

// A linker exports a program's `ompt_start_tool` only if a library refers to it. A weak reference
// does that, and unlike a weak definition it cannot hide another one from us or from libomp.
// Stable Rust has no other way to write it.
std::arch::global_asm!(
    ".weak ompt_start_tool",
    ".pushsection .data.rel.ro.ompmem_linked_tool, \"aw\"",
    ".balign 8",
    ".globl ompmem_linked_tool",
    ".hidden ompmem_linked_tool",
    "ompmem_linked_tool: .8byte ompt_start_tool",
    ".popsection",
);

unsafe extern "C" {
    safe static ompmem_linked_tool: Option<StartTool>;
}

/// Asks each candidate in turn, until one wants to be the tool.
pub(super) fn find() -> Option<Tool> {
    let mut log = Log::open();
    if !is_enabled() {
        log.line(format_args!("OMP_TOOL is not enabled: no tool is started"));
        return None;
    }
    let tool = in_process(&mut log).or_else(|| in_libraries(&mut log));
    if tool.is_none() {
        log.line(format_args!("no tool is started"));
    }
    tool
}

/// Whether there is a candidate for the tool. None is loaded or asked.
pub fn is_tool_offered() -> bool {
    ompmem_linked_tool.is_some()
        || env::var_os("OMP_TOOL_LIBRARIES").is_some_and(|list| !list.is_empty())
        || loader::likely_first_definition(ENTRY).is_some()
}

fn is_enabled() -> bool {
    let value = env::var_os("OMP_TOOL").unwrap_or_default();
    match value.as_bytes().trim_ascii().to_ascii_lowercase().as_slice() {
        b"" | b"enabled" => true,
        b"disabled" => false,
        _ => {
            warn(format_args!("OMP_TOOL={value:?} is neither enabled nor disabled; no tool is started"));
            false
        }
    }
}

fn in_process(log: &mut Log) -> Option<Tool> {
    // A static link fixes the reference for good, so a preloaded tool needs the look-up by name.
    let linked = ompmem_linked_tool;
    // SAFETY: OpenMP fixes the type of the function with this name.
    let loaded = loader::first_definition(ENTRY).map(|entry| unsafe { loader::function_at::<StartTool>(entry) });
    let loaded = loaded.filter(|&loaded| !linked.is_some_and(|linked| ptr::fn_addr_eq(linked, loaded)));
    if linked.or(loaded).is_none() {
        log.line(format_args!("the process has no ompt_start_tool"));
    }
    [linked, loaded].into_iter().flatten().find_map(|entry| ask(entry, &"the process", log))
}

fn in_libraries(log: &mut Log) -> Option<Tool> {
    if process::is_privileged() {
        log.line(format_args!("a privileged program ignores OMP_TOOL_LIBRARIES"));
        return None;
    }
    let list = env::var_os("OMP_TOOL_LIBRARIES")?;
    let paths = list.as_bytes().split(|&byte| byte == b':').map(<[u8]>::trim_ascii);
    let mut problems = Vec::new();
    for path in paths.filter(|path| !path.is_empty()).map(OsStr::from_bytes) {
        match load(path) {
            Ok(entry) => {
                if let Some(tool) = ask(entry, &path.display(), log) {
                    return Some(tool);
                }
            }
            Err(problem) => {
                log.line(format_args!("{problem}"));
                problems.push(problem);
            }
        }
    }
    for problem in problems {
        warn(format_args!("OMP_TOOL_LIBRARIES: {problem}"));
    }
    None
}

/// A library with the entry point stays loaded even if it declines, for it may have left handlers behind.
fn load(path: &OsStr) -> Result<StartTool, String> {
    // SAFETY: the user named the library as a tool for this process.
    let library = unsafe { Library::open(Some(path), RTLD_LAZY) }
        .map_err(|error| error.source().unwrap_or(&error).to_string())?;
    // SAFETY: OpenMP fixes the type of the function with this name.
    let entry = *unsafe { library.get(ENTRY) }.map_err(|_| format!("{} has no ompt_start_tool", path.display()))?;
    std::mem::forget(library);
    Ok(entry)
}

fn ask(entry: StartTool, owner: &dyn fmt::Display, log: &mut Log) -> Option<Tool> {
    // SAFETY: it is an `ompt_start_tool`, and the string is terminated and lasts for ever.
    let tool = NonNull::new(unsafe { entry(OPENMP_VERSION, RUNTIME_VERSION.as_ptr().cast()) });
    let answer = if tool.is_some() { "is the tool" } else { "declined" };
    log.line(format_args!("ompt_start_tool of {owner} {answer}"));
    tool
}

pub(super) fn warn(text: fmt::Arguments) {
    Log::Stderr.write(text);
}

/// Where `OMP_TOOL_VERBOSE_INIT` sends the account of the search.
enum Log {
    Nowhere,
    Stdout,
    Stderr,
    File(File),
}

impl Log {
    fn open() -> Self {
        let value = env::var_os("OMP_TOOL_VERBOSE_INIT").unwrap_or_default();
        let value = value.as_bytes().trim_ascii();
        match value.to_ascii_lowercase().as_slice() {
            b"" | b"disabled" => Self::Nowhere,
            b"stdout" => Self::Stdout,
            b"stderr" => Self::Stderr,
            _ if process::is_privileged() => Self::Stderr,
            // It may be the job's log, under a name such as /dev/stdout.
            _ => match File::options().append(true).create(true).open(OsStr::from_bytes(value)) {
                Ok(file) => Self::File(file),
                Err(error) => {
                    let path = OsStr::from_bytes(value).display();
                    warn(format_args!("OMP_TOOL_VERBOSE_INIT: cannot write {path}: {error}"));
                    Self::Nowhere
                }
            },
        }
    }

    fn line(&mut self, text: fmt::Arguments) {
        tracing::debug!("OMPT: {text}");
        self.write(format_args!("OMPT: {text}"));
    }

    fn write(&mut self, text: fmt::Arguments) {
        let line = format!("ompmem: {text}\n");
        // A message that cannot be written must not stop the program.
        match self {
            Self::Stdout if stderr::is_standard_stream(1) => drop(io::stdout().write_all(line.as_bytes())),
            Self::Stderr => stderr::write(line.as_bytes()),
            Self::File(file) => drop(file.write_all(line.as_bytes())),
            Self::Nowhere | Self::Stdout => {}
        }
    }
}
