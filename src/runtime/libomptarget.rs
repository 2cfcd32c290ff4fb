//! Counts the users of libomptarget, which works only while it has one and crashes when it is called without.
//!
//! Its users are the images that programs register and the callers of `__tgt_rtl_init`.

use super::Binary;
use super::role::{OfLibrary, Role};
use crate::plugin::DeviceInfo;
use once_cell::race::OnceBox;
use process::loader::{self, Library, Object};
use process::{Gate, Once};
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::time::Duration;

pub const REGISTER: &CStr = c"__tgt_register_lib";
/// The variable with the size up to which it caches freed blocks.
pub const CACHE_VARIABLE: &CStr = c"LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD";

const INIT: &CStr = c"__tgt_rtl_init";
/// How long its last user waits for our calls of it. They may need the loader's lock, which that user's destructor holds.
const PATIENCE: Duration = Duration::from_secs(2);

/// The size that [`CACHE_VARIABLE`] gives.
pub(super) fn given_cache_limit() -> Option<usize> {
    static GIVEN: OnceBox<Option<usize>> = OnceBox::new();
    let read = || std::env::var(CACHE_VARIABLE.to_str().ok()?).ok()?.trim().parse().ok();
    *GIVEN.get_or_init(|| read().into())
}

/// The size up to which it caches blocks on this device, if that is not the usual one. LLVM 22 raised it for AMD's GPUs
/// with about 64 GiB or more.
pub(super) fn raised_cache_limit(device: &DeviceInfo) -> Option<usize> {
    const LARGE_GPU: u64 = 0xff << 28;
    given_cache_limit().or((device.vendor == "amd" && device.memory >= LARGE_GPU).then_some(3 << 30))
}

impl OfLibrary for Arc<Library> {
    fn library(&self) -> &Library {
        self
    }
}

static LIBRARY: Role<Arc<Library>> = Role::new();
static USERS: AtomicIsize = AtomicIsize::new(0);
/// Whether the program's registrations come through us.
static WATCHED: AtomicBool = AtomicBool::new(false);
/// Whether another definition of these functions comes before ours.
static BEHIND: AtomicBool = AtomicBool::new(false);
static SHARED_MEMORY: AtomicBool = AtomicBool::new(false);
/// Whether a user may have brought devices that are not the host's.
static OTHER_DEVICES: AtomicBool = AtomicBool::new(false);

/// Notes the library, and whether the program's registrations reach it before they reach us.
pub(super) fn found(library: &Arc<Library>) {
    if LIBRARY.get().is_some() {
        return;
    }
    let is_first = |object: &Object| loader::likely_first_definition(REGISTER).is_none_or(|first| object.holds(first));
    let is_us = |object: &&Object| object.holds(&raw const USERS as usize);
    BEHIND.store(!loader::objects().iter().find(is_us).is_some_and(is_first), SeqCst);
    LIBRARY.give_new(library.clone());
}

/// Notes that regions work on the host's memory, as they do under `requires unified_shared_memory`.
pub fn note_shared_memory() {
    if !SHARED_MEMORY.swap(true, Relaxed) {
        crate::log::start();
        tracing::info!("regions work on the host's own data, in unified shared memory");
    }
}

/// Notes a user that may bring devices which are not the host's.
pub fn note_other_devices() {
    OTHER_DEVICES.store(true, SeqCst);
}

/// Notes that a registration has come through us. Returns whether libomptarget has yet to start.
pub fn note_registration() -> bool {
    !WATCHED.swap(true, SeqCst) && USERS.load(SeqCst) == 0
}

/// Whether the program has `requires unified_shared_memory`, or libomptarget has chosen zero-copy by itself.
pub fn requires_shared_memory() -> bool {
    SHARED_MEMORY.load(Relaxed)
}

/// Whether all its devices are certainly host devices.
pub fn has_only_host_devices() -> bool {
    !OTHER_DEVICES.load(SeqCst) && !BEHIND.load(SeqCst)
}

/// Whether it is the one of Intel's compilers.
pub fn is_intels() -> bool {
    LIBRARY.get().is_some_and(|library| library.defines(c"__tgt_push_code_location"))
}

/// Whether libomptarget started before us, or out of our sight.
pub fn is_unwatched() -> bool {
    !WATCHED.load(SeqCst) && BEHIND.load(SeqCst)
}

pub fn has_users() -> bool {
    USERS.load(SeqCst) > 0
}

/// Runs `call` unless libomptarget has not started or has shut down.
pub fn while_alive<T>(call: impl FnOnce() -> T) -> Option<T> {
    if !has_users() {
        become_user_if_unwatched();
    }
    let _inside = has_users().then(|| Gate::Libomptarget.enter())?;
    has_users().then(call)
}

/// We cannot count users that do not come through us, so we become one until the program exits.
#[cold]
fn become_user_if_unwatched() {
    static JOINED: Once<()> = Once::new();
    if is_unwatched() {
        // Threads that race each add a user, and each remove one.
        JOINED.get_or_make(|| {
            tracing::warn!("libomptarget comes before ompmem, so the program's standard routines are its own");
            add_user(INIT, std::ptr::null());
            process::at_exit(deinit);
        });
    }
}

/// Calls libomptarget's function, which takes `argument` or nothing.
pub fn pass_on<A>(name: &CStr, argument: A) {
    // SAFETY: the argument is the program's own, and a C function ignores one that it does not take.
    unsafe {
        let find = || LIBRARY.get()?.function::<unsafe extern "C" fn(_)>(name);
        if let Some(function) = process::contain_panic(find).flatten() {
            function(argument);
        }
    }
}

/// Calls its function `name`, which adds a user.
pub fn add_user(name: &CStr, binary: *const Binary) {
    pass_on(name, binary);
    USERS.fetch_add(1, SeqCst);
}

/// Calls its function `name`, which removes a user. The last one first waits for our calls of it to end.
pub fn remove_user(name: &CStr, binary: *const Binary) {
    process::contain_panic(|| {
        if USERS.fetch_sub(1, SeqCst) == 1 && !Gate::Libomptarget.others_leave_within(PATIENCE) {
            // A thread is still in it, so we stay as a user, and it does not shut down.
            add_user(INIT, std::ptr::null());
        }
    });
    pass_on(name, binary);
}

pub extern "C" fn deinit() {
    remove_user(c"__tgt_rtl_deinit", std::ptr::null());
}
