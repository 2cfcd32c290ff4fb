//! A path to the shared library that `LD_PRELOAD` can hold.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::{Path, PathBuf};

static BYTES: &[u8] = ompmem_embed::shared_library!();

pub struct Library {
    pub path: PathBuf,
    /// The copy in memory, which has its path for as long as it is open.
    _copy: Option<File>,
}

impl Library {
    /// The file that was built or installed with this command, or else a copy in memory. The file is
    /// better, because other nodes, debuggers and processes that outlive this one can open it.
    pub fn find() -> Result<Self, String> {
        if BYTES.is_empty() {
            return Err("this command was built without libompmem.so; build it with Cargo".into());
        }
        let command = std::env::current_exe().unwrap_or_default();
        let mut files = ["", "deps", "../lib", "../lib64"]
            .into_iter()
            .filter_map(|folder| command.with_file_name(folder).join("libompmem.so").canonicalize().ok());
        match files.find(|file| can_be_listed(file) && is_ours(file)) {
            Some(path) => Ok(Self { path, _copy: None }),
            None => {
                Self::in_memory().map_err(|error| format!("cannot make a copy of libompmem.so to preload: {error}"))
            }
        }
    }

    fn in_memory() -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"libompmem.so".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and no one else has it.
        let mut copy = unsafe { File::from_raw_fd(descriptor) };
        copy.write_all(BYTES)?;
        // Through this process, so that it holds for descendants that close their descriptors.
        let path = Path::new("/proc/self").canonicalize()?.join(format!("fd/{}", copy.as_raw_fd()));
        Ok(Self { path, _copy: Some(copy) })
    }
}

/// The loader splits `LD_PRELOAD` at spaces and colons, expands `$`, and has no escape.
fn can_be_listed(file: &Path) -> bool {
    !file.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte))
}

/// A library from another build may not know this command's settings.
fn is_ours(file: &Path) -> bool {
    let same = || -> io::Result<bool> {
        let file = File::open(file)?;
        // SAFETY: the bytes are only compared; Cargo and `install` replace a file and never change it.
        Ok(*unsafe { memmap2::Mmap::map(&file) }? == *BYTES)
    };
    same().unwrap_or(false)
}
