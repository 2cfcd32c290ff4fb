//! The names and conventions by which gfortran's `omp_lib` calls the device information routines.
//!
//! libgomp's own would bypass the C routines, and so number the devices differently.

use super::routine;
use crate::error::Result;
use crate::manager;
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
        routine!(fn $fortran(_;) -> c_int, or 0, { Ok($c()) });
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

routine!(fn omp_set_default_device_(_; device: &c_int) -> (), or (), {
    omp_set_default_device(*device);
    Ok(())
});

routine!(fn omp_set_default_device_8_(_; device: &i64) -> (), or (), {
    omp_set_default_device(narrow(*device));
    Ok(())
});

fn get_uid(uid: &mut *const c_char, length: &mut usize, device: c_int) -> Result<()> {
    *uid = omp_get_uid_from_device(device);
    // SAFETY: it is NULL or a C string that lasts.
    *length = if uid.is_null() { 0 } else { unsafe { CStr::from_ptr(*uid) }.count_bytes() };
    Ok(())
}

routine!(fn omp_get_uid_from_device_(_; uid: &mut *const c_char, length: &mut usize, device: c_int) -> (), or (), {
    get_uid(uid, length, device)
});

routine!(fn omp_get_uid_from_device_8_(_; uid: &mut *const c_char, length: &mut usize, device: i64) -> (), or (), {
    get_uid(uid, length, narrow(device))
});

routine!(fn omp_get_device_from_uid_(call; uid: *const u8, length: usize) -> c_int, or manager::invalid_device(call), {
    // SAFETY: the caller passes that many characters, and what is passed on is a C string.
    unsafe {
        let text = super::arrays::items("uid", uid, length)?;
        Ok(omp_get_device_from_uid(CString::new(text.trim_ascii_end()).unwrap_or_default().as_ptr()))
    }
});
