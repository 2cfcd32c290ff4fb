//! The drivers' functions that are wrapped for every caller.

use super::wrappers::{self, Purpose};
use process::Lock;
use process::loader::{self, Library, Redirection};
use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicUsize;

/// How the drivers' files start.
pub const DRIVERS: [&str; 4] = ["libcuda.so", "libnvidia-ml.so", "libhsa-runtime64.so", "libamdhip64.so"];

/// What CUDA adds to a name for a later version, and for a default stream for each thread.
const SUFFIXES: [&str; 5] = ["", "_v2", "_v3", "_v4", "_ptsz"];

/// All take at most [`wrappers::ARGUMENTS`] integers or pointers, and return a status.
#[rustfmt::skip]
const FUNCTIONS: [(Purpose, &[&str]); 10] = [
    (Purpose::AllocatesBlock, &["cuMemAlloc"]),
    // Contexts, code and launches take device memory too.
    (Purpose::Allocates, &[
        "cuMemAllocPitch", "cuMemAllocManaged", "cuMemAllocAsync", "cuMemAllocFromPoolAsync", "cuMemCreate",
        "cuMemAllocHost", "cuMemHostAlloc", "cuArrayCreate", "cuArray3DCreate", "cuMipmappedArrayCreate",
        "cuCtxCreate", "cuDevicePrimaryCtxRetain", "cuCtxSetLimit", "cuStreamCreate", "cuStreamCreateWithPriority",
        "cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary", "cuModuleGetFunction",
        "cuModuleGetGlobal", "cuLibraryLoadData", "cuLibraryLoadFromFile", "cuLibraryGetModule", "cuLibraryGetGlobal",
        "cuKernelGetFunction", "cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel", "cuGraphInstantiate",
        "cuGraphInstantiateWithFlags", "cuGraphInstantiateWithParams", "cuGraphUpload", "cuGraphLaunch",
        "hipMalloc", "hipExtMallocWithFlags", "hipMallocPitch", "hipMemAllocPitch", "hipMallocAsync",
        "hipMallocFromPoolAsync", "hipMallocArray", "hipMemCreate",
    ]),
    (Purpose::AllocatesInHsa, &[
        "hsa_amd_memory_pool_allocate", "hsa_memory_allocate", "hsa_amd_vmem_handle_create", "hsa_queue_create",
    ]),
    (Purpose::CountsMemory, &["cuMemGetInfo", "nvmlDeviceGetMemoryInfo", "hipMemGetInfo"]),
    (Purpose::DescribesHsaAgent, &["hsa_agent_get_info"]),
    (Purpose::Frees, &["cuMemFree", "cuMemFreeAsync", "cuMemFreeHost", "hipFree", "hipFreeAsync", "hipHostFree"]),
    (Purpose::FreesInHsa, &["hsa_amd_memory_pool_free", "hsa_memory_free"]),
    (Purpose::DestroysContext, &["cuCtxDestroy"]),
    (Purpose::ResetsDevice, &["cuDevicePrimaryCtxReset", "hipDeviceReset"]),
    (Purpose::LooksUp, &["cuGetProcAddress"]),
];

/// What the function with this name is wrapped for. It uses no heap, because an allocator may be looking it up.
pub fn purpose(name: &CStr) -> Option<Purpose> {
    let name = name.to_str().ok().filter(|name| ["cu", "hip", "hsa_", "nvml"].iter().any(|it| name.starts_with(it)))?;
    let is_it = |stem: &&str| name.strip_prefix(stem).is_some_and(|suffix| SUFFIXES.contains(&suffix));
    FUNCTIONS.iter().find(|(_, stems)| stems.iter().any(is_it)).map(|&(purpose, _)| purpose)
}

/// What a caller gets for the driver's function `name`, which is at `found`.
pub fn wrapped(name: &CStr, found: usize) -> usize {
    purpose(name).map_or(found, |purpose| wrappers::wrap(found, purpose))
}

/// One function of a driver that is loaded.
struct Import {
    name: CString,
    wrapper: usize,
    original: AtomicUsize,
}

/// The drivers that are loaded. One that another thread is still loading is not usable yet.
pub fn drivers() -> Vec<Library> {
    loader::candidates(|library| DRIVERS.iter().any(|file| library.file_starts_with(file)))
}

/// For the code that is linked with one of the `drivers`.
pub fn redirections(drivers: &[Library]) -> Vec<Redirection> {
    static KNOWN: Lock<Vec<&'static Import>> = Lock::new(Vec::new());
    let stems = FUNCTIONS.iter().flat_map(|(_, stems)| *stems);
    let names =
        stems.flat_map(|stem| SUFFIXES.iter().filter_map(move |suffix| CString::new([*stem, suffix].concat()).ok()));
    for name in names {
        let Some(original) = drivers.iter().find_map(|driver| driver.address(&name)) else { continue };
        let import = Import { wrapper: wrapped(&name, original), original: original.into(), name };
        KNOWN.with(|known| {
            if known.iter().all(|other| other.name != import.name) {
                known.push(Box::leak(Box::new(import)));
            }
        });
    }
    let redirection = |it: &'static Import| Redirection { name: &it.name, hook: it.wrapper, original: &it.original };
    KNOWN.with(|known| known.iter().copied().map(redirection).collect())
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
