//! The pools that one GPU allocates from.

use crate::plugin::dynamic::call;
use crate::plugin::gpu::Handle;
use crate::plugin::rocr::api::{self, get, list};
use crate::plugin::rocr::{Agent, Machine};
use crate::plugin::{DriverError, Result};

/// Every allocation takes a multiple of this.
pub const GRANULE: usize = 4096;

pub struct Pools {
    gpu: Agent,
    /// The CPUs that are nearest to it.
    pub cpu: Agent,
    pub device: Pool,
    pub device_bytes: usize,
    /// Host memory that is coherent with the GPUs. HSA has no other shared memory.
    pub host: Pool,
    /// Host memory from which a kernel may take its arguments.
    pub arguments: Pool,
}

pub struct Pool {
    pub handle: Handle,
    /// The GPUs that get access to each allocation: all that can have it, as with libomptarget.
    users: Vec<Handle>,
}

impl Pools {
    pub fn of(gpu: Agent, machine: &Machine) -> Result<Self> {
        let api = gpu.api();
        // SAFETY: each call gets handles from the runtime, and room for its result.
        unsafe {
            // ROCm 5 does not say which is nearest, and a node may have no memory.
            let nearest: Option<Handle> = gpu.get(api::AGENT_NEAREST_CPU).ok();
            let mut cpus = machine.cpus.clone();
            cpus.sort_by_key(|cpu| Some(cpu.handle) != nearest);
            let first = |owners: &[Agent], flag: u32, what: &str| {
                for &owner in owners {
                    for handle in list!(api.hsa_amd_agent_iterate_memory_pools(owner.handle))? {
                        let number = |name| -> Result<u32> { get!(api.hsa_amd_memory_pool_get_info(handle, name)) };
                        if number(api::POOL_SEGMENT)? == api::SEGMENT_GLOBAL
                            && number(api::POOL_FLAGS)? & (flag | api::POOL_KERNARG) == flag
                        {
                            return Ok((owner, Pool::new(handle, machine)?));
                        }
                    }
                }
                Err(DriverError::Unsupported(format!("HSA has no pool of {what} for it")))
            };
            let (_, device) = first(&[gpu], api::POOL_COARSE_GRAINED, "device memory")?;
            let (cpu, host) = first(&cpus, api::POOL_FINE_GRAINED, "host memory")?;
            let (_, arguments) = first(&cpus, api::POOL_KERNARG, "kernel arguments")?;
            let device_bytes = get!(api.hsa_amd_memory_pool_get_info(device.handle, api::POOL_SIZE))?;
            Ok(Self { gpu, cpu, device, device_bytes, host, arguments })
        }
    }

    /// `pool` is one of these.
    pub fn alloc(&self, pool: &Pool, bytes: usize) -> Result<usize> {
        let (api, mut address) = (self.gpu.api(), 0);
        // SAFETY: the handles are the runtime's, and the block is freed only if no one has seen it.
        unsafe {
            match (api.hsa_amd_memory_pool_allocate)(pool.handle, bytes, 0, &mut address) {
                // The second is its answer to more than the pool has in all.
                api::ERROR_OUT_OF_RESOURCES | api::ERROR_INVALID_ALLOCATION => return Err(DriverError::OutOfMemory),
                status => api.check("hsa_amd_memory_pool_allocate", status)?,
            }
            if pool.handle == self.device.handle && pool.users.len() == 1 {
                return Ok(address);
            }
            let (count, users) = (pool.users.len() as u32, pool.users.as_ptr());
            let status = (api.hsa_amd_agents_allow_access)(count, users, std::ptr::null(), address);
            if status != 0 {
                let _ = self.free(address);
            }
            match status {
                api::ERROR_OUT_OF_RESOURCES => Err(DriverError::OutOfMemory),
                _ => api.check("hsa_amd_agents_allow_access", status).map(|()| address),
            }
        }
    }

    /// # Safety
    /// `address` is an allocation, which is not used again.
    pub unsafe fn free(&self, address: usize) -> Result<()> {
        let api = self.gpu.api();
        // SAFETY: the caller's contract.
        unsafe { call!(api.hsa_amd_memory_pool_free(address)) }
    }

    pub fn free_bytes(&self) -> Result<usize> {
        // SAFETY: the attribute has 64 bits.
        unsafe { self.gpu.get(api::AGENT_MEMORY_AVAIL) }
    }
}

impl Pool {
    /// # Safety
    /// `handle` is a pool.
    unsafe fn new(handle: Handle, machine: &Machine) -> Result<Self> {
        let mut users = Vec::new();
        for gpu in &machine.gpus {
            let api = gpu.api();
            // SAFETY: the caller's contract.
            let access: u32 =
                unsafe { get!(api.hsa_amd_agent_memory_pool_get_info(gpu.handle, handle, api::AGENT_POOL_ACCESS)) }?;
            if access != api::ACCESS_NEVER_ALLOWED {
                users.push(gpu.handle);
            }
        }
        Ok(Self { handle, users })
    }
}
