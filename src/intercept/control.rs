//! A call of `omp_control_tool`, which goes to the profiler and also to the program's OMPT tool.
//!
//! The routine is exported and not hooked, because libgomp before GCC 17 has none that a hook could replace. Its name
//! with an underscore stays the runtime's: libomp's takes values where others take addresses, and neither flang's nor
//! Intel's `omp_lib` calls it.

use super::hook::guarded;
use super::{connect, profiling};
use crate::manager;
use crate::profiler::{control, gate};
use crate::runtime::{self, tool};
use collector::record::Control;
use process::loader;
use std::ffi::{c_int, c_void};

/// `omp_control_tool_t`, and our own command.
pub mod command {
    use std::ffi::c_int;
    pub const START: c_int = 1;
    pub const PAUSE: c_int = 2;
    pub const FLUSH: c_int = 3;
    pub const END: c_int = 4;
    /// `OMPMEM_CONTROL_PHASE`. It is "om" in ASCII, and far from 64, where tools start to count their own.
    pub const PHASE: c_int = 0x6f6d;
}

// `omp_control_tool_result_t`. A negative result means that no tool has received the command.
const NO_TOOL: c_int = -2;
pub const SUCCESS: c_int = 0;
const IGNORED: c_int = 1;

/// A phase's name is cut to this many bytes.
const LONGEST_NAME: usize = 128;

/// The arguments of one call, and its return address.
#[derive(Clone, Copy)]
pub struct ControlCall {
    pub command: c_int,
    pub modifier: c_int,
    pub argument: *mut c_void,
    pub caller: usize,
}

pub enum Answer {
    Result(c_int),
    /// The profiler is off, and the call is for the runtime's routine at this address alone.
    Runtime(usize),
}

impl ControlCall {
    /// Gives it to the profiler and to the tool. The tool's result wins, if the tool has received it.
    ///
    /// # Safety
    /// For [`command::PHASE`] the argument is NULL or a C string. Otherwise it is what the tool expects.
    pub unsafe fn dispatch(self) -> Answer {
        connect();
        // SAFETY: the caller's contract.
        let of_profiler = guarded(|| profiling::start_if_wanted().then(|| unsafe { self.tell_profiler() })).flatten();
        // SAFETY: as above.
        let of_own_tool = guarded(|| unsafe { self.tell_own_tool() }).flatten();
        let routine = || guarded(|| tool::control_routine(self.caller)).flatten();
        let of_tool = match of_own_tool.ok_or_else(routine) {
            Ok(result) => result,
            Err(Some(routine)) if of_profiler.is_none() => return Answer::Runtime(routine),
            // SAFETY: as above, and it is the runtime's routine.
            Err(Some(routine)) => unsafe { self.pass_to(routine) },
            Err(None) => NO_TOOL,
        };
        Answer::Result(of_profiler.filter(|_| of_tool < 0).unwrap_or(of_tool))
    }

    /// # Safety
    /// As [`Self::dispatch`], and `routine` is a runtime's `omp_control_tool`.
    pub unsafe fn pass_to(self, routine: usize) -> c_int {
        type Routine = unsafe extern "C" fn(c_int, c_int, *mut c_void) -> c_int;
        // SAFETY: the caller's contract.
        unsafe { loader::function_at::<Routine>(routine)(self.command, self.modifier, self.argument) }
    }

    /// It does not look for devices: a program may pause before it has chosen its GPU, or before it forks.
    unsafe fn tell_profiler(self) -> c_int {
        gate::note_call();
        let is_done = match self.command {
            command::START => control::obey(Control::Start),
            command::PAUSE => control::obey(Control::Pause),
            command::FLUSH => control::flush(),
            command::END => control::obey(Control::End),
            // SAFETY: the contract of `dispatch`.
            command::PHASE => control::obey(Control::Phase(unsafe { phase_name(self.argument) })),
            _ => false,
        };
        if is_done { SUCCESS } else { IGNORED }
    }

    /// `None` unless there is a tool that ompmem has started, as it does in a program without libomp.
    unsafe fn tell_own_tool(self) -> Option<c_int> {
        if ompt::runtime::is_tool_offered() {
            runtime::search();
            if !tool::belongs_to_runtime() {
                // This starts the tool, which has to be told the number of devices.
                manager::device_list().ok()?;
            }
        }
        // SAFETY: the contract of `dispatch`.
        unsafe { ompt::runtime::control(self.command, self.modifier, self.argument, self.caller) }
    }
}

/// `None` for NULL and for an empty name.
///
/// # Safety
/// `text` is NULL or a C string.
unsafe fn phase_name(text: *const c_void) -> Option<String> {
    if text.is_null() {
        return None;
    }
    // A character that the limit divides is read whole, and then left out.
    let longest_read = LONGEST_NAME + 3;
    // SAFETY: the string has at least the bytes that `strnlen` counts.
    let bytes = unsafe { std::slice::from_raw_parts(text.cast::<u8>(), libc::strnlen(text.cast(), longest_read)) };
    let mut name = String::from_utf8_lossy(bytes).into_owned();
    while name.len() > LONGEST_NAME {
        name.pop();
    }
    Some(name).filter(|name| !name.is_empty())
}
