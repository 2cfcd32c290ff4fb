//! One GPU's commands. A stream's handle is the address of a [`Stream`], a kernel's that of a [`Kernel`], and
//! an event is a signal. None is ever freed.

use super::code::{self, Kernel};
use super::memory::{GRANULE, Pools};
use super::packets::PacketQueue;
use super::stream::{self, Stream};
use crate::plugin::dynamic::call;
use crate::plugin::gpu::{Driver, Handle};
use crate::plugin::rocr::api::get;
use crate::plugin::rocr::{Agent, Whose};
use crate::plugin::{Direction, DriverError, Located, MemoryKind, Result, Transfer};
use crate::shape::region::Region;
use process::Once;
use std::ffi::CStr;
use std::ops::Range;

pub struct Hsa {
    agent: Agent,
    pub pools: Pools,
    queue: Once<Result<&'static PacketQueue>>,
}

fn leak<T>(value: T) -> Handle {
    Box::into_raw(Box::new(value)) as Handle
}

/// # Safety
/// The handle is from [`Driver::new_stream`], and is lent to this call alone.
unsafe fn stream_at<'a>(handle: Handle) -> &'a mut Stream {
    // SAFETY: the caller's contract.
    unsafe { &mut *(handle as *mut Stream) }
}

impl Hsa {
    pub fn new(agent: Agent, pools: Pools) -> Self {
        Self { agent, pools, queue: Once::new() }
    }

    fn queue(&self) -> Result<&'static PacketQueue> {
        let queue = self.queue.get_or_make(|| PacketQueue::new(self.agent).map(|queue| &*Box::leak(Box::new(queue))));
        queue.cloned().unwrap_or_else(|| Err(DriverError::Unsupported("its queue is being made".into())))
    }

    /// Whether the GPU has access to the side of a copy that is on the host, if there is one.
    fn reaches_host_side(&self, transfer: &Transfer) -> bool {
        let Some(host) = transfer.host_side() else { return true };
        let bounds = self.locate(host.address).and_then(|found| found.bounds);
        bounds.is_some_and(|bounds| host.address + host.span(transfer.extent) <= bounds.end)
    }
}

// The safety of every block below: the arguments are as `Driver` promises.
impl Driver for Hsa {
    const PREFERS_KERNELS: bool = true;
    const STAGES_UP_TO: usize = stream::BUFFER_BYTES;
    const HAS_MANAGED_MEMORY: bool = false;
    const GRANULE: usize = GRANULE;

    fn mapping_flags(&self, address: usize) -> Option<u64> {
        self.agent.mapping_flags(address)
    }

    fn takes_host_memory(&self, address: usize) -> bool {
        self.agent.takes_host_memory(address)
    }

    fn is_unified(&self) -> bool {
        self.agent.is_unified()
    }

    fn address_range(&self, address: usize) -> Result<Range<usize>> {
        Ok(self.agent.mapping(address))
    }

    fn free_bytes(&self) -> Result<usize> {
        self.pools.free_bytes()
    }

    fn alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        self.pools.alloc(if memory == MemoryKind::Device { &self.pools.device } else { &self.pools.host }, bytes)
    }

    unsafe fn free(&self, address: usize, _: MemoryKind) -> Result<()> {
        // SAFETY: see above.
        unsafe { self.pools.free(address) }
    }

    /// HSA's own fill needs no hardware queue of ours, of which a GPU has few. It takes only whole words.
    unsafe fn zero(&self, ranges: &[Range<usize>]) -> Result<bool> {
        let (api, word) = (self.agent.api(), size_of::<u32>());
        if ranges.iter().any(|range| !(range.start | range.end).is_multiple_of(word)) {
            return Ok(false);
        }
        // SAFETY: see above.
        let fill = |range: &Range<usize>| unsafe { call!(api.hsa_amd_memory_fill(range.start, 0, range.len() / word)) };
        ranges.iter().try_for_each(fill).map(|()| true)
    }

    fn locate(&self, address: usize) -> Option<Located> {
        if let Whose::Usable(located) = self.agent.whose(address) { Some(located) } else { None }
    }

    /// Access is given to each allocation, and not to a GPU.
    fn enable_peer(&self, _: usize) -> Result<bool> {
        Ok(true)
    }

    fn can_read_peer_at(&self, address: usize) -> bool {
        matches!(self.agent.whose(address), Whose::Peer { is_readable: true } | Whose::Usable(_))
    }

    fn new_stream(&self) -> Result<Handle> {
        Stream::new(self.agent, &self.pools).map(leak)
    }

    unsafe fn synchronize(&self, stream: Handle) -> Result<()> {
        // SAFETY: see above.
        unsafe { stream_at(stream) }.synchronize()
    }

    unsafe fn copy(&self, stream: Handle, to: usize, from: usize, bytes: usize, direction: Direction) -> Result<()> {
        // SAFETY: see above.
        unsafe {
            if self.reaches_host_side(&Transfer::linear(to, from, bytes, direction)) {
                stream_at(stream).copy(to, from, bytes, direction)
            } else if self.reaches_pageable_memory() {
                // As a copy within the GPU it is a kernel of the runtime's. XNACK is what lets kernels use any page.
                stream_at(stream).copy(to, from, bytes, Direction::OnDevice)
            } else {
                stream_at(stream).copy_pageable(to, from, bytes, direction)
            }
        }
    }

    unsafe fn copy_box(&self, stream: Handle, transfer: &Transfer) -> Result<bool> {
        // SAFETY: see above.
        Ok(self.reaches_host_side(transfer) && unsafe { stream_at(stream).copy_box(transfer) }?)
    }

    /// HSA's fill takes only aligned words, and blocks under a lock of the whole GPU.
    unsafe fn fill(&self, _: Handle, _: &Region, _: u32, _: usize) -> Result<bool> {
        Ok(false)
    }

    fn load_kernels(&self, names: [&CStr; 4]) -> Result<[Handle; 4]> {
        self.queue()?;
        Ok(code::load(self.agent, names)?.map(leak))
    }

    unsafe fn launch<A>(&self, stream: Handle, kernel: Handle, blocks: u32, argument: &A) -> Result<()> {
        // SAFETY: see above.
        unsafe { stream_at(stream).launch(self.queue()?, &*(kernel as *const Kernel), blocks, argument) }
    }

    fn new_event(&self) -> Result<Handle> {
        stream::new_signal(self.agent.api())
    }

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: see above.
        unsafe { stream_at(stream) }.record(self.queue()?, event)
    }

    unsafe fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32> {
        let (api, gpu) = (self.agent.api(), self.agent.handle);
        let times = |event| -> Result<[u64; 2]> {
            // SAFETY: see above.
            unsafe { get!(api.hsa_amd_profiling_get_dispatch_time(gpu, event)) }
        };
        let ticks = times(end)?[1].wrapping_sub(times(start)?[1]) as i64;
        Ok(ticks as f32 * 1e3 / stream::ticks_per_second(api)? as f32)
    }
}
