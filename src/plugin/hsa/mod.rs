//! AMD's GPUs, through HSA, which is how libomptarget and libgomp reach them.
//!
//! | File | Has |
//! |---|---|
//! | [`memory`] | The pools that a GPU allocates from |
//! | [`code`] | Loading our kernels |
//! | [`packets`] | The GPU's hardware queue |
//! | [`stream`] | Kernels and copies in one order, which HSA itself does not offer |
//! | [`driver`] | All that as a [`Driver`](super::gpu::Driver) |

mod code;
mod driver;
mod memory;
mod packets;
mod stream;

use super::gpu::{Gpu, Handle};
use super::rocr::{ADVICE, FILE, Library, Machine};
use super::{Backend, DeviceInfo, Found, Request, Result, RuntimeContext, dynamic};
use driver::Hsa;
use memory::Pools;
use std::path::Path;

pub const BACKEND: Backend = Backend { name: "hsa", discover };

fn discover(request: &Request) -> Found {
    // Else the GPUs that HIP has been told to leave out would come back here.
    let is_hidden_from_hip = || ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"].map(std::env::var_os) != [None, None];
    if !request.named && cfg!(feature = "hip") && (request.vendors_so_far.contains(&"amd") || is_hidden_from_hip()) {
        return Found::nothing("in this build AMD's GPUs are the hip plugin's, unless OMPMEM_PLUGINS names hsa");
    }
    // Loading it takes milliseconds, and many machines have it only because their MPI depends on it.
    // The second node is WSL's.
    let has_node = || ["/dev/kfd", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
    if !request.named && !has_node() && !dynamic::is_loaded(FILE) {
        return Found::nothing("not started, as the machine has no /dev/kfd and so no AMD GPU");
    }
    match Library::open().map(Library::start) {
        Err(error) => Found::nothing(format!("{error}; AMD's GPUs need ROCm 5 or later, on the loader's path")),
        Ok(Err(error)) => Found::nothing(format!("{error}; {ADVICE}")),
        Ok(Ok(machine)) if machine.gpus.is_empty() => Found::nothing(format!("HSA sees no GPU; {ADVICE}")),
        Ok(Ok(machine)) => {
            Found::each(machine.gpus.len() as i32, |ordinal| Ok(Box::new(open(&machine, ordinal as usize)?)))
        }
    }
}

fn open(machine: &Machine, ordinal: usize) -> Result<Gpu<Hsa>> {
    let agent = machine.gpus[ordinal];
    let (identity, pools) = (agent.describe()?, Pools::of(agent, machine)?);
    let info = DeviceInfo { plugin: BACKEND.name, ordinal, memory: pools.device_bytes as u64, ..identity };
    Ok(Gpu::new(Hsa::new(agent, pools), info))
}

/// A GPU at work for an OpenMP runtime, and the pool from which runtimes allocate its memory.
pub fn for_runtime(machine: &Machine, ordinal: usize) -> Result<(&'static dyn RuntimeContext, Handle)> {
    let gpu = Box::leak(Box::new(open(machine, ordinal)?));
    Ok((gpu, gpu.driver().pools.device.handle))
}

impl RuntimeContext for Gpu<Hsa> {}
