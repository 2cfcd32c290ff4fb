//! Whether a signal's handler has called `exit` in the middle of `malloc`.

use process::stack::{self, Frame};
use std::ffi::{c_int, c_void};

unsafe extern "C" {
    safe fn _Unwind_GetIPInfo(frame: &Frame, is_interrupted: &mut c_int) -> usize;
}

/// Where the object that holds an address is loaded.
fn object_of(address: usize) -> Option<usize> {
    // SAFETY: zeroes are a valid answer, and `dladdr` takes any address.
    unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        (libc::dladdr(address as *const c_void, &mut info) != 0).then_some(info.dli_fbase as usize)
    }
}

/// Whether this thread is in a handler that has interrupted libc or another allocator, and so may hold the heap's lock.
/// It uses no heap.
pub fn may_hold_heap() -> bool {
    let mut is_found = false;
    stack::walk(|frame| {
        let mut is_interrupted = 0;
        let address = _Unwind_GetIPInfo(frame, &mut is_interrupted);
        let allocators = [libc::malloc as *const (), libc::getpid as *const ()];
        is_found = is_interrupted != 0 && allocators.iter().any(|&it| object_of(it as usize) == object_of(address));
        !is_found
    });
    is_found
}
