//! One HIP device's commands.

use super::api::{self, API, OptionalApi};
use crate::plugin::dynamic::call;
use crate::plugin::gpu::bundle::{Bundle, CONCRETE, GENERIC};
use crate::plugin::gpu::{Driver, Handle, Location, THREADS};
use crate::plugin::rocr::{Agent, Whose};
use crate::plugin::{Direction, DriverError, Located, MemoryKind, Result, Transfer};
use crate::shape::region::{Extent, Region};
use hip_runtime_sys as sys;
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::null_mut;

/// HIP 6.4, the first to load code for generic targets.
const GENERIC_FROM: i32 = 60_400_000;
/// No allocation is as large as what HIP reports for memory that it does not know.
const WHOLE_ADDRESS_SPACE: usize = 1 << 56;

pub struct Hip {
    ordinal: i32,
    optional: OptionalApi,
    bundle: Option<Bundle>,
    /// The same GPU under HSA, or one of the partitions of a GPU.
    agent: Agent,
    /// Whether it is certainly this one. Partitions have one address and may have one UUID.
    is_agent_certain: bool,
}

/// What HIP has allocated, mapped or registered at `address`.
fn own_range(address: usize) -> Option<Range<usize>> {
    let (mut base, mut size) = (0, 0);
    // SAFETY: the call takes any address.
    let status = API.quietly(|| unsafe { (API.hipMemGetAddressRange)(&mut base, &mut size, address) });
    (status == 0 && size < WHOLE_ADDRESS_SPACE).then(|| base..base + size)
}

impl Hip {
    /// `agents` are those of HSA's that it may be.
    pub fn new(ordinal: i32, isa: &str, version: i32, optional: OptionalApi, agents: Vec<Agent>) -> Result<Self> {
        let agent = *agents.first().ok_or(DriverError::Unsupported("HSA does not list it".into()))?;
        // ROCm 5 aborts on a bundle that has nothing for the device, so it is never shown one.
        let bundle = CONCRETE.code_for(isa).map(|_| CONCRETE).or((version >= GENERIC_FROM).then_some(GENERIC));
        Ok(Self { ordinal, optional, bundle, agent, is_agent_certain: agents.len() == 1 })
    }

    /// The caller keeps HIP's errors quiet.
    fn find(&self, address: usize) -> Option<Located> {
        let range = own_range(address);
        let attribute = |name| {
            let mut value = 0;
            // SAFETY: the call takes any address, and no attribute is wider than its zeroed place.
            (unsafe { (API.hipPointerGetAttribute)(&mut value, name, address) } == 0).then_some(value)
        };
        let is_here = || attribute(api::ATTRIBUTE_DEVICE_ORDINAL).is_some_and(|its| its as i32 == self.ordinal);
        // Registered and imported memory has a size but no base.
        let bounds = range.clone().filter(|range| range.start != 0);
        let memory = match self.agent.whose(address) {
            _ if bounds.is_some() && attribute(api::ATTRIBUTE_IS_MANAGED)? as i32 != 0 => MemoryKind::Shared,
            Whose::Usable(found) if found.memory == MemoryKind::Pinned => {
                return Some(Located { bounds: bounds.or(found.bounds), ..found });
            }
            _ if bounds.is_some() => is_here().then_some(MemoryKind::Device)?,
            Whose::Usable(found) => return (self.is_agent_certain || range.is_some() && is_here()).then_some(found),
            Whose::Peer { .. } => return None,
            // What is left with a size is registered memory, under the host's own address.
            Whose::Locked | Whose::Unknown => range.map(|_| MemoryKind::Pinned)?,
        };
        Some(Located { memory, bounds })
    }
}

// The safety of every call below: its arguments are as `Driver` promises, and `_` is room for a result.
impl Driver for Hip {
    fn enter(&self) -> Result<Option<Handle>> {
        // SAFETY: see above.
        let before: i32 = unsafe { call!(API.hipGetDevice(_)) }?;
        if before == self.ordinal {
            return Ok(None);
        }
        // SAFETY: see above.
        unsafe { call!(API.hipSetDevice(self.ordinal)) }.map(|()| Some(before as Handle))
    }

    fn leave(&self, before: Handle) -> Result<()> {
        // SAFETY: see above.
        unsafe { call!(API.hipSetDevice(before as i32)) }
    }

    fn swap_capture_mode(&self, mut mode: u32) -> Result<u32> {
        // SAFETY: see above.
        let status = self.optional.swap_capture_mode.map_or(0, |swap| unsafe { swap(&mut mode) });
        API.check("hipThreadExchangeStreamCaptureMode", status).map(|()| mode)
    }

    /// `hipMemRetainAllocationHandle` would crash HIP 6 on any other memory.
    fn mapping_flags(&self, address: usize) -> Option<u64> {
        // A HIP that has no such mappings may succeed and write nothing.
        let (get_access, mut flags) = (self.optional.get_access?, u64::MAX);
        // SAFETY: the call takes any address.
        let status = API.quietly(|| unsafe { get_access(&mut flags, &Location::device(self.ordinal), address) });
        (status == 0 && flags != u64::MAX).then_some(flags)
    }

    fn address_range(&self, address: usize) -> Result<Range<usize>> {
        own_range(address).ok_or_else(|| DriverError::Unsupported("HIP does not know its mapping".into()))
    }

    fn free_bytes(&self) -> Result<usize> {
        // SAFETY: it takes only room for its results.
        API.quietly(|| unsafe { call!(API.hipMemGetInfo(_, &mut 0)) })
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

    /// HIP says of all memory that it did not allocate, and up to 5.6 with XNACK of every address, that it is in
    /// one endless allocation on device 0. Its flags and memory types differ between versions. So HSA is asked too.
    fn locate(&self, address: usize) -> Option<Located> {
        API.quietly(|| self.find(address))
    }

    fn takes_host_memory(&self, address: usize) -> bool {
        self.agent.takes_host_memory(address)
    }

    fn is_unified(&self) -> bool {
        self.agent.is_unified()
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

    /// Peer access covers only what HIP has allocated.
    fn can_read_peer_at(&self, address: usize) -> bool {
        own_range(address).is_some()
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

    unsafe fn copy_box(&self, stream: Handle, transfer: &Transfer) -> Result<bool> {
        let submitted = transfer.extent.each_slice().try_for_each(|slice| {
            let Transfer { to, from, extent, .. } = transfer.part(slice);
            let (to_pitch, from_pitch, kind) = (to.row_pitch, from.row_pitch, api::MEMCPY_DEFAULT);
            let (to, from, Extent { width, rows, .. }) = (to.address, from.address, extent);
            // SAFETY: see above.
            unsafe { call!(API.hipMemcpy2DAsync(to, to_pitch, from, from_pitch, width, rows, kind, stream)) }
        });
        submitted.map(|()| true)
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

    fn load_kernels(&self, names: [&CStr; 4]) -> Result<[Handle; 4]> {
        let bundle =
            self.bundle.ok_or(DriverError::Unsupported("our kernels need HIP 6.4 or later on this GPU".into()))?;
        // SAFETY: see above; a bundle states its own size.
        API.quietly(|| unsafe {
            let module = call!(API.hipModuleLoadData(_, bundle.bytes().as_ptr()))?;
            let [a, b, c, d] = names.map(|name| call!(API.hipModuleGetFunction(_, module, name.as_ptr())));
            Ok([a?, b?, c?, d?])
        })
    }

    unsafe fn launch<A>(&self, stream: Handle, kernel: Handle, blocks: u32, argument: &A) -> Result<()> {
        let argument = std::ptr::from_ref(argument).cast::<c_void>();
        // SAFETY: see above.
        unsafe {
            call!(API.hipModuleLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, &argument, null_mut()))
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
