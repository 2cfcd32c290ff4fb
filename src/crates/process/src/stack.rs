//! The calling thread's stack, through the system's unwinder.
//!
//! An old unwinder reads the loader's list. So nothing is unwound while a forked child finds that list's lock taken.

use crate::link_map;
use crate::unwind::Visit;
use std::ffi::{c_int, c_void};

unsafe extern "C" {
    fn _Unwind_Backtrace(step: unsafe extern "C" fn(&Frame, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    safe fn _Unwind_GetIP(frame: &Frame) -> usize;
    safe fn _Unwind_GetIPInfo(frame: &Frame, is_interrupted: &mut c_int) -> usize;
    safe fn _Unwind_GetCFA(frame: &Frame) -> usize;
    safe fn _Unwind_GetRegionStart(frame: &Frame) -> usize;
    safe fn _Unwind_FindEnclosingFunction(address: usize) -> usize;
}

/// The unwinder's state at a call that is under way.
#[repr(C)]
pub struct Frame(std::cell::UnsafeCell<[u8; 0]>);

impl Frame {
    /// Where the call returns to.
    pub fn address(&self) -> usize {
        _Unwind_GetIP(self)
    }

    /// The start of the function that has made the call.
    pub fn function(&self) -> usize {
        _Unwind_GetRegionStart(self)
    }

    /// Whether a signal has interrupted the function here, in place of a call.
    pub fn is_interrupted(&self) -> bool {
        let mut is_interrupted = 0;
        _Unwind_GetIPInfo(self, &mut is_interrupted);
        is_interrupted != 0
    }

    /// The word of the stack that holds [`Self::address`], if it is where x86-64's calls put it.
    pub fn slot(&self) -> Option<usize> {
        let slot = _Unwind_GetCFA(self).checked_sub(size_of::<usize>()).filter(|_| cfg!(target_arch = "x86_64"))?;
        // SAFETY: it is the word below a stack pointer that a function of this thread has now.
        (unsafe { (slot as *const usize).read_unaligned() } == self.address()).then_some(slot)
    }
}

/// The start of the function that a return address is in, or 0.
pub fn function_of(address: usize) -> usize {
    if link_map::is_lock_stuck() { 0 } else { _Unwind_FindEnclosingFunction(address) }
}

/// Visits the frames, the innermost first, while `visit` returns true.
pub fn walk(mut visit: impl FnMut(&Frame) -> bool) {
    unsafe extern "C" fn step(frame: &Frame, visit: *mut c_void) -> c_int {
        // SAFETY: it is the argument given below. Any value but 0 ends the walk.
        (frame.address() == 0 || !unsafe { (*visit.cast::<Visit<Frame>>()).step(frame) }).into()
    }
    if !link_map::is_lock_stuck() {
        // SAFETY: `step` takes its argument for what it is, and only during the call.
        Visit::run(&mut visit, |visit| _ = unsafe { _Unwind_Backtrace(step, visit) });
    }
}

/// Whether `wanted` accepts one of the frames.
pub fn has_frame(mut wanted: impl FnMut(&Frame) -> bool) -> bool {
    let mut found = false;
    walk(|frame| {
        found = wanted(frame);
        !found
    });
    found
}

/// The body of a naked function that goes on to `$body`, with the return address as one more argument, an `f64`. A
/// floating-point register takes it, so the stack stays as it is.
#[cfg(target_arch = "x86_64")]
#[macro_export]
macro_rules! jump_with_caller {
    ($body:path) => {
        std::arch::naked_asm!(".cfi_startproc", "movq xmm0, [rsp]", "jmp {}", ".cfi_endproc", sym $body)
    };
}

/// The same on AArch64.
#[cfg(target_arch = "aarch64")]
#[macro_export]
macro_rules! jump_with_caller {
    ($body:path) => {
        std::arch::naked_asm!(".cfi_startproc", "fmov d0, x30", "b {}", ".cfi_endproc", sym $body)
    };
}
