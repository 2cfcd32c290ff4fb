//! The `level_zero` plugin: Intel's GPUs, through Level Zero. It is the plainest example of a plugin over a driver.
//!
//! - It has no kernels: the driver's fill and copies do all the work.
//! - The devices of one driver share a context, which is made at first use.
//! - `discover.rs` lists the devices, `device.rs` is the `Plugin`, and `queue.rs` the `CommandQueue`.
//!
//! It may call the shared files of `plugin`.

mod api;
mod context;
mod device;
mod discover;
mod queue;
mod sys;

pub use discover::BACKEND;
