//! `ompmem run --check`, `OMPMEM_CHECK` and `OMPMEM_ERRORS`.

mod gate;
mod maps;
mod planted;
mod process;

use support::common;
use support::common::Ran;

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");
const ERROR_STATUS: i32 = 70;

fn main() {
    let tests =
        planted::trials().into_iter().chain(process::trials()).chain(gate::trials()).chain(maps::trials()).collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), tests).exit();
}

/// What a program wrote to stderr, with one space between words.
fn said(ran: &Ran) -> String {
    Vec::from_iter(ran.stderr.split_whitespace()).join(" ")
}

/// It has ended with `status`, and said these words in this order.
#[track_caller]
fn assert_said(ran: &Ran, status: i32, parts: &[impl AsRef<str>]) {
    let text = said(ran);
    let rest = parts.iter().try_fold(&text[..], |rest, part| Some(rest.split_once(part.as_ref())?.1));
    let parts = Vec::from_iter(parts.iter().map(AsRef::as_ref));
    assert!(rest.is_some(), "{parts:?} are not in what {} said:\n{}", ran.command, ran.stderr);
    assert_eq!(ran.status.code(), Some(status), "{}:\n{}", ran.command, ran.stderr);
}

/// `file:line`, for the first line whose closing comment has `word`.
fn place(path: &str, word: &str) -> Option<String> {
    marks(path).into_iter().find(|mark| mark.0 == word).map(|mark| mark.1)
}

/// Each word in the comments that close lines, with its `file:line`.
fn marks(path: &str) -> Vec<(String, String)> {
    let (text, file) = (std::fs::read_to_string(common::source(path)).unwrap(), path.rsplit('/').next().unwrap());
    let mut marks = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let comment =
            line.trim_start().rsplit_once(if path.ends_with("90") { " ! " } else { " /* " }).unwrap_or_default().1;
        marks.extend(comment.split([',', ' ']).map(|word| (word.into(), format!("{file}:{number}"))));
    }
    marks
}
