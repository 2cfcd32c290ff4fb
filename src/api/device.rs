//! Devices, and questions about pointers.

use super::span::Sealed;
use super::{Slice, here};
use crate::error::{Error, Result};
use crate::intercept::connect;
use crate::manager::{self, Place, PluginStatus, PointerInfo};
use crate::memory_info::MemoryInfo;
use crate::plugin::DeviceInfo;
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;

/// An offload device, or the host. The first use of any finds them all.
#[derive(Clone, Copy)]
pub struct Device(&'static manager::ManagedDevice);

impl Device {
    /// The device with this OpenMP number; -1 and the number of offload devices are the host.
    pub fn new(number: i32) -> Result<Self> {
        connect();
        manager::device(number).map(Self::of)
    }

    /// A runtime that is loaded later must not give a handle's number to another device.
    fn of(device: &'static manager::ManagedDevice) -> Self {
        if !device.is_host() {
            manager::keep_numbers();
        }
        Self(device)
    }

    /// A number that always means this device. The host's own grows when a runtime gains devices.
    pub(super) fn lasting_number(self) -> i32 {
        if self.is_host() { manager::HOST } else { self.0.number }
    }

    /// The offload devices, in the order of their numbers.
    pub fn all() -> Vec<Self> {
        connect();
        let devices = manager::device_list().into_iter().flat_map(|list| list.devices());
        devices.filter(|device| !device.is_host()).map(Self::of).collect()
    }

    /// The host, OpenMP's initial device.
    pub fn host() -> Result<Self> {
        Self::new(-1)
    }

    /// This thread's default device, which `OMP_DEFAULT_DEVICE` sets at first.
    pub fn default_device() -> Result<Self> {
        connect();
        Self::new(manager::default_device(here())?)
    }

    /// Makes this the default device of this thread.
    pub fn make_default(self) {
        manager::set_default_device(here(), self.number());
    }

    /// Its OpenMP number.
    pub fn number(self) -> i32 {
        if self.is_host() { manager::device_list().map_or(self.0.number, |list| list.count()) } else { self.0.number }
    }

    /// Whether it is the host itself, and not an offload device.
    pub fn is_host(self) -> bool {
        self.0.is_host()
    }

    /// What it is.
    pub fn info(self) -> &'static DeviceInfo {
        self.0.plugin.info()
    }

    /// Gives the freed blocks that the device keeps for reuse back to its driver; returns their bytes.
    pub fn trim(self) -> Result<usize> {
        manager::trim(self.lasting_number())
    }

    /// How full its memory is.
    pub fn memory_info(self) -> Result<MemoryInfo> {
        manager::memory_info(self.lasting_number())
    }

    /// Where a host address is mapped on this device, if it is present.
    pub fn mapped_ptr<T>(self, host: *const T) -> Result<Option<*mut T>> {
        let address = manager::mapped_address(here(), self.place(host))?;
        Ok((address != 0).then_some(address as *mut T))
    }

    /// Whether the routines take the `len` elements at `pointer` on this device.
    pub fn is_accessible<T>(self, pointer: *const T, len: usize) -> Result<bool> {
        manager::is_accessible(here(), self.place(pointer), len.saturating_mul(size_of::<T>()))
    }

    fn place<T>(self, pointer: *const T) -> Place {
        Place { address: pointer as usize, device: self.lasting_number() }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.lasting_number() == other.lasting_number()
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "device {} ({})", self.number(), self.info().name)
    }
}

/// Host elements mapped to device elements, until this is dropped.
#[derive(Debug)]
#[must_use = "dropping it ends the association"]
pub struct Association<'a> {
    host: Place,
    both: PhantomData<&'a ()>,
}

impl<T: Pod> Slice<T> {
    /// Maps host elements of the same length to these: `omp_target_associate_ptr`. Nothing is copied.
    #[inline(always)]
    pub fn associate<'a>(&'a self, host: &'a [T]) -> Result<Association<'a>> {
        if host.len() != self.len() {
            return Err(Error::LengthMismatch { argument: "the host slice", found: host.len(), expected: self.len() });
        }
        let (target, address) = (self.span().place()?, host.as_ptr() as usize);
        manager::associate(here(), address, target, 0, size_of_val(host))?;
        Ok(Association { host: Place { address, ..target }, both: PhantomData })
    }
}

impl Drop for Association<'_> {
    fn drop(&mut self) {
        // It is gone already if the same pair was associated twice.
        let _ = manager::disassociate(here(), self.host);
    }
}

/// The allocation that holds `pointer`, whether ompmem or a driver made it.
pub fn pointer_info<T>(pointer: *const T) -> Result<PointerInfo> {
    connect();
    manager::pointer_info(pointer as usize)
}

/// What each plugin found.
pub fn plugins() -> &'static [PluginStatus] {
    connect();
    manager::device_list().map_or(&[], |list| &list.plugins)
}

/// A message for each environment variable whose value was ignored.
pub fn setting_problems() -> &'static [String] {
    &crate::config::get().problems
}
