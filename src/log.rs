//! What ompmem writes to stderr: the log that `OMPMEM_LOG` selects, and the messages of refused calls.
//!
//! - It takes no lock and uses no thread-local, so it works in destructors and in a forked child.
//! - Messages of refused calls are limited in number, and are built without the heap.
//!
//! It may call `config` and the `process` crate.

use crate::config;
use process::stderr;
use std::fmt::{Arguments, Debug, Write as _};
use std::io::{Cursor, Write as _};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::filter::Targets;

/// Refusals printed in each [`WINDOW_SECONDS`].
const BURST: u64 = 20;
const WINDOW_SECONDS: u64 = 10;
/// A line is built on a stack that may be small.
const LINE_BYTES: usize = 1024;

/// Sends the log to stderr if `OMPMEM_LOG` asks for it and the program has no subscriber of its own.
pub fn start() {
    if let Some(filter) = &config::get().log {
        let _ = tracing::subscriber::set_global_default(Stderr(filter.clone()));
    }
}

/// Prints the problems with the settings, once.
pub fn print_problems() {
    static IS_PRINTED: AtomicBool = AtomicBool::new(false);
    if !IS_PRINTED.swap(true, Ordering::Relaxed) {
        config::get().problems.iter().for_each(|problem| say(format_args!("ompmem: {problem}")));
    }
}

/// Prints a line unless `OMPMEM_LOG=off`.
pub fn say(message: Arguments) {
    if !config::get().quiet {
        // On the stack, because the message may be that the heap is full. A longer one is cut short.
        let mut line = [b'\n'; LINE_BYTES];
        let mut cursor = Cursor::new(&mut line[..LINE_BYTES - 1]);
        let _ = cursor.write_fmt(message);
        let end = cursor.position() as usize;
        stderr::write(&line[..=end]);
    }
}

/// Prints a refusal, unless too many have been printed lately.
pub fn refusal(message: Arguments) {
    /// The window in the high half, and the refusals seen in it in the low half.
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as u32;
    let count = |seen: u64| {
        let age = now.wrapping_sub((seen >> 32) as u32);
        if u64::from(age) < WINDOW_SECONDS { seen as u32 as u64 } else { 0 }
    };
    let next = |seen| match count(seen) {
        0 => Some(u64::from(now) << 32 | 1),
        1..=BURST => Some(seen + 1),
        _ => None,
    };
    match SEEN.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next).map(count) {
        Ok(BURST) => say(format_args!(
            "ompmem: further errors are not printed for up to {WINDOW_SECONDS} s; \
             ompx_target_last_error() returns each, and OMPMEM_LOG=off silences all"
        )),
        Ok(_) => say(message),
        Err(_) => {}
    }
}

/// Prints a line of any length, whatever `OMPMEM_LOG` is.
pub fn write_line(line: String) {
    stderr::write((line + "\n").as_bytes());
}

/// A subscriber without thread-locals or locks, so it works in destructors and after a fork.
struct Stderr(Targets);

impl Subscriber for Stderr {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && self.0.would_enable(metadata.target(), metadata.level())
    }

    fn event(&self, event: &Event) {
        let mut line = format!("{} {}:", event.metadata().level(), event.metadata().target());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        write_line(line);
    }

    // Spans are never enabled.
    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
