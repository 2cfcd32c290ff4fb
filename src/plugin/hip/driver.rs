//! One HIP device's commands.

use super::api::{self, API};
use crate::plugin::gpu::{Driver, Handle, Location, THREADS, call, slices};
use crate::plugin::{Direction, DriverError, Located, MemoryKind, Result, Transfer};
use crate::region::Region;
use hip_runtime_sys as sys;
use std::ffi::{CStr, c_void};
use std::ops::Range;

/// HIP reads a bundle's header in place.
#[repr(align(64))]
struct Aligned<T: ?Sized>(T);

static CONCRETE: &Aligned<[u8]> = &Aligned(*include_bytes!("../gpu/kernels/concrete.hipfb"));
static GENERIC: &Aligned<[u8]> = &Aligned(*include_bytes!("../gpu/kernels/generic.hipfb"));
/// HIP 6.4, the first to load code for generic targets.
const GENERIC_FROM: i32 = 60_400_000;
/// The part of a bundle that names its targets.
const BUNDLE_HEADER: usize = 4096;

pub struct Hip {
    ordinal: i32,
    bundle: Option<&'static [u8]>,
}

impl Hip {
    pub fn new(ordinal: i32, isa: &str, version: i32) -> Self {
        // ROCm 5 aborts on a bundle that has nothing for the device, so it is never shown one.
        let listed = isa.len() >= "gfx900".len()
            && CONCRETE.0[..BUNDLE_HEADER].windows(isa.len()).any(|name| name == isa.as_bytes());
        Self {
            ordinal,
            bundle: if listed { Some(&CONCRETE.0) } else { (version >= GENERIC_FROM).then_some(&GENERIC.0) },
        }
    }
}

// The safety of every call below: its arguments are as `Driver` promises, and `_` is room for a result.
impl Driver for Hip {
    fn enter(&self) -> Result<Option<Handle>> {
        // SAFETY: see above.
        unsafe {
            let before: i32 = call!(API.hipGetDevice(_))?;
            if before == self.ordinal {
                Ok(None)
            } else {
                call!(API.hipSetDevice(self.ordinal)).map(|()| Some(before as Handle))
            }
        }
    }

    fn leave(&self, before: Handle) -> Result<()> {
        // SAFETY: see above.
        unsafe { call!(API.hipSetDevice(before as i32)) }
    }

    fn swap_capture_mode(&self, mut mode: u32) -> Result<u32> {
        // SAFETY: see above.
        unsafe { call!(API.hipThreadExchangeStreamCaptureMode(&mut mode)) }.map(|()| mode)
    }

    /// `hipMemRetainAllocationHandle` would crash HIP 6 on any other memory.
    fn mapping_flags(&self, address: usize) -> Option<u64> {
        // A HIP that has no such mappings may succeed and write nothing.
        let mut flags = u64::MAX;
        // SAFETY: the call takes any address.
        let status =
            API.quietly(|| unsafe { (API.hipMemGetAccess)(&mut flags, &Location::device(self.ordinal), address) });
        (status == 0 && flags != u64::MAX).then_some(flags)
    }

    fn address_range(&self, address: usize) -> Result<Range<usize>> {
        let mut size = 0;
        // SAFETY: the call takes any address.
        let base = API.quietly(|| unsafe { call!(API.hipMemGetAddressRange(_, &mut size, address)) });
        base.map(|base: usize| base..base.saturating_add(size))
    }

    fn alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        // SAFETY: see above.
        API.quietly(|| unsafe {
            match memory {
                MemoryKind::Device => call!(API.hipMalloc(_, bytes)),
                MemoryKind::Pinned => call!(API.hipHostMalloc(_, bytes, sys::hipHostMallocDefault)),
                MemoryKind::Shared => call!(API.hipMallocManaged(_, bytes, sys::hipMemAttachGlobal)),
            }
        })
    }

    unsafe fn free(&self, address: usize, memory: MemoryKind) -> Result<()> {
        // SAFETY: see above.
        unsafe {
            if memory == MemoryKind::Pinned { call!(API.hipHostFree(address)) } else { call!(API.hipFree(address)) }
        }
    }

    /// It never asks for the memory type, whose values changed in ROCm 6.
    fn locate(&self, address: usize) -> Option<Located> {
        // SAFETY: these calls take any address, and no attribute is wider than its zeroed place.
        API.quietly(|| unsafe {
            let (mut base, mut size, mut flags) = (0, 0, 0);
            if (API.hipMemGetAddressRange)(&mut base, &mut size, address) != 0 {
                return None;
            }
            let attribute =
                |name| call!(API.hipPointerGetAttribute(_, name, address)).ok().map(|value: u64| value as i32);
            // The base is 0 for registered host memory, and for memory from an HSA pool, such as
            // libomptarget's, whose size is then SIZE_MAX.
            let registered = base == 0 && size != usize::MAX;
            let memory = if attribute(api::ATTRIBUTE_IS_MANAGED).is_some_and(|managed| managed != 0) {
                MemoryKind::Shared
            } else if registered || (base != 0 && (API.hipHostGetFlags)(&mut flags, address) == 0) {
                MemoryKind::Pinned
            } else if base == 0 || attribute(api::ATTRIBUTE_DEVICE_ORDINAL)? == self.ordinal {
                MemoryKind::Device
            } else {
                return None;
            };
            Some(Located { memory, bounds: (base != 0).then_some(base..base.saturating_add(size)) })
        })
    }

    fn enable_peer(&self, ordinal: usize) -> Result<bool> {
        // SAFETY: see above.
        API.quietly(|| unsafe {
            if call!(API.hipDeviceCanAccessPeer(_, self.ordinal, ordinal as i32)).map(|can: i32| can == 0)? {
                return Ok(false);
            }
            match (API.hipDeviceEnablePeerAccess)(ordinal as i32, 0) {
                api::ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(true),
                status => API.check("hipDeviceEnablePeerAccess", status).map(|()| true),
            }
        })
    }

    fn new_stream(&self) -> Result<Handle> {
        // SAFETY: see above.
        unsafe { call!(API.hipStreamCreateWithFlags(_, sys::hipStreamNonBlocking)) }
    }

    unsafe fn synchronize(&self, stream: Handle) -> Result<()> {
        // SAFETY: see above.
        unsafe { call!(API.hipStreamSynchronize(stream)) }
    }

    unsafe fn copy(&self, stream: Handle, to: usize, from: usize, bytes: usize, _: Direction) -> Result<()> {
        // SAFETY: see above.
        unsafe { call!(API.hipMemcpyAsync(to, from, bytes, api::MEMCPY_DEFAULT, stream)) }
    }

    unsafe fn copy_box(&self, stream: Handle, transfer: &Transfer) -> Result<()> {
        slices(transfer.extent).try_for_each(|slice| {
            let Transfer { to, from, extent, .. } = transfer.part(slice);
            let (width, rows, kind) = (extent.width, extent.rows, api::MEMCPY_DEFAULT);
            // SAFETY: see above.
            unsafe {
                call!(API.hipMemcpy2DAsync(
                    to.address,
                    to.row_pitch,
                    from.address,
                    from.row_pitch,
                    width,
                    rows,
                    kind,
                    stream
                ))
            }
        })
    }

    /// It declines rectangles, which HIP fills row by row.
    unsafe fn fill(&self, stream: Handle, region: &Region, value: u32, size: usize) -> Result<bool> {
        let (address, count) = (region.at.address, region.extent.width / size);
        // SAFETY: see above.
        let submitted = unsafe {
            match size {
                _ if region.extent.rows > 1 => return Ok(false),
                1 => call!(API.hipMemsetD8Async(address, value as u8, count, stream)),
                2 => call!(API.hipMemsetD16Async(address, value as u16, count, stream)),
                _ => call!(API.hipMemsetD32Async(address, value, count, stream)),
            }
        };
        submitted.map(|()| true)
    }

    fn load_kernels(&self, names: [&CStr; 3]) -> Result<[Handle; 3]> {
        let bundle =
            self.bundle.ok_or(DriverError::Unsupported("our kernels need HIP 6.4 or later on this GPU".into()))?;
        // SAFETY: see above; a bundle states its own size.
        API.quietly(|| unsafe {
            let module = call!(API.hipModuleLoadData(_, bundle.as_ptr()))?;
            let [a, b, c] = names.map(|name| call!(API.hipModuleGetFunction(_, module, name.as_ptr())));
            Ok([a?, b?, c?])
        })
    }

    unsafe fn launch(&self, stream: Handle, kernel: Handle, blocks: u32, argument: *const c_void) -> Result<()> {
        // SAFETY: see above.
        unsafe {
            call!(API.hipModuleLaunchKernel(
                kernel,
                blocks,
                1,
                1,
                THREADS,
                1,
                1,
                0,
                stream,
                &argument,
                std::ptr::null_mut()
            ))
        }
    }

    fn new_event(&self) -> Result<Handle> {
        // SAFETY: see above.
        unsafe { call!(API.hipEventCreate(_)) }
    }

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: see above.
        unsafe { call!(API.hipEventRecord(event, stream)) }
    }

    unsafe fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32> {
        // SAFETY: see above.
        unsafe { call!(API.hipEventElapsedTime(_, start, end)) }
    }
}
