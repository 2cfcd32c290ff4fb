//! BorrowedContext elements of a buffer.

use super::span::{Sealed, Span};
use super::{Memory, Window, here};
use crate::error::{Error, Result, reserved};
use crate::manager;
use crate::plugin::Access;
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Index, IndexMut, Range, RangeBounds};

/// Elements on a device. It is to a [`Buffer`](crate::Buffer) what `[T]` is to a `Vec`.
///
/// Every method has finished its work when it returns, and changes nothing if it refuses.
/// Indexing with a range that does not fit panics; [`get`](Self::get) does not.
#[repr(transparent)]
pub struct Slice<T> {
    elements: PhantomData<T>,
    /// A reference to this holds the device address and the length, and points to no byte.
    units: [()],
}

impl<T: Pod> Slice<T> {
    /// # Safety
    /// `address` is not 0, and the result is used only as the borrow that it stands for allows.
    pub(super) unsafe fn at<'a>(address: usize, len: usize) -> &'a mut Self {
        // SAFETY: a slice of units has no size, so any address but 0 is valid for one.
        unsafe { &mut *(std::ptr::slice_from_raw_parts_mut(address as *mut (), len) as *mut Self) }
    }

    /// Views `len` elements that something else has allocated on a device, such as a driver or a C library.
    ///
    /// It refuses a range that is not within one allocation that ompmem or a driver knows.
    ///
    /// # Safety
    /// The elements are initialised. For `'a`, they stay allocated and nothing writes to them.
    pub unsafe fn from_raw_parts<'a>(pointer: *const T, len: usize) -> Result<&'a Self> {
        // SAFETY: the caller's contract.
        Ok(unsafe { Self::checked(pointer as usize, len, Access::Read) }?)
    }

    /// As [`from_raw_parts`](Self::from_raw_parts), for writing.
    ///
    /// # Safety
    /// For `'a`, the elements stay allocated and nothing else uses them. Each is written before it is read.
    pub unsafe fn from_raw_parts_mut<'a>(pointer: *mut T, len: usize) -> Result<&'a mut Self> {
        // SAFETY: the caller's contract.
        unsafe { Self::checked(pointer as usize, len, Access::Write) }
    }

    /// # Safety
    /// As for [`Self::at`].
    unsafe fn checked<'a>(address: usize, len: usize, access: Access) -> Result<&'a mut Self> {
        const { assert!(size_of::<T>() > 0, "an element needs a size") };
        crate::intercept::connect();
        if len > 0 {
            let bytes = len.checked_mul(size_of::<T>()).ok_or(Error::Overflow { what: "slice" })?;
            manager::check_range(address, bytes, access)?;
        }
        // SAFETY: the caller's contract.
        Ok(unsafe { Self::at(address.max(align_of::<T>()), len) })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.units.len()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    /// The device's address of the first element, for kernels and other libraries.
    pub fn as_ptr(&self) -> *const T {
        self.units.as_ptr() as usize as *const T
    }

    /// As [`as_ptr`](Self::as_ptr), for writing.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.as_ptr().cast_mut()
    }

    /// The elements in `range`, if it fits.
    pub fn get(&self, range: impl RangeBounds<usize>) -> Option<&Self> {
        // SAFETY: a part of `self`, borrowed as `self` is.
        self.span().part(range).map(|Span { address, len, .. }| unsafe { &*Self::at(address, len) })
    }

    /// As [`get`](Self::get), for writing.
    pub fn get_mut(&mut self, range: impl RangeBounds<usize>) -> Option<&mut Self> {
        // SAFETY: a part of `self`, borrowed as `self` is.
        self.span().part(range).map(|Span { address, len, .. }| unsafe { Self::at(address, len) })
    }

    /// The elements before `middle` and the rest.
    ///
    /// # Panics
    /// If `middle` is past the end.
    #[track_caller]
    pub fn split_at_mut(&mut self, middle: usize) -> (&mut Self, &mut Self) {
        let (front, back) = (self[..middle].span(), self[middle..].span());
        // SAFETY: two parts of `self` that share no element.
        unsafe { (Self::at(front.address, front.len), Self::at(back.address, back.len)) }
    }

    /// Sets every byte to `value`: `omp_target_memset`.
    #[inline(always)]
    pub fn memset(&mut self, value: u8) -> Result<()> {
        // SAFETY: `self` is borrowed exclusively.
        unsafe { self.span().memset(here(), value) }
    }

    /// Sets every element to `value`.
    #[inline(always)]
    pub fn fill(&mut self, value: T) -> Result<()> {
        self.fill_pattern(&[value])
    }

    /// Fills with repeats of `pattern`, whose length must divide this one's.
    #[inline(always)]
    pub fn fill_pattern(&mut self, pattern: &[T]) -> Result<()> {
        // SAFETY: `self` is borrowed exclusively.
        unsafe { self.span().fill(here(), pattern) }
    }

    /// Sets the elements of a sub-volume to `value`.
    #[inline(always)]
    pub fn fill_rect(&mut self, value: T, volume: &[usize], window: Window) -> Result<()> {
        // SAFETY: `self` is borrowed exclusively.
        unsafe { self.span().fill_rect(here(), &value, volume, window) }
    }

    /// Sets the elements of many ranges to `value`, with one launch and one wait.
    #[inline(always)]
    pub fn fill_batch(&mut self, value: T, ranges: &[Range<usize>]) -> Result<()> {
        // SAFETY: `self` is borrowed exclusively.
        unsafe { self.span().fill_batch(here(), &value, ranges) }
    }

    /// Copies from memory of the same length on the host or any device.
    #[inline(always)]
    pub fn copy_from(&mut self, source: &(impl Memory<T> + ?Sized)) -> Result<()> {
        // SAFETY: `self` is borrowed exclusively, and the source is borrowed.
        unsafe { self.span().copy(here(), source.span()) }
    }

    /// Copies to memory of the same length on the host or any device.
    #[inline(always)]
    pub fn copy_to(&self, destination: &mut (impl Memory<T> + ?Sized)) -> Result<()> {
        // SAFETY: the destination is borrowed exclusively, and `self` is borrowed.
        unsafe { destination.span_mut().copy(here(), self.span()) }
    }

    /// Copies the elements to the host.
    #[inline(always)]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = reserved(self.len())?;
        elements.resize(self.len(), T::zeroed());
        self.copy_to(&mut elements).map(|()| elements)
    }

    /// Copies a sub-volume at `from` in `source` to `to` here.
    #[inline(always)]
    pub fn copy_rect_from(
        &mut self,
        to: Window,
        source: &(impl Memory<T> + ?Sized),
        from: Window,
        volume: &[usize],
    ) -> Result<()> {
        // SAFETY: `self` is borrowed exclusively, and the source is borrowed.
        unsafe { self.span().copy_rect(here(), to, source.span(), from, volume) }
    }

    /// Copies a sub-volume at `from` here to `to` in `destination`.
    #[inline(always)]
    pub fn copy_rect_to(
        &self,
        from: Window,
        destination: &mut (impl Memory<T> + ?Sized),
        to: Window,
        volume: &[usize],
    ) -> Result<()> {
        // SAFETY: the destination is borrowed exclusively, and `self` is borrowed.
        unsafe { destination.span_mut().copy_rect(here(), to, self.span(), from, volume) }
    }

    /// Copies one sub-volume of these elements to another that shares none with it.
    #[inline(always)]
    pub fn copy_rect_within(&mut self, from: Window, to: Window, volume: &[usize]) -> Result<()> {
        // SAFETY: `self` is borrowed exclusively, and the manager refuses an overlap.
        unsafe { self.span().copy_rect(here(), to, self.span(), from, volume) }
    }
}

impl<T: Pod, R: RangeBounds<usize>> Index<R> for Slice<T> {
    type Output = Self;

    #[track_caller]
    fn index(&self, range: R) -> &Self {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        let Some(part) = self.get(bounds) else { out_of_range(bounds, self.len()) };
        part
    }
}

impl<T: Pod, R: RangeBounds<usize>> IndexMut<R> for Slice<T> {
    #[track_caller]
    fn index_mut(&mut self, range: R) -> &mut Self {
        let Span { address, len, .. } = self[range].span();
        // SAFETY: a part of `self`, borrowed as `self` is.
        unsafe { Self::at(address, len) }
    }
}

#[cold]
#[track_caller]
fn out_of_range((start, end): (Bound<usize>, Bound<usize>), len: usize) -> ! {
    let start = match start {
        Bound::Included(start) => start.to_string(),
        Bound::Excluded(before) => (before as u128 + 1).to_string(),
        Bound::Unbounded => String::new(),
    };
    let end = match end {
        Bound::Included(last) => format!("={last}"),
        Bound::Excluded(end) => end.to_string(),
        Bound::Unbounded => String::new(),
    };
    panic!("the range {start}..{end} does not fit a slice of {len} elements")
}

impl<T: Pod> fmt::Debug for Slice<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} elements at {:p}", self.len(), self.as_ptr())
    }
}

impl<T: Pod> Sealed<T> for Slice<T> {
    fn span(&self) -> Span<T> {
        Span::new(self.as_ptr() as usize, self.len(), false)
    }

    fn span_mut(&mut self) -> Span<T> {
        self.span()
    }
}
