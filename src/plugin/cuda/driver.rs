//! One CUDA device's commands.

use super::api::{self, Api, Memcpy3d, Side};
use super::zero::Zeroing;
use crate::plugin::dynamic::call;
use crate::plugin::gpu::{Driver, Handle, Location, THREADS};
use crate::plugin::idle::Idle;
use crate::plugin::{Direction, Located, MemoryKind, Result, Transfer, poll};
use crate::shape::region::{Layout, Region};
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

const PTX: &str = concat!(include_str!("../gpu/kernels/kernels.ptx"), "\0");

/// How long a wait polls in a context that sleeps, as libomptarget's does.
const POLL_FOR: Duration = Duration::from_millis(2);

/// How a device reaches the host's memory.
#[derive(Clone, Copy)]
pub struct HostAccess {
    /// Whether kernels reach registered memory at the host's own addresses.
    pub shares_addresses: bool,
    /// Whether it reaches pageable memory through the host's page tables. With HMM it does not.
    pub uses_page_tables: bool,
}

pub struct Cuda {
    api: &'static Api,
    ordinal: i32,
    device: i32,
    host_access: HostAccess,
    /// The primary context, once it has been used, which is never released; or a runtime's own.
    context: AtomicUsize,
    is_runtimes_context: bool,
    /// Whether the context puts a waiting thread to sleep.
    sleeps: AtomicBool,
    /// A byte of device memory that is there to be freed, or 0.
    token: AtomicUsize,
    pub zeroing: Zeroing,
    /// Streams that never wait for the default stream, for work on memory that nothing else is using.
    side_streams: Idle<Handle>,
}

impl Cuda {
    pub fn new(api: &'static Api, ordinal: i32, device: i32, host_access: HostAccess) -> Self {
        Self {
            api,
            ordinal,
            device,
            host_access,
            context: AtomicUsize::new(0),
            is_runtimes_context: false,
            sleeps: AtomicBool::new(false),
            token: AtomicUsize::new(0),
            zeroing: Zeroing::new(api),
            side_streams: Idle::default(),
        }
    }

    /// The same device in a context that a runtime has made.
    pub fn within(self, context: Handle) -> Self {
        Self { context: context.into(), is_runtimes_context: true, ..self }
    }

    /// Reads whether the current context sleeps.
    pub fn note_flags(&self) -> Result<()> {
        // SAFETY: it takes only room for its result.
        let flags: u32 = unsafe { call!(self.api.cuCtxGetFlags(_)) }?;
        self.sleeps.store(flags & api::CTX_SCHED_BLOCKING_SYNC != 0, Ordering::Relaxed);
        Ok(())
    }

    pub fn sleeps(&self) -> bool {
        self.sleeps.load(Ordering::Relaxed)
    }

    /// Whether the stream's work was seen to end within `patience`.
    ///
    /// # Safety
    /// The stream is a live one. If it is the default stream, its context is current.
    pub unsafe fn poll(&self, stream: Handle, patience: Duration) -> Result<bool> {
        // SAFETY: the caller's contract.
        let query = || Some(unsafe { (self.api.cuStreamQuery)(stream) }).filter(|&it| it != api::ERROR_NOT_READY);
        poll::briefly(patience, query)
            .map_or(Ok(false), |status| self.api.check("cuStreamQuery", status).map(|()| true))
    }

    /// The same, if the driver's wait would sleep.
    ///
    /// # Safety
    /// As for [`Self::poll`].
    #[inline]
    pub unsafe fn poll_instead_of_sleeping(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the same contract.
        if self.sleeps() { unsafe { self.poll(stream, POLL_FOR) } } else { Ok(false) }
    }

    /// Whether our streams wait for work that `stream` does not wait for. In a reverse offload, that is a kernel which
    /// in turn waits for the copies on `stream`.
    ///
    /// # Safety
    /// The stream is of the current context.
    pub unsafe fn is_independent_of_ours(&self, stream: Handle) -> Result<bool> {
        let mut flags = 0;
        if self.is_runtimes_context && stream != 0 {
            // SAFETY: the caller's contract.
            unsafe { call!(self.api.cuStreamGetFlags(stream, &mut flags)) }?;
        }
        Ok(flags & api::STREAM_NON_BLOCKING != 0)
    }

    pub fn wait_for_context(&self) -> Result<()> {
        // SAFETY: it takes nothing.
        unsafe { call!(self.api.cuCtxSynchronize()) }
    }

    /// Gives `submit` a side stream, and waits for what it has put there.
    fn on_side_stream<R>(&self, submit: impl FnOnce(Handle) -> Result<R>) -> Result<R> {
        // SAFETY: the stream is of the current context, and the first call takes only room for it.
        unsafe {
            self.side_streams.lend(
                || call!(self.api.cuStreamCreate(_, api::STREAM_NON_BLOCKING)),
                |&mut stream| {
                    let submitted = submit(stream);
                    self.synchronize(stream).and(submitted)
                },
            )
        }
    }

    fn context(&self) -> Result<Handle> {
        let (api, mut context) = (self.api, self.context.load(Ordering::Acquire));
        if context == 0 {
            // SAFETY: the device is the driver's. Racing threads retain the same context.
            context = unsafe { call!(api.cuDevicePrimaryCtxRetain(_, self.device)) }?;
            self.context.store(context, Ordering::Release);
        }
        Ok(context)
    }

    /// Whether the address is anything but pageable memory.
    pub fn knows(&self, address: usize) -> bool {
        self.attributes([api::POINTER_ORIGIN[0]], address) != Some([0])
    }

    /// What the driver knows of an address; zeroes if that is nothing.
    fn attributes<const N: usize>(&self, names: [i32; N], address: usize) -> Option<[usize; N]> {
        let (api, mut values) = (self.api, [0; N]);
        let places = values.each_mut().map(std::ptr::from_mut);
        // SAFETY: the call takes any address and needs no context, and no value is wider than its
        // place. A narrower one fills the low bytes.
        unsafe { call!(api.cuPointerGetAttributes(N as u32, names.as_ptr(), places.as_ptr(), address)) }.ok()?;
        Some(values)
    }
}

// The safety of every call below: its arguments are as `Driver` promises, and `_` is room for a result.
impl Driver for Cuda {
    #[inline]
    fn enter(&self) -> Result<Option<Handle>> {
        let (api, context) = (self.api, self.context()?);
        // SAFETY: see above.
        unsafe {
            let before: Handle = call!(api.cuCtxGetCurrent(_))?;
            if before == context { Ok(None) } else { call!(api.cuCtxPushCurrent_v2(context)).map(|()| Some(before)) }
        }
    }

    fn leave(&self, _: Handle) -> Result<()> {
        // SAFETY: see above.
        unsafe { call!(self.api.cuCtxPopCurrent_v2(_)) }.map(drop)
    }

    #[inline]
    fn swap_capture_mode(&self, mut mode: u32) -> Result<u32> {
        // SAFETY: see above.
        unsafe { call!(self.api.cuThreadExchangeStreamCaptureMode(&mut mode)) }.map(|()| mode)
    }

    fn in_context_of(&self, address: usize) -> Option<Self> {
        let [_, context, _] = self.attributes(api::POINTER_ORIGIN, address)?;
        (context != 0).then(|| Self::new(self.api, self.ordinal, self.device, self.host_access).within(context))
    }

    fn reaches_pageable_memory(&self) -> bool {
        self.host_access.uses_page_tables
    }

    fn make_current(&self) -> Result<()> {
        let (api, context) = (self.api, self.context()?);
        // SAFETY: see above.
        unsafe {
            // libgomp accepts any context of the device.
            let is_good_enough = || self.is_runtimes_context && call!(api.cuCtxGetDevice(_)) == Ok(self.device);
            let current: Handle = call!(api.cuCtxGetCurrent(_))?;
            let can_stay = current == context || (current != 0 && is_good_enough());
            if can_stay { Ok(()) } else { call!(api.cuCtxSetCurrent(context)) }
        }
    }

    fn runtime_context(&self) -> Option<Handle> {
        self.is_runtimes_context.then(|| self.context.load(Ordering::Acquire))
    }

    fn mapping_flags(&self, address: usize) -> Option<u64> {
        let (api, [memory_type, context, pool]) = (self.api, self.attributes(api::POINTER_ORIGIN, address)?);
        // Such a mapping is in no context and no pool. Asking other memory for a handle fails, which takes 1.4 µs.
        if memory_type == 0 || context != 0 || pool != 0 {
            return None;
        }
        // SAFETY: these calls take any address and need no context. Only such a mapping has a handle.
        unsafe {
            let mut handle = 0;
            if (api.cuMemRetainAllocationHandle)(&mut handle, address) != 0 {
                return None;
            }
            (api.cuMemRelease)(handle);
            Some(call!(api.cuMemGetAccess(_, &Location::device(self.ordinal), address)).unwrap_or(0))
        }
    }

    fn address_range(&self, address: usize) -> Result<Range<usize>> {
        let (api, mut size) = (self.api, 0);
        // SAFETY: the call takes any address.
        unsafe { call!(api.cuMemGetAddressRange_v2(_, &mut size, address)) }.map(|base: usize| base..base + size)
    }

    fn free_bytes(&self) -> Result<usize> {
        // SAFETY: it takes only room for its results.
        unsafe { call!(self.api.cuMemGetInfo_v2(_, &mut 0)) }
    }

    fn alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        // SAFETY: see above.
        unsafe {
            match memory {
                MemoryKind::Device => call!(self.api.cuMemAlloc_v2(_, bytes)),
                MemoryKind::Pinned => call!(self.api.cuMemHostAlloc(_, bytes, api::MEMHOSTALLOC_PORTABLE_DEVICEMAP)),
                MemoryKind::Shared => call!(self.api.cuMemAllocManaged(_, bytes, api::MEM_ATTACH_GLOBAL)),
            }
        }
    }

    unsafe fn free(&self, address: usize, memory: MemoryKind) -> Result<()> {
        // SAFETY: see above.
        unsafe {
            match memory {
                MemoryKind::Pinned => call!(self.api.cuMemFreeHost(address)),
                MemoryKind::Device | MemoryKind::Shared => call!(self.api.cuMemFree_v2(address)),
            }
        }
    }

    /// `cuMemFree` waits for every kernel, and holds up the other threads' calls meanwhile. A stream-ordered free takes
    /// a block of `cuMemAlloc` too, and gives it back to the system at the wait for its stream.
    unsafe fn free_idle(&self, address: usize) -> Result<()> {
        let (api, mut is_taken) = (self.api, false);
        let freed = self.on_side_stream(|stream| {
            // SAFETY: see above.
            let status = unsafe { (api.cuMemFreeAsync)(address, stream) };
            is_taken = status != api::ERROR_NOT_SUPPORTED;
            api.check("cuMemFreeAsync", status)?;
            // The memory goes back to the device in this call. A query that finds the stream done does not return it.
            // SAFETY: the stream is of the current context.
            unsafe { call!(api.cuStreamSynchronize(stream)) }
        });
        // SAFETY: see above.
        if is_taken { freed } else { unsafe { self.free(address, MemoryKind::Device) } }
    }

    /// `cuMemFree` waits for the device, so one byte is freed in place of the block.
    /// A wait for the context would ruin another thread's capture.
    fn wait_as_for_free(&self) -> Result<()> {
        // The next one is allocated first, so that the page stays, and this takes 3 µs and not 200.
        let token = || self.alloc(1, MemoryKind::Device);
        let held = self.token.swap(token()?, Ordering::SeqCst);
        let spent = if held == 0 { token()? } else { held };
        // SAFETY: it was allocated above, now or in an earlier call, and no one else has it.
        unsafe { self.free(spent, MemoryKind::Device) }
    }

    fn trim(&self) -> Result<()> {
        match self.token.swap(0, Ordering::SeqCst) {
            0 => Ok(()),
            // SAFETY: no one else has it, and no work has ever used it.
            token => unsafe { self.free_idle(token) },
        }
    }

    unsafe fn zero(&self, ranges: &[Range<usize>]) -> Result<bool> {
        // SAFETY: see above.
        self.on_side_stream(|stream| unsafe { self.zeroing.submit(stream, ranges) }).map(|()| true)
    }

    fn locate(&self, address: usize) -> Option<Located> {
        let [memory_type, managed, ordinal, start, size] = self.attributes(api::POINTER_ATTRIBUTES, address)?;
        let memory = match memory_type as u32 {
            _ if managed != 0 => MemoryKind::Shared,
            api::MEMORYTYPE_HOST if self.host_access.shares_addresses => MemoryKind::Pinned,
            api::MEMORYTYPE_DEVICE if ordinal as i32 == self.ordinal => MemoryKind::Device,
            _ => return None,
        };
        let bounds = Some(start..start.saturating_add(size)).filter(|bounds| bounds.contains(&address));
        Some(Located { memory, bounds })
    }

    fn enable_peer(&self, ordinal: usize) -> Result<bool> {
        // The peer's memory is then in a context that we do not know, and its default stream may be at work.
        if self.is_runtimes_context {
            return Ok(false);
        }
        let api = self.api;
        // SAFETY: see above.
        unsafe {
            let peer = call!(api.cuDeviceGet(_, ordinal as i32))?;
            if call!(api.cuDeviceCanAccessPeer(_, self.device, peer)).map(|can: i32| can == 0)? {
                return Ok(false);
            }
            match (api.cuCtxEnablePeerAccess)(call!(api.cuDevicePrimaryCtxRetain(_, peer))?, 0) {
                api::ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(true),
                status => api.check("cuCtxEnablePeerAccess", status).map(|()| true),
            }
        }
    }

    fn new_stream(&self) -> Result<Handle> {
        self.note_flags()?;
        let flags = if self.is_runtimes_context { api::STREAM_DEFAULT } else { api::STREAM_NON_BLOCKING };
        // SAFETY: see above.
        unsafe { call!(self.api.cuStreamCreate(_, flags)) }
    }

    unsafe fn synchronize(&self, stream: Handle) -> Result<()> {
        // SAFETY: see above.
        unsafe {
            if self.poll_instead_of_sleeping(stream)? { Ok(()) } else { call!(self.api.cuStreamSynchronize(stream)) }
        }
    }

    unsafe fn copy(&self, stream: Handle, to: usize, from: usize, bytes: usize, direction: Direction) -> Result<()> {
        // SAFETY: see above.
        unsafe {
            match direction {
                Direction::Upload => call!(self.api.cuMemcpyHtoDAsync_v2(to, from, bytes, stream)),
                Direction::Download => call!(self.api.cuMemcpyDtoHAsync_v2(to, from, bytes, stream)),
                Direction::OnDevice => call!(self.api.cuMemcpyAsync(to, from, bytes, stream)),
            }
        }
    }

    unsafe fn copy_box(&self, stream: Handle, transfer: &Transfer) -> Result<bool> {
        let (api, Transfer { to, from, extent, direction }) = (self.api, *transfer);
        let side = |at: Layout, on_host: bool| {
            let side = Side { pitch: at.row_pitch, height: at.slice_pitch / at.row_pitch, ..Side::default() };
            if on_host {
                Side { memory_type: api::MEMORYTYPE_HOST, host: at.address, ..side }
            } else {
                Side { memory_type: api::MEMORYTYPE_DEVICE, device: at.address, ..side }
            }
        };
        let copy = Memcpy3d {
            from: side(from, direction == Direction::Upload),
            to: side(to, direction == Direction::Download),
            width_height_depth: [extent.width, extent.rows, extent.slices],
        };
        // SAFETY: see above.
        unsafe { call!(api.cuMemcpy3DAsync_v2(&copy, stream)) }.map(|()| true)
    }

    #[inline]
    unsafe fn fill(&self, stream: Handle, region: &Region, value: u32, size: usize) -> Result<bool> {
        let (api, Region { at: Layout { address, row_pitch, .. }, extent }) = (self.api, *region);
        let (count, rows) = (extent.width >> size.ilog2(), extent.rows);
        // SAFETY: see above.
        let submitted = unsafe {
            match (size, rows) {
                (1, 1) => call!(api.cuMemsetD8Async(address, value as u8, count, stream)),
                (2, 1) => call!(api.cuMemsetD16Async(address, value as u16, count, stream)),
                (_, 1) => call!(api.cuMemsetD32Async(address, value, count, stream)),
                (1, _) => call!(api.cuMemsetD2D8Async(address, row_pitch, value as u8, count, rows, stream)),
                (2, _) => call!(api.cuMemsetD2D16Async(address, row_pitch, value as u16, count, rows, stream)),
                (_, _) => call!(api.cuMemsetD2D32Async(address, row_pitch, value, count, rows, stream)),
            }
        };
        submitted.map(|()| true)
    }

    fn load_kernels(&self, names: [&CStr; 4]) -> Result<[Handle; 4]> {
        // SAFETY: see above; the PTX ends with a zero.
        unsafe {
            let module = call!(self.api.cuModuleLoadData(_, PTX.as_ptr()))?;
            let [a, b, c, d] = names.map(|name| call!(self.api.cuModuleGetFunction(_, module, name.as_ptr())));
            Ok([a?, b?, c?, d?])
        }
    }

    unsafe fn launch<A>(&self, stream: Handle, kernel: Handle, blocks: u32, argument: &A) -> Result<()> {
        let (api, argument) = (self.api, std::ptr::from_ref(argument).cast::<c_void>());
        // SAFETY: see above.
        unsafe {
            call!(api.cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, &argument, std::ptr::null_mut()))
        }
    }

    fn new_event(&self) -> Result<Handle> {
        // SAFETY: see above.
        unsafe { call!(self.api.cuEventCreate(_, 0)) }
    }

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: see above.
        unsafe { call!(self.api.cuEventRecord(event, stream)) }
    }

    unsafe fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32> {
        // SAFETY: see above.
        unsafe { call!(self.api.cuEventElapsedTime(_, start, end)) }
    }
}
