//! A runtime's routines for UIDs, which came with OpenMP 6.0.

use super::functions::functions;
use process::thread::uncancelled;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};

// OpenMP fixes the types.
functions! {
    /// Each method gives `None` if the runtime has no answer of its own.
    pub struct Uids {
        uid = c"omp_get_uid_from_device": extern "C" fn(c_int) -> *const c_char,
        device = c"omp_get_device_from_uid": unsafe extern "C" fn(*const c_char) -> c_int,
    }
}

impl Uids {
    /// Its `omp_get_uid_from_device`.
    pub fn uid(self, device: i32) -> Option<Option<&'static CStr>> {
        let uid = ask(|| (self.uid)(device))?;
        // SAFETY: the routine returns NULL or a C string, which no runtime frees while it has a user.
        Some((!uid.is_null()).then(|| unsafe { CStr::from_ptr(uid) }))
    }

    /// Its `omp_get_device_from_uid`.
    pub fn device(self, uid: Option<&CStr>) -> Option<i32> {
        // SAFETY: the routine takes NULL or a C string.
        ask(|| unsafe { (self.device)(uid.map_or(std::ptr::null(), CStr::as_ptr)) })
    }
}

/// libomp passes the question on to the next library with the routine. If that is us, we must not ask back.
fn ask<T>(question: impl FnOnce() -> T) -> Option<T> {
    thread_local! {
        static IS_ASKING: Cell<bool> = const { Cell::new(false) };
    }
    (!IS_ASKING.replace(true)).then(|| {
        let answer = uncancelled(question);
        IS_ASKING.set(false);
        answer
    })
}
