//! The functions by which a program adds and removes the users of libomptarget. We export them, and pass each call on.

use super::images;
use super::lookup::around_registration;
use crate::checker::maps;
use crate::intercept::connect;
use crate::runtime::{self, Binary, UNIFIED_SHARED_MEMORY, libomptarget, tool};
use process::contain_panic;
use std::ffi::CStr;

/// `name` is libomptarget's function.
fn add_user(name: &CStr, binary: *const Binary) {
    connect();
    around_registration(|| {
        let is_first = libomptarget::note_registration();
        contain_panic(|| {
            runtime::search();
            if is_first {
                tool::connect_before_libomptarget();
            }
        });
        libomptarget::add_user(name, binary);
        // The image may have brought devices, and asking for their number begins a new epoch.
        contain_panic(runtime::device_count);
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_register_lib(binary: &Binary) {
    // SAFETY: the description is the compiler's.
    contain_panic(|| unsafe {
        if binary.requires_shared_memory() {
            libomptarget::note_shared_memory();
        }
        if !binary.is_only_for_the_host() {
            libomptarget::note_other_devices();
        }
    });
    add_user(libomptarget::REGISTER, binary);
    // SAFETY: as above.
    contain_panic(|| maps::directives::are_checked().then(|| unsafe { images::add(binary) }));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_unregister_lib(binary: &Binary) {
    maps::images::note_unloaded();
    libomptarget::remove_user(c"__tgt_unregister_lib", binary);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_rtl_init() {
    libomptarget::note_other_devices();
    add_user(c"__tgt_rtl_init", std::ptr::null());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_rtl_deinit() {
    libomptarget::deinit();
}

/// A program that was linked with ompmem may have bound this name to it. Compilers before LLVM 19 call it.
#[unsafe(no_mangle)]
extern "C" fn __tgt_register_requires(flags: u64) {
    contain_panic(|| {
        if flags & UNIFIED_SHARED_MEMORY != 0 {
            libomptarget::note_shared_memory();
        }
        runtime::search();
    });
    libomptarget::pass_on(c"__tgt_register_requires", flags);
}
