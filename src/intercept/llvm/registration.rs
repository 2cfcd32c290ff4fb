//! The functions by which a program adds and removes the users of libomptarget. We export them, and pass each call on.

use super::images;
use super::lookup::around_registration;
use crate::checker::maps;
use crate::intercept::connect;
use crate::runtime::{self, Binary, UNIFIED_SHARED_MEMORY, left_alone, libomptarget, tool};
use process::{contain_panic, loader};
use std::ffi::CStr;

const UNREGISTER: &CStr = c"__tgt_unregister_lib";
const DEINIT: &CStr = c"__tgt_rtl_deinit";

/// `name` is libomptarget's function.
fn add_user(name: &CStr, binary: *const Binary) {
    connect();
    around_registration(|| {
        let is_first = libomptarget::note_registration();
        if is_first {
            contain_panic(tool::connect_before_libomptarget);
        }
        libomptarget::add_user(name, binary);
        // The image may have brought devices, and asking for their number begins a new epoch.
        contain_panic(runtime::device_count);
    });
}

/// Exports functions, and declares `replacement`, which gives them by name. `user` is an address in the calling code.
macro_rules! exports {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty)?) by $user:expr => $body:block)*) => {
        /// The same functions, at addresses that no other library's definitions can override.
        mod own {
            use super::*;
            $(pub unsafe extern "C" fn $name($($argument: $type)?) {
                let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default();
                match contain_panic(|| function_left_alone(name, $user)).flatten() {
                    // SAFETY: it is the call that the program would make without ompmem.
                    Some(other) => unsafe { loader::function_at::<unsafe extern "C" fn($($type)?)>(other)($($argument)?) },
                    None => $body,
                }
            })*
        }

        $($(#[$doc])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type)?) {
            // SAFETY: the same contract.
            unsafe { own::$name($($argument)?) }
        })*

        /// What stands for libomptarget's function `name`, for a caller that has looked it up there.
        pub fn replacement(name: &CStr) -> Option<usize> {
            $(if name.to_bytes() == stringify!($name).as_bytes() {
                return Some(own::$name as unsafe extern "C" fn($($type)?) as usize);
            })*
            None
        }
    };
}

fn function_left_alone(name: &'static CStr, user: usize) -> Option<usize> {
    // These two are called by destructors, and for a runtime that has been found.
    if ![UNREGISTER, DEINIT].contains(&name) {
        runtime::search();
    }
    left_alone::function_for(name, user)
}

exports! {
    fn __tgt_register_lib(binary: &Binary) by std::ptr::from_ref(binary) as usize => {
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

    fn __tgt_unregister_lib(binary: &Binary) by std::ptr::from_ref(binary) as usize => {
        maps::images::note_unloaded();
        libomptarget::remove_user(UNREGISTER, binary);
    }

    fn __tgt_rtl_init() by 0 => {
        libomptarget::note_other_devices();
        add_user(c"__tgt_rtl_init", std::ptr::null());
    }

    /// Starts every device, also those that no image is for.
    fn __tgt_init_all_rtls() by 0 => {
        libomptarget::note_other_devices();
        around_registration(|| {
            libomptarget::pass_on(c"__tgt_init_all_rtls", 0);
            contain_panic(runtime::device_count);
        });
    }

    fn __tgt_rtl_deinit() by 0 => { libomptarget::deinit() }

    /// A program that was linked with ompmem may have bound this name to it. Compilers before LLVM 19 call it.
    fn __tgt_register_requires(flags: u64) by 0 => {
        if flags & UNIFIED_SHARED_MEMORY != 0 {
            contain_panic(libomptarget::note_shared_memory);
        }
        libomptarget::pass_on(c"__tgt_register_requires", flags);
    }
}
