//! The device manager: it numbers the devices, validates every argument, runs the operations and reports them.
//!
//! The C and Rust interfaces call the functions here with plain addresses and OpenMP device numbers.
//!
//! - Everything is validated before a plugin is called, so a refusal changes no byte.
//! - Only the manager reports events: to the OMPT tool, to Rust subscribers and to its [`Listener`].
//! - It holds no lock across a driver call or a tool's callback.
//! - With an OpenMP runtime ("drop-in mode"), the standard routines use the runtime's device numbers and mappings, and
//!   behave as its [`Description`](crate::runtime::Description) says.
//!
//! | Folder | Job |
//! |---|---|
//! | [`devices`] | Which devices there are, their numbers, and who owns each |
//! | [`validate`] | Whether a call may touch a range, and which invalid calls are carried out all the same |
//! | [`ops`] | Fills, copies, allocation, associations and queries |
//!
//! It may call `memory`, `runtime`, `plugin`, `shape` and the `ompt` crate. It knows neither the profiler nor the
//! checker, which attach themselves through [`listener`] and `memory`.

mod call;
mod devices;
mod events;
pub mod listener;
mod ops;
mod validate;

pub use call::{Call, Mode};
pub use devices::default_device::{default_device, set_default_device};
pub use devices::device::ManagedDevice;
pub use devices::device_list::{HOST, follows, ignores_a_runtime, keep_numbers};
pub use devices::discovery::PluginStatus;
pub use devices::numbering::{device, device_count};
pub use devices::startup::device_list;
pub use listener::{Listener, Origin};
pub use ompt::Place;
pub use ops::alloc::{alloc, free, memory_info, trim};
pub use ops::array::Array;
pub use ops::associate::{TailCall, associate, disassociate};
pub use ops::copy::{memcpy, memcpy_rect};
pub use ops::external_frees;
pub use ops::fill::{Pattern, fill, fill_batch, fill_rect, memset};
pub use ops::intercepted::{InterceptedDevice, adopt, is_freed, why_not_intercepted};
pub use ops::queries::{
    PointerInfo, check_range, device_from_uid, invalid_device, is_accessible, is_present, mapped_address, owner,
    pointer_info, uid,
};
pub use ops::sections::{copy_section, fill_section};
