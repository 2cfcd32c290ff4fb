//! The drivers' functions that are wrapped for every caller.

use std::ffi::{CStr, CString};

/// How the drivers' files start.
pub const DRIVERS: [&str; 4] = ["libcuda.so", "libnvidia-ml.so", "libhsa-runtime64.so", "libamdhip64.so"];

/// What CUDA adds to a name for a later version, and for a default stream for each thread.
const SUFFIXES: [&str; 5] = ["", "_v2", "_v3", "_v4", "_ptsz"];

/// What a wrapper does around its function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Purpose {
    /// Calls it again with more room, if CUDA or HIP has no memory.
    Allocates,
    AllocatesInHsa,
    /// The same for `cuMemAlloc`, whose block it also zeroes if that may be in a page that the cache has kept.
    AllocatesBlock,
    /// As [`Self::Allocates`] for a launch in CUDA, which it notes unless it is an OpenMP runtime's.
    Launches,
    /// Empties the caches first.
    QueriesFreeMemory,
    /// The same, if the attribute is the free memory.
    DescribesHsaAgent,
    /// Forgets the block, if the first argument is one of ours.
    Frees,
    FreesInHsa,
    DestroysContext,
    ResetsDevice,
    /// Wraps the function that `cuGetProcAddress` gives.
    LooksUp,
    /// Takes the memory out of the checker's guards, because a protected page cannot be pinned.
    PinsHostMemory,
    /// For a runtime's call that may touch a block which is still to be zeroed: zeroes that first.
    UsesMemory,
}

/// All take at most twelve integers or pointers, and return a status.
#[rustfmt::skip]
const FUNCTIONS: [(Purpose, &[&str]); 12] = [
    (Purpose::AllocatesBlock, &["cuMemAlloc"]),
    // Contexts, code and launches take device memory too.
    (Purpose::Allocates, &[
        "cuMemAllocPitch", "cuMemAllocManaged", "cuMemAllocAsync", "cuMemAllocFromPoolAsync", "cuMemCreate",
        "cuMemAllocHost", "cuMemHostAlloc", "cuArrayCreate", "cuArray3DCreate", "cuMipmappedArrayCreate",
        "cuCtxCreate", "cuDevicePrimaryCtxRetain", "cuCtxSetLimit", "cuStreamCreate", "cuStreamCreateWithPriority",
        "cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary", "cuModuleGetFunction",
        "cuModuleGetGlobal", "cuLibraryLoadData", "cuLibraryLoadFromFile", "cuLibraryGetModule", "cuLibraryGetGlobal",
        "cuKernelGetFunction", "cuGraphInstantiate", "cuGraphInstantiateWithFlags", "cuGraphInstantiateWithParams",
        "cuGraphUpload",
        "hipMalloc", "hipExtMallocWithFlags", "hipMallocPitch", "hipMemAllocPitch", "hipMallocAsync",
        "hipMallocFromPoolAsync", "hipMallocArray", "hipMemCreate",
    ]),
    (Purpose::Launches, &["cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel", "cuGraphLaunch"]),
    (Purpose::AllocatesInHsa, &[
        "hsa_amd_memory_pool_allocate", "hsa_memory_allocate", "hsa_amd_vmem_handle_create", "hsa_queue_create",
    ]),
    (Purpose::QueriesFreeMemory, &["cuMemGetInfo", "nvmlDeviceGetMemoryInfo", "hipMemGetInfo"]),
    (Purpose::DescribesHsaAgent, &["hsa_agent_get_info"]),
    (Purpose::Frees, &["cuMemFree", "cuMemFreeAsync", "cuMemFreeHost", "hipFree", "hipFreeAsync", "hipHostFree"]),
    (Purpose::FreesInHsa, &["hsa_amd_memory_pool_free", "hsa_memory_free"]),
    (Purpose::DestroysContext, &["cuCtxDestroy"]),
    (Purpose::ResetsDevice, &["cuDevicePrimaryCtxReset", "hipDeviceReset"]),
    (Purpose::PinsHostMemory, &["cuMemHostRegister", "hipHostRegister"]),
    (Purpose::LooksUp, &["cuGetProcAddress"]),
];

/// What the function with this name is wrapped for. It uses no heap, because an allocator may be looking it up.
pub fn purpose(name: &CStr) -> Option<Purpose> {
    let name = name.to_str().ok().filter(|name| ["cu", "hip", "hsa_", "nvml"].iter().any(|it| name.starts_with(it)))?;
    let is_it = |stem: &&str| name.strip_prefix(stem).is_some_and(|suffix| SUFFIXES.contains(&suffix));
    FUNCTIONS.iter().find(|(_, stems)| stems.iter().any(is_it)).map(|&(purpose, _)| purpose)
}

/// Every name that a wrapped function may have.
pub fn names() -> impl Iterator<Item = CString> {
    let stems = FUNCTIONS.iter().flat_map(|(_, stems)| *stems);
    stems.flat_map(|stem| SUFFIXES.iter().filter_map(move |suffix| CString::new([*stem, suffix].concat()).ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_in_each_version_and_not_as_the_start_of_another() {
        let names = [c"cuMemAlloc", c"cuMemAlloc_v2", c"cuMemAllocAsync_ptsz", c"cuMemFree_v2", c"cuMemAlloc_v", c"cu"];
        let [block, allocates, frees] = [Purpose::AllocatesBlock, Purpose::Allocates, Purpose::Frees].map(Some);
        assert_eq!(names.map(purpose), [block, block, allocates, frees, None, None]);
    }
}
