//! The shared objects that are already in the process. Nothing here loads one.

use crate::sync::Lock;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;

/// The program or one of its libraries.
#[derive(Clone)]
pub struct Object {
    path: CString,
    span: Range<usize>,
}

/// Visits the objects in the order of their loading, until `each` returns false.
fn visit(mut each: &mut dyn FnMut(&libc::dl_phdr_info) -> bool) {
    unsafe extern "C" fn step(info: *mut libc::dl_phdr_info, _: usize, each: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the argument given below.
        c_int::from(!unsafe { (*each.cast::<&mut dyn FnMut(&libc::dl_phdr_info) -> bool>())(&*info) })
    }
    // The child of a fork would inherit the loader's lock taken; a `Lock` makes the fork wait.
    static VISITING: Lock<()> = Lock::new(());
    // SAFETY: `step` takes its argument for what it is, and only during the call.
    VISITING.with(|()| unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut each).cast()) });
}

/// How many objects have ever been loaded.
pub fn loads() -> u64 {
    let mut loads = 0;
    visit(&mut |info| {
        loads = info.dlpi_adds;
        false
    });
    loads
}

pub fn objects() -> Vec<Object> {
    let mut objects = Vec::new();
    visit(&mut |info| {
        // SAFETY: the loader's name is a C string, and it has that many program headers.
        let (path, headers) = unsafe {
            (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD).map(|header| {
            let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        });
        let span = segments.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        objects.push(Object { path: path.into(), span });
        true
    });
    objects
}

/// Leaves no message behind for the program's next `dlerror`.
fn quietly(found: *mut c_void) -> Option<usize> {
    if found.is_null() {
        // SAFETY: it has no preconditions.
        unsafe { libc::dlerror() };
    }
    Some(found as usize).filter(|&found| found != 0)
}

/// The address of `name` as seen from a handle, `RTLD_DEFAULT` or `RTLD_NEXT`.
pub fn symbol(scope: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: callers pass only those three, and no handle is ever closed.
    quietly(unsafe { libc::dlsym(scope, name.as_ptr()) })
}

/// A handle to a library that is loaded. It stays loaded from then on.
pub fn handle(name: &CStr) -> Option<usize> {
    // SAFETY: with RTLD_NOLOAD no code is loaded or run.
    quietly(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
}

impl Object {
    pub fn file_starts_with(&self, prefix: &str) -> bool {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().is_some_and(|file| file.starts_with(prefix.as_bytes()))
    }

    pub fn holds(&self, address: usize) -> bool {
        self.span.contains(&address)
    }

    pub fn open(&self) -> Option<Library> {
        Some(Library { handle: handle(&self.path)?, object: self.clone() })
    }
}

#[derive(Clone)]
pub struct Library {
    handle: usize,
    pub object: Object,
}

impl Library {
    pub fn path(&self) -> &str {
        self.object.path.to_str().unwrap_or("?")
    }

    /// Its own definition of `name`, and never that of a library that it needs.
    fn address(&self, name: &CStr) -> Option<usize> {
        symbol(self.handle as *mut c_void, name).filter(|&address| self.object.holds(address))
    }

    pub fn defines(&self, name: &CStr) -> bool {
        self.address(name).is_some()
    }

    /// # Safety
    /// `F` is the type of a pointer to the function `name`.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the caller's contract, and the library is never unloaded.
        self.address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }
}
