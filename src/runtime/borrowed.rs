//! Wraps a plugin that works in the runtime's own driver context, which the runtime destroys in an exit handler.

use super::offload::shut_down;
use super::{Forwarded, OffloadRuntime};
use crate::plugin::{CommandQueue, DeviceInfo, DeviceTime, Fill, Located, MemoryKind, Piece, Plugin, Result, Transfer};
use process::Gate;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Our exit handler runs before the runtime's. From then on the work goes to the runtime, which
/// knows whether the context is still there.
pub struct BorrowedContext {
    plugin: &'static dyn Plugin,
    runtime: Forwarded,
}

impl BorrowedContext {
    /// Wraps `plugin`, which works in the context of the runtime's device `number`.
    pub fn wrap(plugin: &'static dyn Plugin, runtime: &'static OffloadRuntime, number: i32) -> &'static dyn Plugin {
        extern "C" fn leave_context() {
            IS_EXITING.store(true, SeqCst);
            Gate::RuntimeContext.close();
        }
        static HAS_EXIT_HANDLER: process::Once<()> = process::Once::new();
        HAS_EXIT_HANDLER.get_or_make(|| process::at_exit(leave_context));
        Box::leak(Box::new(Self { plugin, runtime: Forwarded::new(runtime, number) }))
    }

    /// Whether the process has begun to exit, after which the runtime silently accepts a free of any block.
    pub fn is_exiting() -> bool {
        IS_EXITING.load(SeqCst)
    }

    /// The second argument of `work` is whether the context is still ours to use.
    #[inline]
    fn with<R>(&self, work: impl FnOnce(&dyn Plugin, bool) -> R) -> R {
        match Gate::RuntimeContext.try_enter() {
            Some(_inside) => work(self.plugin, true),
            None => work(&self.runtime, false),
        }
    }
}

impl Plugin for BorrowedContext {
    fn info(&self) -> &DeviceInfo {
        self.plugin.info()
    }

    fn data_alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        self.with(|plugin, _| plugin.data_alloc(bytes, memory))
    }

    unsafe fn data_free(&self, address: usize, memory: MemoryKind) -> Result<()> {
        self.with(|plugin, is_ours| match memory {
            // The runtime cannot free these, and they end with its context.
            MemoryKind::Pinned | MemoryKind::Shared if !is_ours => Ok(()),
            // SAFETY: the same contract; the runtime frees whatever device memory is in its context.
            _ => unsafe { plugin.data_free(address, memory) },
        })
    }

    unsafe fn free_idle(&self, address: usize) -> Result<()> {
        // SAFETY: the same contract, as in `data_free`.
        self.with(|plugin, _| unsafe { plugin.free_idle(address) })
    }

    /// Without the context only the runtime's own free can wait, so the caller must go on to that.
    fn wait_as_for_free(&self) -> Result<()> {
        self.with(|plugin, is_ours| if is_ours { plugin.wait_as_for_free() } else { Err(shut_down()) })
    }

    fn trim(&self) -> Result<()> {
        self.with(|plugin, _| plugin.trim())
    }

    unsafe fn zero(&self, ranges: &[Range<usize>]) -> Result<()> {
        // SAFETY: the same contract.
        self.with(|plugin, _| unsafe { plugin.zero(ranges) })
    }

    fn make_current(&self) {
        self.with(|plugin, _| plugin.make_current());
    }

    fn runtime_context(&self) -> Option<usize> {
        self.plugin.runtime_context()
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        self.with(|plugin, _| plugin.free_bytes())
    }

    fn locate(&self, address: usize) -> Option<Located> {
        self.plugin.locate(address)
    }

    fn piece(&self, address: usize) -> Option<Piece> {
        self.with(|plugin, _| plugin.piece(address))
    }

    fn with_queue(&self, work: &mut dyn FnMut(&mut dyn CommandQueue) -> Result<()>) -> Result<()> {
        self.with(|plugin, _| plugin.with_queue(work))
    }

    unsafe fn data_fill(&self, fill: &Fill) -> Result<DeviceTime> {
        self.with(|plugin, is_ours| match fill.memory {
            MemoryKind::Pinned | MemoryKind::Shared
                if !is_ours && self.locate(fill.regions[0].at.address).is_none() =>
            {
                Err(shut_down())
            }
            // SAFETY: the same contract.
            _ => unsafe { plugin.data_fill(fill) },
        })
    }

    unsafe fn data_copy(&self, transfer: &Transfer, timed: bool) -> Result<DeviceTime> {
        // SAFETY: the same contract.
        self.with(|plugin, _| unsafe { plugin.data_copy(transfer, timed) })
    }

    unsafe fn data_reorder(&self, transfer: &Transfer, timed: bool) -> Result<Option<DeviceTime>> {
        // SAFETY: the same contract.
        self.with(|plugin, _| unsafe { plugin.data_reorder(transfer, timed) })
    }
}
