//! Intercepts calls of the GPU drivers.
//!
//! - The OpenMP runtime's allocations, and under CUDA its transfers, go to the manager ([`cuda`], [`hsa`]). A call for a
//!   device that we have not adopted ([`devices`]) goes to the driver unchanged. The runtime gets these hooks when it
//!   looks the functions up, or in its global offset table if it is [`linked`] with the driver.
//! - Any other code's calls go to the driver, through a wrapper that empties the caches when the caller needs their
//!   memory ([`functions`], [`wrappers`]).
//!
//! It may call `intercept::hook` and the layers below. It does not know which runtime is calling.

pub mod cuda;
pub mod devices;
pub mod functions;
pub mod hsa;
pub mod linked;
pub mod status;
pub mod wrappers;
