//! Finding the `target` and OpenACC directives of a C, C++ or Fortran file, and the identifiers in their regions.

use super::acc_directive;
use super::directive::Directive;
use super::lines::{Language, Line, Sentinel, read_text, tokens};
use std::path::Path;

const MAX_DIRECTIVE_BYTES: usize = 16 << 10;
/// The identifiers of a region with more lines or tokens are not known.
const MAX_REGION: usize = 20_000;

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
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        read_text(path).map(|text| Self::parse(&text, &extension)).unwrap_or_default()
    }

    pub fn parse(text: &str, extension: &str) -> Self {
        let language = Language::of(extension);
        Self::of(&language.lines(text), language != Language::C)
    }

    pub fn of(lines: &[Line], is_fortran: bool) -> Self {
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
