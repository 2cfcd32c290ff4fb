//! Reading what the profiler writes.

use serde_json::Value;
use std::path::Path;

#[track_caller]
pub fn json(path: impl AsRef<Path>) -> Value {
    let path = path.as_ref();
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

/// The events of one phase, in the order of their times.
pub fn events(trace: impl AsRef<Path>, phase: &str) -> Vec<Value> {
    let Value::Array(mut events) = json(trace) else { panic!("not an array") };
    events.retain(|event| event["ph"] == phase);
    events.sort_by(|a, b| a["ts"].as_f64().unwrap().total_cmp(&b["ts"].as_f64().unwrap()));
    events
}

/// The sorted names in a folder.
pub fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = folder.as_ref().read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The sum of one figure over a summary's calls of one operation.
pub fn total(summary: &Value, operation: &str, figure: &str) -> u64 {
    let calls = summary["calls"].as_array().unwrap().iter().filter(|calls| calls["operation"] == operation);
    calls.map(|calls| calls[figure].as_u64().unwrap()).sum()
}

/// The rows of a printed table, with single spaces between cells.
#[track_caller]
pub fn table(text: &str, title: &str) -> Vec<String> {
    let (_, rest) = text.split_once(&format!("\n{title}:\n")).unwrap_or_else(|| panic!("no {title} in {text}"));
    let rows = rest.lines().skip(1).take_while(|line| !line.is_empty());
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[track_caller]
pub fn assert_row(text: &str, title: &str, start: &str, end: &str) {
    let found = table(text, title).iter().any(|row| row.starts_with(start) && row.ends_with(end));
    assert!(found, "no row '{start} ... {end}' under {title} in {text}");
}
