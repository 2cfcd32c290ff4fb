//! `ompmem report`.

#[path = "../../profiler/summary.rs"]
mod summary;

use crate::Outcome;
use serde_json::Value;
use std::collections::BTreeSet;
use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use summary::{FORMAT, Process, Summary, Totals, Usage, VERSION, size, table, time};

/// Room for over 50,000 call sites.
const LARGEST_FILE: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// Files from `ompmem run --summary-file` or OMPMEM_SUMMARY_FILE
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(Arguments { files }: Arguments) -> Outcome {
    let (mut summaries, mut seen) = (Vec::new(), BTreeSet::new());
    for file in &files {
        let named = |problem| format!("{}: {problem}", file.display());
        if !seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
            return Err(named("it is given twice".into()).into());
        }
        summaries.push(read(file).map_err(named)?);
    }
    summaries.sort_by(|a, b| a.process.cmp(&b.process));
    let mut text = String::new();
    describe(&mut text, &summaries)?;
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> Result<Summary, String> {
    let file = File::open(path).map_err(|error| error.to_string())?;
    let too_large = format!("not an ompmem summary: it is larger than {}", size(LARGEST_FILE));
    if file.metadata().is_ok_and(|metadata| metadata.len() > LARGEST_FILE) {
        return Err(too_large);
    }
    let mut file = BufReader::new(file).take(LARGEST_FILE);
    let value: Value = serde_json::from_reader(&mut file).map_err(|error| match file.limit() {
        _ if error.is_io() => error.to_string(),
        0 => too_large,
        LARGEST_FILE => "the file is empty: its process was killed, or is still running".into(),
        _ if error.is_eof() => "the file is cut short".into(),
        _ => format!("not an ompmem summary, or damaged: {error}"),
    })?;
    if value[0].get("ph").is_some() {
        return Err("this is a trace, which Perfetto opens; a summary comes from --summary-file".into());
    }
    if value["format"] != FORMAT {
        return Err("not an ompmem summary".into());
    }
    if value["version"] != VERSION {
        return Err(format!("the summary has version {}, and this ompmem reads version {VERSION}", value["version"]));
    }
    serde_json::from_value(value).map_err(|error| format!("the summary is damaged: {error}"))
}

fn describe(out: &mut String, summaries: &[Summary]) -> fmt::Result {
    if let [Summary { process: process @ Process { rank: None, .. }, usage, .. }] = summaries {
        return write!(out, "ompmem summary of {process}\n{usage}");
    }
    let count = summaries.len();
    writeln!(out, "ompmem summary of {count} process{}", if count == 1 { "" } else { "es" })?;
    let present: BTreeSet<_> = summaries.iter().filter_map(|summary| summary.process.rank).collect();
    let ranks = summaries.iter().filter_map(|summary| summary.process.ranks).max().unwrap_or(0);
    if let Some(first) = (0..ranks).find(|rank| !present.contains(rank)) {
        let missing = ranks as usize - present.range(..ranks).count();
        writeln!(out, "No file is given for {missing} of the job's {ranks} ranks; the first is rank {first}.")?;
    }
    write!(out, "{}", Usage::merged(summaries.iter().map(|summary| &summary.usage)))?;
    table(
        out,
        "By process",
        ["process", ">calls", ">moved", ">time", ">peak", ">never freed"],
        summaries.iter().map(row),
    )?;
    imbalance(out, summaries)
}

fn row(Summary { process, usage, .. }: &Summary) -> [String; 6] {
    let sum = |numbers: &mut dyn Iterator<Item = u64>| numbers.fold(0, u64::saturating_add);
    let moved =
        sum(&mut usage.calls.iter().filter(|c| summary::moves_bytes(&c.kind.operation)).map(|c| c.totals.bytes));
    let peak = usage.devices.iter().map(|device| device.peak_bytes).max().unwrap_or(0);
    let leaked = sum(&mut usage.leaks.iter().map(|leak| leak.bytes));
    let all = total(usage, None);
    [process.to_string(), all.calls.to_string(), size(moved), time(all.nanoseconds), size(peak), size(leaked)]
}

/// Of one operation, or of all.
fn total(usage: &Usage, operation: Option<&str>) -> Totals {
    let mut total = Totals::default();
    for calls in usage.calls.iter().filter(|calls| operation.is_none_or(|name| name == calls.kind.operation)) {
        total += calls.totals;
    }
    total
}

fn imbalance(out: &mut String, summaries: &[Summary]) -> fmt::Result {
    let operations: BTreeSet<_> =
        summaries.iter().flat_map(|summary| summary.usage.by_operation().into_keys()).collect();
    let rows = operations.into_iter().map(Some).chain([None]).filter_map(|operation| {
        let times: Vec<_> = summaries.iter().map(|s| (total(&s.usage, operation).nanoseconds, &s.process)).collect();
        let (&(least, _), &(most, slowest)) = (times.iter().min()?, times.iter().max()?);
        let mean = times.iter().map(|&(time, _)| time as f64).sum::<f64>() / times.len() as f64;
        let slowest = slowest.rank.map_or(format!("process {}", slowest.pid), |rank| format!("rank {rank}"));
        let ratio = format!("{:.2}", most as f64 / mean);
        (most > 0)
            .then(|| [operation.unwrap_or("all").into(), time(least), time(mean as u64), time(most), ratio, slowest])
    });
    table(out, "Imbalance of time", ["operation", ">least", ">mean", ">most", ">most/mean", "slowest"], rows)
}
