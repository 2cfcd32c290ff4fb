//! The device manager: it numbers the devices, checks every argument, and alone reports events.
//!
//! Both interfaces call the functions here with plain addresses and OpenMP device numbers. Each
//! checks everything first, so a refusal changes nothing, and holds no lock across a driver call
//! or a tool's callback.

#[path = "validate/range.rs"]
mod access;
#[path = "devices/association_table.rs"]
mod association_table;
#[path = "../memory/cache.rs"]
mod cache;
mod call;
#[path = "../checker/allocator.rs"]
mod checker;
#[path = "ops/copy.rs"]
mod copy;
#[path = "devices/default_device.rs"]
mod default_device;
#[path = "ops/delegated.rs"]
mod delegated;
#[path = "devices/device.rs"]
mod device;
#[path = "devices/discovery.rs"]
mod discovery;
mod events;
#[path = "../memory/expiry.rs"]
mod expiry;
#[path = "ops/fill.rs"]
mod fill;
#[path = "validate/host_memory.rs"]
mod foreign;
#[path = "validate/tolerated_misuse.rs"]
mod leniency;
#[path = "ops/intercepted.rs"]
mod mapped;
#[path = "ops/associate.rs"]
mod mappings;
#[path = "devices/matching.rs"]
mod matching;
#[path = "ops/alloc.rs"]
mod memory;
#[path = "devices/numbering.rs"]
mod numbering;
#[path = "../memory/other_libraries.rs"]
pub mod other_libraries;
#[path = "../memory/other_processes.rs"]
mod other_processes;
#[path = "ops/overlap.rs"]
mod overlap;
#[path = "devices/ownership.rs"]
mod ownership;
#[path = "../memory/pool.rs"]
mod pool;
#[path = "ops/queries.rs"]
mod queries;
#[path = "ops/reorder.rs"]
mod reorder;
#[path = "devices/device_list.rs"]
mod roster;
#[path = "ops/route.rs"]
mod route;
#[path = "ops/sections.rs"]
mod sections;
#[path = "devices/startup.rs"]
mod startup;
#[path = "../memory/table.rs"]
mod table;
#[path = "devices/unused_gpu_hint.rs"]
mod unreached;
#[path = "../memory/zeroing.rs"]
pub mod zeroing;

pub use crate::error::reserved;
pub use call::{Call, Mode};
pub use checker::{guarded_block, guarded_size};
pub use copy::{Array, memcpy, memcpy_rect};
pub use default_device::{default_device, set_default_device};
pub use device::ManagedDevice;
pub use discovery::PluginStatus;
pub use fill::{Pattern, fill, fill_batch, fill_rect, memset};
pub use mapped::{Contents, InterceptedDevice, adopt, is_freed, objection};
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
