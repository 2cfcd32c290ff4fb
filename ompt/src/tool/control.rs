//! Passing the program's commands to our own tool.

use super::callbacks;
use super::state::own_is_active;
use process::Gate;
use std::ffi::{c_int, c_void};

/// `omp_control_tool_nocallback`
const NO_CALLBACK: c_int = -1;

/// The result of `omp_control_tool`, or `None` unless a tool that was started here is active.
///
/// # Safety
/// `argument` is what the tool expects with this command.
pub unsafe fn control(command: c_int, modifier: c_int, argument: *mut c_void, caller: usize) -> Option<c_int> {
    let _inside = Gate::Tool.enter();
    // SAFETY: the tool registered the function for this event, and the argument is the caller's promise.
    let call = |callback: crate::abi::ControlTool| unsafe {
        callback(command as u64, modifier as u64, argument, caller as *const c_void)
    };
    own_is_active().then(|| callbacks::control_tool().map_or(NO_CALLBACK, call))
}
