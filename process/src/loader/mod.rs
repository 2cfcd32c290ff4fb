//! The objects that are in the process, and their symbols, without waiting for the loader's lock.
//!
//! `dlopen` holds that lock while constructors run, and a constructor may wait for a thread that
//! calls us. So symbols are read from the objects' own tables, and what only the loader can do is
//! asked of it by a thread that we need not wait for.

mod everywhere;
mod imports;
mod list;
mod symbols;

use crate::{stack, thread};
pub use everywhere::{Redirection, redirect_everywhere};
pub(crate) use list::is_stuck;
pub use list::{Object, loads, objects};
use std::ffi::{CStr, c_void};

/// Whether this thread is in a constructor or a destructor, and so has the loader's lock or needs none.
pub fn is_calling() -> bool {
    let (Some(loader), mut found) = (list::find(Object::is_the_loader), false) else { return false };
    stack::walk(|frame| {
        found = loader.holds(frame.address());
        !found
    });
    found
}

/// Calls `dlopen` or `dlsym`, unless another thread keeps the loader's lock for long.
fn ask(question: impl FnOnce() -> *mut c_void + Send + 'static) -> Option<usize> {
    let quietly = || {
        let answer = question();
        if answer.is_null() {
            // SAFETY: it has no preconditions. The message must not reach the program's next `dlerror`.
            unsafe { libc::dlerror() };
        }
        answer as usize
    };
    if is_calling() { Some(thread::uncancelled(quietly)) } else { thread::patiently(quietly) }
}

/// Whether the loader would find a library that is loaded under this name. That one stays loaded.
/// `None` means that the loader is busy; the library is kept as soon as it is not.
pub fn keep(name: &CStr) -> Option<bool> {
    let name = name.to_owned();
    // SAFETY: with RTLD_NOLOAD no code is loaded, and the handle is never closed.
    ask(move || unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }).map(|handle| handle != 0)
}

/// The address that a call of `name` from the program reaches.
pub fn first_definition(name: &'static CStr) -> Option<usize> {
    let mut address = None;
    let first = list::find(|object| {
        // SAFETY: an object stays while the list is being read.
        address = unsafe { object.symbol(name) };
        address.is_some()
    })?;
    if first.is_permanent() {
        return address;
    }
    // Only the loader knows whether `dlopen` has made an object's symbols global.
    // SAFETY: the name is a C string.
    let answer = ask(|| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
    answer.or(address).filter(|&address| address != 0)
}

/// The objects that `wanted` picks, in the order of their loading. They stay loaded from then on.
pub fn libraries(mut wanted: impl FnMut(&Library) -> bool) -> Vec<Library> {
    let mut found = Vec::new();
    list::find(|object| {
        // It is lent only while the list is being read, and kept before it is given out.
        let library = Library(object.clone());
        if wanted(&library) {
            found.push(library);
        }
        false
    });
    found.retain(|library| library.is_permanent() || keep(library.path()) != Some(false));
    found
}

/// An object that is not unloaded.
pub struct Library(Object);

impl std::ops::Deref for Library {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}

impl Library {
    /// Its own definition of `name`, and never that of a library that it needs.
    pub fn address(&self, name: &CStr) -> Option<usize> {
        // SAFETY: it is loaded.
        unsafe { self.0.symbol(name) }
    }

    /// Whether it has a definition of `name`.
    pub fn defines(&self, name: &CStr) -> bool {
        self.address(name).is_some()
    }

    /// The definition of `name` in it or in a library that it needs.
    pub fn reached_from_here(&self, name: &'static CStr) -> Option<usize> {
        let path = self.path().to_owned();
        // SAFETY: with RTLD_NOLOAD no code is loaded, and the handle is never closed.
        let question = move || unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if handle.is_null() { handle } else { libc::dlsym(handle, name.as_ptr()) }
        };
        ask(question).filter(|&address| address != 0)
    }

    /// Sends its calls of the imported function `name` to `function`. Returns whether it has any, and they now go there.
    ///
    /// # Safety
    /// `function` can stand for that one for ever, and no other thread is redirecting calls of this library.
    pub unsafe fn redirect(&self, name: &CStr, function: usize) -> bool {
        // SAFETY: the caller's contract, and it is loaded.
        unsafe { self.0.redirect(name, function) }
    }

    /// Its function `name`.
    ///
    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the caller's contract.
        self.address(name).map(|address| unsafe { function_at(address) })
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_are_those_that_the_loader_finds() {
        // The last two have an older version as well.
        for name in [c"getpid", c"_Unwind_GetIP", c"no_such_symbol", c"realpath", c"pthread_cond_wait"] {
            // SAFETY: the name is a C string.
            let expected = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize;
            assert_eq!(first_definition(name).unwrap_or(0), expected, "{name:?}");
        }
        let [libc] = &libraries(|library| library.file_starts_with("libc.so"))[..] else { panic!() };
        assert!(libc.defines(c"getpid") && !libc.defines(c"_Unwind_GetIP") && libc.is_permanent());
    }
}
