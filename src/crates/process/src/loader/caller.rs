//! What the calling thread's stack shows about the loader: whether it has called us, and what it cannot unload.

use super::list;
use super::object::Object;
use crate::stack;

/// Whether the loader is on this thread's stack. The thread then has the loader's lock, or needs none.
pub fn is_in_constructor_or_destructor() -> bool {
    list::find(Object::is_the_loader).is_some_and(|loader| stack::has_frame(|frame| loader.holds(frame.address())))
}

/// Whether this thread is in a destructor that `dlclose` runs. The loader has then chosen what it unloads, and opening
/// one of those libraries succeeds but does not keep it.
pub fn is_in_dlclose() -> bool {
    stack::has_frame(|frame| frame.function() == libc::dlclose as unsafe extern "C" fn(_) -> _ as usize)
}

/// Whether code that this thread is running needs the library, which is then ready, and stays until that code returns.
pub fn is_needed_by_caller(library: &Object) -> bool {
    let mut addresses = Vec::new();
    stack::walk(|frame| {
        addresses.push(frame.address());
        true
    });
    list::is_needed_by(&addresses, library)
}
