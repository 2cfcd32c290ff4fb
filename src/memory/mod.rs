//! The caching allocator, and the table of all allocations.
//!
//! Each device has a [`CachingAllocator`]. A freed block goes into its pool, and the next allocation of that size
//! takes it from there without a call of the driver. With an OpenMP runtime, the program must not be able to tell:
//!
//! - A block on a GPU has the size that was asked for, so the driver's bounds and its use of memory do not change.
//! - A free waits wherever the runtime's would, before the block can be given out again.
//! - A block that may hold old bytes is zeroed ([`zeroing`]).
//! - Other libraries ([`other_libraries`]) and other processes ([`other_processes`]) that need the memory get it.
//! - Blocks that are not used again go back to the driver ([`expiry`]).
//!
//! [`pool`] holds the freed blocks, [`device`] calls the plugin, [`table`] finds the block that holds an address, and
//! [`interceptor`] asks for the hooks that the cache relies on.
//!
//! Another [`Allocator`] can be wrapped around each cache ([`wrap_allocators`]), as the checker's is.
//!
//! It may call `runtime` and `plugin`. It validates no argument and reports no event; the manager does both.

mod allocator;
mod cache;
mod device;
mod expiry;
pub mod interceptor;
pub mod other_libraries;
mod other_processes;
mod pool;
pub mod table;
pub mod zeroing;

pub use allocator::{Allocator, MAX_BYTES, PendingWork, Request};
pub use cache::{CachingAllocator, finish_zeroing, gpus, wrap_allocators};
pub use device::DeviceMemory;
