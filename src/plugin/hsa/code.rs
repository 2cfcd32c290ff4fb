//! Loading our kernels onto one GPU.

use crate::plugin::dynamic::{call, text};
use crate::plugin::gpu::Handle;
use crate::plugin::gpu::bundle::{CONCRETE, GENERIC};
use crate::plugin::rocr::Agent;
use crate::plugin::rocr::api::{self, get, list};
use crate::plugin::{DriverError, Result};
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

/// The most that a kernel's arguments take.
pub const ARGUMENT_BYTES: usize = 512;

/// What a packet says of its kernel.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub object: u64,
    pub group_bytes: u32,
    pub private_bytes: u32,
}

/// The runtime lists a GPU's own target and, from ROCm 6.4 on, that of its family.
fn code_for(gpu: Agent) -> Result<&'static [u8]> {
    let api = gpu.api();
    // SAFETY: each call gets a handle from the runtime, and the room that it has asked for.
    unsafe {
        for isa in list!(api.hsa_agent_iterate_isas(gpu.handle))? {
            let length: u32 = get!(api.hsa_isa_get_info_alt(isa, api::ISA_NAME_LENGTH))?;
            let mut name = vec![0u8; length as usize + 1];
            call!(api.hsa_isa_get_info_alt(isa, api::ISA_NAME, name.as_mut_ptr().cast()))?;
            let name = text(&name);
            let target = name.trim_start_matches("amdgcn-amd-amdhsa--").split(':').next().unwrap_or_default();
            if let Some(code) = CONCRETE.code_for(target).or_else(|| GENERIC.code_for(target)) {
                return Ok(code);
            }
        }
    }
    Err(DriverError::Unsupported("we have no kernels for this GPU, or they need ROCm 6.4 or later".into()))
}

/// The kernels with these names, which stay loaded.
pub fn load(gpu: Agent, names: [&CStr; 4]) -> Result<[Kernel; 4]> {
    let (api, code) = (gpu.api(), code_for(gpu)?);
    // SAFETY: the code is static, and each handle is used only after it was made and before it is destroyed.
    unsafe {
        let reader: Handle = get!(api.hsa_code_object_reader_create_from_memory(code.as_ptr(), code.len()))?;
        let kernels = get!(api.hsa_executable_create_alt(api::PROFILE_FULL, 0, null())).and_then(|executable| {
            let load = || {
                call!(api.hsa_executable_load_agent_code_object(executable, gpu.handle, reader, null(), null_mut()))?;
                call!(api.hsa_executable_freeze(executable, null()))?;
                let [a, b, c, d] = names.map(|name| find(gpu, executable, name));
                Ok([a?, b?, c?, d?])
            };
            load().inspect_err(|_| _ = (api.hsa_executable_destroy)(executable))
        });
        kernels.inspect_err(|_| _ = (api.hsa_code_object_reader_destroy)(reader))
    }
}

/// # Safety
/// The executable is frozen, with our code for this GPU.
unsafe fn find(gpu: Agent, executable: Handle, name: &CStr) -> Result<Kernel> {
    let (api, descriptor) = (gpu.api(), CString::new([name.to_bytes(), b".kd"].concat()).unwrap_or_default());
    // SAFETY: the caller's contract, and each attribute gets room of its own size.
    unsafe {
        let symbol = get!(api.hsa_executable_get_symbol_by_name(executable, descriptor.as_ptr(), &gpu.handle))?;
        let size = |name| -> Result<u32> { get!(api.hsa_executable_symbol_get_info(symbol, name)) };
        if size(api::SYMBOL_KERNARG_SIZE)? as usize > ARGUMENT_BYTES {
            return Err(DriverError::Unsupported(format!("the arguments of {name:?} are too large")));
        }
        Ok(Kernel {
            object: get!(api.hsa_executable_symbol_get_info(symbol, api::SYMBOL_KERNEL_OBJECT))?,
            group_bytes: size(api::SYMBOL_GROUP_SIZE)?,
            private_bytes: size(api::SYMBOL_PRIVATE_SIZE)?,
        })
    }
}
