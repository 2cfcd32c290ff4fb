//! The device routines of the runtime that runs the program's target regions.

use super::functions::functions;
use super::role::OfLibrary;
use super::uids::Uids;
use super::{Description, libomptarget, tool};
use crate::error::DriverError;
use crate::plugin::{DeviceInfo, Result, Transfer};
use crate::shape::region::Layout;
use process::loader::Library;
use process::thread::uncancelled;
use std::ffi::{CStr, c_int};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

type Sizes = *const usize;

// OpenMP and libgomp's ABI fix the types. An address is passed as a pointer is, and the functions that are declared safe
// use theirs only as keys.
functions! {
    struct Routines {
        count = c"omp_get_num_devices": extern "C" fn() -> c_int,
        alloc = c"omp_target_alloc": extern "C" fn(usize, c_int) -> usize,
        free = c"omp_target_free": unsafe extern "C" fn(usize, c_int),
        memcpy = c"omp_target_memcpy": unsafe extern "C" fn(usize, usize, usize, usize, usize, c_int, c_int) -> c_int,
        rect = c"omp_target_memcpy_rect":
            unsafe extern "C" fn(usize, usize, usize, c_int, Sizes, Sizes, Sizes, Sizes, Sizes, c_int, c_int) -> c_int,
        associate = c"omp_target_associate_ptr": extern "C" fn(usize, usize, usize, usize, c_int) -> c_int,
        disassociate = c"omp_target_disassociate_ptr": extern "C" fn(usize, c_int) -> c_int,
        is_present = c"omp_target_is_present": extern "C" fn(usize, c_int) -> c_int,
    } optional {
        memset = c"omp_target_memset": unsafe extern "C" fn(usize, c_int, usize, c_int) -> usize,
        mapped_ptr = c"omp_get_mapped_ptr": extern "C" fn(usize, c_int) -> usize,
        is_accessible = c"omp_target_is_accessible": extern "C" fn(usize, usize, c_int) -> c_int,
        // What GCC compiles a `target data` region to.
        begin_data = c"GOMP_target_data_ext": extern "C" fn(c_int, usize, &mut usize, &usize, &u16),
        end_data = c"GOMP_target_end_data": extern "C" fn(),
    }
}

/// Its functions may abort for a bad device number, so every method takes one that its [`Description`] allows.
pub struct OffloadRuntime {
    pub library: Arc<Library>,
    pub description: Description,
    is_cache_off: AtomicBool,
    routines: Routines,
    uids: Option<Uids>,
}

impl OfLibrary for OffloadRuntime {
    fn library(&self) -> &Library {
        &self.library
    }
}

const GOMP_MAP_USE_DEVICE_PTR: u16 = 14;

impl OffloadRuntime {
    pub(super) fn load(library: &Arc<Library>, description: Description) -> Option<Self> {
        let (routines, uids) = (Routines::load(library)?, Uids::load(library));
        Some(Self { library: library.clone(), description, is_cache_off: AtomicBool::new(false), routines, uids })
    }

    /// `None` if the runtime has not started, has shut down or has been unloaded.
    fn call<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        if !self.library.is_usable() {
            return None;
        }
        uncancelled(|| if self.description.is_libomptarget { libomptarget::while_alive(call) } else { Some(call()) })
    }

    fn status(&self, routine: &'static str, call: impl FnOnce() -> c_int) -> Result<()> {
        match self.call(call).ok_or_else(shut_down)? {
            0 => Ok(()),
            code => Err(DriverError::Call { call: routine, code: code.into(), name: "an error".into() }),
        }
    }

    /// Whether, without ompmem, it would keep a freed block of `bytes` in its own cache. That free waits for no kernel.
    /// On a large AMD GPU it keeps more, but there no free waits.
    pub fn would_cache(&self, bytes: usize) -> bool {
        self.description.caches_up_to.is_some_and(|up_to| bytes <= libomptarget::given_cache_limit().unwrap_or(up_to))
    }

    /// Whether its own cache may hold a block of `bytes` on this device, beyond the small ones that it keeps on all.
    pub fn may_have_large_block(&self, device: &DeviceInfo, bytes: usize) -> bool {
        let is_on = !self.is_cache_off.load(Relaxed);
        let is_large = self.description.caches_up_to.is_some_and(|small| bytes > small);
        is_on && is_large && libomptarget::raised_cache_limit(device).is_some_and(|limit| bytes <= limit)
    }

    /// Notes that its own cache has been turned off, so that every free reaches the driver.
    pub fn note_cache_is_off(&self) {
        self.is_cache_off.store(true, Relaxed);
    }

    /// Whether a free of `bytes` that it asks of the driver would wait for the device in the program alone.
    pub fn driver_free_would_wait(&self, bytes: usize) -> bool {
        !(self.is_cache_off.load(Relaxed) && self.would_cache(bytes))
    }

    pub fn is_alive(&self) -> bool {
        self.call(|| ()).is_some()
    }

    pub fn device_count(&self) -> Option<i32> {
        self.call(|| (self.routines.count)().max(0))
    }

    /// Makes it open a device that it would otherwise open at its first use.
    pub fn open_device(&self, device: i32) {
        if self.description.has_own_context {
            self.is_present(device, 1);
        }
    }

    /// Whether it reports its own operations to the OMPT tool.
    pub fn reports_to_tool(&self) -> bool {
        self.description.is_libomptarget && tool::is_reached_by_libomptarget()
    }

    /// Its `omp_get_uid_from_device`, if it has one.
    pub fn uid(&self, device: i32) -> Option<Option<&'static CStr>> {
        self.call(|| self.uids?.uid(device))?
    }

    /// Its `omp_get_device_from_uid`, if it has one.
    pub fn device_from_uid(&self, uid: Option<&CStr>) -> Option<i32> {
        self.call(|| self.uids?.device(uid))?
    }

    /// Whether the device with this UID is one of LLVM's host devices, whose memory is the C heap's.
    pub fn is_host_device(&self, uid: Option<&CStr>) -> bool {
        let is_named_so = |uid: &CStr| uid.to_bytes().starts_with(std::env::consts::ARCH.as_bytes());
        self.description.is_libomptarget && uid.map_or_else(libomptarget::has_only_host_devices, is_named_so)
    }

    pub fn alloc(&self, device: i32, bytes: usize) -> Result<usize> {
        let address = self.call(|| (self.routines.alloc)(bytes, device)).ok_or_else(shut_down)?;
        if address == 0 { Err(DriverError::OutOfMemory) } else { Ok(address) }
    }

    /// After the runtime has shut down there is nothing left to free.
    ///
    /// # Safety
    /// The runtime allocated `address` on `device`, and it is not used again.
    pub unsafe fn free(&self, device: i32, address: usize) {
        // SAFETY: the caller's contract.
        self.call(|| unsafe { (self.routines.free)(address, device) });
    }

    pub fn has_memset(&self) -> bool {
        self.routines.memset.is_some()
    }

    /// Returns false if the runtime has no memset.
    ///
    /// # Safety
    /// The range is writable memory of `device`.
    pub unsafe fn memset(&self, device: i32, address: usize, value: u8, bytes: usize) -> Result<bool> {
        let Some(memset) = self.routines.memset else { return Ok(false) };
        // SAFETY: the caller's contract.
        let call = || -c_int::from(unsafe { memset(address, value.into(), bytes, device) } == 0);
        self.status("the OpenMP runtime's omp_target_memset", call).map(|()| true)
    }

    /// # Safety
    /// The source is readable on device `from`, and the destination writable on device `to`.
    pub unsafe fn copy(&self, transfer: &Transfer, to: i32, from: i32) -> Result<()> {
        let Transfer { to: written, from: read, extent, .. } = transfer;
        if !transfer.is_packed() {
            // SAFETY: the same contract.
            return unsafe { self.copy_box(transfer, to, from) };
        }
        // SAFETY: the caller's contract.
        let call = || unsafe { (self.routines.memcpy)(written.address, read.address, extent.bytes(), 0, 0, to, from) };
        self.status("the OpenMP runtime's omp_target_memcpy", call)
    }

    /// Not inlined, because a fill comes here deep in a stack that may be small.
    ///
    /// # Safety
    /// As for [`Self::copy`].
    #[inline(never)]
    unsafe fn copy_box(&self, transfer: &Transfer, to: i32, from: i32) -> Result<()> {
        let Transfer { to: written, from: read, extent, .. } = *transfer;
        // The dimensions of an array of bytes in which the box lies, if there is one.
        let array = |Layout { row_pitch, slice_pitch, .. }| match (extent.rows, extent.slices) {
            (1, slices) => Some([slices, 1, slice_pitch]),
            (rows, 1) => Some([1, rows, row_pitch]),
            (_, slices) => (slice_pitch % row_pitch == 0).then_some([slices, slice_pitch / row_pitch, row_pitch]),
        };
        let (Some(outer), Some(inner)) = (array(written), array(read)) else {
            // SAFETY: a slice is part of the box.
            return extent.each_slice().try_for_each(|slice| unsafe { self.copy(&transfer.part(slice), to, from) });
        };
        let (volume, origin) = ([extent.slices, extent.rows, extent.width], [0; 3]);
        let lists: [&[usize]; 5] = [&volume, &origin, &origin, &outer, &inner];
        // SAFETY: the caller's contract, and each list has three entries.
        unsafe { self.copy_rect([written.address, read.address], 1, lists, [to, from]) }
    }

    /// Its `omp_target_memcpy_rect`, with the arguments in that routine's order.
    ///
    /// # Safety
    /// The lists have one length, which is an `int`, and the caller may touch the bytes that they lead to.
    pub unsafe fn copy_rect(
        &self,
        [dst, src]: [usize; 2],
        element_size: usize,
        lists: [&[usize]; 5],
        [to, from]: [i32; 2],
    ) -> Result<()> {
        let (rect, rank) = (self.routines.rect, lists[0].len() as c_int);
        let [volume, dst_offsets, src_offsets, dst_shape, src_shape] = lists.map(<[usize]>::as_ptr);
        // SAFETY: the caller's contract.
        self.status("the OpenMP runtime's omp_target_memcpy_rect", || unsafe {
            rect(dst, src, element_size, rank, volume, dst_offsets, src_offsets, dst_shape, src_shape, to, from)
        })
    }

    /// The most dimensions that its rectangular copy takes.
    pub fn max_dimensions(&self) -> Option<i32> {
        let (none, host) = (std::ptr::null(), self.device_count()?);
        // SAFETY: with two NULL pointers the routine only answers this question.
        self.call(|| unsafe { (self.routines.rect)(0, 0, 0, 0, none, none, none, none, none, host, host) })
    }

    pub fn associate(&self, device: i32, host: usize, target: usize, offset: usize, bytes: usize) -> Result<()> {
        self.status("the OpenMP runtime's omp_target_associate_ptr", || {
            (self.routines.associate)(host, target, bytes, offset, device)
        })
    }

    pub fn disassociate(&self, device: i32, host: usize) -> Result<()> {
        self.status("the OpenMP runtime's omp_target_disassociate_ptr", || (self.routines.disassociate)(host, device))
    }

    /// The addresses of its routines that associate and disassociate.
    pub fn association_routines(&self) -> [usize; 2] {
        [self.routines.associate as usize, self.routines.disassociate as usize]
    }

    pub fn is_present(&self, device: i32, host: usize) -> bool {
        self.call(|| (self.routines.is_present)(host, device) != 0).unwrap_or(false)
    }

    /// Where `host` is mapped on the device, or 0.
    pub fn mapped_address(&self, device: i32, host: usize) -> usize {
        match (self.routines.mapped_ptr, self.routines.begin_data.zip(self.routines.end_data)) {
            (Some(mapped_ptr), _) => self.call(|| mapped_ptr(host, device)).unwrap_or(0),
            _ if self.device_count() == Some(device) => host,
            _ if host == 0 || !self.is_present(device, host) => 0,
            // GCC 12 lacks the routine, but has `use_device_ptr`.
            (None, Some((begin, end))) => uncancelled(|| {
                let mut address = host;
                begin(device, 1, &mut address, &0, &GOMP_MAP_USE_DEVICE_PTR);
                end();
                address
            }),
            (None, None) => 0,
        }
    }

    /// The runtime's `omp_target_is_accessible`, if it has one.
    pub fn is_accessible(&self, device: i32, address: usize, bytes: usize) -> Option<bool> {
        let is_accessible = self.routines.is_accessible?;
        self.call(|| is_accessible(address, bytes, device) != 0)
    }

    /// Whether this host memory counts as the device's too, as under `requires unified_shared_memory`.
    pub fn shares(&self, device: i32, address: usize, bytes: usize) -> bool {
        libomptarget::requires_shared_memory() || self.is_accessible(device, address, bytes) == Some(true)
    }

    /// Whether the device and the host have one address space, so that a pointer is valid whichever it is said to be on.
    pub fn is_unified(&self, device: i32) -> bool {
        let on_the_stack = 0u8;
        self.shares(device, &raw const on_the_stack as usize, 1)
    }
}

pub(super) fn shut_down() -> DriverError {
    DriverError::Unsupported("the OpenMP runtime that owns it has shut down".into())
}
