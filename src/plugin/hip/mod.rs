//! AMD's GPUs, through HIP.

#[cfg(feature = "hip")]
mod api;
#[cfg(feature = "hip")]
mod discovery;
#[cfg(feature = "hip")]
mod driver;

use super::Backend;

#[cfg(feature = "hip")]
pub const BACKEND: Backend = Backend { name: "hip", discover: discovery::discover };

#[cfg(not(feature = "hip"))]
pub const BACKEND: Backend = Backend {
    name: "hip",
    discover: |_| {
        super::Found::nothing("not in this build, which needs --features hip; the hsa plugin serves the same GPUs")
    },
};
