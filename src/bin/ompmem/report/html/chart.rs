//! Stacked charts, drawn by plotters as SVG, with the areas that show figures under the pointer.

use crate::outcome::Result;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use std::fmt::{self, Display, Formatter};
use std::ops::Range;

pub const WIDTH: u32 = 1120;
/// The style sheet replaces it, for light and for dark pages.
const INK: RGBColor = RGBColor(0x76, 0x7e, 0x88);
/// Up to this many columns stand apart, each with its label.
const FEW_COLUMNS: usize = 32;

/// They show on light and on dark pages.
#[derive(Clone, Copy)]
pub struct Colour(RGBColor);

impl Colour {
    pub const GREY: Self = Self::of(0xa3acb9);
    pub const PALETTE: [Self; 10] = [
        Self::of(0x3b82d9),
        Self::of(0xee8434),
        Self::of(0x2fa88a),
        Self::of(0xa06cd5),
        Self::of(0xe3bb35),
        Self::of(0xdb5a6b),
        Self::of(0x62c3e8),
        Self::of(0x8cb84b),
        Self::of(0xb07d56),
        Self::of(0xee9ac4),
    ];

    const fn of(rgb: u32) -> Self {
        Self(RGBColor((rgb >> 16) as u8, (rgb >> 8) as u8, rgb as u8))
    }
}

impl Display for Colour {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let RGBColor(red, green, blue) = self.0;
        write!(f, "#{red:02X}{green:02X}{blue:02X}")
    }
}

#[derive(Clone, Copy)]
pub enum Quantity {
    Bytes,
    Nanoseconds,
}

impl Quantity {
    fn text(self, value: u64) -> String {
        match self {
            Self::Bytes => collector::text::size(value),
            Self::Nanoseconds => collector::text::time(value),
        }
    }

    /// The unit of an axis that reaches `largest`, in which its ticks are round.
    fn unit(self, largest: f64) -> Unit {
        let (base, names): (f64, &[_]) = match self {
            Self::Bytes => (1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]),
            Self::Nanoseconds => (1000.0, &["ns", "µs", "ms", "s"]),
        };
        let power = (largest.max(1.0).log(base) as usize).min(names.len() - 1);
        Unit { size: base.powi(power as i32), name: names[power] }
    }
}

struct Unit {
    size: f64,
    name: &'static str,
}

impl Unit {
    fn label(&self, value: f64) -> String {
        if value == 0.0 { "0".into() } else { format!("{} {}", value as f32, self.name) }
    }
}

/// A bar or a column. Its label must be fit to show: short, and without control characters.
pub struct Stack {
    pub label: String,
    /// One for each of the chart's layers.
    pub values: Vec<u64>,
}

/// What is stacked. The names must be fit to show, as a [`Stack`]'s label is.
pub struct Layers {
    pub quantity: Quantity,
    pub legend: Vec<(Colour, String)>,
}

pub struct Chart {
    pub description: &'static str,
    pub height: u32,
    /// An `svg` element. Plotters has escaped its text.
    pub drawing: String,
    pub legend: Vec<(Colour, String)>,
    pub hovers: Vec<Hover>,
}

pub struct Hover {
    pub x: Range<i32>,
    pub y: Range<i32>,
    pub title: String,
}

type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

impl Stack {
    fn total(&self) -> f64 {
        self.below(self.values.len())
    }

    fn below(&self, layer: usize) -> f64 {
        self.values[..layer].iter().map(|&value| value as f64).sum()
    }
}

impl Layers {
    /// A horizontal bar for each stack.
    pub fn bars(self, description: &'static str, stacks: &[Stack]) -> Result<Chart> {
        let largest = largest(stacks);
        let (unit, rows) = (self.quantity.unit(largest), stacks.len() as f64);
        let longest_label = stacks.iter().map(|it| it.label.chars().count() as u32).max().unwrap_or(0);
        let height = 44 + stacks.len() as u32 * if stacks.len() > 2 { 32 } else { 48 };
        let ranges = (0.0..largest / unit.size, 0.0..rows);
        self.draw(description, height, 12 + 8 * longest_label, ranges, |plot, layers| {
            mesh(plot).disable_y_mesh().y_labels(0).x_label_formatter(&|&x| unit.label(x)).draw()?;
            let mut hovers = Vec::new();
            for (row, stack) in stacks.iter().enumerate() {
                let top = rows - row as f64;
                for (layer, (colour, _)) in layers.legend.iter().enumerate() {
                    let (left, right) = (stack.below(layer) / unit.size, stack.below(layer + 1) / unit.size);
                    let bar = Rectangle::new([(left, top - 0.14), (right, top - 0.86)], colour.0.filled());
                    plot.draw_series([bar])?;
                }
                label(plot, &stack.label, (0.0, top - 0.5), (-10, 0), Pos::new(HPos::Right, VPos::Center))?;
                hovers.push(layers.hover(plot, stack, (0.0, top), (largest / unit.size, top - 1.0)));
            }
            Ok(hovers)
        })
    }

    /// A column for each stack. With a `duration`, they are equal steps of that time.
    pub fn columns(self, description: &'static str, stacks: &[Stack], duration: Option<f64>) -> Result<Chart> {
        let top = 1.05 * largest(stacks);
        let (unit, time_unit) = (self.quantity.unit(top), Quantity::Nanoseconds.unit(duration.unwrap_or(0.0)));
        let end = duration.map_or(stacks.len() as f64, |duration| duration.max(1.0) / time_unit.size);
        let step = end / stacks.len() as f64;
        let gap = if duration.is_none() && stacks.len() <= FEW_COLUMNS { 0.14 } else { 0.0 };
        let height = if self.legend.len() > 1 { 300 } else { 190 };
        self.draw(description, height, 76, (0.0..end, 0.0..top / unit.size), |plot, layers| {
            mesh(plot)
                .disable_x_mesh()
                .x_labels(if duration.is_some() { 12 } else { 0 })
                .y_labels(7)
                .x_label_formatter(&|&x| time_unit.label(x))
                .y_label_formatter(&|&y| unit.label(y))
                .draw()?;
            // Each layer reaches down to the axis, behind the lower ones, so that no seam shows between them.
            for (layer, (colour, _)) in layers.legend.iter().enumerate().rev() {
                let mut outline = vec![(0.0, 0.0)];
                for (index, stack) in stacks.iter().enumerate() {
                    let (left, right) = ((index as f64 + gap) * step, (index as f64 + 1.0 - gap) * step);
                    let height = stack.below(layer + 1) / unit.size;
                    let corners = [(left, 0.0), (left, height), (right, height), (right, 0.0)];
                    outline.extend(if gap > 0.0 { &corners[..] } else { &corners[1..3] });
                }
                outline.push((end, 0.0));
                plot.draw_series([Polygon::new(outline, colour.0.filled())])?;
            }
            if duration.is_none() {
                for (index, stack) in stacks.iter().enumerate().step_by(stacks.len().div_ceil(10)) {
                    label(plot, &stack.label, (index as f64 + 0.5, 0.0), (0, 10), Pos::new(HPos::Center, VPos::Top))?;
                }
            }
            let hover = |(index, stack)| {
                layers.hover(plot, stack, (index as f64 * step, top / unit.size), ((index + 1) as f64 * step, 0.0))
            };
            Ok(stacks.iter().enumerate().map(hover).collect())
        })
    }

    fn draw(
        self,
        description: &'static str,
        height: u32,
        left_margin: u32,
        (x, y): (Range<f64>, Range<f64>),
        fill: impl FnOnce(&mut Plot, &Self) -> Result<Vec<Hover>>,
    ) -> Result<Chart> {
        let mut drawing = String::new();
        let hovers = {
            let area = SVGBackend::with_string(&mut drawing, (WIDTH, height)).into_drawing_area();
            let mut builder = ChartBuilder::on(&area);
            builder.margin_top(10).margin_right(28).x_label_area_size(30).y_label_area_size(left_margin);
            let hovers = fill(&mut builder.build_cartesian_2d(x, y)?, &self)?;
            area.present()?;
            hovers
        };
        Ok(Chart { description, height, drawing, legend: self.legend, hovers })
    }

    fn hover(&self, plot: &Plot, stack: &Stack, top_left: (f64, f64), bottom_right: (f64, f64)) -> Hover {
        let [(left, top), (right, bottom)] = [top_left, bottom_right].map(|corner| plot.backend_coord(&corner));
        let mut title = format!("{}: {}", stack.label, self.quantity.text(stack.total() as u64));
        let parts = self.legend.iter().zip(&stack.values).filter(|&(_, &value)| value > 0 && self.legend.len() > 1);
        title.extend(parts.map(|((_, name), &value)| format!("\n{name}: {}", self.quantity.text(value))));
        Hover { x: left..right, y: top..bottom, title }
    }
}

fn largest(stacks: &[Stack]) -> f64 {
    stacks.iter().map(Stack::total).fold(1.0, f64::max)
}

fn font() -> TextStyle<'static> {
    ("sans-serif", 16).into_font().color(&INK)
}

fn mesh<'a, 'b, 'c>(
    plot: &'c mut Plot<'a, 'b>,
) -> plotters::chart::MeshStyle<'a, 'c, RangedCoordf64, RangedCoordf64, SVGBackend<'b>> {
    let mut mesh = plot.configure_mesh();
    mesh.label_style(font()).axis_style(INK.mix(0.6)).bold_line_style(INK.mix(0.25));
    mesh.max_light_lines(0).light_line_style(TRANSPARENT);
    mesh
}

/// Writes `text` at `offset` pixels from a point of the plot.
fn label(plot: &Plot, text: &str, point: (f64, f64), offset: (i32, i32), anchor: Pos) -> Result<()> {
    let label = EmptyElement::at(point) + Text::new(text.to_owned(), offset, font().pos(anchor));
    Ok(plot.plotting_area().draw(&label)?)
}

/// The indices of at most `most` of `count` items: of each group of neighbours, the one with the largest key.
pub fn thinned(count: usize, most: usize, key: impl Fn(usize) -> u64) -> Vec<usize> {
    let groups = count.min(most);
    let members = |group: usize| group * count / groups..(group + 1) * count / groups;
    (0..groups).filter_map(|group| members(group).rev().max_by_key(|&index| key(index))).collect()
}
