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
mod mappings;
mod memory;
mod pool;
mod roster;
mod table;

pub use access::{PointerInfo, is_accessible, pointer_info};
pub use copy::{Array, memcpy, memcpy_rect};
pub use device::Device;
pub use discovery::PluginStatus;
pub use fill::{Pattern, fill, fill_batch, fill_rect, memset};
pub use mappings::{associate, disassociate, mapped_address};
pub use memory::{alloc, free, owner, trim};
pub use ompt::Place;
pub use roster::{default_device, device, roster, set_default_device};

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

/// An empty vector with room for `count` items; a full heap is an error, not an abort.
pub fn reserved<T>(count: usize) -> crate::Result<Vec<T>> {
    let mut items = Vec::new();
    let bytes = count.saturating_mul(size_of::<T>());
    items.try_reserve_exact(count).map_err(|_| crate::Error::OutOfMemory { bytes, device: roster::HOST })?;
    Ok(items)
}
