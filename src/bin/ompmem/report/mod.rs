//! `ompmem report`.

mod compare;
mod job;

use crate::outcome::Outcome;
use crate::stored::{self, Problem};
use profile::summary::{FORMAT, Summary, VERSION};
use profile::text::{Page, size};
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Room for over 50,000 call sites.
const LARGEST_FILE: u64 = 32 << 20;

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
}

pub fn run(Arguments { files, before, after }: Arguments) -> Outcome {
    let (before, summaries) = (read_all(&before)?, read_all(&[files, after].concat())?);
    let mut page = Page::for_output(std::io::stdout());
    if before.is_empty() {
        job::describe(&mut page, &summaries)
    } else {
        compare::describe(&mut page, [&before, &summaries])
    }
    std::io::stdout().write_all(page.text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// The summaries of one run, in the order of their ranks.
fn read_all(files: &[PathBuf]) -> Result<Vec<Summary>, String> {
    let (mut summaries, mut seen) = (Vec::new(), BTreeSet::new());
    for file in files {
        let named = |problem| format!("{}: {problem}", file.display());
        if !seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
            return Err(named("it is given twice".into()));
        }
        summaries.push(read(file).map_err(named)?);
    }
    summaries.sort_by(|a, b| a.process.cmp(&b.process));
    Ok(summaries)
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
