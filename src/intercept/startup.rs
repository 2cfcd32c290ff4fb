//! Where a runtime's start reaches us: our constructor, and the functions by which a program adds and removes the
//! users of libomptarget. Each of those is passed on.

use crate::host_runtime::lookup::guarded;
use crate::host_runtime::{Binary, life, registration};
use crate::manager::other_libraries;
use crate::maps::{gcc, libraries, llvm};

/// A program built by GCC calls nothing of ours between its start and its first directive.
#[used]
#[unsafe(link_section = ".init_array.00101")]
pub static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    guarded(|| {
        other_libraries::intercept_with(libraries::intercept);
        gcc::redirect_libgomp();
    });
}

/// Up to LLVM 18, a program states its requirements with this call.
#[unsafe(no_mangle)]
extern "C" fn __tgt_register_requires(flags: u64) {
    registration::register_requirements(flags);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_register_lib(binary: &Binary) {
    // SAFETY: the description is the compiler's.
    llvm::around(|| unsafe { registration::register(binary) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_unregister_lib(binary: &Binary) {
    registration::unregister(binary);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_rtl_init() {
    llvm::around(registration::init);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_rtl_deinit() {
    life::deinit();
}
