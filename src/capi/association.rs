//! The routines that associate and disassociate.

use super::bypass::other_routine;
use super::guard::{Returned, guard};
use super::{call_of, failure, place};
use crate::intercept::trampoline::{Outcome, decide_and_jump};
use crate::manager::{self, TailCall};
use std::ffi::{c_int, c_void};

impl Returned for Outcome {
    const LAST_RESORT: Self = Self::returning(c_int::LAST_RESORT as usize);
}

/// As `routine!`, for one whose body may end in a [`TailCall`] of the runtime's routine.
macro_rules! shared_routine {
    (fn $name:ident($call:ident; $($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        // SAFETY: `body` takes these arguments, and gives a status or a routine of this type to jump to.
        #[unsafe(naked)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            extern "C" fn body($($argument: $type,)* caller: f64) -> Outcome {
                let $call = call_of(stringify!($name), caller);
                if let Some(other) = other_routine(concat!(stringify!($name), "\0"), $call) {
                    return Outcome::jump_to(other);
                }
                guard(stringify!($name), $call.caller, || Outcome::returning(failure($call) as usize), || {
                    Ok($body?.map_or(Outcome::returning(0), |TailCall(routine)| Outcome::jump_to(routine)))
                })
            }
            decide_and_jump!(body)
        }
    };
}

shared_routine!(fn omp_target_associate_ptr(
    call; host: *const c_void, target: *const c_void, size: usize, offset: usize, device: c_int,
) {
    manager::associate(call, host as usize, place(target, device), offset, size)
});

shared_routine!(fn omp_target_disassociate_ptr(call; host: *const c_void, device: c_int) {
    manager::disassociate(call, place(host, device))
});
