//! Finding the `target` and OpenACC directives of a C, C++ or Fortran file, and the identifiers in their regions.

use super::acc_directive;
use super::directive::Directive;
use super::list_item::{is_in_word, take_word};
use rustix::fs::{Mode, OFlags};
use std::io::Read;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_DIRECTIVE_BYTES: usize = 16 << 10;
/// The identifiers of a region with more lines or tokens are not known.
const MAX_REGION: usize = 20_000;

/// The word that makes a line a directive.
#[derive(Clone, Copy, PartialEq)]
enum Sentinel {
    Omp,
    Acc,
}

impl Sentinel {
    fn of(word: &str) -> Option<Self> {
        [("omp", Self::Omp), ("acc", Self::Acc)].into_iter().find(|it| it.0.eq_ignore_ascii_case(word)).map(|it| it.1)
    }
}

/// A line with its continuation lines, and without comments and the contents of strings.
struct Line {
    first: u32,
    last: u32,
    /// For a directive. Then the text is what follows the sentinel.
    sentinel: Option<Sentinel>,
    text: String,
}

struct Placed {
    first: u32,
    last: u32,
    /// The last line of its region, or 0.
    end: u32,
    directive: Directive,
}

#[derive(Default)]
pub struct Source(Vec<Placed>);

impl Source {
    /// A file that cannot be read has no directives.
    pub fn read(path: &Path) -> Self {
        let read = || {
            path.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
            let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
            let mut bytes = Vec::new();
            std::fs::File::from(file.ok()?).take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
            Some(bytes)
        };
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        read().map(|bytes| Self::parse(&String::from_utf8_lossy(&bytes), &extension)).unwrap_or_default()
    }

    pub fn parse(text: &str, extension: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\t', " ");
        let is_fixed_form = ["f", "for", "ftn", "fpp", "f77"].contains(&extension);
        let is_fortran = is_fixed_form || ["f90", "f95", "f03", "f08", "f18"].contains(&extension);
        let lines = if is_fortran { fortran_lines(&text, is_fixed_form) } else { c_lines(&text) };
        let mut found = Vec::from_iter(lines.iter().enumerate().filter_map(|(index, line)| {
            let parse = match line.sentinel {
                _ if line.text.len() > MAX_DIRECTIVE_BYTES => return None,
                Some(Sentinel::Omp) => Directive::parse,
                Some(Sentinel::Acc) => acc_directive::parse,
                None => acc_directive::parse_call,
            };
            Some((index, parse(&line.text, is_fortran)?))
        }));
        // Regions do not nest. Directives with no code between them are the branches of an `#if`, and share a region.
        let (mut limit, mut next, mut placed) = (lines.len(), lines.len(), Vec::new());
        while let Some((index, mut directive)) = found.pop() {
            if lines[index..next].iter().any(Line::is_code) {
                limit = next;
            }
            next = index;
            let after = &lines[index + 1..limit.min(index + MAX_REGION)];
            let length = match directive.is_region() {
                true if is_fortran => fortran_region(after, directive.has_loop),
                true => c_region(after),
                false => None,
            };
            let region = &after[..length.unwrap_or(0)];
            directive.used = identifiers(region, is_fortran);
            let (Line { first, last, .. }, end) = (&lines[index], region.last().map_or(0, |it| it.last));
            placed.push(Placed { first: *first, last: *last, end, directive });
        }
        placed.reverse();
        Self(placed)
    }

    /// The directive that GCC's line table means by a line: the one on it, or the only one whose region has it.
    pub fn directive_at(&self, line: u32) -> Option<&Directive> {
        let (nearest, earlier) = self.0[..self.0.partition_point(|it| it.first <= line)].split_last()?;
        let is_only_region = line <= nearest.end && earlier.last().is_none_or(|it| it.end < line);
        (line <= nearest.last || is_only_region).then_some(&nearest.directive)
    }
}

impl Line {
    fn is_code(&self) -> bool {
        self.sentinel.is_none() && !self.text.trim_start().starts_with('#')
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
            // After a digit, an apostrophe separates thousands.
            ('"' | '\'', None) if c == '"' || !line.ends_with(|it: char| it.is_ascii_hexdigit()) => until = Some(c),
            _ => line.push(c),
        }
    }
    lines
}

fn fortran_lines(text: &str, is_fixed_form: bool) -> Vec<Line> {
    let (mut lines, mut is_open) = (Vec::<Line>::new(), false);
    for (number, whole) in (1..).zip(text.lines()) {
        let is_fixed_comment = is_fixed_form && whole.starts_with(['c', 'C', '*']);
        let comment = if is_fixed_comment { Some(&whole[1..]) } else { whole.trim_start().strip_prefix('!') };
        let sentinel = comment.and_then(|it| Sentinel::of(it.strip_prefix('$')?.get(..3)?));
        let is_directive = sentinel.is_some();
        let mut rest = match comment {
            Some(comment) if is_directive => &comment[4..],
            Some(comment) => comment.strip_prefix("$ ").unwrap_or_default(),
            None => whole,
        };
        let mark = if is_directive { Some(rest) } else { whole.strip_prefix("     ").filter(|_| comment.is_none()) };
        let marked = mark.filter(|_| is_fixed_form).and_then(|it| it.strip_prefix(|c| !" 0".contains(c)));
        rest = marked.or(rest.trim_start().strip_prefix('&')).unwrap_or(rest);
        let mut quote = None;
        let code = rest.chars().filter(|&c| {
            let was_quoted = quote.is_some();
            quote = if was_quoted { quote.filter(|&it| it != c) } else { "'\"".contains(c).then_some(c) };
            !was_quoted && quote.is_none()
        });
        let code = String::from_iter(code.take_while(|&c| c != '!'));
        if code.trim().is_empty() {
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
        is_open = code.trim_end().ends_with('&');
    }
    lines
}

/// Words, `->` and single characters.
fn tokens(line: &Line) -> impl Iterator<Item = &str> {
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

/// How many lines the first statement has.
fn c_region(lines: &[Line]) -> Option<usize> {
    let numbered = (1..).zip(lines).flat_map(|(count, line)| tokens(line).map(move |token| (count, token)));
    let (mut tokens, mut depth) = (numbered.take(MAX_REGION).peekable(), 0usize);
    while let Some((count, token)) = tokens.next() {
        match token {
            "(" | "{" => depth += 1,
            ")" | "}" => depth = depth.checked_sub(1)?,
            _ => {}
        }
        if depth == 0 && matches!(token, ";" | "}") && tokens.peek().is_none_or(|next| next.1 != "else") {
            return Some(count);
        }
    }
    None
}

/// How many lines there are up to the end of the first loop, or else up to the directive that ends the region.
fn fortran_region(lines: &[Line], has_loop: bool) -> Option<usize> {
    // Each open loop has the label that ends it, or none.
    let mut loops = Vec::new();
    let is_label = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
    let last = lines.iter().position(|line| {
        if !has_loop {
            let ends: &[&str] = match line.sentinel {
                Some(Sentinel::Omp) => &["endtarget"],
                Some(Sentinel::Acc) => &["endparallel", "endkernels", "endserial"],
                None => return false,
            };
            let words = line.text.replace(' ', "").to_lowercase();
            return ends.iter().any(|end| words.starts_with(end));
        }
        let words = Vec::from_iter(tokens(line).take(5));
        let label = words.first().copied().filter(is_label);
        let statement = match &words[usize::from(label.is_some())..] {
            [_, ":", named @ ..] => named,
            statement => statement,
        };
        let is = |at: usize, word| statement.get(at).is_some_and(|it| it.eq_ignore_ascii_case(word));
        let was_open = !loops.is_empty();
        if is(0, "do") && !is(1, "=") {
            loops.push(statement.get(1).copied().filter(is_label));
        } else if label.is_some() && loops.contains(&label) {
            loops.retain(|it| *it != label);
        } else if is(0, "enddo") || is(0, "end") && is(1, "do") {
            loops.pop();
        }
        was_open && loops.is_empty()
    });
    last.map(|last| last + 1)
}

/// Those that do not name a member of something else.
fn identifiers(region: &[Line], is_fortran: bool) -> Vec<String> {
    let accesses: &[&str] = if is_fortran { &["%"] } else { &[".", "->"] };
    let mut previous = "";
    let words = region.iter().flat_map(tokens).filter(|&token| {
        let is_member = accesses.contains(&std::mem::replace(&mut previous, token));
        !is_member && token.starts_with(|c: char| c.is_alphabetic() || c == '_')
    });
    let words = words.map(|it| if is_fortran { it.to_lowercase() } else { it.into() });
    std::collections::BTreeSet::from_iter(words).into_iter().collect()
}
