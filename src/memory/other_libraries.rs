//! Gives the caches' memory to other code in the process: the CUDA runtime, HIP, MPI, or the program itself.
//!
//! Without ompmem, a freed block would be theirs to allocate. So `intercept` calls these functions around their calls
//! of the drivers.

use super::{CachingAllocator, gpus, other_processes};
use crate::plugin::hip;

/// Where a call was intercepted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    /// In HSA, which HIP may be calling. So HIP must not be called back.
    BelowHip,
    Top,
}

fn reachable(layer: Layer) -> impl Iterator<Item = &'static CachingAllocator> {
    gpus().filter(move |cache| layer == Layer::Top || cache.device.plugin.info().plugin != hip::BACKEND.name)
}

/// Repeats a `call` that has found no memory: without this process's caches, and then without those of the others.
#[cold]
pub fn retry_with_room(layer: Layer, out_of_memory: u32, call: impl Fn() -> u32) -> u32 {
    let mut status = out_of_memory;
    if gpus().next().is_some() {
        reachable(layer).for_each(|cache| cache.if_usable(CachingAllocator::release_all));
        status = call();
    }
    if status != out_of_memory {
        return status;
    }
    other_processes::ask_for_memory();
    call()
}

/// Before a query of free memory: empties the caches of all processes, so that the answer is the one without ompmem.
pub fn before_query(layer: Layer) {
    reachable(layer).for_each(|cache| cache.if_usable(CachingAllocator::release_all_idle));
    other_processes::ask_for_memory();
}

/// Before `dlopen`: empties the caches, because the new code may allocate before its calls are intercepted.
pub fn before_load() {
    for cache in gpus().filter(|cache| cache.has_idle_blocks()) {
        cache.if_usable(|cache| cache.release_idle(u64::MAX));
    }
}

/// Zeroes a block that other code has got from the driver, if the cache may be why it is not zero.
///
/// # Safety
/// It is device memory that was allocated just now.
pub unsafe fn zero_new_block(address: usize, bytes: usize) {
    let suspects = gpus().filter(|cache| cache.device.is_runtimes_gpu() && cache.may_share_our_page(bytes));
    for cache in suspects.filter(|cache| bytes != 0 && cache.device.plugin.locate(address).is_some()) {
        // SAFETY: the caller's contract, and the block is this device's.
        cache.if_usable(|cache| unsafe { cache.device.zero(std::slice::from_ref(&(address..address + bytes))) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_repeated_though_no_process_has_a_cache_any_more() {
        assert_eq!(retry_with_room(Layer::Top, 2, || 0), 0);
    }
}
