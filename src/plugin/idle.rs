//! The pool of a device's queues that no call is using.

use super::Result;
use process::Mutex;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::AcqRel;

/// A stack of queues. It grows to the most calls that were ever under way at once.
pub struct Idle<T> {
    /// A boxed queue or NULL. One call at a time gets by with this, and takes no lock.
    top: AtomicPtr<T>,
    rest: Mutex<Vec<Box<T>>>,
}

impl<T> Default for Idle<T> {
    fn default() -> Self {
        Self { top: AtomicPtr::default(), rest: Mutex::default() }
    }
}

impl<T> Idle<T> {
    /// Lends `work` the queue that was used last, or a new one from `make`.
    #[inline]
    pub fn lend<R>(&self, make: impl FnOnce() -> Result<T>, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let mut queue = match self.replace_top(None).or_else(|| self.rest.lock().pop()) {
            Some(queue) => queue,
            None => Box::new(make()?),
        };
        let result = work(&mut queue);
        if let Some(other) = self.replace_top(Some(queue)) {
            self.rest.lock().push(other);
        }
        result
    }

    #[inline]
    fn replace_top(&self, queue: Option<Box<T>>) -> Option<Box<T>> {
        let before = self.top.swap(queue.map_or(ptr::null_mut(), Box::into_raw), AcqRel);
        // SAFETY: it came from `Box::into_raw` above, and the swap gave it to this thread alone.
        (!before.is_null()).then(|| unsafe { Box::from_raw(before) })
    }
}

impl<T> Drop for Idle<T> {
    fn drop(&mut self) {
        self.replace_top(None);
    }
}
