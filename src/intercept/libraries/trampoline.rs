//! The start of the hooks for `dlsym` and `dlopen`.
//!
//! The loader's answers depend on who calls it. So both hooks jump to the original function with the caller's return
//! address in place.

/// How a hook ends. It is returned in two registers.
#[repr(C)]
pub struct Outcome {
    pub result: usize,
    /// The function to jump to with the same arguments; or 0, to return the result.
    pub next: usize,
}

/// The body of a naked function with two arguments. `$decide` gets those and the return address, and gives an [`Outcome`].
macro_rules! decide_and_jump {
    ($decide:path) => {{
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov rdx, [rsp]",
            ".irp saved, rdi, rsi, rdx", "push \\saved", ".cfi_adjust_cfa_offset 8", ".endr",
            "call {}",
            ".irp saved, rcx, rsi, rdi", "pop \\saved", ".cfi_adjust_cfa_offset -8", ".endr",
            "test rdx, rdx", "jz 2f", "jmp rdx",
            "2:", "ret",
            ".cfi_endproc",
            sym $decide
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov x2, x30",
            "stp x29, x30, [sp, -32]!", ".cfi_def_cfa_offset 32", ".cfi_offset x30, -24",
            "stp x0, x1, [sp, 16]",
            "bl {}",
            "mov x16, x1", "cbz x16, 2f",
            "ldp x0, x1, [sp, 16]",
            "2:", "ldp x29, x30, [sp], 32", ".cfi_def_cfa_offset 0", ".cfi_restore x30",
            "cbz x16, 3f", "br x16",
            "3:", "ret",
            ".cfi_endproc",
            sym $decide
        );
    }};
}
pub(super) use decide_and_jump;
