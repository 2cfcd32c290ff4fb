//! The functions that add and remove the users of libomptarget. We export them, and count as we pass the calls on.

use super::binary::{Binary, UNIFIED_SHARED_MEMORY};
use super::life::{OTHER_DEVICES, REGISTER, SHARED_MEMORY, USERS, WATCHED, pass_on, remove_user};
use super::tool;
use process::contain_panic;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

fn add_user(name: &CStr, binary: *const Binary) {
    let first = !WATCHED.swap(true, SeqCst) && USERS.load(SeqCst) == 0;
    contain_panic(|| {
        super::search();
        if first {
            tool::connect_before_libomptarget();
        }
    });
    pass_on(name, binary);
    USERS.fetch_add(1, SeqCst);
    // The image may have brought devices, and asking announces the change.
    contain_panic(super::device_count);
}

fn note_requirements(has_shared_memory: bool) {
    if has_shared_memory && !SHARED_MEMORY.swap(true, Relaxed) {
        contain_panic(|| {
            crate::log::start();
            tracing::info!("the program requires unified shared memory");
        });
    }
}

pub fn register_requirements(flags: u64) {
    note_requirements(flags & UNIFIED_SHARED_MEMORY != 0);
    contain_panic(super::search);
    pass_on(c"__tgt_register_requires", flags);
}

/// # Safety
/// The description is a compiler's.
pub unsafe fn register(binary: &Binary) {
    // SAFETY: the caller's contract.
    contain_panic(|| unsafe {
        note_requirements(binary.requires_shared_memory());
        OTHER_DEVICES.fetch_or(!binary.is_only_for_the_host(), SeqCst);
    });
    add_user(REGISTER, binary);
}

pub fn unregister(binary: &Binary) {
    remove_user(c"__tgt_unregister_lib", binary);
}

pub fn init() {
    OTHER_DEVICES.store(true, SeqCst);
    add_user(c"__tgt_rtl_init", std::ptr::null());
}
