//! AMD's GPUs, through HIP.

#[cfg(feature = "hip")]
mod api;
#[cfg(feature = "hip")]
mod discovery;
#[cfg(feature = "hip")]
mod driver;

#[cfg(feature = "hip")]
pub use discovery::BACKEND;

#[cfg(not(feature = "hip"))]
pub const BACKEND: super::Backend = super::Backend {
    name: "hip",
    discover: |_| {
        super::Found::nothing("not in this build, which needs --features hip; the hsa plugin serves the same GPUs")
    },
};
