//! Reading an object's debug information, also where it is in a file of its own.

use super::variables::Variables;
use crate::summary::Site;
use addr2line::Loader;
use object::Object;
use rustc_hash::FxHashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

fn mapped(path: &Path) -> Option<memmap2::Mmap> {
    let file = std::fs::File::open(path).ok().filter(|file| file.metadata().is_ok_and(|it| it.is_file()))?;
    // SAFETY: linkers and package managers replace such a file, and do not change it.
    unsafe { memmap2::Mmap::map(&file) }.ok()
}

fn with_object<R>(path: &Path, look: impl FnOnce(&object::File, &[u8]) -> Option<R>) -> Option<R> {
    let bytes = mapped(path)?;
    look(&object::File::parse(&*bytes).ok()?, &bytes)
}

/// A file that was made from this very object: one with its build ID, or with the checksum in its debug link.
fn separate_debug_file(path: &Path, folders: &[&Path]) -> Option<PathBuf> {
    with_object(path, |object, _| {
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
            let searched = [home.clone(), home.join(".debug")].into_iter().chain(others);
            files.extend(searched.map(|folder| folder.join(OsStr::from_bytes(name))));
        }
        let is_its = |other: &object::File, bytes: &[u8]| match (id, other.build_id()) {
            (Some(id), Ok(Some(others))) => id == others,
            _ => link.is_some_and(|(_, checksum)| crc32fast::hash(bytes) == checksum),
        };
        let fits = |other: &object::File, bytes: &[u8]| Some(other.has_debug_symbols() && is_its(other, bytes));
        files.into_iter().find(|file| with_object(file, fits) == Some(true))
    })
}

/// The file that has the debug information of one of a process's objects, if any has.
fn debug_file(pid: u32, path: &OsString, folder: Option<&Path>) -> PathBuf {
    // The program's own file can be read even if it has been replaced or removed.
    let program = format!("/proc/{pid}/exe");
    let is_gone = !Path::new(path).exists() && std::fs::read_link(&program).is_ok_and(|program| program == *path);
    let path: &Path = if is_gone { program.as_ref() } else { path.as_ref() };
    let folders = Vec::from_iter(folder.into_iter().chain([SYSTEM_FOLDER.as_ref()]));
    separate_debug_file(path, &folders).unwrap_or_else(|| path.into())
}

fn load(file: PathBuf) -> Option<Loader> {
    // Distributions move what several files have in common to yet another.
    let common =
        with_object(&file, |it, _| Some(file.with_file_name(OsStr::from_bytes(it.gnu_debugaltlink().ok()??.0))));
    Loader::new_with_sup(&file, common.filter(|common| common.is_file())).ok()
}

/// The objects of one process that have been read.
pub struct Objects {
    pid: u32,
    loaders: FxHashMap<OsString, Option<Loader>>,
    variables: FxHashMap<OsString, Option<Variables>>,
}

impl Objects {
    pub fn of(pid: u32) -> Self {
        Self { pid, loaders: Default::default(), variables: Default::default() }
    }

    pub fn variables(&mut self, path: &OsString, folder: Option<&Path>) -> Option<&Variables> {
        let read = || Variables::new(mapped(&debug_file(self.pid, path, folder))?);
        self.variables.entry(path.clone()).or_insert_with(read).as_ref()
    }

    /// The functions that are inlined into one another at an address, innermost first. There is at least one.
    pub fn frames(&mut self, path: &OsString, offset: u64, folder: Option<&Path>) -> Vec<Site> {
        let loader = self.loaders.entry(path.clone()).or_insert_with(|| load(debug_file(self.pid, path, folder)));
        let mut found = loader.as_ref().and_then(|loader| loader.find_frames(offset).ok());
        let frames = std::iter::from_fn(|| found.as_mut()?.next().ok()?).map(|frame| Site {
            function: frame.function.and_then(|name| Some(name.demangle().ok()?.into())),
            file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
            line: frame.location.and_then(|location| location.line),
            ..Site::default()
        });
        let mut frames = Vec::from_iter(frames);
        if frames.is_empty() {
            frames.push(Site::default());
        }
        for frame in frames.iter_mut().filter(|frame| frame.function.is_none()) {
            let symbol = loader.as_ref().and_then(|loader| loader.find_symbol(offset));
            frame.function = symbol.map(|symbol| addr2line::demangle_auto(symbol.into(), None).into());
        }
        frames
    }
}
