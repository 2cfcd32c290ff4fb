//! The exported C and Fortran routines. `include/ompmem.h` documents them.
//!
//! - A routine converts its arguments and calls the manager, which does all validation.
//! - The panic guard turns an error or a panic into the routine's failure value and a message ([`guard`]).
//! - A call from code that was built for another runtime than the one we follow goes there unchanged ([`bypass`]).
//!
//! It may call every layer but `api`.
//!
//! The safety contract of every routine is C's: an argument that points to an array points to one
//! of the stated length or is NULL, and memory that passes the manager's checks is the caller's.

mod arrays;
mod association;
mod bypass;
mod control;
mod copy;
mod deferred;
mod devices;
mod fill;
mod fortran;
mod guard;
mod memory;
mod sections;
mod version;

use crate::manager::{Call, Place};
use std::ffi::{c_int, c_void};

/// What an `int` routine returns when it is refused or fails.
const FAILURE: c_int = -1;

/// The same for a standard routine, which returns what the program's runtime would.
#[cold]
fn failure(call: Call) -> c_int {
    call.runtime_description().map_or(FAILURE, |description| description.failure)
}

/// A call of the routine with this name.
#[inline(always)]
fn call_of(name: &str, caller: f64) -> Call {
    Call { is_standard: name.starts_with("omp_"), ..Call::blocking(caller.to_bits() as usize) }
}

#[inline]
fn place(pointer: *const c_void, device: c_int) -> Place {
    Place { address: pointer as usize, device }
}

/// Exports a routine. Its body returns a `Result`, and an error or a panic makes it return `or`. With `as`, messages
/// call it by another name.
macro_rules! routine {
    (fn $name:ident($($arguments:tt)*) $($rest:tt)*) => {
        routine!(fn $name as stringify!($name), ($($arguments)*) $($rest)*);
    };
    (fn $name:ident as $shown:expr, ($call:tt; $($argument:ident: $type:ty),* $(,)?) -> $result:ty, or $fallback:expr, $body:block) => {
        #[unsafe(no_mangle)]
        // SAFETY: the trampoline changes only a register that the caller does not expect kept, and
        // `body` takes the same arguments and that register.
        #[unsafe(naked)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            unsafe extern "C" fn body($($argument: $type,)* caller: f64) -> $result {
                let call = $crate::capi::call_of(stringify!($name), caller);
                if let Some(other) = $crate::capi::bypass::other_routine(concat!(stringify!($name), "\0"), call) {
                    type Routine = unsafe extern "C" fn($($type),*) -> $result;
                    // SAFETY: OpenMP fixes the type of the routine with this name, and the arguments are the caller's.
                    return unsafe { process::loader::function_at::<Routine>(other)($($argument),*) };
                }
                let $call = call;
                $crate::capi::guard::guard($shown, caller.to_bits() as usize, || $fallback, || $body)
            }
            process::jump_with_caller!(body)
        }
    };
}
use routine;
