//! The safe Rust interface.
//!
//! - Safe code cannot cause undefined behaviour through it. The manager validates every call, as it does for C.
//! - Methods that cause an event are inlined, so that the event's address is in the caller's code.
//! - A function that can be a program's first call of ompmem starts with `intercept::connect`.
//!
//! It may call every layer but `capi`.

mod buffer;
mod caller;
mod control;
mod device;
mod queue;
mod slice;
mod span;

pub use buffer::Buffer;
use caller::here;
pub use control::{Control, control_tool};
pub use device::{Association, Device, plugins, pointer_info, setting_problems};
pub use queue::{Lent, Queue, queue};
pub use slice::Slice;
pub use span::{Memory, Window};
