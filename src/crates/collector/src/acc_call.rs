//! The directives and routines of OpenACC, as records name them.

use bytemuck::{CheckedBitPattern, NoUninit};
use serde::{Deserialize, Serialize};

/// How the name of every operation of OpenACC's starts in a summary.
pub const PREFIX: &str = "acc";

/// A directive or a routine of OpenACC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, NoUninit, CheckedBitPattern, Serialize, Deserialize)]
#[repr(u8)]
pub enum AccCall {
    /// The record is not of OpenACC's.
    #[default]
    None,
    /// One of the next three. GCC compiles them to the same call, so only the source tells them apart.
    Compute,
    Parallel,
    Kernels,
    Serial,
    Data,
    HostData,
    Declare,
    EnterData,
    ExitData,
    Update,
    Wait,
    // The routines.
    Copyin,
    Create,
    Copyout,
    CopyoutFinalize,
    Delete,
    DeleteFinalize,
    UpdateDevice,
    UpdateSelf,
    Malloc,
    Free,
    MemcpyToDevice,
    MemcpyFromDevice,
    MemcpyDevice,
    MapData,
    UnmapData,
    Attach,
    Detach,
    DetachFinalize,
    WaitQueue,
    WaitAll,
    Shutdown,
}

impl AccCall {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Compute => "acc compute",
            Self::Parallel => "acc parallel",
            Self::Kernels => "acc kernels",
            Self::Serial => "acc serial",
            Self::Data => "acc data",
            Self::HostData => "acc host_data",
            Self::Declare => "acc declare",
            Self::EnterData => "acc enter data",
            Self::ExitData => "acc exit data",
            Self::Update => "acc update",
            Self::Wait => "acc wait",
            Self::Copyin => "acc_copyin",
            Self::Create => "acc_create",
            Self::Copyout => "acc_copyout",
            Self::CopyoutFinalize => "acc_copyout_finalize",
            Self::Delete => "acc_delete",
            Self::DeleteFinalize => "acc_delete_finalize",
            Self::UpdateDevice => "acc_update_device",
            Self::UpdateSelf => "acc_update_self",
            Self::Malloc => "acc_malloc",
            Self::Free => "acc_free",
            Self::MemcpyToDevice => "acc_memcpy_to_device",
            Self::MemcpyFromDevice => "acc_memcpy_from_device",
            Self::MemcpyDevice => "acc_memcpy_device",
            Self::MapData => "acc_map_data",
            Self::UnmapData => "acc_unmap_data",
            Self::Attach => "acc_attach",
            Self::Detach => "acc_detach",
            Self::DetachFinalize => "acc_detach_finalize",
            Self::WaitQueue => "acc_wait",
            Self::WaitAll => "acc_wait_all",
            Self::Shutdown => "acc_shutdown",
        }
    }

    /// The name of a directive with the clause `async`, or of a routine's asynchronous form.
    pub fn queued_name(self) -> String {
        format!("{}{}async", self.name(), if self.is_routine() { '_' } else { ' ' })
    }

    pub fn is_routine(self) -> bool {
        self as u8 >= Self::Copyin as u8
    }

    pub fn is_compute(self) -> bool {
        matches!(self, Self::Compute | Self::Parallel | Self::Kernels | Self::Serial)
    }
}
