//! `ompmem plot`. The picture has no background, and its colours show on light and on dark pages.

use super::report::{DeviceReport, FORMAT, Measurement, Report, Timing, VERSION, size_text};
use crate::outcome::{Outcome, Result};
use crate::stored::{self, Problem};
use collector::text::Plain;
use plotters::coord::Shift;
use plotters::prelude::*;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const LARGEST_INPUT: u64 = 16 << 20;
/// Beside memset, the plot against size shows this pattern if it was measured at several: a double's.
const SECOND_PATTERN: usize = 8;
const INK: RGBColor = RGBColor(0x76, 0x7e, 0x88);
const OURS: RGBColor = RGBColor(0x1f, 0x7f, 0xe8);
const BASELINE: RGBColor = RGBColor(0x2b, 0xa0, 0x6a);
const PEER: RGBColor = RGBColor(0xe0, 0x6c, 0x1b);

#[derive(clap::Args)]
pub struct Options {
    /// What `ompmem bench --json` printed
    file: PathBuf,
    /// The device to show [default: the first in the file]
    #[arg(long, value_name = "NUMBER")]
    device: Option<i32>,
}

pub fn run(options: &Options) -> Outcome {
    let in_file = |error| format!("{}: {error}", options.file.display());
    let report = read(&options.file).map_err(in_file)?;
    let device = report.devices.iter().find(|device| options.device.is_none_or(|number| number == device.number));
    let numbers = Vec::from_iter(report.devices.iter().map(|device| device.number));
    let device = device.ok_or_else(|| in_file(format!("no such device; it has {numbers:?}").into()))?;
    writeln!(std::io::stdout(), "{}", draw(device).map_err(in_file)?.trim_end())?;
    Ok(ExitCode::SUCCESS)
}

fn read(file: &Path) -> Result<Report> {
    let foreign = "not the output of `ompmem bench --json`";
    let report = stored::read(file, FORMAT, VERSION.into(), LARGEST_INPUT).map_err(|problem| match problem {
        Problem::Empty => format!("{foreign}: it is empty"),
        Problem::CutShort => format!("{foreign}: it is cut short"),
        Problem::List | Problem::Foreign(None) => foreign.into(),
        Problem::Foreign(Some(error)) | Problem::Damaged(error) => format!("{foreign}: {error}"),
        Problem::TooLarge => format!("larger than {} MiB", LARGEST_INPUT >> 20),
        Problem::Version(other) => format!("format version {other}, but this ompmem reads version {VERSION}"),
        Problem::Other(message) => message,
    });
    Ok(report?)
}

struct Line {
    label: String,
    style: ShapeStyle,
    look: Look,
    /// The binary logarithm of a size, and GB/s.
    points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Look {
    /// Wide and pale, so that it shows under a line that matches it.
    Band,
    Solid,
    Dashed,
}

/// The lines of ompmem and the peer through `results`, after the baseline's unless they are dashed.
fn lines(
    device: &DeviceReport,
    results: &[&Measurement],
    x: fn(&Measurement) -> usize,
    look: Look,
    suffix: &str,
) -> Vec<Line> {
    let line = |label, style, look, y: fn(&Measurement) -> Option<&Timing>| {
        let points = results.iter().filter_map(|&result| Some(((x(result) as f64).log2(), y(result)?.gb_per_s)));
        Line { label, style, look, points: points.collect() }
    };
    let band = BASELINE.mix(0.55).stroke_width(9);
    let baseline =
        line(format!("{}, 1 byte", Plain(&device.baseline)), band, Look::Band, |result| result.baseline.as_ref());
    let ours = line(format!("ompmem{suffix}"), OURS.stroke_width(2), look, |result| Some(&result.ompmem));
    let peer = format!("{}{suffix}", Plain(device.peer.as_deref().unwrap_or_default()));
    let peer = line(peer, PEER.stroke_width(2), look, |result| result.peer.as_ref());
    let all = (look == Look::Solid).then_some(baseline).into_iter().chain([ours, peer]);
    all.filter(|line| !line.points.is_empty()).collect()
}

fn draw(device: &DeviceReport) -> Result<String> {
    let select =
        |keep: &dyn Fn(&Measurement) -> bool| Vec::from_iter(device.results.iter().filter(|result| keep(result)));
    let largest = device.results.iter().map(|result| result.size).max().ok_or("the device has no results")?;
    let mut by_size =
        lines(device, &select(&|result| result.pattern == 1), |result| result.size, Look::Solid, ", 1 byte");
    let second = select(&|result| result.pattern == SECOND_PATTERN);
    if second.len() > 1 {
        let suffix = format!(", {SECOND_PATTERN} bytes");
        by_size.extend(lines(device, &second, |result| result.size, Look::Dashed, &suffix));
    }
    let by_pattern = lines(device, &select(&|result| result.size == largest), |result| result.pattern, Look::Solid, "");

    let points = Vec::from_iter(by_size.iter().chain(&by_pattern).flat_map(|line| &line.points));
    if by_size.is_empty() || !points.iter().all(|(x, y)| x.is_finite() && (1e-12..1e12).contains(y)) {
        return Err("the device has no memset, or a size or a bandwidth that cannot be".into());
    }
    let decades = extent(points.iter().map(|(_, y)| y.log10()));
    // Lines that are all level would leave the legends no room below them.
    let rates = 10f64.powf(decades.start.floor().min(decades.end.ceil() - 2.0))..10f64.powf(decades.end + 0.3);

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (960, 430)).into_drawing_area();
        let page = page.titled(&format!("Fill bandwidth: {}", Plain(&device.name)), text(21))?;
        let (left, right) = page.split_horizontally(480);
        panel(&left, "Size of the fill", &by_size, rates.clone())?;
        panel(&right, &format!("Size of the pattern, filling {}", size_text(largest)), &by_pattern, rates)?;
        page.present()?;
    }
    Ok(svg)
}

fn text(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

fn extent(values: impl Iterator<Item = f64>) -> Range<f64> {
    values.fold(f64::MAX..f64::MIN, |range, value| range.start.min(value)..range.end.max(value))
}

fn panel(area: &DrawingArea<SVGBackend, Shift>, axis: &str, lines: &[Line], rates: Range<f64>) -> Result<()> {
    let sizes = extent(lines.iter().flat_map(|line| &line.points).map(|&(x, _)| x));
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(58)
        .build_cartesian_2d(sizes.start - 0.6..sizes.end + 0.6, rates.log_scale())?;
    chart
        .configure_mesh()
        .x_desc(axis)
        .y_desc("GB/s")
        .x_labels(9)
        .x_label_formatter(&|&x| {
            if x.fract() == 0.0 && (0.0..64.0).contains(&x) { size_text(1 << x as u32) } else { String::new() }
        })
        .y_label_formatter(&|&y| (y as f32).to_string())
        .label_style(text(16))
        .axis_desc_style(text(17))
        .axis_style(INK)
        .max_light_lines(0)
        .light_line_style(TRANSPARENT)
        .bold_line_style(INK.mix(0.25))
        .draw()?;
    for &Line { ref label, style, look, ref points } in lines {
        let path = points.iter().copied();
        let drawn = match look {
            Look::Band => chart.draw_series(LineSeries::new(path, style))?,
            Look::Solid => chart.draw_series(LineSeries::new(path, style.filled()).point_size(3))?,
            Look::Dashed => chart.draw_series(DashedLineSeries::new(path, 6, 4, style))?,
        };
        let gap = if look == Look::Dashed { 2 } else { 0 };
        drawn.label(label).legend(move |at| {
            let stroke = |from, to| PathElement::new([(from, 0), (to, 0)], style);
            EmptyElement::at(at) + stroke(0, 10 - gap) + stroke(10 + gap, 20)
        });
    }
    chart.configure_series_labels().position(SeriesLabelPosition::LowerRight).margin(14).label_font(text(16)).draw()?;
    Ok(())
}
