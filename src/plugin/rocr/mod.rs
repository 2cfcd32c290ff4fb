//! ROCr, AMD's implementation of HSA. It is no plugin, but what the `hip` and `hsa` plugins share.
//!
//! - Everything in a process that uses an AMD GPU shares this one runtime: HIP, libomptarget, libgomp and ompmem. So
//!   it alone knows every pointer (`pointers.rs`).
//! - It is opened once, at run time, and never shut down (`runtime.rs`).
//!
//! It may call `gpu` and the shared files of `plugin`.

pub mod api;
mod pointers;
mod runtime;

pub use pointers::Whose;
pub use runtime::*;
