//! The host itself, and offload devices whose memory is separate allocations on the host.

use super::{
    ALIGNMENT, Backend, DeviceInfo, DeviceKind, DeviceTime, Direction, DriverError, Found, Located, MemoryKind, Plugin,
    Queue, Request, Result, Transfer, cpu,
};
use crate::config;
use std::ffi::c_void;

pub const BACKEND: Backend = Backend { name: "host", discover };

const HUGE_PAGE: usize = 2 << 20;

fn discover(request: &Request) -> Found {
    let by_default = usize::from(request.named || request.found_so_far == 0);
    match config::get().host_devices {
        Some(0) => Found::nothing("OMPMEM_HOST_DEVICES is 0"),
        None if by_default == 0 => {
            Found::nothing("not needed beside other devices; set OMPMEM_HOST_DEVICES=N to add some")
        }
        count => Found {
            devices: (0..count.unwrap_or(by_default))
                .map(|ordinal| Box::new(Host::offload_device(ordinal)) as _)
                .collect(),
            notes: Vec::new(),
        },
    }
}

pub struct Host {
    info: DeviceInfo,
}

impl Host {
    /// The host as OpenMP's initial device.
    pub fn initial_device() -> Self {
        Self::new("Host", "HOST".into(), 0)
    }

    pub fn offload_device(ordinal: usize) -> Self {
        Self::new("Host-backed device", format!("HOST-{ordinal}"), ordinal)
    }

    fn new(name: &str, uid: String, ordinal: usize) -> Self {
        // SAFETY: sysconf takes any name.
        let (pages, page_size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
        let info = DeviceInfo {
            plugin: BACKEND.name,
            ordinal,
            name: name.into(),
            uid,
            kind: DeviceKind::Cpu,
            vendor: "unknown".into(),
            arch: std::env::consts::ARCH.into(),
            memory: u64::try_from(pages * page_size).unwrap_or(0),
            host_backed: true,
            ..DeviceInfo::default()
        };
        Self { info }
    }
}

impl Plugin for Host {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn data_alloc(&self, bytes: usize, _: MemoryKind) -> Result<usize> {
        // Huge pages make the first fill several times faster, and strided copies miss the TLB less.
        let huge = bytes >= 2 * HUGE_PAGE;
        let mut block = std::ptr::null_mut();
        // SAFETY: the alignment is a power of two, and the advice is for the new block alone.
        unsafe {
            if libc::posix_memalign(&mut block, if huge { HUGE_PAGE } else { ALIGNMENT }, bytes) != 0 {
                return Err(DriverError::OutOfMemory);
            }
            if huge {
                libc::madvise(block, bytes - bytes % HUGE_PAGE, libc::MADV_HUGEPAGE);
            }
        }
        Ok(block as usize)
    }

    unsafe fn data_free(&self, address: usize, _: MemoryKind) -> Result<()> {
        // SAFETY: the block came from `posix_memalign` above.
        unsafe { libc::free(address as *mut c_void) };
        Ok(())
    }

    fn locate(&self, _: usize) -> Option<Located> {
        None
    }

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn Queue) -> Result<()>) -> Result<()> {
        work(&mut Immediate)
    }

    unsafe fn data_copy(&self, transfer: &Transfer, _: bool) -> Result<DeviceTime> {
        // SAFETY: whatever the direction, both sides are host memory.
        unsafe { cpu::copy(transfer.to, transfer.from, transfer.extent) };
        Ok(None)
    }
}

/// Does each command as it is given.
struct Immediate;

impl Queue for Immediate {
    unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize, _: Direction) -> Result<()> {
        // SAFETY: both ranges are valid host memory and share no byte.
        unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }
}
