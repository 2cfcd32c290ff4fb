//! The address that an event gives for a call.

use crate::manager::Call;

/// A blocking call from the code that this is inlined into.
#[inline(always)]
pub(super) fn here() -> Call {
    let caller: usize;
    // SAFETY: the instruction only reads the program counter. Like a return address, the result
    // is just past an instruction of the call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("lea {}, [rip]", out(reg) caller, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("adr {}, .+4", out(reg) caller, options(nomem, nostack, preserves_flags));
    }
    Call::blocking(caller)
}
