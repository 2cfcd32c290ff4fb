//! Finding an object's debug information where it is in a file of its own, as debuggers do.

use addr2line::Loader;
use object::Object;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

fn inspect<R>(path: &Path, look: impl FnOnce(&object::File, &[u8]) -> Option<R>) -> Option<R> {
    let file = std::fs::File::open(path).ok().filter(|file| file.metadata().is_ok_and(|it| it.is_file()))?;
    // SAFETY: linkers and package managers replace such a file, and do not change it.
    let bytes = unsafe { memmap2::Mmap::map(&file) }.ok()?;
    look(&object::File::parse(&*bytes).ok()?, &bytes)
}

/// A file that was made from this very object: one with its build ID, or with the checksum in its debug link.
fn separate(path: &Path, folders: &[&Path]) -> Option<PathBuf> {
    inspect(path, |object, _| {
        if object.has_debug_symbols() {
            return None;
        }
        let id = object.build_id().ok().flatten().filter(|id| id.len() > 1);
        let by_id = id.map(|id| {
            let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
            format!(".build-id/{}/{}.debug", &hex[..2], &hex[2..])
        });
        let mut files = Vec::from_iter(by_id.iter().flat_map(|name| folders.iter().map(move |it| it.join(name))));
        let link = object.gnu_debuglink().ok().flatten();
        if let Some((name, _)) = link {
            let home = path.canonicalize().ok()?.parent()?.to_owned();
            let below = home.strip_prefix("/").ok()?;
            let others = folders.iter().flat_map(|folder| [folder.join(below), folder.into()]);
            files.extend(
                [home.clone(), home.join(".debug")]
                    .into_iter()
                    .chain(others)
                    .map(|it| it.join(OsStr::from_bytes(name))),
            );
        }
        let is_its = |other: &object::File, bytes: &[u8]| match (id, other.build_id()) {
            (Some(id), Ok(Some(others))) => id == others,
            _ => link.is_some_and(|(_, checksum)| crc32fast::hash(bytes) == checksum),
        };
        files.into_iter().find(|file| {
            inspect(file, |it, bytes| (it.has_debug_symbols() && is_its(it, bytes)).then_some(())).is_some()
        })
    })
}

pub fn load(path: &Path, folder: Option<&Path>) -> Option<Loader> {
    let folders = Vec::from_iter(folder.into_iter().chain([SYSTEM_FOLDER.as_ref()]));
    let file = separate(path, &folders).unwrap_or_else(|| path.into());
    // Distributions move what several files have in common to yet another.
    let common = inspect(&file, |it, _| Some(file.with_file_name(OsStr::from_bytes(it.gnu_debugaltlink().ok()??.0))));
    Loader::new_with_sup(&file, common.filter(|common| common.is_file())).ok()
}
