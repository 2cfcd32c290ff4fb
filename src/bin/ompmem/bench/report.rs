//! The results, as JSON and as a table. `docs/benchmarks.md` describes the fields.

use serde::{Deserialize, Serialize};
use std::fmt;

pub const FORMAT: &str = "ompmem-bench";
/// Fields may be added without changing it.
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub format: String,
    pub version: u32,
    pub ompmem: String,
    pub devices: Vec<DeviceReport>,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceReport {
    pub number: i32,
    pub name: String,
    pub plugin: String,
    pub baseline: String,
    pub baseline_is_direct: bool,
    pub peer: Option<String>,
    pub notes: Vec<String>,
    pub results: Vec<Measurement>,
}

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub size: usize,
    pub pattern: usize,
    /// The size, cut to whole patterns.
    pub bytes: usize,
    pub ompmem: Timing,
    pub baseline: Option<Timing>,
    /// ompmem's time over the baseline's.
    pub ratio: Option<f64>,
    pub peer: Option<Timing>,
}

#[derive(Serialize, Deserialize)]
pub struct Timing {
    pub seconds: f64,
    pub gb_per_s: f64,
    pub samples: usize,
}

impl Report {
    pub fn new() -> Self {
        Self { format: FORMAT.into(), version: VERSION, ompmem: env!("CARGO_PKG_VERSION").into(), devices: Vec::new() }
    }
}

/// In the largest unit that is exact.
pub fn size_text(bytes: usize) -> String {
    let unit = (bytes.trailing_zeros() as usize / 10).min(3);
    format!("{} {}", bytes >> (10 * unit), ["B", "KiB", "MiB", "GiB"][unit])
}

/// With at least three significant digits, down to 0.001.
fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].into_iter().filter(|&limit| value < limit).count();
    format!("{value:.decimals$}")
}

fn time_text(timing: &Timing) -> String {
    let units = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)];
    let (unit, scale) = units.into_iter().find(|&(_, scale)| timing.seconds >= scale).unwrap_or(("ns", 1e-9));
    format!("{} {unit}", figure(timing.seconds / scale))
}

impl fmt::Display for DeviceReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { number, name, plugin, baseline, .. } = self;
        writeln!(out, "Device {number}: {name} (plugin {plugin})")?;
        if self.baseline_is_direct {
            writeln!(out, "The ratio is ompmem's time over that of {baseline}, called directly on the same bytes.")?;
        } else {
            writeln!(out, "The ratio is a fill's time over ompmem's own memset; the driver is not called directly.")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "Note: {note}."))?;
        let mut row = |[size, pattern, time, rate, baseline, ratio]: [&str; 6], peer: Option<&str>| {
            write!(out, "{size:>10} {pattern:>8} {time:>10} {rate:>8} {baseline:>17} {ratio:>7}")?;
            peer.iter().try_for_each(|peer| write!(out, " {peer:>16}"))?;
            writeln!(out)
        };
        row(["size", "pattern", "ompmem", "GB/s", baseline, "ratio"], self.peer.as_deref())?;
        for result in &self.results {
            let cells = [
                size_text(result.size),
                if result.pattern == 1 { "memset".into() } else { size_text(result.pattern) },
                time_text(&result.ompmem),
                figure(result.ompmem.gb_per_s),
                result.baseline.as_ref().map_or("-".into(), time_text),
                result.ratio.map_or("-".into(), |ratio| format!("{ratio:.2}")),
            ];
            row(cells.each_ref().map(String::as_str), result.peer.as_ref().map(time_text).as_deref())?;
        }
        Ok(())
    }
}
