//! The objects that are in the process, and their symbols, without waiting for the loader's lock.
//!
//! `dlopen` holds that lock while constructors run, and a constructor may wait for a thread that
//! calls us. So symbols are read from the objects' own tables, and what only the loader can do is
//! asked of it by a thread that we need not wait for.
//!
//! A library that `dlopen` has brought is used only once it is pinned, or while the calling code needs it.

mod everywhere;
mod imports;
mod list;
mod pin;
mod symbols;

use crate::{stack, thread};
pub use everywhere::{Redirection, redirect_everywhere};
pub(crate) use list::is_stuck;
pub use list::{Object, UNKNOWN_LOADS, loads, objects};
use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

/// Whether this thread is in a constructor or a destructor, and so has the loader's lock or needs none.
pub fn is_calling() -> bool {
    list::find(Object::is_the_loader).is_some_and(|loader| stack::has_frame(|frame| loader.holds(frame.address())))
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

/// The address that a call of `name` from the program reaches. `None` also if only the loader can tell, and it is busy.
pub fn first_definition(name: &'static CStr) -> Option<usize> {
    look_up(name).ok()?
}

/// The same, but while the loader is busy it is the definition that was loaded first. That may be unloaded at any
/// moment, so the address is only for comparisons.
pub fn likely_first_definition(name: &'static CStr) -> Option<usize> {
    look_up(name).unwrap_or_else(Some)
}

/// The error is the definition that was loaded first.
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
    let answer = (!pin::is_in_dlclose()).then(|| ask(question)).flatten().ok_or(unconfirmed)?;
    Ok(Some(answer).filter(|&address| address != 0))
}

/// The objects that `wanted` picks, in the order of their loading. They stay loaded for as long as ompmem does.
///
/// For one that is not pinned yet, and that ompmem's own object does not need, this waits for the loader's lock.
pub fn libraries(wanted: impl FnMut(&Library) -> bool) -> Vec<Library> {
    let is_ours = |library: &Object| list::is_needed_by(&[is_calling as fn() -> bool as usize], library);
    let stays = |library: &Object| match pin::pin_within(library, thread::LOADER_PATIENCE) || is_ours(library) {
        true => true,
        // Nothing better can be done for a destructor, as for one of the program's that opens a library.
        false if pin::is_in_dlclose() => pin::open(library),
        false => pin::pin(library),
    };
    let found = candidates(wanted).into_iter().map(|library| library.object);
    found.filter(stays).map(Library::loaded).collect()
}

/// Keeps ompmem's code in the process for its hooks and threads, even if it is linked into a library that is closed.
/// Returns the object that has it.
pub fn pin_ourselves() -> Option<Library> {
    static IN_OUR_OBJECT: AtomicBool = AtomicBool::new(false);
    libraries(|library| library.holds(&raw const IN_OUR_OBJECT as usize)).pop()
}

/// The objects that `wanted` picks, in the order of their loading. None is pinned yet, so ask [`Library::is_usable`]
/// before each use of one of its functions.
pub fn candidates(mut wanted: impl FnMut(&Library) -> bool) -> Vec<Library> {
    let mut found = Vec::new();
    list::find(|object| {
        // It stays while the list is being read.
        if wanted(&Library::loaded(object.clone())) {
            found.push(Library { object: object.clone(), stays: AtomicBool::new(object.is_permanent()) });
        }
        false
    });
    found
}

/// An object whose symbols can be read safely: one that is not usable has none.
pub struct Library {
    object: Object,
    /// Whether it is known to stay loaded.
    stays: AtomicBool,
}

impl std::ops::Deref for Library {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

impl Library {
    fn loaded(object: Object) -> Self {
        Self { object, stays: AtomicBool::new(true) }
    }

    /// Has it pinned as soon as the loader is free, and waits at most `patience` for that. Returns whether it is pinned.
    #[inline]
    pub fn pin_within(&self, patience: Duration) -> bool {
        self.stays.load(Acquire) || self.note_pinned(pin::pin_within(self, patience))
    }

    /// The same without a limit, except in a destructor that `dlclose` runs.
    pub fn pin(&self) -> bool {
        self.pin_within(Duration::ZERO) || !pin::is_in_dlclose() && self.note_pinned(pin::pin(self))
    }

    fn note_pinned(&self, is_pinned: bool) -> bool {
        self.stays.fetch_or(is_pinned, Release) || is_pinned
    }

    /// Whether it is ready, and stays loaded at least until the program's current call returns.
    #[inline]
    pub fn is_usable(&self) -> bool {
        self.stays.load(Acquire) || self.becomes_usable()
    }

    #[cold]
    #[inline(never)]
    fn becomes_usable(&self) -> bool {
        if self.is_unloaded() {
            return false;
        }
        // A constructor that waits for this thread is not to be delayed at each of its calls.
        let patience = if pin::is_requested(self) { Duration::ZERO } else { thread::LOADER_PATIENCE };
        self.pin_within(patience) || pin::is_needed_by_caller(self)
    }

    /// Whether it was unloaded before it could be pinned.
    pub fn is_unloaded(&self) -> bool {
        !self.stays.load(Acquire) && list::find(|object| object.is_same_as(self)).is_none()
    }

    /// Its own definition of `name`, and never that of a library that it needs.
    pub fn address(&self, name: &CStr) -> Option<usize> {
        // SAFETY: it is loaded.
        self.is_usable().then(|| unsafe { self.object.symbol(name) })?
    }

    /// Whether it has a definition of `name`.
    pub fn defines(&self, name: &CStr) -> bool {
        self.address(name).is_some()
    }

    /// Whether the code at `address` is in it, or in an object that was linked against it.
    pub fn is_linked_by(&self, address: usize) -> bool {
        // SAFETY: it is loaded, and the other object stays while the list is being read.
        let links_it = |object: &Object| object.holds(address) && unsafe { object.is_linked_with(self) };
        self.is_usable() && (self.holds(address) || list::find(links_it).is_some())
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
        self.is_usable() && unsafe { self.object.redirect(name, function) }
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
