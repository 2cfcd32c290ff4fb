//! What the runtime knows of an address.

use super::api::{self, PointerInfo, get};
use super::runtime::Agent;
use crate::plugin::dynamic::call;
use crate::plugin::gpu::Handle;
use crate::plugin::{Located, MemoryKind};
use std::ops::Range;

/// The least that a mapping in a reserved range can have.
const PAGE: usize = 4096;

/// An address as one GPU sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Whose {
    /// In an allocation that the GPU can use: its own, or on the host.
    Usable(Located),
    /// In another GPU's memory, which this one may be allowed to read.
    Peer {
        is_readable: bool,
    },
    /// The host's own address of locked memory. The GPU knows it by another, if the lock lasts.
    Locked,
    Unknown,
}

impl Agent {
    /// The runtime's record of `address`, and whether this GPU has been given access.
    fn record_of(self, address: usize) -> Option<(PointerInfo, bool)> {
        let api = self.api();
        let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
        let (mut count, mut agents) = (0, std::ptr::null_mut::<Handle>());
        // SAFETY: the call takes any address. It leaves the list alone, or makes it with `malloc`.
        unsafe {
            let status = (api.hsa_amd_pointer_info)(address, &mut info, libc::malloc, &mut count, &mut agents);
            let has_access =
                !agents.is_null() && std::slice::from_raw_parts(agents, count as usize).contains(&self.handle);
            libc::free(agents.cast());
            (status == 0).then_some((info, has_access))
        }
    }

    pub fn whose(self, address: usize) -> Whose {
        let Some((info, has_access)) = self.record_of(address) else { return Whose::Unknown };
        let holding = |base: usize| Some(base..base.saturating_add(info.bytes)).filter(|it| it.contains(&address));
        let usable = |memory| match holding(info.agent_base) {
            None => Whose::Unknown,
            bounds => Whose::Usable(Located { memory, bounds }),
        };
        // SAFETY: the owner of the runtime's own allocations is an agent, and its type has 32 bits.
        let is_on_host =
            || unsafe { Self { handle: info.owner, ..self }.get(api::AGENT_DEVICE) } == Ok(api::DEVICE_CPU);
        match info.kind {
            api::POINTER_HSA if info.owner == self.handle => usable(MemoryKind::Device),
            api::POINTER_HSA if !is_on_host() => Whose::Peer { is_readable: has_access },
            api::POINTER_HSA if has_access => usable(MemoryKind::Pinned),
            api::POINTER_LOCKED if holding(info.host_base).is_some() => Whose::Locked,
            // The host cannot write to the GPU's alias of locked memory, nor to what was imported.
            api::POINTER_LOCKED | api::POINTER_GRAPHICS | api::POINTER_IPC if has_access => usable(MemoryKind::Device),
            _ => Whose::Unknown,
        }
    }

    /// This GPU's access flags for `address`, if that is in a mapping of a reserved range.
    pub fn mapping_flags(self, address: usize) -> Option<u64> {
        let mut flags = 0;
        // ROCm 6 takes the address at which a mapping ends for part of it, so this is never the first of a page.
        // SAFETY: the call takes any address.
        (unsafe { self.library.get_access?(address | 1, &mut flags, self.handle) } == 0).then_some(flags.into())
    }

    /// As much as is known of the mapping that holds `address`: before ROCm 7, only its page.
    pub fn mapping(self, address: usize) -> Range<usize> {
        match self.record_of(address) {
            Some((info, _)) if info.kind == api::POINTER_VMEM => info.agent_base..info.agent_base + info.bytes,
            _ => address & !(PAGE - 1)..(address | (PAGE - 1)).saturating_add(1),
        }
    }

    fn system_has(self, attribute: u32) -> bool {
        let api = self.api();
        // SAFETY: these attributes are of type `bool`.
        unsafe { get!(api.hsa_system_get_info(attribute)) }.is_ok_and(|value: u8| value != 0)
    }

    /// Whether this GPU can use host memory that is in no allocation. With XNACK it can use all.
    /// Without, it can use what HIP has made managed memory of, or has registered.
    pub fn takes_host_memory(self, address: usize) -> bool {
        let (api, mut asked) = (self.api(), [[api::SVM_ACCESS_QUERY, self.handle as u64], [api::SVM_COHERENCE, 0]]);
        let mut kernel_says_so = || {
            // SAFETY: the call takes any address, and a list of attributes with their values.
            let answered =
                unsafe { call!(api.hsa_amd_svm_attributes_get(address, 1, asked.as_mut_ptr(), asked.len())) };
            // A page is coherent or it is not. An answer that leaves this open knows nothing of the page.
            answered.is_ok() && api::SVM_ACCESSIBLE.contains(&asked[0][0]) && asked[1][1] != api::SVM_INDETERMINATE
        };
        self.system_has(api::SYSTEM_SVM_ACCESSIBLE_BY_DEFAULT)
            || self.whose(address) == Whose::Locked
            || (self.system_has(api::SYSTEM_SVM_SUPPORTED) && kernel_says_so())
    }

    /// Whether it is an APU with XNACK, on which every pointer is valid on both sides.
    pub fn is_unified(self) -> bool {
        // SAFETY: the attribute has 8 bytes.
        let properties = || unsafe { self.get(api::AGENT_MEMORY_PROPERTIES) };
        self.system_has(api::SYSTEM_SVM_ACCESSIBLE_BY_DEFAULT)
            && properties().is_ok_and(|bits: u64| bits & api::PROPERTY_IS_APU != 0)
    }
}
