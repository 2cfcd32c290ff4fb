//! The version routine. It starts nothing, so a program may call it at any time.

use std::ffi::c_int;

#[unsafe(no_mangle)]
unsafe extern "C" fn ompmem_get_version(major: *mut c_int, minor: *mut c_int, patch: *mut c_int) {
    let version = crate::version::version();
    for (to, number) in [(major, version.0), (minor, version.1), (patch, version.2)] {
        if !to.is_null() {
            // SAFETY: the caller passes NULL or the address of an `int`.
            unsafe { to.write(number.into()) };
        }
    }
}
