//! The names and conventions by which gfortran's `omp_lib` calls the device information routines.
//!
//! libgomp's own would bypass the C routines, and so number the devices differently.

use std::ffi::{CStr, CString, c_char, c_int};

unsafe extern "C" {
    safe fn omp_get_num_devices() -> c_int;
    safe fn omp_get_initial_device() -> c_int;
    safe fn omp_get_device_num() -> c_int;
    safe fn omp_is_initial_device() -> c_int;
    safe fn omp_get_default_device() -> c_int;
    safe fn omp_set_default_device(device: c_int);
    safe fn omp_get_uid_from_device(device: c_int) -> *const c_char;
    fn omp_get_device_from_uid(uid: *const c_char) -> c_int;
}

macro_rules! same {
    ($($fortran:ident = $c:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $fortran() -> c_int {
            $c()
        }
    )*};
}

same!(
    omp_get_num_devices_ = omp_get_num_devices,
    omp_get_initial_device_ = omp_get_initial_device,
    omp_get_device_num_ = omp_get_device_num,
    omp_is_initial_device_ = omp_is_initial_device,
    omp_get_default_device_ = omp_get_default_device
);

/// A number too large for an `int` stays one that no device has.
fn narrow(device: i64) -> c_int {
    device.clamp(c_int::MIN.into(), c_int::MAX.into()) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn omp_set_default_device_(device: &c_int) {
    omp_set_default_device(*device);
}

#[unsafe(no_mangle)]
extern "C" fn omp_set_default_device_8_(device: &i64) {
    omp_set_default_device(narrow(*device));
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_uid_from_device_(uid: &mut *const c_char, length: &mut usize, device: c_int) {
    *uid = omp_get_uid_from_device(device);
    // SAFETY: it is NULL or a C string that lasts.
    *length = if uid.is_null() { 0 } else { unsafe { CStr::from_ptr(*uid) }.count_bytes() };
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_uid_from_device_8_(uid: &mut *const c_char, length: &mut usize, device: i64) {
    omp_get_uid_from_device_(uid, length, narrow(device));
}

/// # Safety
/// `uid` points to `length` characters.
#[unsafe(no_mangle)]
unsafe extern "C" fn omp_get_device_from_uid_(uid: *const u8, length: usize) -> c_int {
    // SAFETY: the caller's contract, and what is passed on is a C string.
    unsafe {
        let text = if length == 0 { &[] } else { std::slice::from_raw_parts(uid, length) };
        omp_get_device_from_uid(CString::new(text.trim_ascii_end()).unwrap_or_default().as_ptr())
    }
}
