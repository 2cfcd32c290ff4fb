//! The device that a directive's number stands for.

use crate::manager::HOST;
use crate::runtime;
use process::thread::uncancelled;

/// The device that a directive names. Both compilers pass -1 if it has no `device` clause, and a clause may name
/// `omp_default_device`.
pub fn named_device(number: i64) -> i32 {
    if number == -1 || runtime::is_default_device_constant(number as i32) {
        runtime::default_device().map_or(0, |default| (default.get)())
    } else {
        number as i32
    }
}

/// The same if that is one of the runtime's offload devices, and else the host.
pub fn device_or_host(number: i64) -> i32 {
    // 0 is no caller's address, so this searches once.
    uncancelled(|| runtime::search_if_new_caller(0));
    Some(named_device(number)).filter(|number| (0..runtime::device_count()).contains(number)).unwrap_or(HOST)
}
