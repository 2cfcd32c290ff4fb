//! Calls the program's OpenMP runtime: libomp, libomptarget or libgomp. Their calls of us are in `intercept`.
//!
//! - A runtime has up to three roles, which different libraries may hold. One runs the host's tasks and keeps the
//!   default device, one owns the offload devices and their mappings, and libomp starts the OMPT tool.
//! - Each function is looked up in the runtime's own library, so link order cannot lead a call back to ompmem.
//! - How a runtime's device routines behave is a [`Description`]. The layers above read its fields, and do not ask
//!   which compiler they serve.
//! - A runtime that has not started, has shut down or has been unloaded is not called.
//!
//! | File | Job |
//! |---|---|
//! | [`search`](mod@search), [`loaded`], [`role`] | Find the runtimes, and say which has each role |
//! | [`description`](mod@description) | How their routines behave |
//! | [`offload`](mod@offload), [`uids`], [`host`], [`places`] | Their routines that we call, declared with [`functions`] |
//! | [`libomptarget`], [`device_image`] | Whether libomptarget is alive, and what the program has registered with it |
//! | [`libgomp_image`] | Links our device heap into GCC's images for NVIDIA's GPUs |
//! | [`libgomp_barriers`] | Takes fences out of those images' barriers |
//! | [`tasks`], [`tool`] | Their tasks, and libomp's OMPT tool |
//! | [`forwarded`], [`borrowed`] | Plugins over a runtime's routines, and in a runtime's driver context |
//! | [`callers`], [`left_alone`] | Which runtime a caller was built for; those that we do not work with |
//!
//! It may call `plugin`, `shape` and the `ompt` crate.

mod borrowed;
pub mod callers;
mod description;
mod device_image;
mod forwarded;
mod functions;
mod host;
pub mod left_alone;
mod libgomp_barriers;
pub mod libgomp_image;
pub mod libomptarget;
mod loaded;
mod offload;
mod places;
mod role;
mod search;
pub mod tasks;
pub mod tool;
mod uids;

pub use borrowed::BorrowedContext;
pub use description::Description;
pub use device_image::{Binary, UNIFIED_SHARED_MEMORY};
pub use forwarded::Forwarded;
pub use host::DefaultDevice;
pub use loaded::{
    default_device, description, device_count, epoch, epoch_and_device_count, gcc_or_vendor_offload, host_runtime_uids,
    is_call_from_any_runtime, is_call_from_offload_runtime, is_default_device_constant, is_present, keep_numbers,
    llvm_offload, offload,
};
pub use offload::OffloadRuntime;
pub use places::cpus_of_places;
pub use search::{loaded_drivers, search, search_before_loading_drivers, search_first_at, search_if_new_caller};
