//! An allocation that is freed when dropped.

use super::span::{Sealed, Span};
use super::{Device, Slice, here};
use crate::error::{Error, Result};
use crate::manager::{self, Call, Place};
use crate::plugin::{ALIGNMENT, MemoryKind};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// Elements that a device owns, made by [`Device::alloc`]. Fills and copies are those of [`Slice`].
#[derive(Debug)]
pub struct Buffer<T> {
    /// 0 if there are no bytes.
    address: usize,
    len: usize,
    device: Device,
    memory: MemoryKind,
    elements: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// # Safety
    /// Every element is written before any is read.
    pub(super) unsafe fn unwritten(call: Call, device: Device, len: usize, memory: MemoryKind) -> Result<Self> {
        const {
            assert!(
                size_of::<T>() > 0 && align_of::<T>() <= ALIGNMENT,
                "an element needs a size, and an alignment of at most 64"
            )
        };
        let bytes = len.checked_mul(size_of::<T>()).ok_or(Error::Overflow { what: "buffer" })?;
        Ok(Self {
            address: manager::alloc(call, device.lasting_number(), bytes, memory)?,
            len,
            device,
            memory,
            elements: PhantomData,
        })
    }

    /// The device that it was allocated on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Where it lives.
    pub fn memory(&self) -> MemoryKind {
        self.memory
    }

    /// The elements themselves, if the buffer is pinned, shared, or on the host.
    pub fn on_host(&self) -> Option<&[T]> {
        // SAFETY: the host can reach the elements, which are aligned, initialised and borrowed.
        self.is_host_visible().then(|| unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len) })
    }

    /// As [`on_host`](Self::on_host), for writing.
    pub fn on_host_mut(&mut self) -> Option<&mut [T]> {
        // SAFETY: as in `on_host`, and the borrow is exclusive.
        self.is_host_visible().then(|| unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr(), self.len) })
    }

    fn is_host_visible(&self) -> bool {
        self.memory != MemoryKind::Device || self.device.is_host()
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = Slice<T>;

    fn deref(&self) -> &Slice<T> {
        // SAFETY: the buffer's own elements, borrowed as it is.
        unsafe { Slice::at(self.address.max(ALIGNMENT), self.len) }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut Slice<T> {
        // SAFETY: the buffer's own elements, borrowed as it is.
        unsafe { Slice::at(self.address.max(ALIGNMENT), self.len) }
    }
}

impl<T> Drop for Buffer<T> {
    #[inline(always)]
    fn drop(&mut self) {
        let place = Place { address: self.address, device: self.device.lasting_number() };
        // SAFETY: the buffer owns the allocation, and nothing borrows it any more.
        if let Err(error) = unsafe { manager::free(here(), place) } {
            crate::log::refusal(format_args!("ompmem: a buffer could not be freed: {error}"));
        }
    }
}

impl Device {
    /// Allocates `len` elements in the device's memory, all bytes 0.
    #[inline(always)]
    pub fn alloc<T: Pod>(self, len: usize) -> Result<Buffer<T>> {
        self.alloc_in(len, MemoryKind::Device)
    }

    /// As [`alloc`](Self::alloc), in any kind of memory.
    #[inline(always)]
    pub fn alloc_in<T: Pod>(self, len: usize, memory: MemoryKind) -> Result<Buffer<T>> {
        // SAFETY: the buffer is handed out only once it is written.
        let mut buffer = unsafe { Buffer::unwritten(here(), self, len, memory) }?;
        buffer.memset(0).map(|()| buffer)
    }

    /// Allocates `len` copies of `value`.
    #[inline(always)]
    pub fn alloc_filled<T: Pod>(self, len: usize, value: T) -> Result<Buffer<T>> {
        // SAFETY: the buffer is handed out only once it is written.
        let mut buffer = unsafe { Buffer::unwritten(here(), self, len, MemoryKind::Device) }?;
        buffer.fill(value).map(|()| buffer)
    }

    /// Allocates a copy of `elements`.
    #[inline(always)]
    pub fn upload<T: Pod>(self, elements: &[T]) -> Result<Buffer<T>> {
        // SAFETY: the buffer is handed out only once it is written.
        let mut buffer = unsafe { Buffer::unwritten(here(), self, elements.len(), MemoryKind::Device) }?;
        buffer.copy_from(elements).map(|()| buffer)
    }
}

impl<T: Pod> Sealed<T> for Buffer<T> {
    fn span(&self) -> Span<T> {
        Slice::span(self)
    }

    fn span_mut(&mut self) -> Span<T> {
        self.span()
    }
}
