//! The runtimes that sites have beside Debian's, and `ompmem doctor`.

mod doctor;
mod intel;
mod linked;
mod python;
mod vendors;

use std::process::Command;
use support::common::{self, Ran};

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");
const ERROR_STATUS: i32 = 70;
const SERVED: &str = "ompmem serves the runtime's allocations";

fn main() {
    common::run_groups([
        ("linked", linked::trials()),
        ("python", python::trials()),
        ("intel", intel::trials()),
        ("vendors", vendors::trials()),
        ("doctor", doctor::trials()),
    ])
}

/// Runs `program` as the last arguments of `ompmem`, with its environment.
fn under(arguments: &[&str], program: &Command) -> Ran {
    let mut command = Command::new(OMPMEM);
    command.args(arguments).arg("--").arg(program.get_program()).args(program.get_args());
    for (name, value) in program.get_envs() {
        _ = if let Some(value) = value { command.env(name, value) } else { command.env_remove(name) };
    }
    common::run(&mut command)
}

/// What it prints alone, which it must also print with each of ompmem's modes in front.
#[track_caller]
fn same_answers(mut program: Command) -> String {
    let alone = common::run(&mut program).succeeded().stdout;
    for arguments in [&["run"][..], &["run", "--summary", "--duplicates"], &["run", "--check"]] {
        assert_eq!(under(arguments, &program).succeeded().stdout, alone, "{arguments:?}");
    }
    alone
}

/// Each part is in the text, whatever spaces and line breaks it has between its words.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    parts.iter().for_each(|part| assert!(words.contains(part), "{part:?} is not in:\n{text}"));
}

/// The checker fails the program, and says all this.
#[track_caller]
fn assert_found(program: &Command, parts: &[&str]) {
    let ran = under(&["run", "--check"], program);
    assert_has(&ran.stderr, parts);
    assert_eq!(ran.status.code(), Some(ERROR_STATUS), "{ran:?}");
}

/// The summary has a row for this many calls of the operation at a site with all these words.
#[track_caller]
fn assert_row(summary: &str, operation: &str, calls: u32, site: &[&str]) {
    let is_it = |line: &str| {
        let words = Vec::from_iter(line.split_whitespace());
        words.len() > 2
            && words[0] == operation
            && words[2] == calls.to_string()
            && site.iter().all(|it| line.contains(it))
    };
    assert!(summary.lines().any(is_it), "no row for {calls} of {operation} at {site:?} in:\n{summary}");
}

/// The number of the file's line that ends with a comment of this word.
fn line_of(file: &str, word: &str) -> usize {
    let text = std::fs::read_to_string(common::source(file)).unwrap();
    1 + text.lines().position(|line| line.trim_end_matches(" */").ends_with(&format!(" {word}"))).unwrap()
}
