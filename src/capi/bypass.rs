//! Standard routines that are called by a library whose runtime does not number our devices.
//!
//! That happens where a process has both libomptarget and libgomp, where a runtime is loaded after our own devices have
//! come into use, and with a runtime that we do not support or that is [left alone](runtime::left_alone). The library's device numbers and mappings are its
//! runtime's, so its calls go there unchanged.

use super::guard::guard;
use crate::config;
use crate::manager::{self, Call, Place};
use crate::memory::table;
use crate::runtime::{self, callers};
use std::ffi::{CStr, c_int};

/// The address of the routine that is to get this call in place of ours. `name` ends with a NUL.
#[inline(always)]
pub fn other_routine(name: &'static str, call: Call) -> Option<usize> {
    if !call.is_standard {
        return None;
    }
    let look = || {
        // A library that has just been loaded begins with one of these.
        if name.starts_with("omp_get_") || name.starts_with("omp_target_alloc") {
            runtime::search_if_new_caller(call.caller);
        }
        (callers::has_unfollowed_runtime() || manager::ignores_a_runtime()).then(|| find(name, call))?
    };
    process::contain_panic(look)?
}

#[cold]
#[inline(never)]
fn find(name: &str, call: Call) -> Option<usize> {
    let index = callers::index_of_runtime(call.caller);
    let name = CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
    let Some(runtime) = callers::runtime_at(index) else {
        return callers::routine_left_alone(index, name).filter(|_| !config::get().standalone);
    };
    if manager::follows(runtime) {
        return None;
    }
    let frees: [unsafe extern "C" fn(usize, c_int); 2] = [free::<0>, free::<1>];
    if name == c"omp_target_free" { Some(frees[index] as usize) } else { callers::routine(runtime, name) }
}

/// The runtime's `omp_target_free`, except for a block that the library got from us before the second runtime was loaded.
unsafe extern "C" fn free<const RUNTIME: usize>(address: usize, device: c_int) {
    // SAFETY: the caller gives the allocation up.
    let free = || unsafe {
        if let Some(block) = table::find(address) {
            return manager::free(Call::blocking(0), Place { address, device: block.owner() });
        }
        if let Some(runtime) = callers::runtime_at(RUNTIME) {
            runtime.free(device, address);
        }
        Ok(())
    };
    guard("omp_target_free", 0, || (), free);
}
