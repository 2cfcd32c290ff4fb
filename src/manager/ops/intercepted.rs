//! The allocations and transfers that the program's OpenMP runtime makes for its directives.
//!
//! These calls come from inside the runtime, which holds its locks, so none calls the runtime back.
//! They check nothing that the driver would not.

use crate::config;
use crate::error::{DriverError, Error, Result};
use crate::manager::devices::ownership::{Backing, Ownership};
use crate::manager::devices::{matching, startup};
use crate::manager::{Call, ManagedDevice, Origin, events, listener};
use crate::memory::{self, CachingAllocator, MAX_BYTES, PendingWork, Request, table};
use crate::plugin::{Direction, MemoryKind, RuntimeContext, RuntimeStream, Transfer};
use crate::runtime::{self, BorrowedContext, OffloadRuntime};
use ompt::{DataOp, Op};
use process::{Gate, Inside};

/// Which directive asked is not known here.
const CALL: Call = Call::blocking(0);

/// Makes the call of the driver that the runtime meant to make.
type OriginalCall<'a> = &'a dyn Fn() -> Result<(), DriverError>;

/// Whether `address` is in a block that has been freed, although the driver has not got it back.
#[inline]
pub fn is_freed(address: usize) -> bool {
    table::find(address).is_some_and(|block| block.size() == 0)
}

/// Makes `context` the plugin of the runtime's device `number`, or says why not. No directive has used the device yet.
pub fn adopt(
    runtime: &'static OffloadRuntime,
    number: i32,
    context: &'static dyn RuntimeContext,
) -> Result<InterceptedDevice, &'static str> {
    let devices = startup::device_list_without_tools().map_err(|_| "ompmem was looking for its devices")?;
    if devices.host().ownership.runtime().is_none_or(|followed| !std::ptr::eq(followed, runtime)) {
        return Err("this runtime does not number ompmem's devices");
    }
    runtime::keep_numbers(runtime);
    let make = || {
        let is_borrowed = context.runtime_context().is_some();
        let plugin = if is_borrowed { BorrowedContext::wrap(context, runtime, number) } else { context };
        ManagedDevice::with(number, number, plugin, Ownership::Shared(runtime, Backing::of(plugin)), Some(context))
    };
    let has_this_context =
        |device: &&ManagedDevice| device.runtime_context.is_some_and(|it| std::ptr::addr_eq(it, context));
    let device = devices.fill_slot(number, make).filter(has_this_context).ok_or("the device was in use already")?;
    Ok(InterceptedDevice { device, context, runtime })
}

/// Why the runtime's calls of the driver of `plugin` are not to be intercepted, if that is so.
pub fn why_not_intercepted(plugin: &str) -> Option<&'static str> {
    match config::get() {
        config if config.standalone => Some("OMPMEM_MODE is standalone"),
        config if config.under_sanitizer => Some("a memory checker is to see the runtime's own calls"),
        _ => (!matching::is_allowed(plugin)).then_some("OMPMEM_PLUGINS leaves out the plugin"),
    }
}

/// A device of the runtime whose calls of the driver we intercept.
#[derive(Clone, Copy)]
pub struct InterceptedDevice {
    device: &'static ManagedDevice,
    context: &'static dyn RuntimeContext,
    pub runtime: &'static OffloadRuntime,
}

impl InterceptedDevice {
    pub fn cache(self) -> &'static CachingAllocator {
        &self.device.cache
    }

    pub fn plugin_name(self) -> &'static str {
        self.context.info().plugin
    }

    /// Keeps the context alive. `None` once it is no longer ours to use; the call then goes to the driver unchanged.
    #[inline]
    fn enter(self) -> Option<Inside> {
        Gate::RuntimeContext.try_enter().filter(|_| ManagedDevice::open(self.device.number).is_ok())
    }

    /// Does `work` between two events. The second has the address that it returns.
    #[inline]
    fn perform(
        self,
        describe: impl FnOnce() -> DataOp<'static>,
        mut work: impl FnMut() -> Result<Option<usize>>,
    ) -> Result<()> {
        if !ompt::runtime::active() {
            return work().map(drop);
        }
        let origin = Origin::Runtime(&self.runtime.description);
        events::report_as(self.device.ownership.runtime_reports(), origin, &mut describe(), &mut |op, _| {
            op.destination.address = work()?.unwrap_or(op.destination.address);
            Ok(None)
        })
    }

    /// Allocates `bytes`. `None` leaves that to the driver. A block that is not for the program's data holds a kernel's
    /// stacks or arguments, which the runtime writes before it reads them.
    pub fn alloc(self, bytes: usize, is_for_program: bool) -> Option<Result<usize>> {
        let _alive = (1..=MAX_BYTES).contains(&bytes).then(|| self.enter())??;
        let request =
            Request { bytes, memory: MemoryKind::Device, is_from_runtime: true, needs_zeroes: is_for_program };
        let mut address = 0;
        let allocate = || {
            address = self.cache().outer_allocate(request)?.base();
            Ok(Some(address))
        };
        Some(self.perform(|| CALL.op_on(Op::Alloc, self.device, 0, bytes), allocate).map(|()| address))
    }

    /// Frees `address`. `None` means that no block of this device starts there. Where the runtime itself
    /// `waits_for_context`, so does this, which is quicker than the wait of the driver's free.
    ///
    /// # Safety
    /// The runtime gives the block up.
    pub unsafe fn free(
        self,
        address: usize,
        waits_for_context: bool,
        call_original: OriginalCall,
    ) -> Option<Result<()>> {
        let (device, cache) = (self.device, self.cache());
        let block = table::find(address).filter(|block| block.base() == address && block.owner() == device.key)?;
        let (size, alive) = (block.set_size(0), self.enter());
        if size == 0 {
            return Some(Err(Error::Freed { address, device: device.number }));
        }
        let skipped = cache.pending_zeroes.skip(&cache.device, address..address + size);
        let work = match () {
            () if skipped.is_err() => PendingWork::Wait,
            () if !self.runtime.driver_free_would_wait(size) => PendingWork::Ignore,
            () if waits_for_context && alive.is_some() && self.context.wait_for_context().is_ok() => PendingWork::None,
            () => PendingWork::Wait,
        };
        // The driver would not know a block with a prefix by this address.
        let is_for_allocator = alive.is_some() || block.prefix() != 0;
        let free = || {
            if is_for_allocator && let Some(taken) = cache.outer_take_back(block, work) {
                return taken.map(|()| None);
            }
            table::remove(block);
            call_original().map(|()| None).map_err(|cause| device.failure(cause))
        };
        Some(self.perform(|| CALL.op_on(Op::Delete, device, address, size), free))
    }

    /// Uploads or downloads in the order of `stream`. `None` leaves that to the driver.
    ///
    /// # Safety
    /// As for [`RuntimeContext::copy_after`].
    pub unsafe fn copy(self, stream: RuntimeStream, transfer: &Transfer, original: OriginalCall) -> Option<Result<()>> {
        let (device, cache, bytes) = (self.device, self.cache(), transfer.extent.bytes());
        let is_upload = transfer.direction == Direction::Upload;
        let (to, from) = (transfer.to.address, transfer.from.address);
        let (address, on_host) = if is_upload { (to, from) } else { (from, to) };
        if is_freed(address) {
            return Some(Err(Error::Freed { address, device: device.number }));
        }
        let (zeroes, range) = (&cache.pending_zeroes, address..address.saturating_add(bytes));
        if let Err(error) = if is_upload { zeroes.skip(&cache.device, range) } else { zeroes.finish(&cache.device) } {
            return Some(Err(error));
        }
        let _alive = self.enter()?;
        let describe = || {
            let mut op = CALL.op_on(Op::Transfer, device, address, bytes);
            op.source.address = on_host;
            if !is_upload {
                std::mem::swap(&mut op.source, &mut op.destination);
            }
            op
        };
        // SAFETY: the same contract.
        let copy = || unsafe {
            if let Some(listener) = listener::get().filter(|_| !is_upload) {
                listener.before_download(bytes, &|| self.context.wait(stream))?;
            }
            match self.context.copy_after(stream, transfer) {
                // The driver's copy needs no staging memory.
                Ok(false) | Err(DriverError::OutOfMemory) => original(),
                done => done.map(drop),
            }
        };
        Some(self.perform(describe, || copy().map(|()| None).map_err(|cause| device.failure(cause))))
    }

    /// Zeroes what is still to be zeroed on this device, before a kernel on `stream` runs.
    ///
    /// # Safety
    /// The stream is of this device's context.
    #[inline]
    pub unsafe fn before_kernel(self, stream: RuntimeStream) -> Result<()> {
        let cache = self.cache();
        // SAFETY: the same contract.
        unsafe { cache.pending_zeroes.before_kernel(&cache.device, self.context, stream) }?;
        // The kernel may reach other devices' memory too.
        memory::gpus()
            .filter(|other| !std::ptr::eq(*other, cache))
            .try_for_each(|it| it.pending_zeroes.finish(&it.device))
    }

    /// Polls before a wait that the runtime is about to begin.
    ///
    /// # Safety
    /// As for [`RuntimeContext::poll`].
    pub unsafe fn poll(self, stream: RuntimeStream) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.context.poll(stream) }.map_err(|cause| self.device.failure(cause))
    }
}
