//! The device manager: it numbers the devices, checks every argument, and alone reports events.
//!
//! Both interfaces call the functions here with plain addresses and OpenMP device numbers. Each
//! checks everything first, so a refusal changes nothing, and holds no lock across a driver call
//! or a tool's callback.

mod access;
mod copy;
mod device;
mod discovery;
mod events;
mod fill;
mod foreign;
mod mappings;
mod matching;
mod memory;
mod pool;
mod roster;
mod table;

pub use crate::error::reserved;
pub use access::{PointerInfo, is_accessible, pointer_info};
pub use copy::{Array, memcpy, memcpy_rect};
pub use device::Device;
pub use discovery::PluginStatus;
pub use fill::{Pattern, fill, fill_batch, fill_rect, memset};
pub use mappings::{associate, disassociate, is_present, mapped_address};
pub use memory::{alloc, free, owner, trim};
pub use ompt::Place;
pub use roster::{default_device, device, device_count, roster, set_default_device};

/// Who asks for an operation, and how.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    /// An address in the code that made the call.
    pub caller: usize,
    pub mode: Mode,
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
    pub fn blocking(caller: usize) -> Self {
        Self { caller, mode: Mode::Blocking }
    }

    pub fn with(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }
}
