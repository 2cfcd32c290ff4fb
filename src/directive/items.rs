//! What a directive's clauses list, in either compiler's form.

#[derive(Clone, Copy)]
pub struct Item {
    pub start: usize,
    pub bytes: usize,
    /// The address of its place in the source, or 0.
    pub name: usize,
}

/// An array that a compiler passes, which may be NULL.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct List<T>(*const T);

impl<T: Copy + Default> List<T> {
    pub const NONE: Self = Self(std::ptr::null());

    pub fn of(elements: &[T]) -> Self {
        Self(elements.as_ptr())
    }

    /// # Safety
    /// It is NULL, or has more than `index` elements.
    #[inline]
    pub unsafe fn get(self, index: usize) -> T {
        // SAFETY: the caller's contract.
        if self.0.is_null() { T::default() } else { unsafe { self.0.add(index).read() } }
    }
}
