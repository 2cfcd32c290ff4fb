//! The tool control routine.

use crate::intercept::control::{Answer, ControlCall};
use crate::intercept::trampoline::{Outcome, decide_and_jump};
use std::ffi::{c_int, c_void};

/// With the profiler off it jumps to the runtime's routine, so that a tool is given the program's return address.
#[unsafe(no_mangle)]
// SAFETY: `body` takes these arguments, and gives a result or a routine of this type to jump to.
#[unsafe(naked)]
unsafe extern "C" fn omp_control_tool(command: c_int, modifier: c_int, argument: *mut c_void) -> c_int {
    unsafe extern "C" fn body(command: c_int, modifier: c_int, argument: *mut c_void, caller: f64) -> Outcome {
        // SAFETY: the argument is the program's, and `ompmem.h` says what it has to be.
        match unsafe { ControlCall { command, modifier, argument, caller: caller.to_bits() as usize }.dispatch() } {
            Answer::Result(result) => Outcome::returning(result as usize),
            Answer::Runtime(routine) => Outcome::jump_to(routine),
        }
    }
    decide_and_jump!(body)
}
