//! Writing the profiler's files and reports so that it cannot harm the program.
//!
//! A collector has its signals blocked, so a closed pipe or a limit on file size is only an error.

use super::open::{self, Files, SUMMARY, TRACE};
use crate::analysis::trace;
use crate::setup::{Setup, Target};
use crate::summary::Summary;
use crate::text::{Page, Plain};
use process::descriptor::{self, identity};
use process::stderr;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

const NAMES: [&str; 2] = ["trace", "summary"];
/// The trace is written in pieces of this size, and whenever the collector has been idle.
const PIECE: usize = 256 << 10;

/// Each file gives one message when it fails, and then takes no more.
pub struct Outputs<'a> {
    setup: &'a Setup,
    /// Closed only while they are known to be ours.
    files: [Option<ManuallyDrop<File>>; 2],
    stderr: Option<OwnedFd>,
    /// The length of the trace's events so far.
    traced: u64,
}

impl<'a> Outputs<'a> {
    pub fn new(setup: &'a Setup, Files { files, stderr }: Files) -> Self {
        let outputs = Self { setup, files: files.map(|file| file.map(ManuallyDrop::new)), stderr, traced: 0 };
        for (index, target) in setup.targets.iter().enumerate() {
            if let Some(Target { opened: Err(why), .. }) = target {
                outputs.complain(index, why);
            }
        }
        outputs
    }

    pub fn has_trace(&self) -> bool {
        self.files[TRACE].is_some()
    }

    fn is_stream(&self, index: usize) -> bool {
        self.setup.targets[index].as_ref().is_some_and(|target| target.is_stream)
    }

    /// Writes and empties `events`, if it is time or there are many.
    #[inline]
    pub fn trace(&mut self, events: Option<&mut Vec<u8>>, is_time: bool) {
        if let Some(events) = events.filter(|events| events.len() >= if is_time { 1 } else { PIECE }) {
            self.add_to_trace(events);
        }
    }

    fn add_to_trace(&mut self, events: &mut Vec<u8>) {
        let offset = self.traced;
        self.traced += events.len() as u64;
        if self.is_stream(TRACE) {
            self.append(TRACE, events);
        } else {
            // The file is whole JSON after each write, and the next one overwrites this end.
            events.extend_from_slice(trace::END);
            self.write(TRACE, |file| file.write_all_at(events, offset));
        }
        events.clear();
    }

    pub fn end_trace(&mut self, events: Option<&mut Vec<u8>>) {
        self.trace(events, true);
        if self.is_stream(TRACE) {
            self.append(TRACE, trace::END);
        }
    }

    /// Keeps a summary in the file, for a collector that is killed with its program.
    pub fn draft(&mut self, summary: impl FnOnce() -> Summary) {
        if self.files[SUMMARY].is_some() && !self.is_stream(SUMMARY) {
            self.store(&summary());
        }
    }

    fn store(&mut self, summary: &Summary) {
        let mut text = open::summary_text(summary);
        if self.is_stream(SUMMARY) {
            return self.append(SUMMARY, &text);
        }
        self.write(SUMMARY, |file| {
            // One write replaces all of the draft before, so the file is whole before and after it.
            let length = text.len();
            text.resize(length.max(file.metadata()?.len() as usize), b' ');
            file.write_all_at(&text, 0).and_then(|()| file.set_len(length as u64))
        });
    }

    /// Prints what `write` puts on a page.
    pub fn print_page(&self, write: impl FnOnce(&mut Page)) {
        let mut page = Page::for_output(self.stderrs().next().unwrap_or(rustix::stdio::stderr()));
        write(&mut page);
        self.print(&page.text);
    }

    /// The same, but the page is dropped if the checker runs only for `--advice`.
    pub fn print_for_checker(&self, write: impl FnOnce(&mut Page)) {
        if self.setup.gate.is_some() { self.print_page(write) } else { write(&mut Page::of_width(100)) }
    }

    /// Prints a message, whatever `OMPMEM_LOG` is.
    pub fn say(&self, message: &str) {
        self.print(&format!("ompmem: {}\n", Plain(message)));
    }

    /// Stores and prints the summary, as far as each was asked for.
    pub fn report(&mut self, summary: impl FnOnce() -> Summary) {
        if self.files[SUMMARY].is_some() || self.setup.prints_summary {
            let summary = summary();
            self.store(&summary);
            if self.setup.prints_summary {
                self.print_page(|page| {
                    page.paragraph_within("", &format!("ompmem summary of {}", summary.process), 2);
                    summary.print(page, self.setup.summary_length, None);
                });
            }
        }
    }

    pub fn close(mut self) {
        for index in [TRACE, SUMMARY] {
            if let Some(file) = self.take_if_ours(index).filter(|_| !self.is_stream(index)) {
                // A forked child has the descriptor too, and would keep the lock.
                let _ = file.unlock();
            }
        }
    }

    /// A program that closes every descriptor may have opened a file of its own under our number.
    fn take_if_ours(&mut self, index: usize) -> Option<File> {
        let opened = self.setup.targets[index].as_ref()?.opened.as_ref().ok()?;
        let is_ours = |file: &File| identity(file) == Some(*opened) && !descriptor::is_inheritable(file.as_fd());
        self.files[index].take().filter(|file| is_ours(file)).map(ManuallyDrop::into_inner)
    }

    fn append(&mut self, index: usize, mut bytes: &[u8]) {
        self.write(index, |file| descriptor::write_all(file.as_fd(), &mut bytes, None));
    }

    fn write(&mut self, index: usize, write: impl FnOnce(&File) -> io::Result<()>) {
        let (Some(_), Some(target)) = (&self.files[index], &self.setup.targets[index]) else { return };
        let Some(file) = self.take_if_ours(index).or_else(|| open::reopen(target)) else {
            return self.complain(index, "the program closed it");
        };
        match write(&file) {
            Ok(()) => self.files[index] = Some(ManuallyDrop::new(file)),
            Err(error) => self.complain(index, &error.to_string()),
        }
    }

    fn complain(&self, index: usize, why: &str) {
        if let Some(Target { path, .. }) = self.setup.targets[index].as_ref().filter(|_| !self.setup.is_quiet) {
            let path = path.to_string_lossy();
            self.print(&format!("ompmem: cannot write the {} to {}: {why}\n", NAMES[index], Plain(&path)));
        }
    }

    /// The process's, and then ours: a launcher that is killed with its ranks reads theirs no more.
    fn stderrs(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.stderr.iter().map(AsFd::as_fd).chain(stderr::current())
    }

    fn print(&self, text: &str) {
        let mut rest = text.as_bytes();
        // What one stream does not take goes to the next.
        for stderr in self.stderrs() {
            let _ = descriptor::write_all(stderr, &mut rest, None);
        }
    }
}
