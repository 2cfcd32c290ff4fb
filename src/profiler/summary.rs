//! A process's summary: the stored format, merging, and the text for people.
//!
//! The command compiles this file too, which keeps these types out of the library's interface.

use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::ops::AddAssign;
use std::path::Path;
use std::time::Duration;
use unit_prefix::NumberPrefix;

pub const FORMAT: &str = "ompmem-summary";
/// Raised when an older reader would misread a file. Added fields do not raise it.
pub const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub format: String,
    pub version: u64,
    pub process: Process,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pub rank: Option<u32>,
    pub ranks: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub program: String,
}

#[derive(Serialize, Deserialize)]
pub struct Usage {
    pub calls: Vec<Calls>,
    pub devices: Vec<DeviceUse>,
    pub leaks: Vec<Leak>,
}

#[derive(Serialize, Deserialize)]
pub struct Calls {
    #[serde(flatten)]
    pub kind: Kind,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Kind {
    pub operation: String,
    /// For a copy.
    pub source_device: Option<Device>,
    pub device: Device,
    pub site: Site,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub calls: u64,
    pub failed: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Device(pub i32);

/// Where a call was made. The object and offset stand in for a line that is not known.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub object: Option<String>,
    pub offset: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceUse {
    pub device: Device,
    pub name: String,
    pub peak_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Leak {
    pub device: Device,
    pub site: Site,
    pub allocations: u64,
    pub bytes: u64,
}

impl Device {
    pub const HOST: Self = Self(-1);
}

impl AddAssign for Totals {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.failed = self.failed.saturating_add(other.failed);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
    }
}

impl Usage {
    /// Adds up calls and leaks, the largest first, and takes each device's highest peak.
    pub fn merged<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut calls = BTreeMap::<_, Totals>::new();
        let mut devices = BTreeMap::<_, u64>::new();
        let mut leaks = BTreeMap::<_, (u64, u64)>::new();
        for part in parts {
            for Calls { kind, totals } in &part.calls {
                *calls.entry(kind).or_default() += *totals;
            }
            for DeviceUse { device, name, peak_bytes } in &part.devices {
                let peak = devices.entry((*device, name)).or_default();
                *peak = *peak_bytes.max(peak);
            }
            for Leak { device, site, allocations, bytes } in &part.leaks {
                let sum = leaks.entry((*device, site)).or_default();
                *sum = (sum.0.saturating_add(*allocations), sum.1.saturating_add(*bytes));
            }
        }
        let calls = calls.into_iter().map(|(kind, totals)| Calls { kind: kind.clone(), totals });
        let devices = devices.into_iter().map(|((device, name), peak_bytes)| DeviceUse {
            device,
            name: name.clone(),
            peak_bytes,
        });
        let leaks = leaks.into_iter().map(|((device, site), (allocations, bytes))| Leak {
            device,
            site: site.clone(),
            allocations,
            bytes,
        });
        let mut usage = Self { calls: calls.collect(), devices: devices.collect(), leaks: leaks.collect() };
        usage.calls.sort_by_key(|calls| Reverse(calls.totals.nanoseconds));
        usage.leaks.sort_by_key(|leak| Reverse(leak.bytes));
        usage
    }

    pub fn by_operation(&self) -> BTreeMap<&str, Totals> {
        let mut operations = BTreeMap::<_, Totals>::new();
        for Calls { kind, totals } in &self.calls {
            *operations.entry(kind.operation.as_str()).or_default() += *totals;
        }
        operations
    }
}

impl Display for Usage {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.calls.is_empty() {
            return writeln!(f, "\nNo memory operations.");
        }
        let mut operations = Vec::from_iter(self.by_operation());
        operations.sort_by_key(|(_, totals)| Reverse(totals.nanoseconds));
        let operations = operations.into_iter().map(|(name, totals)| {
            let [calls, bytes, time, rate] = figures(name, totals);
            [name.into(), calls, bytes, time, rate]
        });
        table(f, "By operation", ["operation", ">calls", ">bytes", ">time", ">GB/s"], operations)?;

        let calls = self.calls.iter().map(|Calls { kind: Kind { operation, source_device, device, site }, totals }| {
            let devices = source_device.map_or(device.to_string(), |source| format!("{source}->{device}"));
            let [calls, bytes, time, rate] = figures(operation, *totals);
            let failed = if totals.failed > 0 { format!(", {} failed", totals.failed) } else { String::new() };
            [operation.clone(), devices, calls, bytes, time, rate, format!("{site}{failed}")]
        });
        table(f, "By call site", ["operation", "device", ">calls", ">bytes", ">time", ">GB/s", "site"], calls)?;

        let peaks = self.devices.iter().map(|d| [d.device.to_string(), size(d.peak_bytes), d.name.clone()]);
        table(f, "Peak memory", ["device", ">bytes", "name"], peaks)?;

        if self.leaks.is_empty() {
            return writeln!(f, "\nEvery allocation was freed.");
        }
        let leaks = self.leaks.iter().map(|Leak { device, site, allocations, bytes }| {
            [device.to_string(), allocations.to_string(), size(*bytes), site.to_string()]
        });
        table(f, "Never freed", ["device", ">allocations", ">bytes", "allocated at"], leaks)
    }
}

/// Calls, bytes, time, and the rate of an operation that moves its bytes.
fn figures(operation: &str, Totals { calls, bytes, nanoseconds, .. }: Totals) -> [String; 4] {
    let has_rate = moves_bytes(operation) && nanoseconds > 0;
    let rate = if has_rate { format!("{:.2}", bytes as f64 / nanoseconds as f64) } else { "-".into() };
    [calls.to_string(), size(bytes), time(nanoseconds), rate]
}

pub fn moves_bytes(operation: &str) -> bool {
    operation.starts_with("mem")
}

pub fn size(bytes: u64) -> String {
    match NumberPrefix::binary(bytes as f64) {
        NumberPrefix::Standalone(bytes) => format!("{bytes} B"),
        NumberPrefix::Prefixed(prefix, number) => format!("{number:.2} {prefix}B"),
    }
}

pub fn time(nanoseconds: u64) -> String {
    format!("{:.2?}", Duration::from_nanos(nanoseconds))
}

/// A column whose heading starts with `>` is aligned to the right.
pub fn table<const N: usize>(
    out: &mut impl fmt::Write,
    title: &str,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    /// A longer cell pushes its neighbours aside.
    const WIDEST: usize = 64;
    let rows: Vec<_> =
        [headings.map(|heading| heading.trim_start_matches('>').into())].into_iter().chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max).min(WIDEST)
    });
    writeln!(out, "\n{title}:")?;
    for row in &rows {
        let cells = row.iter().zip(widths).zip(headings).map(|((cell, width), heading)| {
            if heading.starts_with('>') { format!("  {cell:>width$}") } else { format!("  {cell:width$}") }
        });
        writeln!(out, "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}

impl Display for Process {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { program, host, pid, rank, .. } = self;
        match rank {
            Some(rank) => write!(f, "{program}, rank {rank} (process {pid} on {host})"),
            None => write!(f, "{program} (process {pid})"),
        }
    }
}

impl Display for Device {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if *self == Self::HOST { f.write_str("host") } else { self.0.fmt(f) }
    }
}

impl Display for Site {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let name = |path: &String| Path::new(path).file_name().unwrap_or_default().display().to_string();
        let place = match self {
            Self { file: Some(file), line: Some(line), .. } => format!("{}:{line}", name(file)),
            Self { object: Some(object), offset: Some(offset), .. } => format!("{}+{offset:#x}", name(object)),
            _ => "unknown".into(),
        };
        match &self.function {
            Some(function) => write!(f, "{function} ({place})"),
            None => f.write_str(&place),
        }
    }
}
