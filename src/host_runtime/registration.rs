//! The life of libomptarget, which works only while it has a user and crashes when called without one.
//!
//! Its users are the images that programs register and the callers of `__tgt_rtl_init`. We export
//! the functions that add and remove them, and count as we pass the calls on.

use super::binary::{Binary, UNIFIED_SHARED_MEMORY};
use super::tool;
use once_cell::race::OnceBox;
use process::loader::{self, Library, Object};
use process::{Gate, Once};
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize};

pub const REGISTER: &CStr = c"__tgt_register_lib";

static LIBRARY: OnceBox<Arc<Library>> = OnceBox::new();
static USERS: AtomicIsize = AtomicIsize::new(0);
/// Whether the program's registrations come through us.
static WATCHED: AtomicBool = AtomicBool::new(false);
/// Whether another definition of these functions comes before ours.
static BEHIND: AtomicBool = AtomicBool::new(false);
static SHARED_MEMORY: AtomicBool = AtomicBool::new(false);
/// Whether a user may have brought devices that are not the host's.
static OTHER_DEVICES: AtomicBool = AtomicBool::new(false);

pub fn found(library: &Arc<Library>) {
    if LIBRARY.get().is_some() {
        return;
    }
    let is_first = |object: &Object| loader::first_definition(REGISTER).is_none_or(|first| object.holds(first));
    let is_us = |object: &&Object| object.holds(&raw const USERS as usize);
    BEHIND.store(!loader::objects().iter().find(is_us).is_some_and(is_first), SeqCst);
    let _ = LIBRARY.set(Box::new(library.clone()));
}

/// Whether the program has `requires unified_shared_memory`.
pub fn requires_shared_memory() -> bool {
    SHARED_MEMORY.load(Relaxed)
}

/// Whether all its devices are certainly host devices.
pub fn has_only_host_devices() -> bool {
    !OTHER_DEVICES.load(SeqCst) && !BEHIND.load(SeqCst)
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
    let _inside = Gate::Runtime.enter();
    has_users().then(call)
}

/// We cannot count users that do not come through us, so we become one until the program exits.
#[cold]
fn become_user_if_unwatched() {
    static JOINED: Once<()> = Once::new();
    if is_unwatched() {
        JOINED.run(|| {
            tracing::warn!("libomptarget comes before ompmem, so the program's standard routines are its own");
            // One that lacks the function is older, and works from the moment it is loaded.
            pass_on(c"__tgt_rtl_init", 0usize);
            USERS.fetch_add(1, SeqCst);
            process::at_exit(deinit);
        });
    }
}

/// Calls libomptarget's function, which takes `argument` or nothing.
fn pass_on<A>(name: &CStr, argument: A) {
    // SAFETY: the argument is the program's own, and a C function ignores one that it does not take.
    unsafe {
        if let Some(function) = LIBRARY.get().and_then(|library| library.function::<unsafe extern "C" fn(_)>(name)) {
            function(argument);
        }
    }
}

fn add_user(name: &CStr, binary: *const Binary) {
    let first = !WATCHED.swap(true, SeqCst) && USERS.load(SeqCst) == 0;
    let _ = std::panic::catch_unwind(|| {
        super::search();
        if first {
            tool::connect_before_libomptarget();
        }
    });
    pass_on(name, binary);
    USERS.fetch_add(1, SeqCst);
    // The image may have brought devices, and asking announces the change.
    super::device_count();
}

fn remove_user(name: &CStr, binary: *const Binary) {
    if USERS.fetch_sub(1, SeqCst) == 1 {
        Gate::Runtime.wait_for_others();
    }
    pass_on(name, binary);
}

fn note_requirements(has_shared_memory: bool) {
    if has_shared_memory && !SHARED_MEMORY.swap(true, Relaxed) {
        crate::log::start();
        tracing::info!("the program requires unified shared memory");
    }
}

pub fn register_requirements(flags: u64) {
    note_requirements(flags & UNIFIED_SHARED_MEMORY != 0);
    let _ = std::panic::catch_unwind(super::search);
    pass_on(c"__tgt_register_requires", flags);
}

/// # Safety
/// The description is a compiler's.
pub unsafe fn register(binary: &Binary) {
    // SAFETY: the caller's contract.
    unsafe {
        note_requirements(binary.requires_shared_memory());
        OTHER_DEVICES.fetch_or(!binary.is_only_for_the_host(), SeqCst);
    }
    add_user(REGISTER, binary);
}

pub fn unregister(binary: &Binary) {
    remove_user(c"__tgt_unregister_lib", binary);
}

pub fn init() {
    OTHER_DEVICES.store(true, SeqCst);
    add_user(c"__tgt_rtl_init", std::ptr::null());
}

pub extern "C" fn deinit() {
    remove_user(c"__tgt_rtl_deinit", std::ptr::null());
}
