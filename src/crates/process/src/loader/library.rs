//! A [`Library`]: an object whose symbols are read only while it is known to stay loaded.

use super::lookup::{self, ask_loader, function_at, reopen};
use super::object::{Object, address_in_our_object};
use super::{caller, list, pin};
use crate::helper::LOADER_PATIENCE;
use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

/// The objects that `wanted` picks, in the order of their loading. They stay loaded for as long as ompmem does.
///
/// For one that is not pinned yet, and that ompmem's own object does not need, this waits for the loader's lock.
pub fn libraries(wanted: impl FnMut(&Library) -> bool) -> Vec<Library> {
    let is_needed_by_us = |library: &Object| list::is_needed_by(&[address_in_our_object()], library);
    let stays = |library: &Object| {
        if pin::pin_within(library, LOADER_PATIENCE) || is_needed_by_us(library) {
            return true;
        }
        // Nothing better can be done for a destructor, as for one of the program's that opens a library.
        if caller::is_in_dlclose() { pin::open(library) } else { pin::pin(library) }
    };
    let found = candidates(wanted).into_iter().map(|library| library.object);
    found.filter(stays).map(Library::loaded).collect()
}

/// Keeps ompmem's code in the process for its hooks and threads, even if it is linked into a library that is closed.
/// Returns the object that has it.
pub fn pin_ourselves() -> Option<Library> {
    libraries(|library| library.holds(address_in_our_object())).pop()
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

    /// Has it pinned as soon as the loader is free, and waits at most `patience` for that.
    /// Returns whether it is pinned.
    #[inline]
    pub fn pin_within(&self, patience: Duration) -> bool {
        self.stays.load(Acquire) || self.note_pinned(pin::pin_within(self, patience))
    }

    /// The same without a limit, except in a destructor that `dlclose` runs.
    pub fn pin(&self) -> bool {
        self.pin_within(Duration::ZERO) || (!caller::is_in_dlclose() && self.note_pinned(pin::pin(self)))
    }

    /// Remembers a success, and returns whether it is pinned by now.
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
        let patience = if pin::is_requested(self) { Duration::ZERO } else { LOADER_PATIENCE };
        self.pin_within(patience) || caller::is_needed_by_caller(self)
    }

    /// Whether it was unloaded before it could be pinned.
    pub fn is_unloaded(&self) -> bool {
        !self.stays.load(Acquire) && list::find(|object| object.is_same_as(self)).is_none()
    }

    /// Its own definition of `name`, and never that of a library that it needs.
    pub fn address(&self, name: &CStr) -> Option<usize> {
        // SAFETY: it is loaded.
        if self.is_usable() { unsafe { self.object.symbol(name) } } else { None }
    }

    /// Whether it has a definition of `name`.
    pub fn defines(&self, name: &CStr) -> bool {
        self.address(name).is_some()
    }

    /// Whether its file's name or its soname starts so. They differ if it was loaded through a symbolic link.
    pub fn is_named(&self, prefix: &str) -> bool {
        // SAFETY: a usable library is loaded.
        let has_soname = || unsafe { self.soname() }.is_some_and(|it| it.to_bytes().starts_with(prefix.as_bytes()));
        self.file_starts_with(prefix) || self.is_usable() && has_soname()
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
        let question = move || {
            let handle = reopen(&path);
            // SAFETY: the handle is open, and is never closed. The name is a C string.
            if handle.is_null() { handle } else { unsafe { libc::dlsym(handle, name.as_ptr()) } }
        };
        ask_loader(question).filter(|&address| address != 0)
    }

    /// Whether it calls a function of another object whose name `is_wanted`.
    pub fn imports(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let is_wanted = |import: &CStr| import.to_str().is_ok_and(&is_wanted).then_some(());
        // SAFETY: a usable library is loaded.
        self.is_usable() && !unsafe { self.slots(is_wanted) }.is_empty()
    }

    /// The name and the address of each function that it imports from `provider`. The error names one that a library
    /// which came with the program overrides.
    pub fn imports_from(&self, provider: &Self) -> Result<Vec<(CString, usize)>, CString> {
        let provided = |name: &CStr| Some((name.to_owned(), provider.address(name)?));
        // SAFETY: a usable library is loaded.
        let slots = if self.is_usable() { unsafe { self.slots(provided) } } else { Vec::new() };
        let check = |(_, (name, function)): (_, (CString, _))| match lookup::permanent_definition(&name) {
            Some(first) if first != function => Err(name),
            _ => Ok((name, function)),
        };
        slots.into_iter().map(check).collect()
    }

    /// Sends its calls of the imported function `name` to `function`.
    /// Returns whether it has any, and they now go there.
    ///
    /// # Safety
    /// `function` can stand for that one for ever, and no other thread is redirecting calls of this library.
    pub unsafe fn redirect(&self, name: &CStr, function: usize) -> bool {
        let is_wanted = |import: &CStr| (import == name).then_some(());
        // SAFETY: a usable library is loaded.
        let slots = if self.is_usable() { unsafe { self.slots(is_wanted) } } else { Vec::new() };
        // SAFETY: the caller's contract, and the slots are this library's.
        !slots.is_empty() && slots.into_iter().all(|(slot, ())| unsafe { self.write_slot(slot, function) })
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
