//! The safe Rust interface.
//!
//! Methods that tools hear of are inlined, so that an event's address is in the caller's code.

mod buffer;
mod device;
mod queue;
mod slice;
mod span;

pub use buffer::Buffer;
pub use device::{Association, Device, plugins, pointer_info, setting_problems};
pub use queue::{Lent, Queue, queue};
pub use slice::Slice;
pub use span::{Memory, Window};

use crate::manager::Call;

/// A blocking call from the code that this is inlined into.
#[inline(always)]
fn here() -> Call {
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
