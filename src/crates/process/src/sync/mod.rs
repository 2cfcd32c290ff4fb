//! What the locks and the lock-free structures are made of: atomics, a raw mutex and a polling wait.
//!
//! - `real.rs` has the machine's own.
//! - With `--cfg loom`, `model.rs` takes its place, and `scripts/models.sh` tries every order of the threads' steps.
//!
//! It calls only `cancel`.

#[cfg(loom)]
pub mod model;
#[cfg(not(loom))]
mod real;

#[cfg(loom)]
pub use model::*;
#[cfg(not(loom))]
pub use real::*;
