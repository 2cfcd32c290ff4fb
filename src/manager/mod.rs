//! The device manager: it numbers the devices, checks every argument, and alone reports events.
//!
//! Both interfaces call the functions here with plain addresses and OpenMP device numbers. Each
//! checks everything first, so a refusal changes nothing, and holds no lock across a driver call
//! or a tool's callback.

mod access;
mod association_table;
mod cache;
mod call;
mod checker;
mod copy;
mod default_device;
mod delegated;
mod device;
mod discovery;
mod events;
mod expiry;
mod fill;
mod foreign;
mod leniency;
mod mapped;
mod mappings;
mod matching;
mod memory;
mod numbering;
pub mod other_libraries;
mod other_processes;
mod overlap;
mod ownership;
mod pool;
mod queries;
mod reorder;
mod roster;
mod route;
mod sections;
mod startup;
mod table;
mod unreached;
pub mod zeroing;

pub use crate::error::reserved;
pub use call::{Call, Mode};
pub use checker::{guarded_block, guarded_size};
pub use copy::{Array, memcpy, memcpy_rect};
pub use default_device::{default_device, set_default_device};
pub use device::ManagedDevice;
pub use discovery::PluginStatus;
pub use fill::{Pattern, fill, fill_batch, fill_rect, memset};
pub use mapped::{Contents, Served, adopt, is_freed, objection};
pub use mappings::{Rest, associate, disassociate};
pub use memory::{alloc, check_range, free, memory_info, owner, trim};
pub use numbering::{device, device_count, host_number};
pub use ompt::Place;
pub use queries::{
    PointerInfo, block_owner, device_from_uid, invalid_device, is_accessible, is_present, mapped_address, pointer_info,
    uid,
};
pub use roster::{HOST, follows, ignores_a_runtime, keep_numbers};
pub use sections::{copy_section, fill_section};
pub use startup::roster;
