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
}
