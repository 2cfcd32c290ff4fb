//! The checker (`ompmem run --check`): finds wrong map clauses, and buffer overflows, writes after free and uninitialised
//! data in device memory.
//!
//! For the memory, it is an allocator that is wrapped around each device's caching allocator.
//!
//! - Each of the program's blocks lies between two redzones. They are verified when it is freed, and at exit.
//! - A new block is filled with poison. A download that still holds the poison was never initialised.
//! - A freed block is filled like a redzone and waits in a quarantine. It is verified when it leaves.
//! - It calls the plugins directly, so no tool sees its fills and copies.
//! - If a driver fails, as it does after a kernel's crash, it reports what it could not check and changes no call's result.
//! - A wait for a GPU takes longer than its commands. So the small blocks that one directive frees are verified together
//!   at its end, and blocks that leave the quarantine together are recycled with one wait.
//!
//! | File | Job |
//! |---|---|
//! | [`findings`] | Sends a finding to the collector. **It says how to add a kind of finding** |
//! | [`allocator`] | Attaches the checker, and has its allocations, frees, and the checks after a directive and at exit |
//! | [`block`], [`batch`] | A block with its redzones; the reads and fills that verify and prepare some blocks |
//! | [`quarantine`], [`recycle`], [`state`] | The freed blocks; their way back into use; what is kept for each device |
//! | [`uninitialised`] | The poison, and the search for it in a download |
//! | [`maps`] | Finds wrong map clauses, unless the scope is only memory |
//! | [`split_items`] | Gives each variable of a directive a block of its own |
//!
//! It may call `profiler`, whose records give a finding its sites, and everything below that.

mod allocator;
mod batch;
mod block;
mod findings;
pub mod maps;
mod quarantine;
mod recycle;
mod signal_safety;
pub mod split_items;
mod state;
mod uninitialised;

pub use allocator::{after_directive, enable};
pub use block::{allocation_with_redzones, size_with_redzones};
pub use findings::report_refusal;
