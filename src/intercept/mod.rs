//! Serving the memory work that the program's OpenMP runtime asks of a driver.
//!
//! A runtime finds its driver's functions by name. We redirect that look-up in the runtime's own
//! libraries, and answer a few names with hooks, which go to the device manager. The runtime
//! keeps its mapping table, its reference counts and its launches.
//!
//! | File | Knows |
//! |---|---|
//! | [`llvm`], [`gcc`] | How a runtime loads its driver, and which number it gives a device |
//! | [`cuda`], [`hsa`] | A driver's functions and statuses |
//! | [`checked`] | What else a runtime must be told, and must not do, while the checker is on |
//! | [`served`] | Which devices we serve |
//! | [`directives`] | Where a directive that maps data begins and ends |
//! | [`libraries`] | The calls of all other code that must find the cache's memory |

#[path = "llvm/host_devices.rs"]
mod checked;
#[path = "driver/cuda.rs"]
mod cuda;
#[path = "directives.rs"]
mod directives;
#[path = "gcc/plugins.rs"]
pub mod gcc;
#[path = "driver/hsa.rs"]
mod hsa;
#[path = "libraries/redirect.rs"]
pub mod libraries;
#[path = "llvm/lookup.rs"]
pub mod llvm;
#[path = "driver/devices.rs"]
mod served;
