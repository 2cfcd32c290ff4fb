//! The `hsa` plugin: AMD's GPUs, through HSA, which is how libomptarget and libgomp reach them.
//!
//! - HSA has no streams and no useful fill, so kernels do most of the work and signals keep the order.
//! - Each GPU gets one hardware queue, at the first use of a kernel.
//! - It may call `rocr`, `gpu` and the shared files of `plugin`.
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

/// An error is the reason why there is no device.
fn discover(request: &Request) -> Result<Found, String> {
    // Else the GPUs that the user has hidden from HIP would come back here.
    let is_hidden_from_hip = || ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"].map(std::env::var_os) != [None, None];
    if !request.named && cfg!(feature = "hip") && (request.vendors_so_far.contains(&"amd") || is_hidden_from_hip()) {
        return Err("in this build AMD's GPUs are the hip plugin's, unless OMPMEM_PLUGINS names hsa".into());
    }
    // Loading it takes milliseconds, and many machines have it only because their MPI depends on it.
    // The second node is WSL's.
    let has_node = || ["/dev/kfd", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
    if !request.named && !has_node() && !dynamic::is_loaded(FILE) {
        return Err("not started, as the machine has no /dev/kfd and so no AMD GPU".into());
    }
    let advice = "AMD's GPUs need ROCm 5 or later, on the loader's path";
    let library = Library::open().map_err(|error| format!("{error}; {advice}"))?;
    let machine = library.start().map_err(|error| format!("{error}; {ADVICE}"))?;
    if machine.gpus.is_empty() {
        return Err(format!("HSA sees no GPU; {ADVICE}"));
    }
    Ok(Found::each(machine.gpus.len() as i32, |ordinal| Ok(Box::new(open(&machine, ordinal as usize)?))))
}

fn open(machine: &Machine, ordinal: usize) -> Result<Gpu<Hsa>> {
    let agent = machine.gpus[ordinal];
    let (identity, pools) = (agent.describe()?, Pools::of(agent, machine)?);
    let info = DeviceInfo { plugin: BACKEND.name, ordinal, memory: pools.device_bytes as u64, ..identity };
    Ok(Gpu::new(Hsa::new(agent, pools), info))
}

/// A GPU that serves the calls intercepted from an OpenMP runtime, and the pool that runtimes allocate from on it.
pub fn for_runtime(machine: &Machine, ordinal: usize) -> Result<(&'static dyn RuntimeContext, Handle)> {
    let gpu = Box::leak(Box::new(open(machine, ordinal)?));
    Ok((gpu, gpu.driver().pools.device.handle))
}

impl RuntimeContext for Gpu<Hsa> {}
