//! The profiler's files: which process gets which name, and writing that cannot harm the program.
//!
//! A collector has its signals blocked, so a closed pipe or a limit on file size is only an error.

use super::setup::{Identity, Setup, Target};
use super::trace;
use crate::summary::Summary;
use crate::text::{Page, Plain};
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

const NAMES: [&str; 2] = ["trace", "summary"];
/// The trace is written in pieces of this size, and whenever the collector has been idle.
const PIECE: usize = 256 << 10;

fn identity(file: &File) -> io::Result<Identity> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

pub struct Files {
    /// The trace and the summary file.
    files: [Option<File>; 2],
    /// That of the process, if it is another.
    stderr: Option<OwnedFd>,
}

impl Files {
    /// Opens a trace and a summary file. Their names get the rank if there is one, and the process's number too unless
    /// the process `is_first` and no other is writing there.
    pub fn create(paths: [Option<&Path>; 2], rank: Option<u32>, is_first: bool) -> (Self, [Option<Target>; 2]) {
        let [trace, summary] = paths.map(|path| path.and_then(|path| create(path, rank, is_first)).unzip());
        (Self { files: [trace.0.flatten(), summary.0.flatten()], stderr: None }, [trace.1, summary.1])
    }

    pub(crate) fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 3] {
        let [trace, summary] = self.files.each_ref().map(|file| file.as_ref().map(File::as_fd));
        [trace, summary, Some(rustix::stdio::stderr()).filter(|it| rustix::io::fcntl_getfd(it).is_ok())]
    }

    pub(crate) fn received([trace, summary, stderr]: [Option<OwnedFd>; 3]) -> Self {
        Self { files: [trace, summary].map(|file| file.map(File::from)), stderr }
    }
}

fn create(path: &Path, rank: Option<u32>, is_first: bool) -> Option<(Option<File>, Target)> {
    // Pipes and devices have no siblings to write to.
    let is_stream = path.metadata().is_ok_and(|metadata| !metadata.is_file());
    let mut path = match rank {
        Some(rank) if !is_stream => tagged(path, &format!("rank{rank}")),
        _ => path.into(),
    };
    let mut file = if is_first { claim(&path, is_stream) } else { Ok(None) };
    if !is_stream && matches!(file, Ok(None)) {
        path = tagged(&path, &format!("pid{}", std::process::id()));
        file = claim(&path, false);
    }
    let file = file.transpose()?;
    let opened =
        file.as_ref().map_err(io::Error::to_string).and_then(|file| identity(file).map_err(|it| it.to_string()));
    Some((file.ok(), Target { path: path.display().to_string(), opened }))
}

/// `trace.json` becomes `trace.TAG.json`.
fn tagged(path: &Path, tag: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    for part in [tag.as_ref()].into_iter().chain(path.extension()) {
        name.push(".");
        name.push(part);
    }
    path.with_file_name(name)
}

/// Opens and empties a file, unless a running process has it.
fn claim(path: &Path, is_stream: bool) -> io::Result<Option<File>> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    if !is_stream {
        // Some cluster file systems have no locks, which is no reason to write nothing.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Ok(None);
        }
        // ext4 writes a file that has been truncated out to the disk when it is closed.
        if file.metadata()?.len() > 0 {
            file.set_len(0)?;
        }
    }
    Ok(Some(file))
}

/// Each file gives one message when it fails, and then takes no more.
pub struct Outputs<'a> {
    setup: &'a Setup,
    /// Closed only while they are known to be ours.
    files: [Option<ManuallyDrop<File>>; 2],
    stderr: Option<OwnedFd>,
    /// The length of the summary file's last draft.
    drafted: usize,
}

impl<'a> Outputs<'a> {
    pub fn new(setup: &'a Setup, Files { files, stderr }: Files) -> Self {
        let outputs = Self { setup, files: files.map(|file| file.map(ManuallyDrop::new)), stderr, drafted: 0 };
        for (index, target) in setup.targets.iter().enumerate() {
            if let Some(Target { opened: Err(why), .. }) = target {
                outputs.complain(index, why);
            }
        }
        outputs
    }

    pub fn has_trace(&self) -> bool {
        self.files[0].is_some()
    }

    /// Writes and empties `events`, if it is time or there are many.
    #[inline]
    pub fn trace(&mut self, events: Option<&mut Vec<u8>>, is_time: bool) {
        if let Some(events) = events.filter(|events| events.len() >= if is_time { 1 } else { PIECE }) {
            self.write(0, |mut file| file.write_all(events));
            events.clear();
        }
    }

    /// Keeps a summary in the file, for a collector that is killed with its program.
    pub fn draft(&mut self, summary: impl FnOnce() -> Summary) {
        if self.files[1].as_ref().is_some_and(|file| file.metadata().is_ok_and(|metadata| metadata.is_file())) {
            self.store(&summary());
        }
    }

    fn store(&mut self, summary: &Summary) {
        let mut text = serde_json::to_vec_pretty(summary).unwrap_or_default();
        text.push(b'\n');
        // One write replaces all of the draft before, so the file is whole before and after it.
        let (length, before) = (text.len(), self.drafted);
        text.resize(length.max(before), b' ');
        self.drafted = length;
        self.write(1, |mut file| match before {
            0 => file.write_all(&text),
            _ => file.write_all_at(&text, 0).and_then(|()| file.set_len(length as u64)),
        });
    }

    pub fn end_trace(&mut self, mut events: Option<&mut Vec<u8>>) {
        events.iter_mut().for_each(|events| events.extend_from_slice(trace::END));
        self.trace(events, true);
    }

    /// Prints what `write` puts on a page, if the checker is on.
    pub fn tell(&self, write: impl FnOnce(&mut Page)) {
        if self.setup.checks {
            let mut page = self.page();
            write(&mut page);
            self.say(&page.text);
        }
    }

    fn page(&self) -> Page {
        Page::for_output(self.stderrs().next().unwrap_or(rustix::stdio::stderr()))
    }

    pub fn finish(mut self, summary: impl FnOnce() -> Summary, check: impl FnOnce(&mut Page)) {
        if self.files[1].is_some() || self.setup.prints_summary {
            let summary = summary();
            self.store(&summary);
            if self.setup.prints_summary {
                let mut page = self.page();
                page.paragraph("", &format!("ompmem summary of {}", summary.process));
                summary.print(&mut page);
                self.say(&page.text);
            }
        }
        self.tell(check);
        self.files.into_iter().flatten().for_each(|file| drop(ManuallyDrop::into_inner(file)));
    }

    fn write(&mut self, index: usize, write: impl FnOnce(&File) -> io::Result<()>) {
        let (Some(file), Some(target)) = (self.files[index].take(), &self.setup.targets[index]) else { return };
        // A program that closes every descriptor may have opened a file of its own under this number.
        if identity(&file).ok().as_ref() != target.opened.as_ref().ok() {
            return self.complain(index, "the program closed it");
        }
        match write(&file) {
            Ok(()) => self.files[index] = Some(file),
            Err(error) => {
                drop(ManuallyDrop::into_inner(file));
                self.complain(index, &error.to_string());
            }
        }
    }

    fn complain(&self, index: usize, why: &str) {
        if let Some(Target { path, .. }) = self.setup.targets[index].as_ref().filter(|_| !self.setup.is_quiet) {
            self.say(&format!("ompmem: cannot write the {} to {}: {why}\n", NAMES[index], Plain(path)));
        }
    }

    /// The process's, and then ours: a launcher that is killed with its ranks reads theirs no more.
    fn stderrs(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.stderr.iter().map(AsFd::as_fd).chain([rustix::stdio::stderr()])
    }

    /// Not through std, whose lock on stderr could be inherited taken.
    fn say(&self, text: &str) {
        let mut rest = text.as_bytes();
        for stderr in self.stderrs() {
            while let Ok(written @ 1..) = rustix::io::write(stderr, rest) {
                rest = &rest[written..];
            }
        }
    }
}
