//! The OpenMP runtime that the program's compiler gave it: libomp, libomptarget or libgomp.
//!
//! A runtime has up to three roles, which different libraries may hold. One runs the host's tasks
//! and keeps the default device, one owns the offload devices and their mappings, and libomp
//! starts the OMPT tool. We call their own definitions, so link order cannot lead back to us.

#[path = "tasks/background.rs"]
mod background;
#[path = "device_image.rs"]
mod binary;
#[path = "borrowed.rs"]
mod borrowed;
#[path = "callers.rs"]
pub mod callers;
#[path = "tasks/depend.rs"]
mod depend;
#[path = "description.rs"]
mod dialect;
#[path = "forwarded.rs"]
mod forwarded;
#[path = "host.rs"]
mod hosts;
#[path = "libomptarget.rs"]
pub mod life;
#[path = "../intercept/hook.rs"]
pub mod lookup;
#[path = "offload.rs"]
mod offload;
#[path = "places.rs"]
mod places;
#[path = "../intercept/llvm/registration.rs"]
pub mod registration;
#[path = "role.rs"]
mod role;
#[path = "tasks/mod.rs"]
pub mod tasks;
#[path = "tool.rs"]
pub mod tool;
#[path = "uids.rs"]
mod uids;

use crate::log;
pub use binary::Binary;
pub use borrowed::Borrowed;
pub use dialect::Dialect;
pub use forwarded::Forwarded;
pub use hosts::DefaultDevice;
use hosts::{Host, LIBGOMP, LIBOMP, Libgomp, Libomp, libgomp_in_use};
pub use offload::OffloadRuntime;
pub use places::cpus_of_places;
use process::loader::{self, Library};
use role::{OfLibrary, Role};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;
pub use uids::Uids;

static LIBOMPTARGET: Role<OffloadRuntime> = Role::new();
/// libgomp, or another vendor's library with the standard routines.
static OTHER_OFFLOAD: Role<OffloadRuntime> = Role::new();
/// The one of those two whose devices have come into use, and so keep their numbers.
static IN_USE: Role<OffloadRuntime> = Role::new();

static EPOCH: AtomicU32 = AtomicU32::new(0);

/// Changes whenever a runtime appears or its number of devices changes.
#[inline]
pub fn epoch() -> u32 {
    EPOCH.load(Acquire)
}

/// Looks for runtimes if `caller` is code that has not called before: `dlopen` may have brought one with it.
#[inline]
pub fn notice(caller: usize) {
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

/// The same, but if there seems to be none it waits for the loader, which may be busy with one.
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
        let has_routines = || [c"omp_target_alloc", life::REGISTER].iter().any(|name| library.defines(name));
        (is_named || is_after_us && has_routines()) && !is_us && !library.defines(c"ompx_target_last_error")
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
    if library.defines(c"__kmpc_global_thread_num") {
        adopt(&LIBOMP, library, "tasks", || Host::new(library, Libomp::load(library)?));
    } else if library.defines(c"GOMP_task") {
        adopt(&LIBGOMP, library, "tasks", || Host::new(library, Libgomp::load(library)?));
    }
    if library.defines(life::REGISTER) {
        life::found(library);
        adopt(&LIBOMPTARGET, library, "devices", || OffloadRuntime::load(library, true));
    } else if library.defines(c"omp_target_alloc") {
        adopt(&OTHER_OFFLOAD, library, "devices", || OffloadRuntime::load(library, false));
    }
}

fn adopt<T: OfLibrary>(slot: &Role<T>, library: &Library, role: &str, load: impl FnOnce() -> Option<T>) {
    if slot.get().is_some() {
        return;
    }
    log::start();
    let library = library.path().to_string_lossy();
    match load().map(|loaded| slot.give(Box::leak(Box::new(loaded)))) {
        Some(true) => {
            EPOCH.fetch_add(1, AcqRel);
            tracing::info!(library = &*library, role, "found an OpenMP runtime");
        }
        Some(false) => {}
        None => tracing::warn!(library = &*library, role, "this OpenMP runtime lacks routines that we need"),
    }
}

/// Whether the program has an OpenMP runtime, as of the last search.
pub fn is_present() -> bool {
    LIBOMP.get().is_some() || LIBGOMP.get().is_some() || offload().is_some()
}

/// The runtime that runs the program's target regions. libomp alone runs them on the host.
pub fn offload() -> Option<&'static OffloadRuntime> {
    IN_USE.get().or_else(|| LIBOMPTARGET.get()).or_else(|| OTHER_OFFLOAD.get())
}

pub fn libomptarget() -> Option<&'static OffloadRuntime> {
    LIBOMPTARGET.get()
}

/// libgomp's device routines, or another vendor's.
pub fn other_offload() -> Option<&'static OffloadRuntime> {
    OTHER_OFFLOAD.get()
}

/// Says that a device of `runtime` is being used, so that a runtime that is loaded later does not take its number.
pub fn keep_numbers(runtime: &'static OffloadRuntime) {
    IN_USE.give(runtime);
}

/// How the program's runtime behaves, if it has one.
pub fn dialect() -> Dialect {
    offload().map_or(Dialect::LLVM, |runtime| runtime.dialect)
}

/// libomp's routines for UIDs, if it has them and no runtime has the devices.
pub fn libomp_uids() -> Option<Uids> {
    Uids::of(&LIBOMP.get().filter(|_| offload().is_none())?.library)
}

/// Whether `caller` is in libomptarget, which asks the exported routines about its own devices.
pub fn is_own_call(caller: usize) -> bool {
    LIBOMPTARGET.get().is_some_and(|runtime| runtime.library.holds(caller))
}

/// The same, or in libomp, which asks while it starts a tool.
pub fn is_any_runtimes_call(caller: usize) -> bool {
    is_own_call(caller) || LIBOMP.get().is_some_and(|runtime| runtime.library.holds(caller))
}

/// The runtime's number of offload devices. Once it has shut down, that is the last number it gave.
pub fn device_count() -> i32 {
    static LAST: AtomicI32 = AtomicI32::new(0);
    let Some(count) = offload().and_then(OffloadRuntime::device_count) else { return LAST.load(Relaxed) };
    if LAST.load(Acquire) != count {
        EPOCH.fetch_add(1, AcqRel);
        LAST.store(count, Release);
    }
    count
}

impl OffloadRuntime {
    /// The number by which it knows the host.
    pub fn host_number(&self) -> i32 {
        self.dialect.host_device.unwrap_or_else(device_count)
    }
}

/// The number of devices, and an epoch that will change if it does.
pub fn epoch_and_device_count() -> (u32, i32) {
    // The first answer may itself begin an epoch.
    device_count();
    (epoch(), device_count())
}

pub fn default_device() -> Option<DefaultDevice> {
    let gnu = LIBOMPTARGET.get().is_none().then(libgomp_in_use).flatten().map(|host| host.default_device);
    gnu.or_else(|| Some(LIBOMP.get()?.default_device)).or_else(|| DefaultDevice::of(&offload()?.library))
}

/// Whether `address` is in the code or the static data of the program or a library.
pub fn is_static(address: usize) -> bool {
    loader::objects().iter().any(|object| object.holds(address))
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
