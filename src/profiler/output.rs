//! The profiler's files: which process gets which name, and writing that cannot harm the program.

use super::rank;
use crate::log;
use process::thread::uncancelled;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Leaves a mark in the folder that `ompmem run` names. Returns false if an earlier process of the
/// same run and rank has left one.
pub fn check_in() -> bool {
    let Some(folder) = std::env::var_os("OMPMEM_RUN_FOLDER").filter(|folder| !folder.is_empty()) else { return true };
    let mark = Path::new(&folder).join(rank::job().rank.map_or("called".into(), |rank| rank.to_string()));
    !File::create_new(mark).is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
}

/// A file that gives one message when it fails, and then takes no more.
pub struct Output {
    what: &'static str,
    path: PathBuf,
    /// Closed only while it is known to be ours.
    file: Option<(ManuallyDrop<File>, Identity)>,
}

type Identity = (u64, u64);

fn identity(file: &File) -> io::Result<Identity> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl Output {
    /// Opens `path`, with the rank in its name if there is one, and with the process's number too
    /// unless the process `is_first` and no other is writing there.
    pub fn create(what: &'static str, path: &Path, is_first: bool) -> Option<Self> {
        // Pipes and devices have no siblings to write to.
        let is_stream = path.metadata().is_ok_and(|metadata| !metadata.is_file());
        let mut path = match rank::job().rank {
            Some(rank) if !is_stream => tagged(path, &format!("rank{rank}")),
            _ => path.into(),
        };
        let mut opened = if is_first { claim(&path, is_stream) } else { Ok(None) };
        if !is_stream && matches!(opened, Ok(None)) {
            path = tagged(&path, &format!("pid{}", std::process::id()));
            opened = claim(&path, false);
        }
        let mut output = Self { what, path, file: None };
        output.file = Some(opened.map_err(|error| output.fail(&error)).ok()??);
        Some(output)
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let Some((file, ours)) = &mut self.file else { return };
        // A program that closes every descriptor may have opened a file of its own under this number.
        if identity(file).ok() != Some(*ours) {
            self.file = None;
            return self.fail(&io::Error::other("the program closed it"));
        }
        if let Err(error) = without_signals(|| file.write_all(bytes)) {
            self.close();
            self.fail(&error);
        }
    }

    /// Writes the last bytes.
    pub fn finish(&mut self, bytes: &[u8]) {
        self.write(bytes);
        self.close();
    }

    fn close(&mut self) {
        drop(self.file.take().map(|(file, _)| ManuallyDrop::into_inner(file)));
    }

    fn fail(&self, error: &io::Error) {
        let Self { what, path, .. } = self;
        without_signals(|| log::say(format_args!("ompmem: cannot write the {what} to {}: {error}", path.display())));
    }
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
fn claim(path: &Path, is_stream: bool) -> io::Result<Option<(ManuallyDrop<File>, Identity)>> {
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
    let identity = identity(&file)?;
    Ok(Some((ManuallyDrop::new(file), identity)))
}

/// Runs `write` so that a closed pipe or a limit on file size is an error and not a fatal signal.
/// The thread is not cancelled meanwhile.
pub fn without_signals<T>(write: impl FnOnce() -> T) -> T {
    const SIGNALS: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
    // SAFETY: zeroes are an empty set; every pointer is to a local, and the thread's mask is restored.
    unsafe {
        let [mut blocked, mut before, mut pending, mut raised] = std::mem::zeroed::<[libc::sigset_t; 4]>();
        for signal in SIGNALS {
            libc::sigaddset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        libc::sigpending(&mut pending);
        let result = uncancelled(write);
        // What was pending before is the program's.
        for signal in SIGNALS.into_iter().filter(|&signal| libc::sigismember(&pending, signal) == 0) {
            libc::sigaddset(&mut raised, signal);
        }
        uncancelled(|| libc::sigtimedwait(&raised, std::ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 }));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}
