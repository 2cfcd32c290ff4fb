//! Chrome's trace format, in its form of a bare array: the one that Perfetto still reads when a
//! killed program or a full disk has cut it short.

use super::summary::{Device, Kind};
use serde_json::json;

pub const END: &[u8] = b"\n]\n";

pub fn start(pid: u32, process: &str) -> String {
    let name = json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": process}});
    format!("[\n{name}")
}

/// What the slices of one kind of call have in common, up to the value of `bytes`.
pub fn slice_start(pid: u32, kind: &Kind) -> Box<[u8]> {
    let (name, device, site) = (json!(kind.operation), kind.device.0, json!(kind.site.to_string()));
    let source = kind.source_device.map(|source| format!("\"from\":{},", source.0)).unwrap_or_default();
    let text =
        format!(r#"{{"ph":"X","name":{name},"pid":{pid},"args":{{"site":{site},{source}"device":{device},"bytes":"#);
    format!(",\n{text}").into_bytes().into()
}

/// Times are in nanoseconds.
pub struct Slice {
    pub thread: u32,
    pub start: u64,
    pub duration: u64,
    pub bytes: u64,
    pub succeeded: bool,
}

#[inline]
pub fn slice(text: &mut Vec<u8>, start: &[u8], slice: Slice) {
    number(text, start, slice.bytes);
    if !slice.succeeded {
        text.extend_from_slice(br#","failed":true"#);
    }
    number(text, br#"},"tid":"#, slice.thread.into());
    microseconds(text, br#","ts":"#, slice.start);
    microseconds(text, br#","dur":"#, slice.duration);
    text.push(b'}');
}

pub fn counter(text: &mut Vec<u8>, pid: u32, device: Device, time: u64, bytes: u64) {
    match device.0.try_into() {
        Ok(device) => number(text, b",\n{\"ph\":\"C\",\"name\":\"device ", device),
        Err(_) => text.extend_from_slice(b",\n{\"ph\":\"C\",\"name\":\"host"),
    }
    number(text, br#"","pid":"#, pid.into());
    microseconds(text, br#","ts":"#, time);
    number(text, br#","args":{"live bytes":"#, bytes);
    text.extend_from_slice(b"}}");
}

#[inline(always)]
fn number(text: &mut Vec<u8>, before: &[u8], value: u64) {
    text.extend_from_slice(before);
    text.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

#[inline(always)]
fn microseconds(text: &mut Vec<u8>, before: &[u8], nanoseconds: u64) {
    number(text, before, nanoseconds / 1000);
    let digit = |unit| b'0' + (nanoseconds / unit % 10) as u8;
    text.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
}
