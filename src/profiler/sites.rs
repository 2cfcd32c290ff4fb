//! From a return address to a function, file and line.

use super::summary::Site;
use addr2line::Loader;
use process::loader;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The program's file, even if it has been replaced or removed.
const PROGRAM: &str = "/proc/self/exe";

/// An address as its object's file has it.
#[derive(Clone)]
pub struct Location {
    object: PathBuf,
    offset: u64,
}

impl Location {
    /// Must be called while the code is loaded.
    pub fn of(address: usize) -> Option<Self> {
        // The call is the instruction before the return address.
        let address = address.checked_sub(1)?;
        let holder = loader::objects().into_iter().find(|object| object.holds(address))?;
        let object = match Path::new(OsStr::from_bytes(holder.path().to_bytes())) {
            path if path.as_os_str().is_empty() => PROGRAM.into(),
            // The program may have changed its directory since it loaded the object.
            path if path.is_relative() => mapped_file(address as u64).unwrap_or_else(|| path.into()),
            path => path.into(),
        };
        Some(Self { object, offset: holder.offset_of(address) as u64 })
    }
}

fn mapped_file(address: u64) -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let mut bounds = str::from_utf8(fields).ok()?.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).ok());
        (bounds.next()??..bounds.next()??).contains(&address).then(|| OsStr::from_bytes(path).into())
    })
}

/// Reads debug information, no sooner than a name is asked for.
#[derive(Default)]
pub struct Sites {
    locations: BTreeMap<usize, Location>,
    objects: BTreeMap<PathBuf, Option<Loader>>,
}

impl Sites {
    pub fn note(&mut self, caller: usize, location: Location) {
        self.locations.entry(caller).or_insert(location);
    }

    pub fn name(&mut self, caller: usize) -> Site {
        let Some(Location { object, offset }) = self.locations.get(&caller) else { return Site::default() };
        let loader = self.objects.entry(object.clone()).or_insert_with(|| Loader::new(object).ok()).as_ref();
        let mut site = loader.and_then(|loader| callers_frame(frames(loader, *offset))).unwrap_or_default();
        if site.function.is_none() {
            let symbol = loader.and_then(|loader| loader.find_symbol(*offset));
            site.function = symbol.map(|symbol| addr2line::demangle_auto(symbol.into(), None).into());
        }
        if site.line.is_none() {
            let object = object.canonicalize().unwrap_or_else(|_| object.clone());
            (site.object, site.offset) = (Some(object.to_string_lossy().into()), Some(*offset));
        }
        site
    }
}

/// The functions that are inlined into one another at `offset`, innermost first.
fn frames(loader: &Loader, offset: u64) -> Vec<Site> {
    let Ok(mut frames) = loader.find_frames(offset) else { return Vec::new() };
    let sites = std::iter::from_fn(|| frames.next().ok()?).map(|frame| Site {
        function: frame.function.and_then(|name| Some(name.demangle().ok()?.into())),
        file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
        line: frame.location.and_then(|location| location.line),
        ..Site::default()
    });
    sites.collect()
}

/// A Rust caller's address is in `api::here`, which is inlined through our methods, and for a drop
/// through the standard library's, into the code that the user knows.
fn callers_frame(frames: Vec<Site>) -> Option<Site> {
    fn file(site: &Site) -> &Path {
        site.file.as_deref().unwrap_or_default().as_ref()
    }
    let first = frames.first()?;
    let is_here = first.function.as_ref().is_some_and(|name| name.ends_with("here"));
    let Some(api) = file(first).parent().filter(|folder| is_here && folder.ends_with("src/api")) else {
        return Some(first.clone());
    };
    let is_users = |site: &&Site| !file(site).starts_with(api) && !file(site).starts_with("/rustc");
    frames.iter().find(is_users).or(frames.last()).cloned()
}
