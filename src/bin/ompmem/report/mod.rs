//! `ompmem report`: prints stored summary files.
//!
//! - The files of one run are added up (`job.rs`), and two runs are compared (`compare.rs`).
//! - A comparison can fail on growth in bytes moved or in peak memory (`budget.rs`).
//! - Rank files that an earlier job has left under the same names are left out, with a warning (`stale.rs`).
//! - `--html` writes a page to look at (`html/`).
//! - The files of every release open.
//!
//! It may call `stored` and the `collector` crate. It opens no device.

mod budget;
mod compare;
mod html;
mod job;
mod stale;

use crate::outcome::Outcome;
use crate::stored::{self, Problem};
use collector::gate::sarif;
use collector::life;
use collector::summary::{FORMAT, Length, Summary, UNFINISHED_NOTE, VERSION, this_host};
use collector::text::{Page, size};
use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io::Write;
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Room for over 50,000 call sites.
const LARGEST_FILE: u64 = 32 << 20;
const MOST_THREADS: usize = 8;
/// How long it waits for the collector of a killed program, whose lock may also be held by a forked child.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// Files from `ompmem run --summary-file` or OMPMEM_SUMMARY_FILE
    #[arg(required_unless_present = "after", conflicts_with = "after", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Compare with the files of the run before a change
    #[arg(long, num_args = 1.., value_name = "FILE")]
    before: Vec<PathBuf>,
    /// The files of the run after it, if they come last
    #[arg(long, num_args = 1.., requires = "before", value_name = "FILE")]
    after: Vec<PathBuf>,
    #[command(flatten)]
    budgets: budget::Budgets,
    /// Print every list, with at most N rows each, and not only one screen
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Print every list in full
    #[arg(long, conflicts_with = "top")]
    all: bool,
    /// Also write the checker's findings of all the files as SARIF
    #[arg(long, conflicts_with = "before", value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Also write the report as one page for a browser, with charts and sortable tables
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(Arguments { files, before, after, budgets, top, all, sarif, html }: Arguments) -> Outcome {
    let mut page = Page::for_output(std::io::stdout());
    let files = [files, after].concat();
    refuse_overwriting([("--sarif", &sarif), ("--html", &html)], [&before, &files])?;
    let (before, summaries) = (read_all(&before, &mut page)?, read_all(&files, &mut page)?);
    if let Some(path) = sarif {
        write_sarif(&path, &summaries)?;
    }
    if let Some(path) = html {
        let written = std::fs::write(&path, html::page(&summaries, &before, &page.text)?);
        written.map_err(|error| format!("cannot write the page to {}: {error}", path.display()))?;
    }
    let length = if all { Length::All } else { top.map_or(Length::Screen, Length::Top) };
    if before.is_empty() {
        job::describe(&mut page, &summaries, length)
    } else {
        compare::describe(&mut page, [&before, &summaries], length)
    }
    let status = budgets.judge(&mut page, [&before, &summaries]);
    std::io::stdout().write_all(page.text.as_bytes())?;
    Ok(status)
}

/// Fails if the file of an option is one of the inputs, under any name.
fn refuse_overwriting(outputs: [(&str, &Option<PathBuf>); 2], inputs: [&[PathBuf]; 2]) -> Result<(), String> {
    let identity = |path: &PathBuf| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    for (option, path) in outputs {
        if let Some(path) = path
            && let Some(output) = identity(path)
            && inputs.into_iter().flatten().any(|input| identity(input) == Some(output))
        {
            return Err(format!("{} is one of the summaries, and {option} would overwrite it", path.display()));
        }
    }
    Ok(())
}

fn write_sarif(path: &Path, summaries: &[Summary]) -> crate::outcome::Result<()> {
    let check =
        Summary::check_of(summaries).ok_or("--sarif needs the summary of a run with --check, and these have none")?;
    let written = std::fs::write(path, sarif::text(&check, &std::env::current_dir()?));
    Ok(written.map_err(|error| format!("cannot write SARIF to {}: {error}", path.display()))?)
}

/// The summaries of one run, in the order of their ranks. The page gets a warning for another run's files.
fn read_all(files: &[PathBuf], page: &mut Page) -> Result<Vec<Summary>, String> {
    let (mut summaries, mut seen) = (Vec::new(), BTreeSet::new());
    for (file, summary) in files.iter().zip(read_in_parallel(files)) {
        let named = |problem| format!("{}: {problem}", file.display());
        if !seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
            return Err(named("it is given twice".into()));
        }
        summaries.push((file.clone(), summary.map_err(named)?));
    }
    stale::leave_out(&mut summaries).iter().for_each(|warning| page.paragraph_within("", warning, 3));
    let mut summaries = Vec::from_iter(summaries.into_iter().map(|(_, summary)| summary));
    summaries.sort_by(|a, b| a.process.cmp(&b.process));
    Ok(summaries)
}

/// A large job's files come to hundreds of megabytes.
fn read_in_parallel(files: &[PathBuf]) -> Vec<Result<Summary, String>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let read = |files: &[PathBuf]| Vec::from_iter(files.iter().map(|file| read_when_written(file)));
    std::thread::scope(|scope| {
        let parts = files.chunks(files.len().div_ceil(threads).max(1));
        let start = |part| (part, std::thread::Builder::new().spawn_scoped(scope, move || read(part)));
        // A part that gets no thread, as under a limit on processes, is read here.
        let results = Vec::from_iter(parts.map(start)).into_iter().flat_map(|(part, thread)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => read(part),
        });
        results.collect()
    })
}

/// The monitor finishes a killed program's file a moment after the shell has gone on, and has it locked until then.
fn read_when_written(path: &Path) -> Result<Summary, String> {
    let first = read(path);
    let is_overtaken = |Summary { process, notes, .. }: &Summary| {
        notes.iter().any(|note| note == UNFINISHED_NOTE) && process.host == this_host() && life::has_ended(process.pid)
    };
    if first.as_ref().is_ok_and(|summary| !is_overtaken(summary)) || !path.is_file() {
        return first;
    }
    let is_locked =
        || File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
    process::thread::wait_until(PATIENCE, || !is_locked());
    read(path)
}

fn read(path: &Path) -> Result<Summary, String> {
    stored::read(path, FORMAT, VERSION, LARGEST_FILE).map_err(|problem| match problem {
        Problem::Empty => "the file is empty: its process was killed at once, or has only just started".into(),
        Problem::CutShort => "the file is cut short".into(),
        Problem::List => {
            "not an ompmem summary. If this is a trace, Perfetto opens it; a summary comes from --summary-file".into()
        }
        Problem::Foreign(None) => "not an ompmem summary".into(),
        Problem::Foreign(Some(error)) => format!("not an ompmem summary, or damaged: {error}"),
        Problem::TooLarge => format!("not an ompmem summary: it is larger than {}", size(LARGEST_FILE)),
        Problem::Version(other) => format!("the summary has version {other}, and this ompmem reads version {VERSION}"),
        Problem::Damaged(error) => format!("the summary is damaged: {error}"),
        Problem::Other(message) => message,
    })
}
