//! The parts of the GPU test drivers that the Level Zero one lacks.

use std::sync::atomic::AtomicI64;
use support::counts::symbol;

/// `GpuCounts` of tests/drivers/gpu_state.h.
#[repr(C)]
pub struct Gpu {
    pub launches: AtomicI64,
    pub streams: AtomicI64,
    pub modules: AtomicI64,
    pub pinned_bytes: AtomicI64,
    pub downloaded_bytes: AtomicI64,
    pub fail_status: AtomicI64,
    pub absent_threads: AtomicI64,
    pub capturing: AtomicI64,
    pub copies_to_failure: AtomicI64,
    pub kernels_to_failure: AtomicI64,
    pub device_allocations: AtomicI64,
    pub pageable_bytes: AtomicI64,
}

/// `Kind` of the same file.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Device,
    Pinned,
    Managed,
    Registered,
    Pool,
    Reserved,
    HostPool,
    Alias,
}

pub fn gpu() -> &'static Gpu {
    // SAFETY: the symbol has this layout.
    unsafe { symbol("test_gpu_counts") }
}

/// The first of those under test.
pub fn plugin() -> String {
    std::env::var("OMPMEM_PLUGINS").unwrap().split(',').next().unwrap().into()
}

/// The value for the driver under test.
pub fn by_vendor<T>(nvidia: T, amd: T) -> T {
    if plugin() == "cuda" { nvidia } else { amd }
}

/// Memory that the library did not allocate.
pub fn foreign(size: usize, kind: Kind, device: i32) -> *mut u8 {
    // SAFETY: the symbol has this type.
    unsafe { symbol::<extern "C" fn(usize, Kind, i32) -> *mut u8>("test_gpu_allocate")(size, kind, device) }
}

/// Where this thread's current device is kept: on CUDA the top of its stack, and -1 for no context.
pub fn current_device() -> &'static std::cell::Cell<i32> {
    // SAFETY: the symbol has this type, and the reference cannot leave the thread that owns the value.
    unsafe { symbol::<extern "C" fn() -> &'static std::cell::Cell<i32>>("test_gpu_current_device")() }
}

/// Enables a device's access to the other, as the program may have.
pub fn enable_peer(device: i32) {
    // SAFETY: the symbol has this type.
    unsafe { symbol::<extern "C" fn(i32)>("test_gpu_enable_peer")(device) }
}

/// This thread's mode of stream capture; 0 at first.
pub fn capture_mode() -> i32 {
    // SAFETY: the symbol has this type.
    unsafe { symbol::<extern "C" fn() -> i32>("test_gpu_capture_mode")() }
}
