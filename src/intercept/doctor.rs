//! Answers `ompmem doctor` from inside the program, and ends that before it has done any work.
//!
//! The answer is what has really happened in the process: the constructors have registered the images, and the checker
//! is on, so every hook is set that can be.

use super::driver::{devices, functions::DRIVERS};
use super::hook::{entry_points, guarded};
use super::llvm::zero_copy;
use crate::checker::maps::images;
use crate::config;
use crate::manager::{self, ManagedDevice};
use crate::profiler::blind_spots;
use crate::runtime::{self, left_alone, libomptarget};
use collector::diagnosis::{Device, Diagnosis, Question};
use once_cell::race::OnceBox;
use process::loader::{self, Library};
use std::ffi::c_int;

static QUESTION: OnceBox<Question> = OnceBox::new();

/// For the library's constructor.
pub fn prepare() {
    let Some(question) = Question::from_environment() else { return };
    if QUESTION.get_or_init(|| question.into()).runs_to_first_directive {
        return process::at_exit(at_exit);
    }
    let has_main = !loader::libraries(|it| it.imports(|name| name == "__libc_start_main")).is_empty();
    if !has_main {
        answer_and_kill();
    }
    // SAFETY: the hook makes the call that it replaces.
    unsafe { loader::redirect_everywhere(redirections()) };
}

entry_points! {
    fn __libc_start_main(
        call_original, _caller, main: usize, count: c_int, arguments: usize, start: usize, end: usize, loaders_end: usize,
        stack: usize,
    ) -> c_int [main = instead_of(main)] {
        call_original()
    }
}

fn instead_of(_main: usize) -> usize {
    extern "C" fn main() -> c_int {
        guarded(answer);
        0
    }
    main as extern "C" fn() -> c_int as usize
}

/// The checker calls this before each directive.
#[inline]
pub fn before_directive() {
    if QUESTION.get().is_some_and(|question| question.runs_to_first_directive) {
        answer_and_kill();
    }
}

/// A script's other processes have nothing to say.
extern "C" fn at_exit() {
    guarded(|| {
        runtime::search();
        if runtime::offload().is_some() || left_alone::vendor().is_some() {
            answer();
        }
    });
}

/// Also kills the script that has started this process.
#[cold]
fn answer_and_kill() -> ! {
    guarded(answer);
    // SAFETY: neither call takes a pointer.
    unsafe {
        let has_own_group = QUESTION.get().is_some_and(|question| question.commands_group != libc::getpgrp());
        libc::kill(if has_own_group { 0 } else { libc::getpid() }, libc::SIGKILL);
    }
    std::process::abort()
}

fn answer() {
    let Some(question) = QUESTION.get() else { return };
    if let Err(error) = diagnose().write(&question.file) {
        crate::log::write_line(format!("ompmem: cannot write {}: {error}", question.file.display()));
    }
}

fn diagnose() -> Diagnosis {
    runtime::search();
    let (vendor, offload) = (left_alone::vendor(), runtime::offload());
    zero_copy::detect();
    let is_followed = offload.is_some_and(|runtime| manager::follows(runtime) && !libomptarget::is_unwatched());
    // This opens the devices, which loads the drivers and the plugins.
    let count = manager::device_list().ok().filter(|_| is_followed).map_or(0, |list| list.count());
    let devices = (0..count).filter_map(|number| ManagedDevice::open(number).ok()).map(describe).collect();
    let is_ours = |function| loader::pin_ourselves().is_some_and(|us| us.holds(function));
    let is_runtime =
        |it: &Library| ["libomp.", "libomptarget", "libiomp", "libgomp"].iter().any(|name| it.is_named(name));
    let has_directives = |name: &str| ["__tgt_target_", "GOMP_target_", "GOACC_"].iter().any(|it| name.starts_with(it));
    let is_driver =
        |it: &Library| DRIVERS.iter().chain(&["libOpenCL.so", "libze_loader.so"]).any(|name| it.is_named(name));
    Diagnosis {
        code: files(loader::candidates(|it| it.path().is_empty() || !is_runtime(it) && it.imports(has_directives))),
        runtimes: files(loader::candidates(is_runtime).into_iter().chain(left_alone::vendors_libraries())),
        drivers: files(loader::candidates(is_driver)),
        runtime: offload.map(|runtime| runtime.description.name.into()),
        is_supported: offload.is_none_or(|runtime| runtime.description.is_supported),
        vendor: vendor.map(Into::into),
        has_routines: loader::first_definition(c"omp_target_alloc").is_some_and(is_ours),
        is_recorded: offload.is_some_and(|runtime| blind_spots::is_recorded(runtime.description.name)),
        has_sanitizer: config::get().under_sanitizer,
        devices,
        not_intercepted: devices::reasons_not_intercepted().map(Into::into).collect(),
        side_effects: images::side_effects().map(Into::into).collect(),
    }
}

fn describe(device: &ManagedDevice) -> Device {
    let (number, info) = (device.number, device.plugin.info());
    Device {
        number,
        name: info.name.clone(),
        plugin: info.plugin.into(),
        is_intercepted: device.runtime_context.is_some(),
        is_unified: device.ownership.runtime().is_some_and(|runtime| runtime.is_unified(number)),
    }
}

/// Symbolic links are followed, because a library's own name has its whole version.
fn files(libraries: impl IntoIterator<Item = Library>) -> Vec<String> {
    let file = |library: Library| {
        let path = if library.path().is_empty() { "/proc/self/exe".into() } else { library.path().to_string_lossy() };
        std::fs::canonicalize(&*path).map_or(path.to_string(), |path| path.display().to_string())
    };
    libraries.into_iter().map(file).collect()
}
