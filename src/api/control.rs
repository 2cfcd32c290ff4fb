//! Commands to the profiler and to an OMPT tool.

use super::here;
use crate::intercept::control::{Answer, ControlCall, SUCCESS, command};
use std::ptr;

/// A command for [`control_tool`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control<'a> {
    /// Ends a pause.
    Start,
    /// Leaves the operations and the time until the next start out of the profile. Peaks and leaks still include them.
    Pause,
    /// Brings the summary file and the trace up to date.
    Flush,
    /// Pauses for good, and flushes.
    End,
    /// Begins the phase with this name in the whole process, and ends the one before. `None` only ends that.
    /// A name counts up to its first NUL, and to at most 128 bytes.
    Phase(Option<&'a str>),
}

/// OpenMP's `omp_control_tool`. Returns whether the command was carried out: by an OMPT tool that takes commands, or
/// else by the profiler. With neither, it does nothing.
///
/// ```
/// use ompmem::{Control, control_tool};
///
/// control_tool(Control::Phase(Some("solve")));
/// ```
#[inline(always)]
pub fn control_tool(control: Control) -> bool {
    send(control, here().caller)
}

fn send(control: Control, caller: usize) -> bool {
    let (command, mut name) = match control {
        Control::Start => (command::START, None),
        Control::Pause => (command::PAUSE, None),
        Control::Flush => (command::FLUSH, None),
        Control::End => (command::END, None),
        Control::Phase(name) => (command::PHASE, name.map(|name| [name.as_bytes(), b"\0"].concat())),
    };
    let argument = name.as_mut().map_or(ptr::null_mut(), |name| name.as_mut_ptr().cast());
    let call = ControlCall { command, modifier: 0, argument, caller };
    // SAFETY: a phase's argument is NULL or a C string, and tools ignore that of the standard commands.
    let result = unsafe {
        match call.dispatch() {
            Answer::Result(result) => result,
            Answer::Runtime(routine) => call.pass_to(routine),
        }
    };
    result == SUCCESS
}
