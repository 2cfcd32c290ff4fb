//! What a device must do for the manager, and the algorithms that all devices share.
//!
//! A plugin implements [`Plugin`] and [`CommandQueue`] over its driver, and gets fills ([`ladder`]) and
//! copies ([`transfer`]) of every shape from them. It validates nothing, because
//! the manager has, and it cannot reach tools. Addresses are plain integers.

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
mod staged;
pub mod transfer;
mod work;

pub use crate::error::DriverError;
pub use backend::{Backend, Found, Request};
pub use contract::{Plugin, run};
pub use info::{DeviceInfo, DeviceKind, MemoryKind};
pub use queue::{CommandQueue, Mark, STAGING_BYTES, submit};
pub use runtime_context::{RuntimeContext, RuntimeStream};
pub use work::{ALIGNMENT, Access, DeviceTime, Direction, Fill, Located, Piece, Result, Transfer};

/// Every plugin, in the default order.
pub const BACKENDS: &[Backend] =
    &[cuda::BACKEND, hip::BACKEND, hsa::BACKEND, level_zero::BACKEND, opencl::BACKEND, host::BACKEND];
