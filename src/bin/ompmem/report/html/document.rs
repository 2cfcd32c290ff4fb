//! What a page is made of. The template `page.html` turns it into HTML, and escapes all but a chart's drawing.

use super::chart::{Chart, Colour, WIDTH};
use askama::Template;
use collector::text::{fitted, percent, size, time};
use std::fmt::{self, Display, Formatter};

/// The most columns of a name, and of anything else.
pub const NAME: usize = 80;
const SENTENCES: usize = 2000;
/// The most rows of a table, or items of a list.
pub const MOST_ROWS: usize = 2000;

/// Text of bounded length, with its control characters shown as escapes.
#[derive(Clone, Default)]
pub struct Text(String);

impl Text {
    pub fn within(text: &str, columns: usize) -> Self {
        // Combining characters take no column, so they need a limit of their own.
        Self(fitted(text, columns).chars().take(4 * columns).collect())
    }

    pub fn name(text: &str) -> Self {
        Self::within(text, NAME)
    }
}

impl<T: AsRef<str>> From<T> for Text {
    fn from(text: T) -> Self {
        Self::within(text.as_ref(), SENTENCES)
    }
}

impl Display for Text {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Template)]
#[template(path = "page.html", config = "src/bin/ompmem/report/html/askama.toml")]
pub struct Document {
    pub title: Text,
    pub subtitle: Text,
    pub sections: Vec<Section>,
}

pub struct Section {
    pub id: &'static str,
    pub title: &'static str,
    pub blocks: Vec<Block>,
}

pub enum Block {
    Heading(Text),
    Paragraph(Text),
    /// A paragraph in small print.
    Remark(Text),
    List(Vec<Text>),
    Figures(Vec<Figure>),
    Chart(Chart),
    Card(Card),
    Table(Table),
}

/// A headline number.
pub struct Figure {
    pub label: &'static str,
    pub value: String,
    pub remark: String,
}

/// Something to act on.
pub struct Card {
    /// A class of the style sheet: `error`, `warning` or `advice`.
    pub class: &'static str,
    pub title: Text,
    pub figure: Text,
    pub message: Text,
    /// Each with its label.
    pub lines: Vec<(Text, Cell)>,
}

pub struct Table {
    pub id: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    pub left_out: usize,
}

pub struct Column {
    pub heading: &'static str,
    pub is_numeric: bool,
}

#[derive(Default)]
pub struct Cell {
    pub text: Text,
    /// What a numeric column is sorted by.
    pub key: Option<f64>,
    /// Shown under the pointer.
    pub title: Option<Text>,
    /// A line of the program, as it is.
    pub source: Option<Text>,
    /// The lines to write in the program.
    pub edit: Vec<Text>,
    pub below: Vec<Text>,
    /// A bar, with its length in percent.
    pub bar: Option<(Colour, f64)>,
}

impl Table {
    /// A heading that starts with `>` is that of a numeric column. It has the first [`MOST_ROWS`] rows.
    pub fn block<const N: usize>(
        id: impl Into<String>,
        headings: [&'static str; N],
        rows: impl ExactSizeIterator<Item = [Cell; N]>,
    ) -> Block {
        let left_out = rows.len().saturating_sub(MOST_ROWS);
        Block::Table(Self { left_out, ..Self::whole(id, headings, rows.take(MOST_ROWS)) })
    }

    pub fn whole<const N: usize>(
        id: impl Into<String>,
        headings: [&'static str; N],
        rows: impl Iterator<Item = [Cell; N]>,
    ) -> Self {
        let columns =
            headings.map(|it| Column { heading: it.trim_start_matches('>'), is_numeric: it.starts_with('>') });
        Self { id: id.into(), columns: columns.into(), rows: rows.map(Vec::from).collect(), left_out: 0 }
    }
}

impl Cell {
    pub fn name(text: impl AsRef<str>) -> Self {
        Self { text: Text::name(text.as_ref()), ..Self::default() }
    }

    pub fn sentences(text: impl AsRef<str>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// For what is not known, or does not apply.
    pub fn none() -> Self {
        Self::name("–")
    }

    pub fn optional(name: &Option<String>) -> Self {
        name.as_ref().map_or_else(Self::none, Self::name)
    }

    pub fn number(key: f64, text: String) -> Self {
        Self { key: Some(key), ..Self::name(text) }
    }

    pub fn count(count: u64) -> Self {
        Self::number(count as f64, count.to_string())
    }

    pub fn bytes(bytes: u64) -> Self {
        Self { title: Some(format!("{bytes} bytes").into()), ..Self::number(bytes as f64, size(bytes)) }
    }

    pub fn time(nanoseconds: u64) -> Self {
        let text = if nanoseconds == 0 { "0".into() } else { time(nanoseconds) };
        Self { title: Some(format!("{nanoseconds} ns").into()), ..Self::number(nanoseconds as f64, text) }
    }

    /// A percentage with a bar.
    pub fn share(part: u64, whole: u64, colour: Colour) -> Self {
        let length = (percent(part, whole) * 10.0).round() / 10.0;
        Self { bar: Some((colour, length.min(100.0))), ..Self::number(percent(part, whole), format!("{length:.1}%")) }
    }

    pub fn with_below(mut self, line: impl AsRef<str>) -> Self {
        self.below.push(line.into());
        self
    }
}

/// The first `most` items, and a remark on the others.
pub fn first_of<T>(items: &[T], most: usize, show: impl FnMut(&T) -> Vec<Block>) -> Vec<Block> {
    let mut blocks = Vec::from_iter(items.iter().take(most).flat_map(show));
    if items.len() > most {
        let others = items.len() - most;
        blocks.push(Block::Remark(format!("{others} more are left out of this page.").into()));
    }
    blocks
}

/// `blocks` under a heading, or nothing if there are none.
pub fn headed(heading: &str, blocks: impl IntoIterator<Item = Block>) -> Vec<Block> {
    let mut blocks = Vec::from_iter(blocks);
    blocks.retain(|block| !matches!(block, Block::Table(table) if table.rows.is_empty()));
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading(heading.into()));
    }
    blocks
}
