//! A function body that first calls a function of ours, and then may jump to another with the caller's own arguments.
//!
//! After the jump, that function sees the original return address. `dlsym`, `dlopen` and a runtime's OMPT events depend
//! on that. And it gets every argument, however many there are, as the `exec` functions need.

/// What our function decides. It is returned in two registers.
#[repr(C)]
pub struct Outcome {
    result: usize,
    next: usize,
}

impl Outcome {
    pub const fn returning(result: usize) -> Self {
        Self { result, next: 0 }
    }

    pub const fn jump_to(function: usize) -> Self {
        Self { result: 0, next: function }
    }
}

/// The body of a naked function whose arguments are integers or pointers. `$decide` gets up to six of those, and then
/// the return address as the bits of an `f64`. It gives an [`Outcome`].
///
/// `$decide` is called on an aligned stack. Before a jump, the stack and every argument register are restored.
macro_rules! decide_and_jump {
    ($decide:path) => {{
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(
            ".cfi_startproc",
            "movq xmm0, [rsp]",
            ".irp saved, rdi, rsi, rdx, rcx, r8, r9, rax", "push \\saved", ".cfi_adjust_cfa_offset 8", ".endr",
            "call {}",
            "mov r10, rax", "mov r11, rdx",
            ".irp saved, rax, r9, r8, rcx, rdx, rsi, rdi", "pop \\saved", ".cfi_adjust_cfa_offset -8", ".endr",
            "test r11, r11", "jz 2f", "jmp r11",
            "2:", "mov rax, r10", "ret",
            ".cfi_endproc",
            sym $decide
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(
            ".cfi_startproc",
            "fmov d0, x30",
            "stp x29, x30, [sp, -80]!", ".cfi_def_cfa_offset 80", ".cfi_offset x30, -72",
            "stp x0, x1, [sp, 16]", "stp x2, x3, [sp, 32]", "stp x4, x5, [sp, 48]", "stp x6, x7, [sp, 64]",
            "bl {}",
            "mov x17, x0", "mov x16, x1",
            "ldp x0, x1, [sp, 16]", "ldp x2, x3, [sp, 32]", "ldp x4, x5, [sp, 48]", "ldp x6, x7, [sp, 64]",
            "ldp x29, x30, [sp], 80", ".cfi_def_cfa_offset 0", ".cfi_restore x30",
            "cbz x16, 2f", "br x16",
            "2:", "mov x0, x17", "ret",
            ".cfi_endproc",
            sym $decide
        );
    }};
}
pub(crate) use decide_and_jump;
