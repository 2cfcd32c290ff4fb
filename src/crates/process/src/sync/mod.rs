//! What the locks and the lock-free structures are made of. With `--cfg loom`, models take their place, and tests try
//! every order of the threads' steps.

#[cfg(loom)]
mod model;
#[cfg(not(loom))]
mod real;

#[cfg(loom)]
pub use model::*;
#[cfg(not(loom))]
pub use real::*;
