//! Standard routines that are called by a library whose runtime does not number our devices.
//!
//! That happens where a process has both libomptarget and libgomp, or where a runtime is loaded after our own devices
//! have come into use. The library's device numbers and mappings are its runtime's, so its calls go there unchanged.

use super::guard::guard;
use crate::host_runtime::{self, callers};
use crate::manager::{self, Call, Place};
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
            host_runtime::notice(call.caller);
        }
        (callers::has_two_runtimes() || manager::ignores_a_runtime()).then(|| find(name, call))?
    };
    process::contain_panic(look)?
}

#[cold]
#[inline(never)]
fn find(name: &str, call: Call) -> Option<usize> {
    let runtime = callers::runtime_of(call.caller).filter(|runtime| !manager::follows(runtime))?;
    let name = CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
    match runtime.is_llvm() {
        _ if name != c"omp_target_free" => runtime.routine(name),
        true => Some(free::<true> as Free as usize),
        false => Some(free::<false> as Free as usize),
    }
}

type Free = unsafe extern "C" fn(usize, c_int);

/// The runtime's `omp_target_free`, but for a block that the library got from us before the second runtime was loaded.
unsafe extern "C" fn free<const IS_LLVM: bool>(address: usize, device: c_int) {
    let runtime = || if IS_LLVM { host_runtime::libomptarget() } else { host_runtime::other_offload() };
    // SAFETY: the caller gives the allocation up.
    let free = || unsafe {
        match manager::block_owner(address) {
            Some(device) => manager::free(Call::blocking(0), Place { address, device }),
            None => {
                runtime().inspect(|runtime| runtime.free(device, address));
                Ok(())
            }
        }
    };
    guard("omp_target_free", 0, || (), free);
}
