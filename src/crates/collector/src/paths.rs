//! The paths of output files: their names for a rank or a process, and whether the process has them open already.

use process::descriptor::{self, Identity, by_number, identity};
use rustix::fs::OFlags;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub fn with_rank(path: &Path, rank: Option<u32>) -> PathBuf {
    rank.map_or(path.into(), |rank| tagged(path, &format!("rank{rank}")))
}

/// Refuses a file that cannot be written anew: a pipe, a device, or one that this process has open for its output.
pub fn is_own_file(path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(file) if !file.is_file() || descriptor_of((file.dev(), file.ino())).is_some() => {
            Err(io::Error::other("it must be a regular file that nothing else writes"))
        }
        _ => Ok(()),
    }
}

/// `trace.json` becomes `trace.TAG.json`.
pub fn tagged(path: &Path, tag: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    for part in [tag.as_ref()].into_iter().chain(path.extension()) {
        name.push(".");
        name.push(part);
    }
    path.with_file_name(name)
}

/// A standard stream or an inherited descriptor that is this file, as `/dev/stdout` is a job's log.
pub fn descriptor_of(file: Identity) -> Option<RawFd> {
    let listed = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let others = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let others = others.filter(|&number| descriptor::is_inheritable(by_number(number)));
    let same = (0..3).chain(others).filter(|&number| identity(by_number(number)) == Some(file));
    same.min_by_key(|&number| !is_writable(number))
}

pub fn is_writable(number: RawFd) -> bool {
    rustix::fs::fcntl_getfl(by_number(number)).is_ok_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR))
}
