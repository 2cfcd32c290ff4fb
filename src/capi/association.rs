//! Making and ending associations.

use super::bypass::other_routine;
use super::guard::{Returned, guard};
use super::{call_of, failure, place};
use crate::manager::{self, TailCall};
use std::ffi::{c_int, c_void};

/// It is returned in two registers.
#[repr(C)]
struct Outcome {
    status: c_int,
    /// The address of a routine to go on to, or 0.
    rest: usize,
}

impl Returned for Outcome {
    const LAST_RESORT: Self = Self { status: c_int::LAST_RESORT, rest: 0 };
}

/// As `routine!`, for one with at most five arguments, whose body may leave the [`TailCall`] to the runtime.
macro_rules! shared_routine {
    (fn $name:ident($call:ident; $($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        // SAFETY: the trampoline calls `body` on an aligned stack. It then either returns the status, or
        // jumps to a routine of the same type with the stack and the arguments as they were.
        #[unsafe(naked)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            extern "C" fn body($($argument: $type,)* caller: f64) -> Outcome {
                let $call = call_of(stringify!($name), caller);
                if let Some(rest) = other_routine(concat!(stringify!($name), "\0"), $call) {
                    return Outcome { status: 0, rest };
                }
                guard(stringify!($name), $call.caller, || Outcome { status: failure($call), rest: 0 }, || {
                    Ok(Outcome { status: 0, rest: $body?.map_or(0, |TailCall(address)| address) })
                })
            }
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                ".cfi_startproc",
                "movq xmm0, [rsp]",
                ".irp saved, rdi, rsi, rdx, rcx, r8", "push \\saved", ".cfi_adjust_cfa_offset 8", ".endr",
                "call {}",
                "mov r11, rdx",
                ".irp saved, r8, rcx, rdx, rsi, rdi", "pop \\saved", ".cfi_adjust_cfa_offset -8", ".endr",
                "test r11, r11", "jz 2f", "jmp r11",
                "2:", "ret",
                ".cfi_endproc",
                sym body
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                ".cfi_startproc",
                "fmov d0, x30",
                "stp x4, x30, [sp, -48]!", ".cfi_def_cfa_offset 48", ".cfi_offset x30, -40",
                "stp x0, x1, [sp, 16]", "stp x2, x3, [sp, 32]",
                "bl {}",
                "mov x16, x1", "cbz x16, 2f",
                "ldp x0, x1, [sp, 16]", "ldp x2, x3, [sp, 32]",
                "2:", "ldp x4, x30, [sp], 48", ".cfi_def_cfa_offset 0", ".cfi_restore x30",
                "cbz x16, 3f", "br x16",
                "3:", "ret",
                ".cfi_endproc",
                sym body
            );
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
