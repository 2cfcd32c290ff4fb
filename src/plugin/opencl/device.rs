//! A device as a [`Plugin`].

use super::context::{Context, Hardware, while_open};
use super::queue::Commands;
use crate::plugin::idle::Idle;
use crate::plugin::{
    CommandQueue, DeviceInfo, DeviceTime, Fill, Located, MemoryKind, Plugin, Result, Transfer, ladder, transfer,
};
use once_cell::sync::OnceCell;
use process::Gate;
use std::sync::Arc;

pub(super) struct ClDevice {
    info: DeviceInfo,
    hardware: Hardware,
    context: OnceCell<Arc<Context>>,
    queues: Idle<Commands>,
}

impl ClDevice {
    pub(super) fn new(info: DeviceInfo, hardware: Hardware) -> Self {
        Self { info, hardware, context: OnceCell::new(), queues: Idle::default() }
    }

    fn context(&self) -> Result<&Arc<Context>> {
        self.context.get_or_try_init(|| Context::new(self.hardware).map(Arc::new))
    }
}

impl Plugin for ClDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn data_alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        while_open(|| self.context()?.alloc(bytes, memory))
    }

    unsafe fn data_free(&self, address: usize, _: MemoryKind) -> Result<()> {
        // SAFETY: the same contract; no command outlives the call that queued it.
        let freed = while_open(|| unsafe { self.context()?.free(address) });
        // The memory goes with the process.
        if Gate::OpenCl.is_closed() { Ok(()) } else { freed }
    }

    fn locate(&self, address: usize) -> Option<Located> {
        self.context.get()?.locate(address)
    }

    unsafe fn data_fill(&self, fill: &Fill) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { ladder::fill(self, fill) }
    }

    unsafe fn data_copy(&self, transfer: &Transfer, timed: bool) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        unsafe { transfer::copy(self, transfer, timed) }
    }

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn CommandQueue) -> Result<()>) -> Result<()> {
        let work_and_stop_timing = |queue: &mut Commands| {
            let result = work(queue);
            queue.stop_timing();
            result
        };
        while_open(|| self.queues.lend(|| Commands::new(self.context()?.clone()), work_and_stop_timing))
    }
}
