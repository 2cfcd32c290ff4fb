//! The device under test, and how much work it can be given.

use crate::block::{Block, allocate};
use fastrand::Rng;
use ompmem::{Device, MemoryKind};
use std::sync::LazyLock;
use support::ffi::{last_error, omp_target_free};

/// `Err` says why a case cannot run here. A case fails by panicking.
pub type Outcome = Result<(), String>;

/// `OMPMEM_TEST_MAX_BYTES`: no allocation is larger, guards aside.
static CAP: LazyLock<usize> = LazyLock::new(|| {
    let Ok(text) = std::env::var("OMPMEM_TEST_MAX_BYTES") else { return usize::MAX };
    let cap = ompmem::parse_size(&text).unwrap_or_else(|expected| panic!("OMPMEM_TEST_MAX_BYTES: expected {expected}"));
    assert!(cap >= 1024, "OMPMEM_TEST_MAX_BYTES must be at least 1K");
    cap
});

pub fn cap() -> usize {
    *CAP
}

/// A cap below 1 MiB stands for a simulator, on which every call is slow.
pub fn is_slow() -> bool {
    cap() < 1 << 20
}

/// How many of something to try on hardware, or on a simulator.
pub fn effort<T>(usual: T, slow: T) -> T {
    if is_slow() { slow } else { usual }
}

pub fn needs(bytes: usize) -> Outcome {
    if bytes <= cap() { Ok(()) } else { Err(format!("needs {bytes} bytes, more than OMPMEM_TEST_MAX_BYTES")) }
}

pub struct Target {
    pub device: Device,
    pub number: i32,
    /// Where [`Self::block`] allocates.
    pub memory: MemoryKind,
    pub rng: Rng,
}

impl Target {
    pub fn new(device: Device, seed: u64) -> Self {
        Self { device, number: device.number(), memory: MemoryKind::Device, rng: Rng::with_seed(seed) }
    }

    /// Switches to another kind of memory, if the device has it.
    pub fn use_memory(&mut self, memory: MemoryKind) -> Outcome {
        let probe = allocate(self.number, 1, memory);
        if probe.is_null() {
            let (why, plugin) = (last_error(), self.device.info().plugin);
            assert!(matches!(plugin, "opencl" | "level_zero") && !why.contains("failed with"), "{why}");
            return Err(why);
        }
        // SAFETY: it was just allocated.
        unsafe { omp_target_free(probe, self.number) };
        self.memory = memory;
        Ok(())
    }

    #[track_caller]
    pub fn block(&mut self, len: usize) -> Block {
        Block::new(&mut self.rng, self.number, len, self.memory)
    }

    pub fn pageable(&mut self, len: usize) -> Block {
        Block::pageable(&mut self.rng, len)
    }

    pub fn pattern(&mut self, len: usize) -> Vec<u8> {
        crate::block::noise(&mut self.rng, len)
    }

    /// Every other device, of any plugin, and then the host.
    pub fn others(&self) -> Vec<Device> {
        Device::all().into_iter().chain(Device::host()).filter(|&other| other != self.device).collect()
    }
}
