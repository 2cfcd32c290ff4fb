//! The hardware queue of one GPU, and the AQL packets that we put in it.
//!
//! All streams share it, because a GPU has few such queues for all of its processes and slows down when they run out.

use super::code::Kernel;
use crate::plugin::Result;
use crate::plugin::dynamic::call;
use crate::plugin::gpu::{Handle, THREADS};
use crate::plugin::rocr::Agent;
use crate::plugin::rocr::api::{self, Api};
use process::Mutex;
use std::ffi::c_void;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Release, SeqCst};

const PACKETS: u32 = 1024;

const KERNEL_DISPATCH: u32 = 2;
const BARRIER_AND: u32 = 3;
/// The packet starts only when those before it have finished.
const IN_ORDER: u32 = 1 << 8;
/// It sees what the whole system has written, and the whole system sees what it writes.
const SYSTEM_FENCES: u32 = 2 << 9 | 2 << 11;
const ONE_DIMENSION: u32 = 1 << 16;

/// `hsa_kernel_dispatch_packet_t` or `hsa_barrier_and_packet_t`, without its signal, as little-endian words.
pub struct Packet([u64; 7]);

impl Packet {
    /// `blocks` times [`THREADS`] fits 32 bits.
    pub fn launch(kernel: &Kernel, blocks: u32, arguments: usize, is_in_order: bool) -> Self {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let header = KERNEL_DISPATCH | SYSTEM_FENCES | ONE_DIMENSION | if is_in_order { IN_ORDER } else { 0 };
        Self([
            pair(header, THREADS | 1 << 16),
            pair(1, blocks * THREADS),
            pair(1, 1),
            pair(kernel.private_bytes, kernel.group_bytes),
            kernel.object,
            arguments as u64,
            0,
        ])
    }

    /// It does nothing, once the packets before it are done and the signal `after` is 0.
    pub fn mark(after: Option<Handle>) -> Self {
        Self([(BARRIER_AND | IN_ORDER).into(), after.unwrap_or(0) as u64, 0, 0, 0, 0, 0])
    }
}

pub struct PacketQueue {
    api: &'static Api,
    queue: &'static api::HsaQueue,
    /// The status with which the runtime has stopped it, or 0.
    stopped: &'static AtomicU32,
    /// Serialises the writers, so that the doorbell's values rise and each names a complete packet. It is held across
    /// HSA's calls that read and write the queue's indices and its doorbell, which take no lock.
    writer: Mutex<()>,
}

impl PacketQueue {
    pub fn new(gpu: Agent) -> Result<Self> {
        unsafe extern "C" fn on_error(status: u32, _: usize, stopped: *const c_void) {
            // SAFETY: it is the leaked value below.
            unsafe { &*stopped.cast::<AtomicU32>() }.store(status, SeqCst);
        }
        let (api, stopped, mut queue) = (gpu.api(), &*Box::leak(Box::default()), std::ptr::null());
        let (data, unknown) = (std::ptr::from_ref::<AtomicU32>(stopped).cast(), u32::MAX);
        let kind = api::QUEUE_MULTI;
        // SAFETY: the runtime does not change these fields of a queue, and it is destroyed only before anyone has it.
        unsafe {
            call!(api.hsa_queue_create(gpu.handle, PACKETS, kind, on_error, data, unknown, unknown, &mut queue))?;
            call!(api.hsa_amd_profiling_set_profiler_enabled(queue, 1))
                .inspect_err(|_| _ = (api.hsa_queue_destroy)(queue))?;
            Ok(Self { api, queue: &*queue, stopped, writer: Mutex::default() })
        }
    }

    /// An error means that no packet will ever finish.
    #[inline]
    pub fn is_running(&self) -> Result<()> {
        self.api.check("the GPU's queue", self.stopped.load(SeqCst))
    }

    /// # Safety
    /// What the packet names is valid until it has lowered `signal`.
    pub unsafe fn submit(&self, Packet(words): Packet, signal: Handle) -> Result<()> {
        let (api, queue) = (self.api, self.queue);
        let _only_writer = self.writer.lock();
        // SAFETY: the slot has been read by the GPU, and it looks no further than the header until that is stored.
        unsafe {
            let index = (api.hsa_queue_load_write_index_relaxed)(queue);
            self.is_running()?;
            while index - (api.hsa_queue_load_read_index_scacquire)(queue) >= queue.size.into() {
                self.is_running()?;
                std::thread::yield_now();
            }
            let slot = (queue.packets as *mut [u64; 8]).add(index as usize % queue.size as usize).cast::<u64>();
            slot.cast::<u32>().add(1).write((words[0] >> 32) as u32);
            slot.add(1).copy_from_nonoverlapping(words[1..].as_ptr(), words.len() - 1);
            slot.add(words.len()).write(signal as u64);
            AtomicU32::from_ptr(slot.cast()).store(words[0] as u32, Release);
            (api.hsa_queue_store_write_index_screlease)(queue, index + 1);
            (api.hsa_signal_store_screlease)(queue.doorbell, index as i64);
        }
        Ok(())
    }
}
