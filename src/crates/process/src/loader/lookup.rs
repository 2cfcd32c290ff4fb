//! Global symbol look-ups, and the calls of `dlopen` and `dlsym` that must not wait long for the loader's lock.

use super::object::{Object, address_in_our_object};
use super::{caller, list, overdue};
use crate::helper::Call;
use crate::thread;
use std::ffi::{CStr, c_void};

/// `dlopen` for a library that is loaded already, and otherwise NULL. It stays loaded until the handle is closed.
/// This takes the loader's lock.
pub fn reopen(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string, and with RTLD_NOLOAD no code is loaded.
    unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
}

/// Runs `question`, which calls `dlopen` or `dlsym`. `None` if another thread keeps the loader's lock for long.
pub fn ask_loader(question: impl FnOnce() -> *mut c_void + Send + 'static) -> Option<usize> {
    let quietly = || {
        let answer = question();
        if answer.is_null() {
            // SAFETY: it has no preconditions. The message must not reach the program's next `dlerror`.
            unsafe { libc::dlerror() };
        }
        answer as usize
    };
    if caller::is_in_constructor_or_destructor() {
        Some(thread::uncancelled(quietly))
    } else {
        let call = Call::default();
        let answer = call.on_helper(quietly);
        overdue::leave(call);
        answer
    }
}

/// Whether the loader would find a library that is loaded under this name. That one stays loaded.
/// `None` means that the loader is busy; the library is kept as soon as it is not.
pub fn keep(name: &CStr) -> Option<bool> {
    let name = name.to_owned();
    ask_loader(move || reopen(&name)).map(|handle| handle != 0)
}

/// The address that a call of `name` from the program reaches. `None` also if only the loader knows, and it is busy.
pub fn first_definition(name: &'static CStr) -> Option<usize> {
    look_up(name).ok()?
}

/// The same, but while the loader is busy it is the definition that was loaded first. That may be unloaded at any
/// moment, so the address is only for comparisons.
pub fn likely_first_definition(name: &'static CStr) -> Option<usize> {
    look_up(name).unwrap_or_else(Some)
}

/// The function `name` that the code at `user` would be bound to if ompmem did not define it: a global one, or one in a
/// library that it is linked against.
pub fn definition_without_us(name: &'static CStr, user: usize) -> Option<usize> {
    // SAFETY: the name is a C string.
    let question = || unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
    // Only the loader knows whether `dlopen` has made an object's symbols global.
    let global = || (!caller::is_in_dlclose()).then(|| ask_loader(question)).flatten().filter(|&address| address != 0);
    // SAFETY: both objects stay while the list is being read.
    let is_linked =
        |library: &Object| list::find(|it| it.holds(user) && unsafe { it.is_linked_with(library) }).is_some();
    permanent_definition(name).or_else(global).or_else(|| definition_among_others(name, is_linked))
}

/// The first definition of `name` in the objects that came with the program, except for ours.
pub(super) fn permanent_definition(name: &CStr) -> Option<usize> {
    definition_among_others(name, Object::is_permanent)
}

/// The first definition of `name` in an object that `is_wanted` and is not ours.
fn definition_among_others(name: &CStr, is_wanted: impl Fn(&Object) -> bool) -> Option<usize> {
    let mut address = None;
    list::find(|object| {
        // SAFETY: an object stays while the list is being read.
        address =
            unsafe { object.symbol(name) }.filter(|_| !object.holds(address_in_our_object()) && is_wanted(object));
        address.is_some()
    });
    address
}

/// An error means that the loader is busy, and holds the definition that was loaded first.
fn look_up(name: &'static CStr) -> Result<Option<usize>, usize> {
    let mut address = None;
    let first = list::find(|object| {
        // SAFETY: an object stays while the list is being read.
        address = unsafe { object.symbol(name) };
        address.is_some()
    });
    let Some(unconfirmed) = address.filter(|_| first.is_some_and(|first| !first.is_permanent())) else {
        return Ok(address);
    };
    // Only the loader knows whether `dlopen` has made an object's symbols global. It keeps the one that it names.
    // SAFETY: the name is a C string.
    let question = || unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    let answer = if caller::is_in_dlclose() { None } else { ask_loader(question) }.ok_or(unconfirmed)?;
    Ok(Some(answer).filter(|&address| address != 0))
}

/// The function at `address`.
///
/// # Safety
/// `F` is the type of a pointer to that function.
pub unsafe fn function_at<F: Copy>(address: usize) -> F {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the caller's contract.
    unsafe { std::mem::transmute_copy(&address) }
}
