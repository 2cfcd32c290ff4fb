//! Which library has one of a runtime's roles.

use process::loader::Library;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// Something that holds functions of one library.
pub(super) trait OfLibrary: Sync + 'static {
    fn library(&self) -> &Library;
}

/// The first library that is given a role keeps it, unless it is unloaded before the loader lets us pin it.
///
/// No thread ever waits for one: its maker may need the loader's lock, which a constructor holds.
pub(super) struct Role<T>(AtomicPtr<T>);

impl<T: OfLibrary> Role<T> {
    pub(super) const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// Its holder, if this call may use that library.
    #[inline]
    pub(super) fn get(&self) -> Option<&'static T> {
        // SAFETY: it is NULL or from a `&'static T`.
        unsafe { self.0.load(Acquire).as_ref() }.filter(|holder| holder.library().is_usable())
    }

    /// Returns whether the role was vacant.
    pub(super) fn give(&self, holder: &'static T) -> bool {
        let take_over = |before: *mut T| {
            // SAFETY: as in `get`.
            let is_vacant = unsafe { before.as_ref() }.is_none_or(|before| before.library().is_unloaded());
            is_vacant.then_some(std::ptr::from_ref(holder).cast_mut())
        };
        self.0.fetch_update(AcqRel, Acquire, take_over).is_ok()
    }

    /// The same for a holder that is kept only if it gets the role. A sanitizer would report any other as a leak.
    pub(super) fn give_new(&self, holder: T) -> bool {
        let holder = Box::into_raw(Box::new(holder));
        // SAFETY: the box lives for good, unless `give` has kept no reference to it.
        unsafe {
            let is_given = self.give(&*holder);
            if !is_given {
                drop(Box::from_raw(holder));
            }
            is_given
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use process::loader;
    use std::sync::Arc;

    #[test]
    fn a_holder_that_comes_too_late_is_dropped() {
        let libc = Arc::new(loader::libraries(|it| it.file_starts_with("libc.so")).pop().unwrap());
        let role = Role::new();
        assert_eq!([(); 2].map(|()| role.give_new(libc.clone())), [true, false]);
        assert_eq!(Arc::strong_count(&libc), 2);
    }
}
