//! Whether a signal handler has called `exit` in the middle of `malloc`.

use process::stack;
use std::ffi::c_void;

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
pub fn may_hold_heap_lock() -> bool {
    let allocators = [libc::malloc as *const (), libc::getpid as *const ()];
    let is_in_allocator = |address| allocators.iter().any(|&it| object_of(it as usize) == object_of(address));
    stack::has_frame(|frame| frame.is_interrupted() && is_in_allocator(frame.address()))
}
