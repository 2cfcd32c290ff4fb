//! What runs at `exit`: registering a handler, and closing a [`Gate`] from one.
//!
//! Closing is here, above the loader and the unwinder, because only they know whether the caller may hold a lock.

use crate::gate::Gate;
use crate::loader;
use crate::stack::{self, Frame};
use std::time::Duration;

/// How long [`Gate::close`] waits where the other threads may be waiting for it.
const PATIENCE_UNDER_LOCKS: Duration = Duration::from_secs(5);

/// Has `handler` called at `exit`, before the handlers that drivers, runtimes and tools have registered so far.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is safe to call, and libc runs it early if this library is unloaded.
    unsafe { libc::atexit(handler) };
}

impl Gate {
    /// Closes it for good, and waits for the other threads to leave.
    ///
    /// `exit` in a signal handler or in a library's constructor may hold a lock that they need, and that it never
    /// releases. Only there does the wait end after a few seconds.
    pub fn close(self) {
        self.refuse_entry();
        let is_in_signal_handler = || stack::has_frame(Frame::is_interrupted);
        let may_hold_locks = || is_in_signal_handler() || loader::is_in_constructor_or_destructor();
        if !self.others_leave_within(PATIENCE_UNDER_LOCKS) && !may_hold_locks() {
            let _always_true = self.others_leave_within(Duration::MAX);
        }
    }
}
