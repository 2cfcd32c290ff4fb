//! A path to the shared library that `LD_PRELOAD` can hold.

use std::fs::{DirBuilder, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

static BYTES: &[u8] = ompmem_embed::shared_library!();

pub enum Library {
    OnDisk(PathBuf),
    /// It has a path for as long as the run's monitor keeps it open.
    InMemory(File),
}

impl Library {
    /// The file that was built or installed with this command, or else a copy that stays on disk. A copy
    /// in memory comes last, because other nodes, debuggers and processes that outlive the run cannot open it.
    pub fn find() -> Result<Self, String> {
        if BYTES.is_empty() {
            return Err("this command was built without libompmem.so; build it with Cargo".into());
        }
        let command = std::env::current_exe().unwrap_or_default();
        let mut files = ["", "deps", "../lib", "../lib64"]
            .into_iter()
            .filter_map(|folder| command.with_file_name(folder).join("libompmem.so").canonicalize().ok());
        if let Some(path) = files.find(|file| can_be_listed(file) && is_ours(file)).or_else(lasting_copy) {
            return Ok(Self::OnDisk(path));
        }
        Self::in_memory().map_err(|error| format!("cannot make a copy of libompmem.so to preload: {error}"))
    }

    fn in_memory() -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"libompmem.so".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and no one else has it.
        let mut copy = unsafe { File::from_raw_fd(descriptor) };
        copy.write_all(BYTES).map(|()| Self::InMemory(copy))
    }

    /// Its path for a program that ends before this process does.
    pub fn path_while_we_live(&self) -> PathBuf {
        match self {
            Self::OnDisk(path) => path.clone(),
            Self::InMemory(copy) => format!("/proc/{}/fd/{}", std::process::id(), copy.as_raw_fd()).into(),
        }
    }

    /// Its path, after `start_monitor` has been given the descriptor to keep, and has returned its folder in `/proc`.
    pub fn path_after(
        self,
        start_monitor: impl FnOnce(Option<RawFd>) -> io::Result<PathBuf>,
    ) -> Result<PathBuf, String> {
        match self {
            Self::OnDisk(path) => {
                // Without it, each process collects for itself.
                let _ = start_monitor(None);
                Ok(path)
            }
            Self::InMemory(copy) => start_monitor(Some(copy.as_raw_fd()))
                .map(|monitor| monitor.join(format!("fd/{}", copy.as_raw_fd())))
                .map_err(|error| format!("cannot start a process that keeps libompmem.so in memory: {error}")),
        }
    }
}

/// A copy in a folder that only this user can change, made by the first run that needs it.
fn lasting_copy() -> Option<PathBuf> {
    // SAFETY: it has no preconditions.
    let user = unsafe { libc::geteuid() };
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let folders = [cache.map(|cache| cache.join("ompmem")), Some(std::env::temp_dir().join(format!("ompmem-{user}")))];
    let build = format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(BYTES));
    let copy_in = |folder: PathBuf| -> io::Result<Option<PathBuf>> {
        let create = |folder: &Path| DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let file = std::path::absolute(&folder)?.join(&build).join("libompmem.so");
        if !can_be_listed(&file) {
            return Ok(None);
        }
        create(&folder)?;
        let metadata = folder.symlink_metadata()?;
        if !metadata.is_dir() || metadata.uid() != user || metadata.mode() & 0o022 != 0 {
            return Ok(None);
        }
        if !is_ours(&file) {
            create(&folder.join(&build))?;
            // The ranks of a job all get here at once, so the file appears whole.
            let mut draft = tempfile::NamedTempFile::new_in(folder.join(&build))?;
            draft.write_all(BYTES)?;
            draft.persist(&file)?;
        }
        Ok(Some(file).filter(|file| is_ours(file)))
    };
    folders.into_iter().flatten().find_map(|folder| copy_in(folder).ok()?)
}

/// The loader splits `LD_PRELOAD` at spaces and colons, expands `$`, and has no escape.
fn can_be_listed(file: &Path) -> bool {
    !file.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte))
}

/// A library from another build may not know this command's settings. One on a `noexec` file system cannot be loaded.
fn is_ours(file: &Path) -> bool {
    let same = || -> io::Result<bool> {
        let file = File::open(file)?;
        // SAFETY: the bytes are only compared; Cargo, `install` and we replace a file and never change it.
        Ok(*unsafe { memmap2::MmapOptions::new().map_exec(&file) }? == *BYTES)
    };
    same().unwrap_or(false)
}
