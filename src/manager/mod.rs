//! The device manager: it numbers the devices, checks every argument, and alone reports events.
//!
//! Both interfaces call the functions here with plain addresses and OpenMP device numbers. Each
//! checks everything first, so a refusal changes nothing, and holds no lock across a driver call
//! or a tool's callback.

mod access;
mod cache;
mod checker;
mod copy;
mod default_device;
mod device;
mod discovery;
mod events;
mod fill;
mod foreign;
mod leniency;
mod mapped;
mod mappings;
mod matching;
mod memory;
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

pub use crate::error::reserved;
pub use checker::guarded_block;
pub use copy::{Array, memcpy, memcpy_rect};
pub use default_device::{default_device, set_default_device};
pub use device::Device;
pub use discovery::PluginStatus;
pub use fill::{Pattern, fill, fill_batch, fill_rect, memset};
pub use mapped::{Served, adopt, objection};
pub use mappings::{Rest, associate, disassociate};
pub use memory::{alloc, check_range, free, memory_info, owner, trim};
pub use ompt::Place;
pub use queries::{
    PointerInfo, device_from_uid, invalid_device, is_accessible, is_present, mapped_address, pointer_info, uid,
};
pub use roster::{HOST, device, device_count, host_number, keep_numbers};
pub use sections::{copy_section, fill_section};
pub use startup::roster;

/// Who asks for an operation, and how.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    /// An address in the code that made the call.
    pub caller: usize,
    pub mode: Mode,
    /// Whether it is a call of one of OpenMP's own routines, which a runtime may have too.
    pub is_standard: bool,
}

/// An asynchronous routine calls twice: to check at once, and later to do the work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Blocking,
    CheckOnly,
    Deferred,
}

impl Call {
    #[inline]
    pub const fn blocking(caller: usize) -> Self {
        Self { caller, mode: Mode::Blocking, is_standard: false }
    }

    pub fn with(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }
}
