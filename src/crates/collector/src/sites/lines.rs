//! Reading a C, C++ or Fortran file as whole lines of code and directives.

use super::list_item::{is_in_word, take_word};
use rustix::fs::{Mode, OFlags};
use std::io::Read;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 16 << 20;
/// C++'s limit on the characters between the quote and the bracket of a raw string.
const MAX_RAW_DELIMITER: usize = 16;

/// `None` for anything but a regular file of a limited size.
pub fn read_text(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    let mut bytes = Vec::new();
    std::fs::File::from(file.ok()?).take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    /// Or C++.
    C,
    FreeFortran,
    FixedFortran,
}

impl Language {
    pub fn of(extension: &str) -> Self {
        match extension.to_lowercase().as_str() {
            "f" | "for" | "ftn" | "fpp" | "f77" => Self::FixedFortran,
            "f90" | "f95" | "f03" | "f08" | "f18" => Self::FreeFortran,
            _ => Self::C,
        }
    }

    pub fn of_file(path: &Path) -> Self {
        Self::of(&path.extension().unwrap_or_default().to_string_lossy())
    }

    pub fn lines(self, text: &str) -> Vec<Line> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\t', " ");
        if self == Self::C { c_lines(&text) } else { fortran_lines(&text, self == Self::FixedFortran) }
    }
}

/// The word that makes a line a directive.
#[derive(Clone, Copy, PartialEq)]
pub enum Sentinel {
    Omp,
    Acc,
}

impl Sentinel {
    fn of(word: &str) -> Option<Self> {
        [("omp", Self::Omp), ("acc", Self::Acc)].into_iter().find(|it| it.0.eq_ignore_ascii_case(word)).map(|it| it.1)
    }
}

/// A line with its continuation lines, and without comments and the contents of strings.
pub struct Line {
    pub first: u32,
    pub last: u32,
    /// For a directive. Then the text is what follows the sentinel.
    pub sentinel: Option<Sentinel>,
    pub text: String,
}

impl Line {
    pub fn is_code(&self) -> bool {
        self.sentinel.is_none() && !self.text.trim_start().starts_with('#')
    }

    /// For a line of the preprocessor that is no directive, its first word and the rest.
    pub fn preprocessor(&self) -> Option<(&str, &str)> {
        let mut rest = self.text.trim().strip_prefix('#').filter(|_| self.sentinel.is_none())?.trim_start();
        Some((take_word(&mut rest), rest))
    }
}

fn c_lines(text: &str) -> Vec<Line> {
    let (mut lines, mut line, mut first, mut number) = (Vec::new(), String::new(), 1, 1);
    // The character that ends the comment or the literal that is being skipped; `*` stands for `*/`.
    let mut until = None;
    let mut characters = text.chars().chain(['\n']).peekable();
    while let Some(c) = characters.next() {
        match (c, until) {
            ('\\', _) if characters.next_if_eq(&'\n').is_some() => number += 1,
            ('\n', Some('*')) => number += 1,
            ('\n', _) => {
                let mut rest = line.trim_start().strip_prefix('#').unwrap_or_default().trim_start();
                let is_pragma = take_word(&mut rest) == "pragma";
                let sentinel = Sentinel::of(take_word(&mut rest)).filter(|_| is_pragma);
                let text = if sentinel.is_some() { rest } else { line.trim() };
                lines.extend((!text.is_empty()).then(|| Line { first, last: number, sentinel, text: text.into() }));
                line.clear();
                (until, first, number) = (None, number + 1, number + 1);
            }
            ('*', Some('*')) => until = until.filter(|_| characters.next_if_eq(&'/').is_none()),
            ('\\', Some('"' | '\'')) => _ = characters.next(),
            (_, Some(end)) => until = until.filter(|_| c != end),
            ('/', None) if characters.next_if_eq(&'/').is_some() => until = Some('\n'),
            ('/', None) if characters.next_if_eq(&'*').is_some() => (until, _) = (Some('*'), line.push(' ')),
            ('"', None) if starts_raw_string(&line) => number += skip_raw_string(&mut characters),
            // After a digit, an apostrophe separates thousands.
            ('"' | '\'', None) if c == '"' || !line.ends_with(|it: char| it.is_ascii_hexdigit()) => until = Some(c),
            _ => line.push(c),
        }
    }
    lines
}

/// Whether a quote after this text starts a raw string of C++.
fn starts_raw_string(before: &str) -> bool {
    ["R", "LR", "uR", "UR", "u8R"].iter().any(|it| before.strip_suffix(it).is_some_and(|it| !it.ends_with(is_in_word)))
}

/// Skips what follows the opening quote, and counts the ends of lines in it.
fn skip_raw_string(characters: &mut impl Iterator<Item = char>) -> u32 {
    let mut text = String::from_iter(characters.by_ref().take(MAX_RAW_DELIMITER + 1).take_while(|&c| c != '('));
    let end = format!("){text}\"");
    while !text.ends_with(&end) {
        let Some(c) = characters.next() else { break };
        text.push(c);
    }
    text.matches('\n').count() as u32
}

fn fortran_lines(text: &str, is_fixed_form: bool) -> Vec<Line> {
    let (mut lines, mut is_open) = (Vec::<Line>::new(), false);
    // The quote of a string that the last line continues.
    let mut open_quote = None;
    for (number, whole) in (1..).zip(text.lines()) {
        let is_fixed_comment = is_fixed_form && whole.starts_with(['c', 'C', '*']);
        let comment = if is_fixed_comment { Some(&whole[1..]) } else { whole.trim_start().strip_prefix('!') };
        let sentinel = comment.and_then(|it| Sentinel::of(it.strip_prefix('$')?.get(..3)?));
        let is_directive = sentinel.is_some();
        let is_hint = |it: &str| {
            ["dir$", "gcc$", "dec$"].iter().any(|hint| it.get(..4).is_some_and(|it| it.eq_ignore_ascii_case(hint)))
        };
        if !is_open && comment.is_some_and(is_hint) {
            lines.push(Line { first: number, last: number, sentinel: None, text: "#pragma".into() });
        }
        let mut rest = match comment {
            Some(comment) if is_directive => &comment[4..],
            Some(comment) => comment.strip_prefix("$ ").unwrap_or_default(),
            None => whole,
        };
        let mark = if is_directive { Some(rest) } else { whole.strip_prefix("     ").filter(|_| comment.is_none()) };
        let marked = mark.filter(|_| is_fixed_form).and_then(|it| it.strip_prefix(|c| !" 0".contains(c)));
        rest = marked.or(rest.trim_start().strip_prefix('&')).unwrap_or(rest);
        if rest.trim().is_empty() {
            continue;
        }
        let mut quote = open_quote.take();
        let is_in_string = quote.is_some();
        let code = rest.chars().filter(|&c| {
            let was_quoted = quote.is_some();
            quote = if was_quoted { quote.filter(|&it| it != c) } else { "'\"".contains(c).then_some(c) };
            !was_quoted && quote.is_none()
        });
        let code = String::from_iter(code.take_while(|&c| c != '!'));
        open_quote = quote.filter(|_| rest.trim_end().ends_with('&'));
        if code.trim().is_empty() && !is_in_string && open_quote.is_none() && marked.is_none() {
            continue;
        }
        let text = code.trim_end().trim_end_matches('&');
        match lines.last_mut().filter(|it| (is_open || marked.is_some()) && it.sentinel == sentinel) {
            Some(line) => (line.last, _) = (number, line.text.push_str(text)),
            None => {
                // The preprocessor decides how such a directive goes on.
                lines.pop_if(|it| is_open && it.sentinel.is_some());
                lines.push(Line { first: number, last: number, sentinel, text: text.into() });
            }
        }
        is_open = open_quote.is_some() || code.trim_end().ends_with('&');
    }
    lines
}

/// Words, `->` and single characters.
pub fn tokens(line: &Line) -> impl Iterator<Item = &str> {
    let mut rest = if line.is_code() { line.text.trim_start() } else { "" };
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        if is_in_word(first) {
            return Some(take_word(&mut rest));
        }
        let (token, after) = rest.split_at(if rest.starts_with("->") { 2 } else { first.len_utf8() });
        rest = after.trim_start();
        Some(token)
    })
}
