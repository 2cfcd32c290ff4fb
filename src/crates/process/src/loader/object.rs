//! One loaded object, which is the program or a library: its address range, its symbols and its imports.

use super::{imports, symbols};
use crate::link_map;
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::atomic::AtomicBool;

/// An address in the object that has ompmem.
pub(super) fn address_in_our_object() -> usize {
    static IN_OUR_OBJECT: AtomicBool = AtomicBool::new(false);
    &raw const IN_OUR_OBJECT as usize
}

/// The program or one of its libraries, as it was when the list was read.
#[derive(Clone)]
pub struct Object {
    path: CString,
    /// What is added to the addresses in its file.
    bias: usize,
    /// From its lowest segment to its highest.
    pub(super) span: Range<usize>,
    /// The address of its dynamic section.
    dynamic: Option<usize>,
    /// What the loader makes read-only once it has relocated the object.
    relro: Range<usize>,
    is_permanent: bool,
}

impl Object {
    /// # Safety
    /// The description is of a loaded object.
    pub(super) unsafe fn new(info: &libc::dl_phdr_info, is_permanent: bool) -> Self {
        // SAFETY: the caller's contract.
        let segments = |kind| unsafe { link_map::segments(info, kind) };
        Self {
            // SAFETY: the loader's name for an object is a C string.
            path: unsafe { CStr::from_ptr(info.dlpi_name) }.into(),
            bias: info.dlpi_addr as usize,
            span: segments(libc::PT_LOAD).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default(),
            dynamic: segments(libc::PT_DYNAMIC).next().map(|segment| segment.start),
            relro: segments(libc::PT_GNU_RELRO).next().unwrap_or_default(),
            is_permanent,
        }
    }

    /// The name under which it was loaded; empty for the program.
    pub fn path(&self) -> &CStr {
        &self.path
    }

    /// Whether the last part of its path starts so.
    pub fn file_starts_with(&self, prefix: &str) -> bool {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().is_some_and(|file| file.starts_with(prefix.as_bytes()))
    }

    /// The name by which programs are linked against it, if it has one.
    ///
    /// # Safety
    /// It is still loaded, for as long as the result is used.
    pub(super) unsafe fn soname(&self) -> Option<&CStr> {
        // SAFETY: the caller's contract.
        self.dynamic().and_then(|dynamic| unsafe { dynamic.names(symbols::DT_SONAME) }.next())
    }

    /// Whether `address` is in its code or static data.
    pub fn holds(&self, address: usize) -> bool {
        self.span.contains(&address)
    }

    /// Its static data that may be written. Linkers put that after what is read-only once relocated.
    pub fn writable(&self) -> Range<usize> {
        if self.relro.is_empty() { 0..0 } else { self.relro.end..self.span.end }
    }

    /// The addresses of its code and static data.
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// `address` as its file has it.
    pub fn offset_of(&self, address: usize) -> usize {
        address.wrapping_sub(self.bias)
    }

    /// Whether it certainly came with the program, so that its symbols are global and it is never unloaded.
    pub fn is_permanent(&self) -> bool {
        self.is_permanent
    }

    /// Whether the two have the same file at the same address.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.span == other.span && self.path == other.path
    }

    /// Whether the loader keeps `other` for as long as it keeps this one: it is linked against it, or bound to it.
    ///
    /// # Safety
    /// Both are still loaded.
    pub(super) unsafe fn needs(&self, other: &Self) -> bool {
        // SAFETY: the caller's contract, and a slot is an aligned word.
        unsafe {
            let leads_there = |(slot, ())| other.holds((slot as *const usize).read_volatile());
            self.is_linked_with(other) || self.slots(|_| Some(())).into_iter().any(leads_there)
        }
    }

    /// Whether `other` is among the libraries that it names as needed.
    ///
    /// # Safety
    /// Both are still loaded.
    pub(super) unsafe fn is_linked_with(&self, other: &Self) -> bool {
        // SAFETY: the caller's contract.
        unsafe {
            let soname = other.soname();
            let is_its_name = |name: &CStr| soname.map_or_else(|| other.has_file(name), |soname| soname == name);
            self.dynamic().is_some_and(|dynamic| dynamic.names(symbols::DT_NEEDED).any(is_its_name))
        }
    }

    fn has_file(&self, name: &CStr) -> bool {
        self.path.to_bytes().strip_suffix(name.to_bytes()).is_some_and(|folder| matches!(folder, [] | [.., b'/']))
    }

    pub(super) fn is_the_loader(&self) -> bool {
        self.holds(link_map::address_in_loader())
    }

    /// The address of its own definition of the function `name`.
    ///
    /// # Safety
    /// It is still loaded.
    pub(super) unsafe fn symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the caller's contract.
        unsafe { symbols::find(&self.dynamic()?, name) }
    }

    /// The entries of its global offset table for the imported functions that `pick` has a value for.
    ///
    /// # Safety
    /// It is still loaded.
    pub(super) unsafe fn slots<T>(&self, pick: impl Fn(&CStr) -> Option<T>) -> Vec<(usize, T)> {
        // SAFETY: the caller's contract.
        self.dynamic().map_or_else(Vec::new, |dynamic| unsafe { imports::slots(&dynamic, pick) })
    }

    /// # Safety
    /// It is still loaded, `slot` is one of its [`Self::slots`], and `function` can stand there.
    pub(super) unsafe fn write_slot(&self, slot: usize, function: usize) -> bool {
        // SAFETY: the caller's contract.
        unsafe { imports::write(slot, &self.relro, function) }
    }

    fn dynamic(&self) -> Option<symbols::Dynamic<'_>> {
        Some(symbols::Dynamic { address: self.dynamic?, bias: self.bias, span: &self.span })
    }
}
