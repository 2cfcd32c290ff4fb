//! Hooks for functions with any number of integers and pointers as arguments.
//!
//! On x86-64 and AArch64 under Linux, each takes a register or else one word of the stack, declared or not.

use std::ffi::c_int;

const REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };

/// What a hook has put on the stack. The caller's further arguments follow it.
#[repr(C)]
pub struct Saved {
    registers: [usize; REGISTERS],
    #[cfg(target_arch = "aarch64")]
    frame_pointer: usize,
    caller: usize,
}

/// A call that is under way.
#[derive(Clone, Copy)]
pub struct Arguments {
    function: usize,
    registers: [usize; REGISTERS],
    stack: *const usize,
    /// The return address.
    pub caller: usize,
}

impl Arguments {
    /// # Safety
    /// `saved` is from the hook for `function`, which has not returned.
    pub unsafe fn new(saved: *const Saved, function: usize) -> Self {
        // SAFETY: the caller's contract.
        unsafe { Self { function, registers: (*saved).registers, stack: saved.add(1).cast(), caller: (*saved).caller } }
    }

    /// # Safety
    /// The call has more than `index` arguments.
    pub unsafe fn word(&self, index: usize) -> usize {
        // SAFETY: the caller's contract.
        self.registers.get(index).copied().unwrap_or_else(|| unsafe { self.stack.add(index - REGISTERS).read() })
    }

    /// The upper half of an `int`'s word has no meaning.
    ///
    /// # Safety
    /// As for [`Self::word`].
    pub unsafe fn int(&self, index: usize) -> c_int {
        // SAFETY: the same contract.
        unsafe { self.word(index) as c_int }
    }

    /// The same call with another value for one of the first six arguments.
    pub fn with(mut self, index: usize, value: usize) -> Self {
        self.registers[index] = value;
        self
    }

    /// Calls the original function.
    ///
    /// # Safety
    /// The call has `count` arguments, and they are valid for the function.
    pub unsafe fn pass_on(&self, count: usize) {
        // SAFETY: the caller's contract.
        unsafe { call(self.function, &self.registers, self.stack, count.saturating_sub(REGISTERS)) }
    }
}

/// Calls `function` with the `registers`, and a copy of the `words` at `stack`.
// SAFETY: it keeps the stack aligned, restores it, and changes only registers that a call may.
#[unsafe(naked)]
unsafe extern "C-unwind" fn call(function: usize, registers: &[usize; REGISTERS], stack: *const usize, words: usize) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "test cl, 1",
        "jz 2f",
        "push rax",
        "2:",
        "test rcx, rcx",
        "jz 3f",
        "dec rcx",
        "push qword ptr [rdx + 8 * rcx]",
        "jmp 2b",
        "3:",
        "mov r11, rdi",
        "mov rdi, [rsi]",
        "mov rdx, [rsi + 16]",
        "mov rcx, [rsi + 24]",
        "mov r8, [rsi + 32]",
        "mov r9, [rsi + 40]",
        "mov rsi, [rsi + 8]",
        // No vector register has an argument.
        "xor eax, eax",
        "call r11",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "add x9, x3, 1",
        "lsr x9, x9, 1",
        "lsl x9, x9, 4",
        "sub sp, sp, x9",
        "2:",
        "cbz x3, 3f",
        "sub x3, x3, 1",
        "ldr x9, [x2, x3, lsl 3]",
        "str x9, [sp, x3, lsl 3]",
        "b 2b",
        "3:",
        "mov x16, x0",
        "mov x9, x1",
        "ldp x0, x1, [x9]",
        "ldp x2, x3, [x9, 16]",
        "ldp x4, x5, [x9, 32]",
        "ldp x6, x7, [x9, 48]",
        "blr x16",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    );
}

/// The body of a naked function that calls `$body` with the address of its [`Saved`] arguments.
macro_rules! save_and_call {
    ($body:path) => {{
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(
            ".cfi_startproc",
            ".irp saved, r9, r8, rcx, rdx, rsi, rdi, rax", "push \\saved", ".cfi_adjust_cfa_offset 8", ".endr",
            "lea rdi, [rsp + 8]", "call {}",
            "add rsp, 56", ".cfi_adjust_cfa_offset -56", "ret",
            ".cfi_endproc",
            sym $body
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(
            ".cfi_startproc",
            "stp x0, x1, [sp, -80]!", ".cfi_def_cfa_offset 80",
            "stp x2, x3, [sp, 16]", "stp x4, x5, [sp, 32]", "stp x6, x7, [sp, 48]",
            "stp x29, x30, [sp, 64]", ".cfi_offset x29, -16", ".cfi_offset x30, -8",
            "mov x0, sp", "add x29, sp, 64", "bl {}",
            "ldp x29, x30, [sp, 64]", "add sp, sp, 80", ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
            "ret",
            ".cfi_endproc",
            sym $body
        );
    }};
}
pub(super) use save_and_call;

/// The `Redirection` of the function `$name`, which has no result, to `$body`. That gets the call's [`Arguments`].
///
/// As with `entry_points!`, a body has nothing to drop, and catches nothing.
macro_rules! variadic {
    ($name:literal, $body:path) => {{
        use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
        use $crate::intercept::gcc::openacc::variadic::{Arguments, Saved};
        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
        unsafe extern "C-unwind" fn decode(saved: *const Saved) {
            // SAFETY: only the hook calls this, with the arguments of the function that the body is for.
            unsafe { $body(Arguments::new(saved, ORIGINAL.load(SeqCst))) }
        }
        // SAFETY: it keeps the stack aligned, restores it, and changes only registers that a call may.
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn hook() {
            $crate::intercept::gcc::openacc::variadic::save_and_call!(decode)
        }
        let hook = hook as unsafe extern "C-unwind" fn() as usize;
        process::loader::Redirection { name: $name, hook, original: &ORIGINAL }
    }};
}
pub(super) use variadic;

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::Ordering::SeqCst;

    /// The first argument is the count of all. The others are those of `snprintf`, but for the buffer's address.
    unsafe fn print(arguments: Arguments) {
        // SAFETY: the test passes so many, and the last is the buffer.
        unsafe {
            let count = arguments.word(0);
            arguments.with(0, arguments.word(count - 1)).pass_on(count - 1);
        }
    }

    #[test]
    fn every_argument_is_passed_on() {
        let redirection = variadic!(c"snprintf", print);
        redirection.original.store(libc::snprintf as unsafe extern "C" fn(_, _, _, ...) -> _ as usize, SeqCst);
        let printed = |call: &dyn Fn(unsafe extern "C" fn(usize, ...), *mut u8)| {
            let mut buffer = [0u8; 64];
            // SAFETY: the hook takes any arguments.
            call(unsafe { process::loader::function_at(redirection.hook) }, buffer.as_mut_ptr());
            std::ffi::CStr::from_bytes_until_nul(&buffer).unwrap().to_string_lossy().into_owned()
        };
        let (one, eight, nine) = (c"%d".as_ptr(), c"%d%d%d%d%d%d%d%d".as_ptr(), c"%d%d%d%d%d%d%d%d%d".as_ptr());
        // SAFETY: each call has the arguments that `print` and its format take.
        unsafe {
            assert_eq!(printed(&|hook, to| hook(5, 64usize, one, -7, to)), "-7");
            assert_eq!(printed(&|hook, to| hook(12, 64usize, eight, 1, 2, 3, 4, 5, 6, 7, 8, to)), "12345678");
            assert_eq!(printed(&|hook, to| hook(13, 64usize, nine, 1, 2, 3, 4, 5, 6, 7, 8, 9, to)), "123456789");
        }
    }
}
