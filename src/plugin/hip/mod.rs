//! The `hip` plugin: AMD's GPUs, through HIP.
//!
//! - It is the only plugin that links its driver, so it is built only with the feature `hip`.
//! - What HIP does not know of a pointer is asked of ROCr, which is below it.
//! - Failures that are expected are kept from the program's own `hipGetLastError`.
//!
//! It may call `rocr`, `gpu` and the shared files of `plugin`.

#[cfg(feature = "hip")]
mod api;
#[cfg(feature = "hip")]
mod discover;
#[cfg(feature = "hip")]
mod driver;

#[cfg(feature = "hip")]
pub use discover::BACKEND;

#[cfg(not(feature = "hip"))]
pub const BACKEND: super::Backend = super::Backend {
    name: "hip",
    discover: |_| Err("not in this build, which needs --features hip; the hsa plugin serves the same GPUs".into()),
};
