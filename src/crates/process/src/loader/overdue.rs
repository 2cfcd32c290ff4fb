//! Makes `exit` wait for the helper threads that are still calling the loader after their callers have given up.
//!
//! Once the loader has run a library's destructors, a `dlopen` that needs that library runs its constructors again.

use super::caller;
use crate::helper::Call;
use crate::{AppendList, fork, thread};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Another thread may keep the loader's lock for good.
const PATIENCE: Duration = Duration::from_secs(2);

/// Each with the fork generation in which its thread was started.
static OVERDUE: AppendList<(u32, Call)> = AppendList::new();

/// For the thread that has waited for `call`, and goes on.
pub fn leave(call: Call) {
    static HAS_HANDLER: AtomicBool = AtomicBool::new(false);
    if !call.has_ended() {
        OVERDUE.insert((fork::generation(), call), |_, _| false);
        if !HAS_HANDLER.swap(true, SeqCst) {
            // SAFETY: the handler is safe to call, and libc runs it early if this library is unloaded.
            unsafe { libc::atexit(wait_for_all) };
        }
    }
}

extern "C" fn wait_for_all() {
    let have_ended = || OVERDUE.iter().all(|(generation, call)| *generation != fork::generation() || call.has_ended());
    // There this thread has the lock that they need.
    crate::contain_panic(|| {
        have_ended() || caller::is_in_constructor_or_destructor() || thread::wait_until(PATIENCE, have_ended)
    });
}
