//! Descriptions of devices and of their memory.

use crate::config::traits::Trait;

/// Where an allocation lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// In the device's memory. The host reaches it only through the routines.
    Device = 0,
    /// In page-locked host memory, which the device reaches directly.
    Pinned = 1,
    /// In managed memory, which moves to the side that uses it.
    Shared = 2,
}

/// What sort of processor a device is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    #[default]
    Gpu,
    /// The machine's own processors.
    Cpu,
    /// Another accelerator.
    Other,
}

/// What a device is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The plugin that serves it, as named in `OMPMEM_PLUGINS`.
    pub plugin: &'static str,
    /// Its number within that plugin.
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// What `omp_get_uid_from_device` returns.
    pub uid: String,
    /// The `kind` trait.
    pub kind: DeviceKind,
    /// The `vendor` trait, in lower case: `nvidia`, `amd`, `intel`, `unknown`.
    pub vendor: String,
    /// The `arch` trait, such as `nvptx64`; empty if unknown.
    pub arch: String,
    /// The `isa` trait, such as `sm_90`; empty if unknown.
    pub isa: String,
    /// The size of its memory in bytes.
    pub memory: u64,
    /// The hardware's UUID, by which two plugins' views of one GPU are matched.
    pub uuid: Option<[u8; 16]>,
    /// The PCI domain, bus and device, used in the same way.
    pub pci: Option<[u32; 3]>,
    /// Whether its memory is ordinary host memory that no driver manages. Such a device survives
    /// `fork`, and to other devices it is the host.
    pub host_backed: bool,
}

impl DeviceInfo {
    /// Whether `other` is the same hardware under another plugin.
    pub(crate) fn is_twin_of(&self, other: &Self) -> bool {
        let same = (self.uuid.is_some() && self.uuid == other.uuid) || (self.pci.is_some() && self.pci == other.pci);
        same && self.plugin != other.plugin
    }

    /// Whether a trait of `OMP_AVAILABLE_DEVICES`, such as `vendor(amd)`, selects it.
    pub(crate) fn has(&self, name: Trait, value: &str) -> bool {
        let is = |text: &str| text.eq_ignore_ascii_case(value);
        match name {
            Trait::Kind if is("gpu") => self.kind == DeviceKind::Gpu,
            Trait::Kind if is("cpu") => self.kind == DeviceKind::Cpu,
            Trait::Kind => is("any") || is("nohost"),
            Trait::Vendor => is(&self.vendor),
            Trait::Arch => is(&self.arch) || (self.arch == "nvptx64" && is("nvptx")),
            Trait::Isa => is(&self.isa),
            Trait::Uid => is(&self.uid),
        }
    }
}
