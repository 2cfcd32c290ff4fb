//! Elements on the host or on a device, and the operations on them that slices and queues share.

use crate::error::{Error, Result, reserved};
use crate::manager::{self, Array, Call, Pattern, Place};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

/// Where a sub-volume lies in a row-major array. Both lists are in elements, outermost first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window<'a> {
    /// The index of the sub-volume's first element.
    pub offsets: &'a [usize],
    /// The size of the whole array.
    pub dimensions: &'a [usize],
}

/// What a copy can read or write: a [`Buffer`](crate::Buffer) or [`Slice`](crate::Slice), or a slice, array or vector on the host.
pub trait Memory<T>: Sealed<T> {}

pub trait Sealed<T> {
    /// For reading.
    fn span(&self) -> Span<T>;
    fn span_mut(&mut self) -> Span<T>;
}

impl<T, M: Sealed<T> + ?Sized> Memory<T> for M {}

macro_rules! host_memory {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Sealed<T> for $type {
            fn span(&self) -> Span<T> {
                Span::new(self.as_ptr() as usize, self.len(), true)
            }

            fn span_mut(&mut self) -> Span<T> {
                Span::new(self.as_mut_ptr() as usize, self.len(), true)
            }
        }
    )*};
}
host_memory!([T] [T], [T] Vec<T>, [T, const N: usize] [T; N]);

/// Elements with no lifetime. Whoever calls an unsafe method vouches that those it writes are
/// borrowed exclusively, and those it reads are borrowed, until it returns.
#[derive(Debug, Clone, Copy)]
pub struct Span<T> {
    pub(super) address: usize,
    pub(super) len: usize,
    on_host: bool,
    elements: PhantomData<fn(T) -> T>,
}

impl<T> Span<T> {
    pub(super) fn new(address: usize, len: usize, on_host: bool) -> Self {
        Self { address, len, on_host, elements: PhantomData }
    }
}

impl<T: Pod> Span<T> {
    pub(super) fn bytes(self) -> usize {
        self.len * size_of::<T>()
    }

    pub(super) fn place(self) -> Result<Place> {
        let device = if self.on_host || self.bytes() == 0 { -1 } else { manager::owner(self.address)? };
        Ok(Place { address: self.address, device })
    }

    pub(super) fn part(self, range: impl RangeBounds<usize>) -> Option<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.checked_add(1)?,
            Bound::Unbounded => 0,
        };
        let len = [(); usize::MAX][..self.len].get((Bound::Included(start), range.end_bound().cloned()))?.len();
        Some(Self { address: self.address + start * size_of::<T>(), len, ..self })
    }

    /// Refuses an array that is larger than the span: the manager knows only the whole allocation.
    fn array<'a>(self, argument: &'static str, window: Window<'a>) -> Result<Array<'a>> {
        let expected = window.dimensions.iter().fold(1, |product: usize, &extent| product.saturating_mul(extent));
        if expected > self.len {
            return Err(Error::LengthMismatch { argument, found: self.len, expected });
        }
        Ok(Array { place: self.place()?, offsets: window.offsets, dimensions: window.dimensions })
    }

    /// # Safety
    /// See [`Span`].
    pub(super) unsafe fn memset(self, call: Call, value: u8) -> Result<()> {
        // SAFETY: the caller's contract, and any bytes are a valid `T`.
        unsafe { manager::memset(call, self.place()?, value, self.bytes()) }
    }

    /// # Safety
    /// See [`Span`].
    pub(super) unsafe fn fill(self, call: Call, pattern: &[T]) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { manager::fill(call, self.place()?, Pattern::of(bytemuck::cast_slice(pattern)), self.bytes()) }
    }

    /// # Safety
    /// See [`Span`].
    pub(super) unsafe fn fill_rect(self, call: Call, value: &T, volume: &[usize], window: Window) -> Result<()> {
        // SAFETY: the caller's contract, and the array fits the span.
        unsafe {
            manager::fill_rect(call, self.array("the array", window)?, Pattern::of(bytemuck::bytes_of(value)), volume)
        }
    }

    /// # Safety
    /// See [`Span`].
    pub(super) unsafe fn fill_batch(self, call: Call, value: &T, ranges: &[Range<usize>]) -> Result<()> {
        let mut parts = reserved(ranges.len())?;
        for (index, range) in ranges.iter().enumerate() {
            let outside = || Box::new(Error::Misuse(format!("{range:?} is not within {} elements", self.len)));
            let part = self.part(range.clone()).ok_or_else(|| Error::InBatch { index, cause: outside() })?;
            parts.push((part.address, part.bytes()));
        }
        // SAFETY: the caller's contract, and each range is a part of the span.
        unsafe {
            manager::fill_batch(call, self.place()?.device, parts.into_iter(), Pattern::of(bytemuck::bytes_of(value)))
        }
    }

    /// # Safety
    /// See [`Span`].
    pub(super) unsafe fn copy(self, call: Call, source: Self) -> Result<()> {
        if source.len != self.len {
            return Err(Error::LengthMismatch { argument: "the source", found: source.len, expected: self.len });
        }
        // SAFETY: the caller's contract, and the lengths are equal.
        unsafe { manager::memcpy(call, (self.place()?, 0), (source.place()?, 0), self.bytes()) }
    }

    /// # Safety
    /// See [`Span`].
    pub(super) unsafe fn copy_rect(
        self,
        call: Call,
        to: Window,
        source: Self,
        from: Window,
        volume: &[usize],
    ) -> Result<()> {
        let (to, from) = (self.array("the destination", to)?, source.array("the source", from)?);
        // SAFETY: the caller's contract, and each array fits its span.
        unsafe { manager::memcpy_rect(call, to, from, size_of::<T>(), volume) }
    }
}
