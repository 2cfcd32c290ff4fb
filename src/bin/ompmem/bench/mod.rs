//! `ompmem bench`, which times fills on each device, and `ompmem plot`, which draws the result.
//!
//! - Each fill is timed in turns with a baseline on the same bytes: the driver's memset, or libc's.
//! - Each is read back first, with the redzone after it. A wrong byte ends the run.
//! - Unless sizes are given, it takes at most half of the free host memory.
//!
//! It may call the library's public Rust interface, the `collector` crate, and the command's shared files.
//! For the baselines it calls the drivers directly.

mod baseline;
mod measure;
mod memory;
mod offload;
pub mod plot;
mod report;

use crate::outcome::{Outcome, Result};
use baseline::Baseline;
use indicatif::{ProgressBar, ProgressStyle};
use measure::{Case, REDZONE_BYTES};
use offload::Liboffload;
use ompmem::{Buffer, Device};
use report::{DeviceReport, Report, size_text};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

const SIZES: [usize; 6] = [64, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];
const PATTERNS: [usize; 11] = [2, 3, 4, 8, 12, 16, 24, 100, 1001, 4099, 65536];
const LONGEST_PATTERN: usize = 1 << 20;
const MOST_SECONDS: f64 = 3600.0;

#[derive(clap::Args)]
pub struct Options {
    /// Device numbers, as `ompmem devices` lists them [default: all, and the host]
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',', allow_hyphen_values = true, value_parser = device_number)]
    device: Vec<i32>,
    /// Sizes to memset [default: those of 64,4K,64K,1M,16M,256M that fit]
    #[arg(long, value_delimiter = ',', value_parser = size)]
    sizes: Vec<usize>,
    /// Pattern sizes, up to 1M, with which to fill the largest size; 1 is memset [default: 2,3,4,8,12,16,24,100,1001,4099,64K]
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = pattern_size)]
    patterns: Vec<usize>,
    /// Fill every size with every pattern that it holds
    #[arg(long)]
    grid: bool,
    /// The time to spend on samples in all; each figure gets at least three
    #[arg(long, default_value = "6", allow_negative_numbers = true, value_parser = seconds)]
    seconds: Duration,
    /// Also time olMemFill of this libLLVMOffload.so (LLVM 22 or 23) on CUDA devices
    #[arg(long, value_name = "FILE")]
    liboffload: Option<PathBuf>,
    /// Print JSON, which `ompmem plot` reads
    #[arg(long)]
    json: bool,
}

fn device_number(text: &str) -> std::result::Result<i32, &'static str> {
    text.trim().parse().map_err(|_| "expected a device's number, as `ompmem devices` lists them")
}

fn size(text: &str) -> std::result::Result<usize, String> {
    let size = ompmem::parse_size(text).map_err(|expected| format!("expected {expected}"))?;
    if size == 0 { Err("expected at least 1 byte".into()) } else { Ok(size) }
}

fn pattern_size(text: &str) -> std::result::Result<usize, String> {
    Some(size(text)?).filter(|&size| size <= LONGEST_PATTERN).ok_or("expected at most 1M".into())
}

fn seconds(text: &str) -> std::result::Result<Duration, String> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=MOST_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(format!("expected a number from 0 to {MOST_SECONDS}"))
}

/// What was asked for or else the default, ascending and each once.
fn sorted<T: Ord + Copy>(asked: &[T], default: &[T]) -> Vec<T> {
    let items = if asked.is_empty() { default } else { asked };
    std::collections::BTreeSet::from_iter(items.iter().copied()).into_iter().collect()
}

impl Options {
    fn devices(&self) -> Result<Vec<Device>> {
        let asked = self.device.iter().map(|&number| Ok(Device::new(number)?.number())).collect::<Result<Vec<_>>>()?;
        let all = Vec::from_iter(0..=Device::host()?.number());
        sorted(&asked, &all).into_iter().map(|number| Ok(Device::new(number)?)).collect()
    }

    /// Memset at each size, and then the patterns.
    fn cases(&self, sizes: &[usize]) -> Vec<Case> {
        let filled = if self.grid { sizes } else { &sizes[sizes.len() - 1..] };
        let patterns = sorted(&self.patterns, &PATTERNS).into_iter().filter(|&pattern| pattern > 1);
        let fills = patterns.flat_map(|pattern| filled.iter().map(move |&size| Case { size, pattern }));
        let memsets = sizes.iter().map(|&size| Case { size, pattern: 1 });
        memsets.chain(fills.filter(|case| case.pattern <= case.size)).collect()
    }

    /// A buffer for the largest size. Default sizes that do not fit are dropped, with a note.
    fn buffer(&self, device: Device, sizes: &mut Vec<usize>, notes: &mut Vec<String>) -> Result<Buffer<u8>> {
        loop {
            let largest = sizes[sizes.len() - 1];
            let by_default = self.sizes.is_empty();
            // An unasked run leaves the machine at least half of what it has free.
            let needed = largest.saturating_mul(if by_default { 2 } else { 1 });
            let cause = match memory::room(device).filter(|&room| room < needed as u64) {
                Some(room) => format!("{} MiB of memory are free", room >> 20),
                None => match device.alloc(largest.saturating_add(REDZONE_BYTES)) {
                    Err(error @ ompmem::Error::OutOfMemory { .. }) => error.to_string(),
                    other => return Ok(other?),
                },
            };
            if !by_default || sizes.len() == 1 {
                return Err(format!("{} does not fit: {cause}; choose smaller --sizes", size_text(largest)).into());
            }
            notes.push(format!("{} is left out: {cause}", size_text(largest)));
            sizes.pop();
        }
    }
}

pub fn run(options: &Options) -> Outcome {
    if !crate::devices::are_settings_valid() {
        return Ok(ExitCode::FAILURE);
    }
    let (devices, sizes) = (options.devices()?, sorted(&options.sizes, &SIZES));
    let largest = sizes[sizes.len() - 1];
    if let Some(&pattern) = options.patterns.iter().find(|&&pattern| pattern > largest) {
        let (pattern, largest) = (size_text(pattern), size_text(largest));
        return Err(format!("a pattern of {pattern} is longer than the largest size, {largest}").into());
    }
    if options.liboffload.is_some() {
        // liboffload makes a context that it starts sleep in every wait, which would slow the driver's side.
        devices.iter().try_for_each(|device| device.alloc::<u8>(1).map(drop))?;
    }
    let offload = options.liboffload.as_deref().map(Liboffload::open).transpose();
    let offload = offload.map_err(|error| format!("--liboffload: {error}"))?;
    let count = devices.len() * options.cases(&sizes).len();
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?;
    let progress = ProgressBar::new(count as u64).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    let session = Session { options, offload, progress, budget: options.seconds.div_f64(count as f64) };

    let mut out = std::io::stdout().lock();
    let mut report = Report::new();
    for device in devices {
        let measured = session.measure(device, sizes.clone()).map_err(|error| format!("{device:?}: {error}"))?;
        if !options.json {
            session.progress.suspend(|| writeln!(out, "{measured}"))?;
        }
        report.devices.push(measured);
    }
    drop(session);
    if options.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        writeln!(out, "Times are medians, from call to completion. Every fill was read back and is correct.")?;
        if cfg!(debug_assertions) {
            writeln!(out, "This is a debug build, which is slower than one made with --release.")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

struct Session<'a> {
    options: &'a Options,
    offload: Option<Liboffload>,
    progress: ProgressBar,
    /// The time for the samples of one case.
    budget: Duration,
}

impl Session<'_> {
    fn measure(&self, device: Device, mut sizes: Vec<usize>) -> Result<DeviceReport> {
        let mut notes = Vec::new();
        let mut buffer = self.options.buffer(device, &mut sizes, &mut notes)?;
        let mut baseline = Baseline::of(device)?;
        let mut peer = self.offload.as_ref().map(|offload| offload.on(device)).transpose()?.flatten();
        if self.offload.is_some() && peer.is_none() {
            notes.push("liboffload cannot fill this device's memory".into());
        }
        let mut results = Vec::new();
        for case in self.options.cases(&sizes) {
            self.progress.set_message(format!("device {}: {case}", device.number()));
            let measured = case.measure(&mut buffer, &mut baseline, peer.as_mut(), self.budget);
            results.push(measured.map_err(|error| format!("{case}: {error}"))?);
            self.progress.inc(1);
        }
        drop(buffer);
        device.trim()?;
        Ok(DeviceReport {
            number: device.number(),
            name: device.info().name.clone(),
            plugin: device.info().plugin.into(),
            baseline: baseline.name.into(),
            baseline_is_direct: baseline.direct,
            peer: peer.map(|_| offload::NAME.into()),
            notes,
            results,
        })
    }
}
