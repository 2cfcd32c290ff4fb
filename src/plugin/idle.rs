//! The queues of a device that no call is using.

use super::Result;
use crate::sync::Lock;

/// A stack of queues. It grows to the most calls that were ever under way at once.
pub struct Idle<T>(Lock<Vec<Box<T>>>);

impl<T> Default for Idle<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Idle<T> {
    pub const fn new() -> Self {
        Self(Lock::new(Vec::new()))
    }

    /// Lends `work` the queue that was used last, or a new one from `make`.
    #[inline]
    pub fn lend<R>(&self, make: impl FnOnce() -> Result<T>, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let mut queue = match self.0.with(Vec::pop) {
            Some(queue) => queue,
            None => Box::new(make()?),
        };
        let result = work(&mut queue);
        self.0.with(|idle| idle.push(queue));
        result
    }
}
