//! The allocations and transfers that the program's OpenMP runtime makes for its directives.
//!
//! These calls come from inside the runtime, which holds its locks, so none calls the runtime back.
//! They check nothing that the driver would not.

use super::events::observed_as;
use super::ownership::{Backing, Ownership};
use super::{Call, ManagedDevice, matching, startup, table};
use crate::config;
use crate::error::{DriverError, Error, Result};
use crate::host_runtime::{self, OffloadRuntime};
use crate::plugin::{Direction, Guest, MemoryKind, TheirStream, Transfer};
use crate::profiler::{self, Origin};
use ompt::{DataOp, Op};
use process::{Gate, Inside};
use profile::record::Runtime;
use std::sync::atomic::Ordering::Relaxed;

/// Which directive asked is not known here.
const CALL: Call = Call::blocking(0);

const LLVM_CACHES_UP_TO: usize = 8 << 10;
const ROOM_FOR_CODE: usize = 1 << 30;

/// The driver's own call.
pub type ByDriver<'a> = &'a dyn Fn() -> Result<(), DriverError>;

/// Makes `guest` the plugin of the runtime's device `number`, or says why not. No directive has used the device yet.
pub fn adopt(runtime: &'static OffloadRuntime, number: i32, guest: &'static dyn Guest) -> Result<Served, &'static str> {
    let roster = startup::without_listeners().map_err(|_| "ompmem was looking for its devices")?;
    if roster.host().ownership.runtime().is_none_or(|numberer| !std::ptr::eq(numberer, runtime)) {
        return Err("this runtime does not number ompmem's devices");
    }
    host_runtime::keep_numbers(runtime);
    let make = || {
        let is_borrowed = guest.is_in_their_context();
        let plugin = if is_borrowed { matching::for_as_long_as_it_lasts(runtime, number, guest) } else { guest };
        let mut device = ManagedDevice::new(number, plugin, Ownership::Shared(runtime, Backing::of(plugin)));
        device.guest = Some(guest);
        device
    };
    let device =
        roster.fill_slot(number, make).filter(|device| device.guest.is_some_and(|its| std::ptr::addr_eq(its, guest)));
    device.map(|device| Served { device, guest }).ok_or("the device was in use already")
}

/// Why no runtime's calls are to be served by `plugin`, if that is so.
pub fn objection(plugin: &str) -> Option<&'static str> {
    let config = config::get();
    let objections = [
        (config.standalone, "OMPMEM_MODE is standalone"),
        (config.checked, "a memory checker is to see the runtime's own calls"),
        (!matching::is_allowed(plugin), "OMPMEM_PLUGINS leaves out the plugin"),
    ];
    objections.iter().find(|objection| objection.0).map(|objection| objection.1)
}

/// A device whose runtime's calls come to us.
#[derive(Clone, Copy)]
pub struct Served {
    device: &'static ManagedDevice,
    guest: &'static dyn Guest,
}

impl Served {
    pub fn number(self) -> i32 {
        self.device.number
    }

    /// `None` once the context is no longer ours to use. The routines then reach the driver through the runtime.
    #[inline]
    fn enter(self) -> Option<Inside> {
        Gate::Context.try_enter().filter(|_| ManagedDevice::open(self.device.number).is_ok())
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
        let origin = Origin::Driver(if self.is_llvms() { Runtime::Llvm } else { Runtime::Gcc });
        observed_as(self.device.ownership.runtime_reports(), origin, &mut describe(), &mut |op, _| {
            op.destination.address = work()?.unwrap_or(op.destination.address);
            Ok(None)
        })
    }

    /// Allocates `bytes`, which is not 0. `None` leaves that to the driver.
    pub fn alloc(self, bytes: usize) -> Option<Result<usize>> {
        let (_inside, capacity) = (self.enter()?, self.guest.footprint(bytes)?);
        let (device, mut address) = (self.device, 0);
        let take = || {
            address = match profiler::checking().and_then(|_| self.alloc_guarded(bytes)) {
                Some(guarded) => guarded,
                None => device.take_record(bytes, [capacity; 2], MemoryKind::Device, true)?.base(),
            };
            Ok(Some(address))
        };
        Some(self.perform(|| CALL.op_on(Op::Alloc, device, 0, bytes), take).map(|()| address))
    }

    /// `None` if the block is for the runtime itself, or there is no room for guards.
    #[cold]
    fn alloc_guarded(self, bytes: usize) -> Option<usize> {
        let capacities = |all| Some([self.guest.footprint(all)?; 2]);
        self.device.take_guarded(profiler::programs_bytes(bytes)?, &capacities, MemoryKind::Device, true)
    }

    /// Whether the free of `bytes` waits for the device. The checker turns libomptarget's cache off, which would not.
    fn waits_to_free(self, bytes: usize) -> bool {
        profiler::checking().is_none() || bytes > LLVM_CACHES_UP_TO || !self.is_llvms()
    }

    fn is_llvms(self) -> bool {
        self.device.ownership.mapper().is_some_and(OffloadRuntime::is_llvm)
    }

    /// Frees `address`. `None` means that no block of this device starts there.
    ///
    /// # Safety
    /// The runtime gives the block up.
    pub unsafe fn free(self, address: usize, by_driver: ByDriver) -> Option<Result<()>> {
        let device = self.device;
        let block = table::find(address).filter(|block| block.base() == address && block.owner() == device.key)?;
        let (size, inside) = (block.set_size(0), self.enter());
        if size == 0 {
            return Some(Err(Error::Freed { address, device: device.number }));
        }
        let put = || {
            if block.lead() != 0 {
                return device.retire(block, self.waits_to_free(size)).map(|()| None);
            }
            let is_idle = || !self.waits_to_free(size) || self.guest.wait_as_for_free().is_ok();
            if inside.is_some() && device.would_keep(block) && is_idle() {
                return device.put_block(block).map(|()| None);
            }
            table::remove(block);
            by_driver().map(|()| None).map_err(|cause| device.failure(cause))
        };
        Some(self.perform(|| CALL.op_on(Op::Delete, device, address, size), put))
    }

    /// Uploads or downloads in the order of `stream`. `None` leaves that to the driver.
    ///
    /// # Safety
    /// As for [`Guest::copy_after`].
    pub unsafe fn copy(self, stream: TheirStream, transfer: &Transfer, by_driver: ByDriver) -> Option<Result<()>> {
        let (_inside, device, Transfer { to, from, extent, direction }) = (self.enter()?, self.device, *transfer);
        let describe = || {
            let is_upload = direction == Direction::Upload;
            let mut op = CALL.op_on(Op::Transfer, device, if is_upload { to } else { from }.address, extent.bytes());
            op.source.address = if is_upload { from } else { to }.address;
            if !is_upload {
                std::mem::swap(&mut op.source, &mut op.destination);
            }
            op
        };
        Some(self.perform(describe, || {
            if ompt::runtime::active() && direction == Direction::Download {
                // SAFETY: the same contract.
                profiler::after_kernel(extent.bytes(), || unsafe { self.guest.wait(stream) })
                    .map_err(|cause| device.failure(cause))?;
            }
            // SAFETY: the same contract.
            let done = match unsafe { self.guest.copy_after(stream, transfer) } {
                // What we lacked for staging, the driver does not need.
                Ok(false) | Err(DriverError::OutOfMemory) => by_driver(),
                done => done.map(drop),
            };
            done.map(|()| None).map_err(|cause| device.failure(cause))
        }))
    }

    /// Polls for a wait that the runtime is about to begin.
    ///
    /// # Safety
    /// As for [`Guest::poll`].
    pub unsafe fn poll(self, stream: TheirStream) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.guest.poll(stream) }.map_err(|cause| self.device.failure(cause))
    }

    /// Whether its context is one that the runtime has made, and will end.
    pub fn is_in_own_context(self) -> bool {
        self.guest.is_in_their_context()
    }

    pub fn stop_caching(self) {
        self.device.pool.limit.store(0, Relaxed);
        self.give_back();
    }

    /// Empties the cache, and returns whether that gave the driver anything.
    pub fn give_back(self) -> bool {
        let inside = Gate::Context.try_enter().filter(|_| !self.device.is_lost());
        inside.is_some() && self.device.give_back().is_ok_and(|bytes| bytes > 0)
    }

    /// The same before an image is loaded, at the first region. The checker's quarantine stays if there is room.
    pub fn make_room_for_code(self) {
        let Some(_inside) = Gate::Context.try_enter().filter(|_| !self.device.is_lost()) else { return };
        let has_room = || self.guest.free_bytes().is_ok_and(|free| free > Some(ROOM_FOR_CODE));
        if profiler::checking().is_some() && !self.device.ownership.is_on_heap() && has_room() {
            let _ = self.device.shrink_pool(0);
        } else {
            self.give_back();
        }
    }

    /// Forgets every block, because the context has ended. Its addresses may come again in another.
    pub fn forget_blocks(self) {
        self.device.forget_guarded();
        table::remove_all(self.device.key);
    }
}
