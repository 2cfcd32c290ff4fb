//! Chrome's trace format, in its form of a bare array: the one that Perfetto still reads when a
//! killed program or a full disk has cut it short.

use super::ledger::Memory;
use crate::record::{Op, flag};
use crate::summary::{Calls, Process};
use serde_json::json;

pub const END: &[u8] = b"\n]\n";

pub struct Trace {
    /// What is still to be written.
    pub text: Vec<u8>,
    pid: u32,
    /// The time of the last counter.
    counted: u64,
    /// The name of the phase's slice that is open.
    phase: Option<String>,
}

impl Trace {
    pub fn new(process: &Process) -> Self {
        let arguments = json!({"name": process.to_string(), "id": process.id});
        let name = json!({"ph": "M", "name": "process_name", "pid": process.pid, "args": arguments});
        Self { text: format!("[\n{name}").into(), pid: process.pid, counted: 0, phase: None }
    }

    /// What the slices of one row have in common, up to the value of `bytes`.
    pub fn slice_start(&self, row: &Calls) -> Box<[u8]> {
        let arguments = [
            ("site", Some(json!(row.site.to_string()))),
            ("callers", (!row.site.callers.is_empty()).then(|| json!(row.site.callers.join(", ")))),
            ("variable", row.variable.as_ref().map(|variable| json!(variable))),
            ("from", row.source_device.map(|source| json!(source))),
            ("device", Some(json!(row.device))),
        ];
        let arguments: String =
            arguments.into_iter().filter_map(|(key, value)| Some(format!("\"{key}\":{},", value?))).collect();
        let (name, pid) = (json!(row.operation), self.pid);
        let text = format!(r#"{{"ph":"X","name":{name},"pid":{pid},"args":{{{arguments}"bytes":"#);
        format!(",\n{text}").into_bytes().into()
    }

    #[inline]
    pub fn slice(&mut self, start: &[u8], op: &Op, bytes: u64) {
        let text = &mut self.text;
        number(text, start, bytes);
        if op.has(flag::FAILED) {
            text.extend_from_slice(br#","failed":true"#);
        }
        number(text, br#"},"tid":"#, op.thread.into());
        microseconds(text, br#","ts":"#, op.start);
        microseconds(text, br#","dur":"#, op.duration);
        text.push(b'}');
    }

    /// Ends the open slice of a phase, and begins one with this name.
    ///
    /// They are asynchronous slices, which belong to no thread, and whose begin shows before their end is written.
    pub fn phase(&mut self, name: Option<&str>, time: u64) {
        let ended = std::mem::replace(&mut self.phase, name.map(String::from));
        for (kind, name) in [("e", ended.as_deref()), ("b", name)] {
            let Some(name) = name else { continue };
            let (name, pid) = (json!(name), self.pid);
            let event = format!(r#"{{"ph":"{kind}","cat":"phase","name":{name},"id2":{{"local":"1"}},"pid":{pid}"#);
            number(&mut self.text, format!(",\n{event},\"tid\":").as_bytes(), pid.into());
            microseconds(&mut self.text, br#","ts":"#, time);
            self.text.push(b'}');
        }
    }

    pub fn counter(&mut self, device: i32, memory: Memory, time: u64, bytes: u64) {
        // Viewers sort by time, so the times must have the order of the changes.
        self.counted = time.max(self.counted + 1);
        let text = &mut self.text;
        match device.try_into() {
            Ok(device) => number(text, b",\n{\"ph\":\"C\",\"name\":\"device ", device),
            Err(_) => text.extend_from_slice(b",\n{\"ph\":\"C\",\"name\":\"host"),
        }
        text.extend_from_slice(match memory {
            Memory::Device => b"",
            Memory::Pinned => b" pinned",
            Memory::Runtime => b" runtime",
        });
        number(text, br#"","pid":"#, self.pid.into());
        microseconds(text, br#","ts":"#, self.counted);
        number(text, br#","args":{"live bytes":"#, bytes);
        text.extend_from_slice(b"}}");
    }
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
