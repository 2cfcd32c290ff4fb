//! Text for a terminal: figures, names that others chose, and tables that fit.

use std::fmt::{self, Display, Formatter, Write};
use std::os::fd::AsFd;
use std::time::Duration;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Shows text with its control characters escaped, so that it can neither steer a terminal nor break XML.
pub struct Plain<'a>(pub &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        // Those that end a line or change its direction, and the two that XML lacks.
        let is_odd = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        self.0
            .chars()
            .try_for_each(|c| if c.is_control() || is_odd(c) { c.escape_default().fmt(f) } else { f.write_char(c) })
    }
}

pub fn size(bytes: u64) -> String {
    size_with(bytes, |_| 2)
}

/// A size with a decimal only if it has one digit.
pub fn short_size(bytes: u64) -> String {
    size_with(bytes, |number| usize::from(number < 9.95))
}

fn size_with(bytes: u64, decimals: fn(f64) -> usize) -> String {
    match bytes.max(1).ilog2() as usize / 10 {
        0 => format!("{bytes} B"),
        power => {
            let number = bytes as f64 / (1u64 << (10 * power)) as f64;
            format!("{number:.*} {}iB", decimals(number), &"KMGTPE"[power - 1..power])
        }
    }
}

/// `1 byte` or `2 bytes`.
pub fn counted(count: u64, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

pub fn time(nanoseconds: u64) -> String {
    format!("{:.2?}", Duration::from_nanos(nanoseconds))
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// A time with three digits.
pub fn short_time(nanoseconds: u64) -> String {
    let decimals = match nanoseconds.max(1).ilog10() as usize {
        ..3 | 11.. => 0,
        power => 2 - power % 3,
    };
    format!("{:.decimals$?}", Duration::from_nanos(nanoseconds))
}

/// [`Plain`] text in at most `columns`, without its middle if it needs more.
pub fn fitted(text: &str, columns: usize) -> String {
    /// The bytes of the first characters that fit into `room` columns.
    fn within(characters: impl Iterator<Item = char>, room: usize) -> usize {
        let mut used = 0;
        let fits = |c: &char| {
            used += c.width().unwrap_or(0);
            used <= room
        };
        characters.take_while(fits).map(char::len_utf8).sum()
    }
    let text = Plain(text).to_string();
    if text.width() <= columns {
        return text;
    }
    // The end has the file and line.
    let (start, end) = (within(text.chars(), columns / 3), within(text.chars().rev(), columns - columns / 3 - 1));
    format!("{}…{}", &text[..start], &text[text.len() - end..])
}

/// A list item without its section.
pub fn without_section(item: &str) -> &str {
    let mut depth = 0usize;
    for (at, c) in item.char_indices().rev() {
        depth = depth.saturating_add_signed(isize::from("])".contains(c)) - isize::from("[(".contains(c)));
        if depth == 0 {
            let is_section = at > 0 && item[at..].contains(':');
            return if is_section { item[..at].trim_end() } else { item };
        }
    }
    item
}

/// A function without its result, its parameters and its template arguments.
pub fn bare(function: &str) -> String {
    // The procedures of modules, as gfortran and flang name them.
    let mut of_modules = [("__", "_MOD_"), ("_QM", "P")].into_iter();
    if let Some((module, name)) = of_modules.find_map(|(start, mark)| function.strip_prefix(start)?.split_once(mark)) {
        return format!("{module}::{name}");
    }
    let (mut name, mut depth) = (String::new(), 0usize);
    for c in function.chars() {
        let operator = name.trim_end_matches(|c| "<>-=(".contains(c));
        let starts_parameters = c == '(' && operator.len() < name.len();
        // The brackets of `operator<<` or `operator()` belong to the name.
        let is_operator_sign = operator.ends_with("operator") && !starts_parameters && name.len() - operator.len() < 3;
        match c {
            _ if depth == 0 && is_operator_sign => name.push(c),
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ if depth == 0 => name.push(c),
            _ => {}
        }
        if name.len() > 1024 {
            break;
        }
    }
    let name = name.replace(" const", "").replace("operator ", "operator_");
    let last = name.split_whitespace().rfind(|word| !word.starts_with(['[', '&']) && !word.ends_with(']'));
    last.unwrap_or(function).trim_start_matches(':').into()
}

/// A page of text.
#[derive(Clone)]
pub struct Page {
    pub text: String,
    width: usize,
}

impl Page {
    /// One that is as wide as `output`, if that is a terminal.
    pub fn for_output(output: impl AsFd) -> Self {
        let columns = rustix::termios::tcgetwinsize(output).ok().map(|size| size.ws_col).filter(|&columns| columns > 0);
        Self::of_width(columns.map_or(100, usize::from).max(80))
    }

    pub fn of_width(width: usize) -> Self {
        Self { text: String::new(), width }
    }

    /// A line that is never broken.
    pub fn line(&mut self, text: &str) {
        let _ = writeln!(self.text, "{}", Plain(text));
    }

    /// Starts a line with `lead`, and breaks `text` between words to stand below its start.
    pub fn paragraph(&mut self, lead: &str, text: &str) {
        let indent = lead.chars().rev().take_while(|&c| c != '\n').count();
        self.text += lead;
        let mut column = indent;
        for word in text.split(' ').map(|word| fitted(word, self.width - indent)) {
            if column > indent {
                let is_full = column + 1 + word.width() > self.width;
                let _ = if is_full { write!(self.text, "\n{:indent$}", "") } else { write!(self.text, " ") };
                column = if is_full { indent } else { column + 1 };
            }
            column += word.width();
            self.text += &word;
        }
        self.text.push('\n');
    }

    /// A [paragraph](Self::paragraph) of at most so many `lines`, without its middle if it needs more.
    pub fn paragraph_within(&mut self, lead: &str, text: &str, lines: usize) {
        let (start, mut columns) = (self.text.len(), lines * self.width);
        loop {
            self.paragraph(lead, &fitted(text, columns));
            if self.text[start + lead.len()..].lines().count() <= lines {
                return;
            }
            self.text.truncate(start);
            columns -= columns.div_ceil(16);
        }
    }

    /// Starts a part of the page.
    pub fn title(&mut self, title: &str) {
        let _ = writeln!(self.text, "\n{title}:");
    }

    /// A titled list with a paragraph for each item. Nothing is printed if there is none.
    pub fn list(&mut self, title: &str, items: &[String]) {
        if !items.is_empty() {
            self.title(title);
            items.iter().for_each(|item| self.paragraph("  - ", item));
        }
    }

    /// A column whose heading starts with `>` is aligned to the right. A last cell that fits in neither of its forms
    /// gets a line of its own. Nothing is printed if there is no row.
    pub fn table<const N: usize>(
        &mut self,
        title: &str,
        headings: [&str; N],
        rows: impl Iterator<Item = impl Into<Row<N>>> + Clone,
    ) {
        const WIDEST: usize = 48;
        if rows.clone().next().is_none() {
            return;
        }
        let heading = Row::from(headings.map(|heading| heading.trim_start_matches('>').to_owned()));
        let rows = || [heading.clone()].into_iter().chain(rows.clone().map(Into::into));
        let mut widths = [0; N];
        for Row { cells, .. } in rows() {
            widths.iter_mut().zip(cells).for_each(|(width, cell)| *width = fitted(&cell, WIDEST).width().max(*width));
        }
        let is_right = headings.map(|heading| heading.starts_with('>'));
        let fixed = N - usize::from(!is_right[N - 1]);
        while widths[..fixed].iter().sum::<usize>() + 2 * fixed > self.width
            && let Some(widest) = widths[..fixed].iter_mut().max()
        {
            *widest -= 1;
        }
        self.title(title);
        for Row { cells, shorter, further } in rows() {
            let mut line = String::new();
            for column in 0..fixed {
                let cell = fitted(&cells[column], widths[column]);
                let padding = " ".repeat(widths[column].saturating_sub(cell.width()));
                let (before, after) = if is_right[column] { (&*padding, "") } else { ("", &*padding) };
                let _ = write!(line, "  {before}{cell}{after}");
            }
            let mut last = cells.get(fixed).map(|cell| fitted(cell, self.width - 6));
            let mut forms = last.clone().into_iter().chain(shorter.map(|cell| Plain(&cell).to_string()));
            if let Some(cell) = forms.find(|cell| line.width() + 2 + cell.width() <= self.width) {
                let _ = write!(line, "  {cell}");
                last = None;
            }
            let _ = writeln!(self.text, "{}", line.trim_end());
            last.iter().chain(&further).for_each(|line| self.paragraph("      ", line));
        }
    }
}

#[derive(Clone)]
pub struct Row<const N: usize> {
    pub cells: [String; N],
    /// Another form of the last cell.
    pub shorter: Option<String>,
    /// Lines below it.
    pub further: Vec<String>,
}

impl<const N: usize> From<[String; N]> for Row<N> {
    fn from(cells: [String; N]) -> Self {
        Self { cells, shorter: None, further: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_loses_only_its_section() {
        let items = ["a[0:n[1]]", "s.rows[i][:n]", "g%u(1:n, :)", "a[i]", "a", "(runtime)", "item 2", "a:]", ""];
        assert_eq!(
            items.map(without_section),
            ["a", "s.rows[i]", "g%u", "a[i]", "a", "(runtime)", "item 2", "a:]", ""]
        );
    }

    #[test]
    fn a_function_keeps_only_its_name() {
        for (function, name) in [
            ("main", "main"),
            ("step(Kokkos::View<double*>, int)", "step"),
            ("void Kokkos::deep_copy<double*, std::pair<int, int> >(A const&)", "Kokkos::deep_copy"),
            ("(anonymous namespace)::solve(void (*)(int))", "solve"),
            ("main::{lambda(int)#1}::operator()(int) const", "main::{lambda#1}::operator()"),
            ("Grid<int>::operator<<(int) &", "Grid::operator<<"),
            ("Grid::operator->()", "Grid::operator->"),
            ("Grid::operator new(unsigned long)", "Grid::operator_new"),
            ("update(int) [clone .isra.0]", "update"),
            ("__grid_form_MOD_solve", "grid_form::solve"),
            ("_QMgridPsolve", "grid::solve"),
            ("<>", "<>"),
        ] {
            assert_eq!(bare(function), name);
        }
    }

    #[test]
    fn no_line_is_wider_than_the_page_or_holds_a_control_character() {
        let cells = ["a".repeat(200), "計".repeat(70), "\u{1b}[2J\n\u{202e}".into(), "b c ".repeat(60) + "(x.c:12)"];
        let mut page = Page::of_width(80);
        page.table("Title", ["a", ">b", "c", "d"], [Row { further: cells.to_vec(), ..cells.into() }].into_iter());
        assert!(page.text.lines().all(|line| line.width() <= 80 && !line.contains(char::is_control)), "{}", page.text);
        assert!(page.text.contains(r"\u{1b}[2J\n\u{202e}") && page.text.matches("(x.c:12)").count() == 2);
    }
}
