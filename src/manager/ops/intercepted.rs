//! The allocations and transfers that the program's OpenMP runtime makes for its directives.
//!
//! These calls come from inside the runtime, which holds its locks, so none calls the runtime back.
//! They check nothing that the driver would not.

use super::cache::Taken;
use super::events::observed_as;
use super::ownership::{Backing, Ownership};
use super::{Call, ManagedDevice, matching, startup, table};
use crate::config;
use crate::error::{DriverError, Error, Result};
use crate::host_runtime::{self, OffloadRuntime};
use crate::plugin::{Direction, MemoryKind, RuntimeContext, RuntimeStream, Transfer};
use crate::profiler::{self, Origin};
use ompt::{DataOp, Op};
use once_cell::race::OnceBox;
use process::{Gate, Inside};

/// Which directive asked is not known here.
const CALL: Call = Call::blocking(0);

/// libomptarget keeps freed blocks up to this size for itself, unless a variable gives another.
const LLVM_CACHES_UP_TO: usize = 8 << 10;
const ROOM_FOR_CODE: usize = 1 << 30;

/// The driver's own call.
pub type OriginalCall<'a> = &'a dyn Fn() -> Result<(), DriverError>;

/// What a runtime allocates a block for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    ProgramData,
    /// A kernel's stacks or arguments, which the runtime writes before it reads them.
    RuntimeData,
}

/// Whether `address` is in a block that has been freed, although the driver has not got it back.
#[inline]
pub fn is_freed(address: usize) -> bool {
    table::find(address).is_some_and(|block| block.size() == 0)
}

impl ManagedDevice {
    /// Whether the runtime alone would keep a freed block of `bytes` in a cache of its own, and so wait for nothing.
    pub(super) fn runtime_would_keep(&self, bytes: usize) -> bool {
        static UP_TO: OnceBox<usize> = OnceBox::new();
        let given = || std::env::var("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD").ok()?.trim().parse().ok();
        self.ownership.mapper().is_some_and(OffloadRuntime::is_llvm)
            && bytes <= *UP_TO.get_or_init(|| Box::new(given().unwrap_or(LLVM_CACHES_UP_TO)))
    }
}

/// Makes `guest` the plugin of the runtime's device `number`, or says why not. No directive has used the device yet.
pub fn adopt(
    runtime: &'static OffloadRuntime,
    number: i32,
    guest: &'static dyn RuntimeContext,
) -> Result<InterceptedDevice, &'static str> {
    let roster = startup::without_listeners().map_err(|_| "ompmem was looking for its devices")?;
    if roster.host().ownership.runtime().is_none_or(|numberer| !std::ptr::eq(numberer, runtime)) {
        return Err("this runtime does not number ompmem's devices");
    }
    host_runtime::keep_numbers(runtime);
    let make = || {
        let is_borrowed = guest.runtime_context().is_some();
        let plugin = if is_borrowed { matching::for_as_long_as_it_lasts(runtime, number, guest) } else { guest };
        let mut device = ManagedDevice::new(number, plugin, Ownership::Shared(runtime, Backing::of(plugin)));
        device.guest = Some(guest);
        device
    };
    let device =
        roster.fill_slot(number, make).filter(|device| device.guest.is_some_and(|its| std::ptr::addr_eq(its, guest)));
    device.map(|device| InterceptedDevice { device, guest }).ok_or("the device was in use already")
}

/// Why no runtime's calls are to be served by `plugin`, if that is so.
pub fn objection(plugin: &str) -> Option<&'static str> {
    let config = config::get();
    let objections = [
        (config.standalone, "OMPMEM_MODE is standalone"),
        (config.under_sanitizer, "a memory checker is to see the runtime's own calls"),
        (!matching::is_allowed(plugin), "OMPMEM_PLUGINS leaves out the plugin"),
    ];
    objections.iter().find(|objection| objection.0).map(|objection| objection.1)
}

/// A device whose runtime's calls come to us.
#[derive(Clone, Copy)]
pub struct InterceptedDevice {
    device: &'static ManagedDevice,
    guest: &'static dyn RuntimeContext,
}

impl InterceptedDevice {
    pub fn number(self) -> i32 {
        self.device.number
    }

    /// `None` once the context is no longer ours to use. The routines then reach the driver through the runtime.
    #[inline]
    fn enter(self) -> Option<Inside> {
        Gate::RuntimeContext.try_enter().filter(|_| ManagedDevice::open(self.device.number).is_ok())
    }

    /// Does `work` between two events, which have the address that it returns.
    #[inline]
    fn perform(
        self,
        describe: impl FnOnce() -> DataOp<'static>,
        mut work: impl FnMut() -> Result<Option<usize>>,
    ) -> Result<()> {
        if !ompt::runtime::active() {
            return work().map(drop);
        }
        let origin = Origin::Driver(if self.is_llvms() { "libomptarget" } else { "libgomp" });
        observed_as(self.device.ownership.runtime_reports(), origin, &mut describe(), &mut |op, _| {
            op.destination.address = work()?.unwrap_or(op.destination.address);
            Ok(None)
        })
    }

    /// Allocates `bytes`, which is not 0. `None` leaves that to the driver.
    pub fn alloc(self, bytes: usize, contents: Contents) -> Option<Result<usize>> {
        let (_inside, capacity) = (self.enter()?, self.capacity(bytes)?);
        let (device, mut address) = (self.device, 0);
        let take = || {
            address = match profiler::checking().and_then(|_| self.alloc_guarded(bytes)) {
                Some(guarded) => guarded,
                None => {
                    let Taken { block, is_dirty } =
                        device.take_record(bytes, [capacity; 2], MemoryKind::Device, true)?;
                    if is_dirty && contents == Contents::ProgramData {
                        device.zero_mapped_block(block)?;
                    }
                    block.base()
                }
            };
            Ok(Some(address))
        };
        Some(self.perform(|| CALL.op_on(Op::Alloc, device, 0, bytes), take).map(|()| address))
    }

    fn capacity(self, bytes: usize) -> Option<usize> {
        bytes.checked_next_multiple_of(self.guest.granule())
    }

    /// `None` if the block is for the runtime itself, or there is no room for guards.
    #[cold]
    fn alloc_guarded(self, bytes: usize) -> Option<usize> {
        let capacities = |all| Some([self.capacity(all)?; 2]);
        self.device.take_guarded(profiler::programs_bytes(bytes)?, &capacities, MemoryKind::Device, true)
    }

    /// Whether the free of `bytes` waits for the device. The checker turns libomptarget's cache off, which would not.
    fn waits_to_free(self, bytes: usize) -> bool {
        profiler::checking().is_none() || !self.device.runtime_would_keep(bytes)
    }

    pub fn is_llvms(self) -> bool {
        self.device.ownership.mapper().is_some_and(OffloadRuntime::is_llvm)
    }

    /// Frees `address`. `None` means that no block of this device starts there.
    ///
    /// # Safety
    /// The runtime gives the block up.
    pub unsafe fn free(self, address: usize, call_original: OriginalCall) -> Option<Result<()>> {
        let device = self.device;
        let block = table::find(address).filter(|block| block.base() == address && block.owner() == device.key)?;
        let (size, inside) = (block.set_size(0), self.enter());
        if size == 0 {
            return Some(Err(Error::Freed { address, device: device.number }));
        }
        device.skip_zeroing(address..address + size);
        let put = || {
            if block.lead() != 0 {
                return device.retire(block, self.waits_to_free(size)).map(|()| None);
            }
            if let Some(cached) = inside.as_ref().and_then(|_| device.put_block_in_use(block, self.waits_to_free(size)))
            {
                return cached.map(|()| None);
            }
            table::remove(block);
            call_original().map(|()| None).map_err(|cause| device.failure(cause))
        };
        Some(self.perform(|| CALL.op_on(Op::Delete, device, address, size), put))
    }

    /// Uploads or downloads in the order of `stream`. `None` leaves that to the driver.
    ///
    /// # Safety
    /// As for [`RuntimeContext::copy_after`].
    pub unsafe fn copy(
        self,
        stream: RuntimeStream,
        transfer: &Transfer,
        call_original: OriginalCall,
    ) -> Option<Result<()>> {
        let (device, Transfer { to, from, extent, direction }) = (self.device, *transfer);
        let is_upload = direction == Direction::Upload;
        let address = if is_upload { to } else { from }.address;
        if is_freed(address) {
            return Some(Err(Error::Freed { address, device: device.number }));
        }
        if is_upload {
            device.skip_zeroing(address..address.saturating_add(extent.bytes()));
        } else if let Err(error) = device.finish_zeroing() {
            return Some(Err(error));
        }
        let _inside = self.enter()?;
        let describe = || {
            let mut op = CALL.op_on(Op::Transfer, device, address, extent.bytes());
            op.source.address = if is_upload { from } else { to }.address;
            if !is_upload {
                std::mem::swap(&mut op.source, &mut op.destination);
            }
            op
        };
        Some(self.perform(describe, || {
            if ompt::runtime::active() && !is_upload {
                // SAFETY: the same contract.
                profiler::after_kernel(extent.bytes(), || unsafe { self.guest.wait(stream) })
                    .map_err(|cause| device.failure(cause))?;
            }
            // SAFETY: the same contract.
            let done = match unsafe { self.guest.copy_after(stream, transfer) } {
                // What we lacked for staging, the driver does not need.
                Ok(false) | Err(DriverError::OutOfMemory) => call_original(),
                done => done.map(drop),
            };
            done.map(|()| None).map_err(|cause| device.failure(cause))
        }))
    }

    /// Polls for a wait that the runtime is about to begin.
    ///
    /// # Safety
    /// As for [`RuntimeContext::poll`].
    pub unsafe fn poll(self, stream: RuntimeStream) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.guest.poll(stream) }.map_err(|cause| self.device.failure(cause))
    }

    /// Empties the cache.
    pub fn give_back(self) {
        self.device.if_usable(|device| device.give_back().map(drop));
    }

    /// The same before an image is loaded, at the first region. The checker's quarantine stays if there is room.
    pub fn make_room_for_code(self) {
        self.device.if_usable(|device| {
            let has_room = || device.free_bytes().is_ok_and(|free| free > Some(ROOM_FOR_CODE));
            let keeps_quarantine = profiler::checking().is_some() && !device.ownership.is_on_heap() && has_room();
            if keeps_quarantine { device.shrink_pool(0) } else { device.give_back() }.map(drop)
        });
    }
}
