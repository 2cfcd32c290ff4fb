//! The plugins, each of which connects one kind of driver to ompmem, and the algorithms that they share.
//!
//! **To add a plugin, follow "Adding a plugin" in `docs/plugins.md`.** In short: make a folder here with a `BACKEND`,
//! list it in [`BACKENDS`] below, and implement [`Plugin`] and [`CommandQueue`]. `host/mod.rs` is the smallest example.
//!
//! - A plugin allocates, copies contiguous bytes and waits. The shared code builds fills and copies of every shape
//!   from those, and uses whatever faster commands the plugin offers.
//! - It validates nothing, because the manager has.
//! - It reports nothing to tools, so its internal copies are never seen.
//! - No command outlives the call that queued it.
//! - A forked child never calls a device with a driver that its parent had opened: the manager refuses such calls.
//!   So the locks here are ordinary ones.
//! - Addresses are plain integers.
//!
//! | Files | Have |
//! |---|---|
//! | `backend`, `contract`, `queue`, `runtime_context` | What a plugin implements |
//! | `info`, `work` | The values that pass between the manager and a plugin |
//! | [`ladder`], [`transfer`] | The ways to fill and to copy, fastest first |
//! | [`scan`] | Hashes of pages, for the checker |
//! | `pageable`, `bounce`, `staged` | Copies of pageable host memory through pinned buffers |
//! | [`dynamic`], [`idle`], `poll` | Opening and calling a driver, a pool of queues, and waiting without sleep |
//! | [`cpu`], `gpu`, [`rocr`] | What several plugins share: the host's stores, streams and kernels, AMD's runtime |
//! | [`cuda`], [`hip`], [`hsa`], [`level_zero`], [`opencl`], [`host`] | The plugins. None imports another |
//!
//! It may call `shape`, `log`, `config`, `error` and the `process` crate.

mod backend;
mod bounce;
mod contract;
pub mod cpu;
pub mod cuda;
pub mod dynamic;
mod gpu;
pub mod hip;
pub mod host;
pub mod hsa;
pub mod idle;
mod info;
pub mod ladder;
pub mod level_zero;
pub mod opencl;
mod pageable;
mod poll;
mod queue;
pub mod rocr;
mod runtime_context;
pub mod scan;
mod staged;
pub mod transfer;
mod work;

pub use crate::error::DriverError;
pub use backend::{Backend, Found, Request};
pub use contract::{Plugin, run};
pub use info::{DeviceInfo, DeviceKind, MemoryKind};
pub use queue::{CommandQueue, Mark, STAGING_BYTES, ScanJob, submit};
pub use runtime_context::{RuntimeContext, RuntimeStream};
pub use work::{ALIGNMENT, Access, DeviceTime, Direction, Fill, Located, Piece, Result, Transfer};

/// Every plugin, in the default order.
pub const BACKENDS: &[Backend] =
    &[cuda::BACKEND, hip::BACKEND, hsa::BACKEND, level_zero::BACKEND, opencl::BACKEND, host::BACKEND];
