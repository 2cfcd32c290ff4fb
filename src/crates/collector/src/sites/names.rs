//! Choosing the frames that are a stack's site, and the names of variables.

use super::data_name::DataName;
use super::debug_file::Objects;
use super::paths::{Frame, Trail};
use super::shape::Call;
use super::source::Source;
use crate::acc_call::AccCall;
use crate::record::Stack;
use crate::setup::Naming;
use crate::summary::{MAX_DEPTH, Site};
use crate::text::bare;
use rustc_hash::FxHashMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

/// The beginnings of the names of the OpenMP runtimes' files, and of those of other libraries that are no one's site.
const RUNTIMES: [&str; 6] = ["libomp.", "libomp-", "libomptarget", "libiomp", "libgomp.", "libgomp-"];
const SYSTEM: [&str; 6] = ["libompmem.", "libc.", "libc-", "libpthread", "ld-linux", "libstdc++"];

/// Code that allocates and copies for its caller, by the beginning of a function's name or a part of a file's path.
const WRAPPERS: &[&str] = &[
    "Kokkos::",
    "/Kokkos_",
    "RAJA::",
    "/include/RAJA/",
    "camp::",
    "chai::",
    "umpire::",
    "hypre_",
    "HYPRE_",
    "/Modules/Basics/",
    "std::",
    "__gnu_cxx::",
    "/include/c++/",
    "ompmem::",
    "/ompmem.hpp",
    "/ompmem.F90",
    "/rustc/",
];

/// Later stacks are cut off after their site, and have no path.
const MOST_PATHS: usize = 1 << 14;

/// The variable of what a runtime does for itself.
pub const RUNTIME: u64 = u64::MAX;
/// The [`Names::index`] of a stack that has no site.
pub const UNKNOWN_SITE: usize = 0;

/// All of a `HostData` that its name depends on.
type DataKey = (u64, u64, u64, Option<(OsString, u64)>);

/// What naming host data takes.
#[derive(Default)]
pub(super) struct Data {
    /// The innermost call of each stack, also if that is in a wrapper.
    pub calls: FxHashMap<u64, Call>,
    /// Those calls that are OpenACC's, with what the source says that each is.
    pub openacc: FxHashMap<Call, AccCall>,
    pub sources: FxHashMap<String, Source>,
    /// For each of GCC's entries that stands for data: which of its directive's it is, and how many those are.
    pub positions: FxHashMap<u64, (usize, usize)>,
    pub described: FxHashMap<DataKey, DataName>,
}

pub struct Names {
    pub(super) naming: Naming,
    pub(super) objects: Objects,
    /// Each with the first stack that led to it. The first is the unknown site.
    sites: Vec<(Site, u64)>,
    by_site: FxHashMap<Site, usize>,
    by_stack: FxHashMap<u64, usize>,
    pub(super) variables: FxHashMap<u64, String>,
    pub(super) data: Data,
    /// By stack, if they are kept.
    paths: Option<FxHashMap<u64, Option<Vec<Frame>>>>,
}

fn is_among(names: &[&str], object: &OsString) -> bool {
    let file = Path::new(object).file_name().unwrap_or_default().as_encoded_bytes();
    names.iter().any(|name| file.starts_with(name.as_bytes()))
}

fn is_programs(object: &OsString) -> bool {
    !is_among(&RUNTIMES, object) && !is_among(&SYSTEM, object)
}

impl Names {
    pub fn new(mut naming: Naming, pid: u32) -> Self {
        naming.wrappers.extend(WRAPPERS.iter().map(|&wrapper| wrapper.into()));
        let (sites, by_site) = (vec![(Site::default(), 0)], [(Site::default(), 0)].into_iter().collect());
        let variables = [(RUNTIME, "(runtime)".into())].into_iter().collect();
        let (objects, data) = (Objects::of(pid), Data::default());
        Self { naming, objects, sites, by_site, by_stack: Default::default(), variables, data, paths: None }
    }

    /// From now on, keeps the whole [path](Self::path) of each stack.
    pub fn keep_paths(&mut self) {
        self.paths = Some(Default::default());
    }

    pub fn learn_variable(&mut self, id: u64, place: &str) {
        self.variables.extend(variable(place).map(|name| (id, name)));
    }

    pub fn variable(&self, id: u64) -> Option<&String> {
        self.variables.get(&id)
    }

    /// The directive or routine of OpenACC's that a stack starts with.
    pub fn openacc(&self, stack: u64) -> Option<AccCall> {
        self.data.openacc.get(self.data.calls.get(&stack)?).copied()
    }

    /// Names a stack at once, because its files may be replaced while the program runs.
    ///
    /// If its innermost frames decide the site whatever follows them, returns the `id` of those.
    pub fn learn(&mut self, id: u64, stack: &Stack) -> Option<u64> {
        let (site, deciding, call) = self.site_of(stack);
        let index = *self.by_site.entry(site).or_insert_with_key(|site| {
            self.sites.push((site.clone(), id));
            self.sites.len() - 1
        });
        for id in [id].into_iter().chain(deciding) {
            self.by_stack.entry(id).or_insert(index);
            self.data.calls.extend(call.clone().map(|call| (id, call)));
        }
        // A path needs the whole stack.
        let has_path = self.learn_path(id, stack);
        deciding.filter(|_| !has_path)
    }

    /// The one stack that stands for all that have the same site.
    #[inline]
    pub fn representative(&self, stack: u64) -> u64 {
        self.sites[self.index(stack)].1
    }

    /// The same for all stacks that have the same site.
    pub fn index(&self, stack: u64) -> usize {
        self.by_stack.get(&stack).copied().unwrap_or(UNKNOWN_SITE)
    }

    pub fn site(&self, stack: u64) -> Site {
        self.sites[self.index(stack)].0.clone()
    }

    fn site_of(&mut self, stack: &Stack) -> (Site, Option<u64>, Option<Call>) {
        let addresses = stack.frames.iter().filter_map(|&(object, at, id)| Some((stack.objects.get(object)?, at, id)));
        let addresses = addresses.skip_while(|(path, ..)| stack.is_from_runtime && !is_among(&RUNTIMES, path));
        let (mut first, mut own, mut deciding, mut call) = (None, Vec::new(), None, None);
        for (path, offset, id) in addresses.filter(|(path, ..)| is_programs(path)) {
            let mut frames = self.frames(path, offset);
            if frames[0].function.as_deref() == Some("_start") {
                break;
            }
            if first.is_none() {
                if let Some(directive) = &stack.directive {
                    place_at(directive, &mut frames[0]);
                }
                call = Some(Call { object: Arc::new(path.clone()), address: offset, line: frames[0].line });
                leave_rust_interface(&mut frames);
                first = Some(frames[0].clone());
            }
            let is_outermost =
                frames.last().is_some_and(|frame| matches!(frame.function.as_deref(), Some("main" | "MAIN__")));
            own.extend(frames.into_iter().filter(|frame| !self.is_wrapper(frame)));
            if own.len() >= self.naming.depth || is_outermost {
                deciding = Some(id);
                break;
            }
        }
        // A program that is part of such a library has no other site than the call itself.
        let mut own = own.into_iter().take(self.naming.depth);
        let mut site = own.next().or(first).unwrap_or_default();
        // Intel's compilers move a directive to a function of its own, whose name goes on so.
        site.function.iter_mut().for_each(|name| name.truncate(name.find(".DIR.OMP.").unwrap_or(name.len())));
        (Site { callers: own.map(|caller| caller.to_string()).collect(), ..site }, deciding, call)
    }

    /// Keeps the stack's path. Returns whether there is room for more.
    fn learn_path(&mut self, id: u64, stack: &Stack) -> bool {
        if self.paths.as_ref().is_none_or(|paths| paths.len() >= MOST_PATHS) {
            return false;
        }
        let (mut trail, mut directive) = (Trail::default(), stack.directive.as_ref());
        for (object, offset) in stack.frames.iter().filter_map(|it| Some((stack.objects.get(it.0)?, it.1))) {
            if !is_programs(object) {
                trail.pass_library();
                continue;
            }
            let mut frames = self.frames(object, offset);
            directive.take().and_then(|directive| place_at(directive, &mut frames[0]));
            frames.iter().for_each(|frame| trail.pass(frame, self.is_wrapper(frame)));
        }
        self.paths.get_or_insert_default().insert(id, trail.path());
        true
    }

    /// The outermost frame comes first. `None` unless the stack is known from `main` on.
    pub fn path(&self, stack: u64) -> Option<&[Frame]> {
        self.paths.as_ref()?.get(&stack)?.as_deref()
    }

    fn is_wrapper(&self, frame: &Site) -> bool {
        let (function, file) = (frame.function.as_deref().map(bare).unwrap_or_default(), frame.file.as_deref());
        let fits = |it: &String| {
            function.starts_with(it) || file.is_some_and(|file| it.contains(['/', '.']) && file.contains(it))
        };
        self.naming.wrappers.iter().any(fits)
    }

    /// Those without a line have the object and the offset.
    fn frames(&mut self, path: &OsString, offset: u64) -> Vec<Site> {
        let mut frames = self.objects.frames(path, offset, self.naming.debug_folder.as_ref().map(Path::new));
        for frame in frames.iter_mut().filter(|frame| frame.line.is_none()) {
            let object = Path::new(path).canonicalize().unwrap_or_else(|_| path.into());
            (frame.object, frame.offset) = (Some(object.to_string_lossy().into()), Some(offset));
        }
        frames
    }
}

/// The program's frames in a stack of this process, the innermost first. Those of wrappers are among them.
pub fn backtrace(stack: &Stack, debug_folder: Option<OsString>) -> Vec<String> {
    let mut names = Names::new(Naming { depth: MAX_DEPTH, wrappers: Vec::new(), debug_folder }, std::process::id());
    names.naming.wrappers.clear();
    let (site, ..) = names.site_of(stack);
    [site.to_string()].into_iter().chain(site.callers).collect()
}

/// Gives a frame the place of its directive, which the compiler knows better than its line table does.
fn place_at(directive: &str, frame: &mut Site) -> Option<()> {
    // A file's name may hold semicolons.
    let mut fields = directive.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(4, ';').skip(1);
    let (line, function, file) =
        (fields.next()?.parse().ok().filter(|&line| line != 0)?, fields.next()?, fields.next()?);
    let has_same_name = |known: &String| Path::new(known).file_name() == Path::new(file).file_name();
    let file = match frame.file.clone() {
        // flang gives no file.
        known if file == "FIRModule" => known?,
        known => known.filter(has_same_name).unwrap_or(file.into()),
    };
    *frame = Site { function: Some(function.into()), file: Some(file), line: Some(line), ..Site::default() };
    Some(())
}

/// The name in a variable's place, which is `;name;file;line;column;;` from clang and `;file;name;…` from flang
/// and PyOMP.
fn variable(place: &str) -> Option<String> {
    let mut fields = place.split(';').skip(1);
    let (first, second) = (fields.next()?, fields.next()?);
    // A Fortran section may have a division in it.
    let is_name = !second.split('(').next()?.contains(['.', '/']);
    let name = if first.is_empty() || first.contains(['.', '/']) && is_name { second } else { first };
    (!matches!(name, "" | "unknown")).then(|| name.into())
}

/// A Rust caller's address is in `api::here`, which is inlined through our methods into the code that the user knows.
fn leave_rust_interface(frames: &mut Vec<Site>) {
    let folder = |site: &Site| Path::new(site.file.as_deref()?).parent().map(Path::to_owned);
    let is_here = frames[0].function.as_ref().is_some_and(|name| name.ends_with("here"));
    if let Some(api) = folder(&frames[0]).filter(|folder| is_here && folder.ends_with("src/api")) {
        let ours = frames.iter().take_while(|frame| folder(frame).as_ref() == Some(&api)).count();
        frames.drain(..ours.min(frames.len() - 1));
    }
}
