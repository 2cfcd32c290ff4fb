//! Finds the OpenMP runtimes and the GPU drivers among the process's libraries.

use super::host::{Host, LIBGOMP, LIBOMP, Libgomp, Libomp};
use super::libomptarget::{self, REGISTER};
use super::loaded::{EPOCH, LIBOMPTARGET, OTHER_OFFLOAD, is_present};
use super::role::{OfLibrary, Role};
use super::{Description, OffloadRuntime, left_alone};
use crate::log;
use process::loader::{self, Library};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

/// Looks for runtimes if `caller` is code that has not called before: `dlopen` may have brought one with it.
#[inline]
pub fn search_if_new_caller(caller: usize) {
    static PAGES: [AtomicUsize; 64] = [const { AtomicUsize::new(usize::MAX) }; 64];
    let page = caller >> 12;
    let seen = &PAGES[page % PAGES.len()];
    if seen.load(Acquire) != page && search_with(Library::is_usable) {
        seen.store(page, Release);
    }
}

/// Looks for runtimes among the libraries in the process, if there are new ones.
pub fn search() {
    search_with(Library::is_usable);
}

/// The same, but the runtime that has the function at `address` gets its roles before any other.
pub fn search_first_at(address: usize) {
    let is_runtime = |library: &Library| library.holds(address) && library.defines(c"omp_target_alloc");
    loader::libraries(is_runtime).into_iter().for_each(|library| give_roles(&Arc::new(library)));
    search();
}

/// The same as [`search`], but if there seems to be none it waits for the loader, which may be busy with one.
pub fn search_before_loading_drivers() {
    if !search_with(Library::is_usable) && !is_present() {
        search_with(Library::pin);
    }
}

/// Returns false if it has had to pass over a library, which a later search must look at again.
#[cold]
fn search_with(may_use: fn(&Library) -> bool) -> bool {
    static SEARCHED: AtomicU64 = AtomicU64::new(0);
    let loads = loader::loads();
    if SEARCHED.load(Acquire) == loads {
        return true;
    }
    let mut is_after_us = false;
    let runtimes = loader::candidates(|library| {
        let is_us = library.holds(search as fn() as usize);
        is_after_us |= is_us;
        // Names find those that come before us, and symbols those of other vendors.
        let is_named = ["libomp", "libiomp", "libgomp"].iter().any(|prefix| library.file_starts_with(prefix));
        let has_routines = || [c"omp_target_alloc", REGISTER].iter().any(|name| library.defines(name));
        (is_named || is_after_us && has_routines() || left_alone::vendor_of(library).is_some())
            && !is_us
            && !library.defines(c"ompx_target_last_error")
    });
    let mut is_complete = loads != loader::UNKNOWN_LOADS;
    for library in runtimes {
        if may_use(&library) {
            give_roles(&Arc::new(library));
        } else {
            is_complete &= library.is_unloaded();
        }
    }
    if is_complete {
        SEARCHED.store(loads, Release);
    }
    is_complete
}

fn give_roles(library: &Arc<Library>) {
    if left_alone::vendor_of(library).is_some() {
        return left_alone::add(library);
    }
    if library.defines(c"__kmpc_global_thread_num") {
        give_role(&LIBOMP, library, "tasks", || Host::new(library, Libomp::load(library)?));
    } else if library.defines(c"GOMP_task") {
        give_role(&LIBGOMP, library, "tasks", || Host::new(library, Libgomp::load(library)?));
    }
    if library.defines(REGISTER) {
        libomptarget::found(library);
        give_devices(&LIBOMPTARGET, library, Description::LIBOMPTARGET);
    } else if library.defines(c"omp_target_alloc") {
        give_devices(&OTHER_OFFLOAD, library, Description::of(library));
    }
}

fn give_devices(slot: &Role<OffloadRuntime>, library: &Arc<Library>, description: Description) {
    let load = || OffloadRuntime::load(library, description);
    give_role(slot, library, "devices", load);
    // A tool that wraps a few of the routines is no second runtime.
    if slot.get().is_some_and(|holder| holder.library.span() != library.span()) && load().is_some() {
        left_alone::add(library);
    }
}

fn give_role<T: OfLibrary>(slot: &Role<T>, library: &Library, role: &str, load: impl FnOnce() -> Option<T>) {
    if slot.get().is_some() {
        return;
    }
    log::start();
    let library = library.path().to_string_lossy();
    match load().map(|loaded| slot.give_new(loaded)) {
        Some(true) => {
            EPOCH.fetch_add(1, AcqRel);
            tracing::info!(library = &*library, role, "found an OpenMP runtime");
        }
        Some(false) => {}
        None => tracing::warn!(library = &*library, role, "this OpenMP runtime lacks routines that we need"),
    }
}

/// The plugins whose driver the process has already loaded: only those can know a runtime's memory.
pub fn loaded_drivers() -> Vec<&'static str> {
    const DRIVERS: [(&str, &str); 5] = [
        ("cuda", "libcuda.so"),
        ("hsa", "libhsa-runtime64.so"),
        ("hip", "libamdhip64.so"),
        ("level_zero", "libze_loader.so"),
        ("opencl", "libOpenCL.so"),
    ];
    /// A constructor may be waiting for this thread. A device whose driver is not pinned by then is forwarded.
    const PATIENCE: Duration = Duration::from_secs(2);
    let is_driver = |library: &Library| DRIVERS.iter().any(|(_, file)| library.file_starts_with(file));
    let mut drivers = loader::candidates(is_driver);
    drivers.retain(|driver| driver.pin_within(PATIENCE));
    let loaded = |file: &str| drivers.iter().any(|driver| driver.file_starts_with(file));
    DRIVERS.iter().filter(|(_, file)| loaded(file)).map(|&(plugin, _)| plugin).collect()
}
