//! The safe Rust interface.
//!
//! Methods that tools hear of are inlined, so that an event's address is in the caller's code.

mod buffer;
mod caller;
mod device;
mod queue;
mod slice;
mod span;

pub use buffer::Buffer;
use caller::here;
pub use device::{Association, Device, plugins, pointer_info, setting_problems};
pub use queue::{Lent, Queue, queue};
pub use slice::Slice;
pub use span::{Memory, Window};
