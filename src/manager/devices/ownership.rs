//! Who owns a device, and what follows from that.

use crate::plugin::Plugin;
use crate::runtime::OffloadRuntime;

#[derive(Clone, Copy)]
pub enum Ownership {
    /// The host, OpenMP's initial device. A runtime that has the memory routines may allocate there too.
    Host(Option<&'static OffloadRuntime>),
    /// We number it, and keep its associations.
    Ours(Backing),
    /// The runtime numbers it, keeps its mappings and may allocate on it. A plugin does our work.
    Shared(&'static OffloadRuntime, Backing),
    /// As `Shared`, but there is no plugin for it, so the runtime does our work too.
    Forwarded(&'static OffloadRuntime),
}

/// Where a device's memory comes from.
#[derive(Clone, Copy)]
pub enum Backing {
    /// The C heap.
    Heap,
    Driver,
}

impl Backing {
    pub fn of(plugin: &dyn Plugin) -> Self {
        if plugin.info().host_backed { Self::Heap } else { Self::Driver }
    }
}

impl Ownership {
    #[inline]
    pub fn is_host(self) -> bool {
        matches!(self, Self::Host(_))
    }

    #[inline]
    pub fn is_forwarded(self) -> bool {
        matches!(self, Self::Forwarded(_))
    }

    /// Whether its memory is the C heap's, so that it has no driver.
    #[inline]
    pub fn is_on_heap(self) -> bool {
        matches!(self, Self::Host(_) | Self::Ours(Backing::Heap) | Self::Shared(_, Backing::Heap))
    }

    /// Whether an address that no driver knows may still be valid on it: a runtime's mappings on the heap
    /// look like any host memory, and those of a forwarded device like nothing at all.
    pub fn takes_any_address(self) -> bool {
        matches!(self, Self::Host(_) | Self::Shared(_, Backing::Heap) | Self::Forwarded(_))
    }

    /// The runtime whose table holds this offload device's mappings.
    pub fn mapping_runtime(self) -> Option<&'static OffloadRuntime> {
        match self {
            Self::Shared(runtime, _) | Self::Forwarded(runtime) => Some(runtime),
            Self::Host(_) | Self::Ours(_) => None,
        }
    }

    /// The runtime that may have allocated on it.
    pub fn runtime(self) -> Option<&'static OffloadRuntime> {
        if let Self::Host(runtime) = self { runtime } else { self.mapping_runtime() }
    }

    /// Whether the runtime itself reports to the OMPT tool what it does on this device.
    pub fn runtime_reports(self) -> bool {
        ompt::runtime::active() && self.mapping_runtime().is_some_and(OffloadRuntime::reports_to_tool)
    }
}
