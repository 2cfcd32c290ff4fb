//! Opening the profiler's files: which process gets which name, and which files may be emptied.

use crate::analysis::trace::{self, Trace};
use crate::paths::{descriptor_of, is_writable, tagged, with_rank};
use crate::setup::Target;
use crate::summary::{Process, Summary, UNFINISHED_NOTE};
use process::descriptor::{self, by_number, identity};
use process::stderr;
use std::fs::{File, Metadata, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

// Their places in every pair of files.
pub(super) const TRACE: usize = 0;
pub(super) const SUMMARY: usize = 1;
/// Both formats name their process within so many bytes.
const HEAD_BYTES: u64 = 4096;

/// The open files that a process gives to its collector.
pub struct Files {
    /// The trace and the summary file.
    pub(super) files: [Option<File>; 2],
    /// That of the process, if it is another.
    pub(super) stderr: Option<OwnedFd>,
}

impl Files {
    /// Opens a trace and a summary file. Their names get the rank if there is one, and the process's number too unless
    /// the process `is_first` and the name is free.
    pub fn create(paths: [Option<&Path>; 2], process: &Process, is_first: bool) -> (Self, [Option<Target>; 2]) {
        let create = |index: usize| paths[index].map(|path| create(index, path, process, is_first)).unzip();
        let [trace, summary] = descriptor::without_write_signals(|| [TRACE, SUMMARY].map(create));
        (Self { files: [trace.0.flatten(), summary.0.flatten()], stderr: None }, [trace.1, summary.1])
    }

    pub(crate) fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 3] {
        let [trace, summary] = self.files.each_ref().map(|file| file.as_ref().map(File::as_fd));
        [trace, summary, stderr::current()]
    }

    pub(crate) fn received([trace, summary, stderr]: [Option<OwnedFd>; 3]) -> Self {
        Self { files: [trace, summary].map(|file| file.map(File::from)), stderr }
    }
}

pub(super) fn summary_text(summary: &Summary) -> Vec<u8> {
    let mut text = serde_json::to_vec_pretty(summary).unwrap_or_default();
    text.push(b'\n');
    text
}

/// A whole file without any call, which is what a process leaves if it dies before its collector has written.
fn first_contents(index: usize, process: &Process) -> Vec<u8> {
    if index == TRACE {
        return [&Trace::new(process).text, trace::END].concat();
    }
    let notes = vec![UNFINISHED_NOTE.into()];
    summary_text(&Summary::merged(&[Summary {
        process: process.clone(),
        notes,
        saving_nanoseconds: Some(0),
        ..Summary::default()
    }]))
}

fn create(index: usize, path: &Path, process: &Process, is_first: bool) -> (Option<File>, Target) {
    let metadata = path.metadata().ok();
    let held = metadata.as_ref().and_then(|metadata| descriptor_of((metadata.dev(), metadata.ino())));
    let stream = metadata.filter(|metadata| held.is_some() || !metadata.is_file());
    let (path, file) = match &stream {
        Some(metadata) => (path.into(), open_stream(index, path, metadata, held, is_first)),
        None => {
            let (path, file) = claim_name(path, process, is_first);
            (path, file.and_then(|mut file| file.write_all(&first_contents(index, process)).map(|()| file)))
        }
    };
    let file = file.and_then(descriptor::duplicate).map(File::from);
    let opened = file.as_ref().map_err(io::Error::to_string).map(|file| identity(file).unwrap_or_default());
    (file.ok(), Target { path: path.into(), is_stream: stream.is_some(), opened })
}

/// `held` is the process's own descriptor for it.
fn open_stream(index: usize, path: &Path, kind: &Metadata, held: Option<RawFd>, is_first: bool) -> io::Result<File> {
    let is_device = kind.file_type().is_char_device();
    if index == TRACE && !is_first && !is_device {
        return Err(io::Error::other("an earlier process of this run writes its trace there"));
    }
    let was_closed = |number: RawFd| number < 3 && !stderr::is_standard_stream(number);
    match held.filter(|&number| kind.is_file() || is_writable(number)) {
        Some(number) if was_closed(number) => {
            Err(io::Error::other("that stream was closed, and another file has its number"))
        }
        // Opening the path again would give a position of our own, and we would overwrite the program's output.
        Some(number) => descriptor::duplicate(by_number(number)).map(File::from),
        // Only the first process waits for a FIFO's reader, which may be gone by the time of a later one.
        None => {
            let flags = libc::O_NOCTTY | if is_first { 0 } else { libc::O_NONBLOCK };
            File::options().write(true).custom_flags(flags).open(path)
        }
    }
}

/// An empty, locked file, and its name.
fn claim_name(path: &Path, process: &Process, is_first: bool) -> (PathBuf, io::Result<File>) {
    let path = with_rank(path, process.rank);
    if is_first && let Some(file) = replace(&path, process).transpose() {
        return (path, file);
    }
    // A process keeps its number through `exec`, so no file with such a name is replaced.
    let mut count = 1;
    loop {
        let suffix = if count == 1 { String::new() } else { format!(".{count}") };
        let path = tagged(&path, &format!("pid{}{suffix}", process.pid));
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => count += 1,
            file => return (path, file.map(locked)),
        }
    }
}

/// Opens and empties a file, unless a running process has it, or this one has written it before an `exec`.
fn replace(path: &Path, process: &Process) -> io::Result<Option<File>> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    // Some cluster file systems have no locks, which is no reason to write nothing.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Ok(None);
    }
    // ext4 writes a file that has been truncated out to the disk when it is closed.
    if file.metadata()?.len() > 0 {
        let mut head = Vec::new();
        let _ = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
        if process.id.as_ref().is_some_and(|id| String::from_utf8_lossy(&head).contains(&format!("\"{id}\""))) {
            return Ok(None);
        }
        file.set_len(0)?;
    }
    Ok(Some(file))
}

/// The same file again, after the program has closed our descriptor.
pub(super) fn reopen(target: &Target) -> Option<File> {
    if target.is_stream {
        let number = descriptor_of(*target.opened.as_ref().ok()?)?;
        return descriptor::duplicate(by_number(number)).ok().map(File::from);
    }
    let file = File::from(descriptor::duplicate(File::options().write(true).open(&target.path).ok()?).ok()?);
    (identity(&file)? == *target.opened.as_ref().ok()?).then(|| locked(file))
}

/// The lock keeps other processes from replacing the file. Some file systems have none, which is no error.
fn locked(file: File) -> File {
    let _ = file.try_lock();
    file
}
