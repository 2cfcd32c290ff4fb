//! The `host` plugin: the host itself, and offload devices whose memory is separate allocations on the host.
//!
//! - There is one such device if no other plugin has found any, or as many as `OMPMEM_HOST_DEVICES` says.
//! - Memory comes from the C heap, so these devices survive `fork`.
//! - Every command is done at once, by the host's processors.
//!
//! It may call `cpu` and the shared files of `plugin`.

use super::{
    ALIGNMENT, Backend, CommandQueue, DeviceInfo, DeviceKind, DeviceTime, Direction, DriverError, Fill, Found, Located,
    MemoryKind, Plugin, Request, Result, RuntimeContext, Transfer, cpu, ladder,
};
use crate::config;
use std::ffi::c_void;
use std::fs::File;
use std::io::Read;
use std::ops::Range;

pub const BACKEND: Backend = Backend { name: "host", discover };

const HUGE_PAGE: usize = 2 << 20;
/// The least for which [`use_huge_pages`] is worth its system call.
pub const HUGE_FROM: usize = 2 * HUGE_PAGE;

/// From this size on, `malloc` may give pages that take no memory until they are written.
const UNTOUCHED_FROM: usize = 128 << 10;

/// Says that every byte of a range in one of this plugin's blocks is about to be written. Huge pages
/// make that several times faster; in a block that is used sparsely they would waste memory.
pub fn use_huge_pages(address: usize, bytes: usize) {
    let (start, end) = (address.next_multiple_of(HUGE_PAGE), (address + bytes) / HUGE_PAGE * HUGE_PAGE);
    // SAFETY: the advice changes no byte.
    unsafe { libc::madvise(start as *mut c_void, end.saturating_sub(start), libc::MADV_HUGEPAGE) };
}

fn discover(request: &Request) -> Result<Found, String> {
    let count = match config::get().host_devices {
        Some(0) => return Err("OMPMEM_HOST_DEVICES is 0".into()),
        Some(count) => count as i32,
        None if request.named || request.found_so_far == 0 => 1,
        None => return Err("not needed beside other devices; set OMPMEM_HOST_DEVICES=N to add some".into()),
    };
    Ok(Found::each(count, |ordinal| Ok(Box::new(Host::offload_device(ordinal as usize)))))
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
        let alignment = if bytes >= HUGE_FROM && !config::get().under_sanitizer { HUGE_PAGE } else { ALIGNMENT };
        let mut block = std::ptr::null_mut();
        // SAFETY: the alignment is a power of two.
        match unsafe { libc::posix_memalign(&mut block, alignment, bytes) } {
            0 => Ok(block as usize),
            _ => Err(DriverError::OutOfMemory),
        }
    }

    unsafe fn data_free(&self, address: usize, _: MemoryKind) -> Result<()> {
        // SAFETY: the block came from `posix_memalign` above.
        unsafe { libc::free(address as *mut c_void) };
        Ok(())
    }

    /// Whole pages go back to the kernel, so that a large block that is used sparsely stays small.
    unsafe fn zero(&self, ranges: &[Range<usize>]) -> Result<()> {
        // SAFETY: the caller's contract. The heap's pages are private and anonymous, so discarded ones read as zero.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let clear = |range: Range<usize>| (range.start as *mut u8).write_bytes(0, range.len());
            for range in ranges {
                let pages = range.start.next_multiple_of(page)..range.end / page * page;
                let discard = || libc::madvise(pages.start as *mut c_void, pages.len(), libc::MADV_DONTNEED) == 0;
                if pages.len() >= UNTOUCHED_FROM && discard() {
                    clear(range.start..pages.start);
                    clear(pages.end..range.end);
                } else {
                    clear(range.clone());
                }
            }
        }
        Ok(())
    }

    /// What Linux could give without swapping. It takes nothing from the heap, which may be full.
    fn free_bytes(&self) -> Result<Option<usize>> {
        let available = || {
            let mut start = [0; 256];
            File::open("/proc/meminfo").and_then(|mut file| file.read_exact(&mut start)).ok()?;
            let (_, rest) = str::from_utf8(&start).ok()?.split_once("MemAvailable:")?;
            rest.split_whitespace().next()?.parse::<usize>().ok()
        };
        Ok(available().map(|kibibytes| kibibytes << 10))
    }

    fn locate(&self, _: usize) -> Option<Located> {
        None
    }

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn CommandQueue) -> Result<()>) -> Result<()> {
        work(&mut Immediate)
    }

    unsafe fn data_fill(&self, fill: &Fill) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { ladder::fill(self, fill) }
    }

    unsafe fn data_copy(&self, transfer: &Transfer, _: bool) -> Result<DeviceTime> {
        // SAFETY: whatever the direction, both sides are host memory.
        unsafe { cpu::copy(transfer.to, transfer.from, transfer.extent) };
        Ok(None)
    }
}

/// For LLVM's host devices, whose driver is the C heap.
impl RuntimeContext for Host {}

/// Does each command as it is given.
struct Immediate;

impl CommandQueue for Immediate {
    unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize, _: Direction) -> Result<()> {
        // SAFETY: both ranges are valid host memory and share no byte.
        unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }
}
