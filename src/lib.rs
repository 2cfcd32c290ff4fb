//! OpenMP 6.0's device memory routines at the hardware's speed, with every range checked.
//!
//! C, C++ and Fortran programs link or preload the library and call `omp_target_memset` and its
//! siblings. Rust programs use [`Device`] and [`Buffer`], on which safe code cannot cause undefined
//! behaviour. Without a GPU there is one host-backed device, so this runs anywhere:
//!
//! ```
//! use ompmem::{Device, Window};
//!
//! # fn main() -> ompmem::Result<()> {
//! let mut grid = Device::default_device()?.alloc::<f64>(3 * 4)?;
//! grid[..4].fill(1.0)?;
//! grid.fill_rect(-1.0, &[3, 1], Window { offsets: &[0, 3], dimensions: &[3, 4] })?;
//! assert_eq!(grid.to_vec()?, [1., 1., 1., -1., 0., 0., 0., -1., 0., 0., 0., -1.]);
//! # Ok(()) }
//! ```
//!
//! [`queue`] runs operations in the background, and [`subscribe`] reports each one to a closure.
//!
//! With `default-features = false`, a program gets this interface alone: no command, no exported C symbols (feature
//! `c-api`), and no reader of debug information for the profiler (`source-lines`).
#![cfg_attr(not(feature = "c-api"), allow(unused, reason = "only the C routines reach some parts"))]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("ompmem runs on Linux, on x86-64 and AArch64");

// The layers, from the top. docs/architecture.md has the picture, and each folder's mod.rs its rules.
mod api;
#[cfg(feature = "c-api")]
mod capi;

mod intercept;

mod checker;

mod profiler;

mod directive;

mod manager;

mod memory;

mod runtime;

mod plugin;

mod shape;

// What any layer may use, like the `process` crate.
mod config;
mod error;
mod limits;
mod log;
mod memory_info;
#[cfg(test)]
mod testing;
mod version;

pub use api::{
    Association, Buffer, Control, Device, Lent, Memory, Queue, Slice, Window, control_tool, plugins, pointer_info,
    queue, setting_problems,
};
pub use bytemuck::{Pod, Zeroable};
#[doc(hidden)]
pub use config::gate;
pub use config::parse_size;
pub use error::{DriverError, Error, Result};
pub use limits::{MAX_BATCH, MAX_DIMENSIONS};
pub use manager::{PluginStatus, PointerInfo};
pub use memory_info::MemoryInfo;
pub use ompt::{DataOp, Event, Op, Place, Subscription, Subvolume, subscribe};
pub use plugin::{DeviceInfo, DeviceKind, MemoryKind};
pub use version::version;
