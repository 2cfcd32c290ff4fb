//! Sending one object's calls of an imported function elsewhere. Other objects' calls are not touched.

use super::symbols;
use crate::lock::Lock;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

const DT_PLTRELSZ: usize = 2;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
/// The relocations that put a function's address in the global offset table.
const GLOB_DAT_AND_JUMP_SLOT: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };

/// The entries of the global offset table through which the object calls the functions that `pick` has a value for.
///
/// # Safety
/// The description is of a loaded object.
pub unsafe fn slots<T>(dynamic: &symbols::Dynamic, pick: impl Fn(&CStr) -> Option<T>) -> Vec<(usize, T)> {
    // SAFETY: the caller's contract; the loader has read the same tables.
    unsafe {
        let relocations = |(table, size)| {
            let count = dynamic.value(size)? / size_of::<libc::Elf64_Rela>();
            Some(std::slice::from_raw_parts(dynamic.table(table)? as *const libc::Elf64_Rela, count))
        };
        let Some(symbols) = dynamic.symbols() else { return Vec::new() };
        [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)]
            .into_iter()
            .filter_map(relocations)
            .flatten()
            .filter(|it| GLOB_DAT_AND_JUMP_SLOT.contains(&(it.r_info as u32)))
            .filter_map(|it| {
                let (_, name) = symbols((it.r_info >> 32) as u32);
                Some((dynamic.bias.wrapping_add(it.r_offset as usize), pick(name)?))
            })
            .collect()
    }
}

/// Writes an entry, unless the system forbids it. The loader has made the whole pages of `relro` read-only.
///
/// # Safety
/// `slot` is such an entry of a loaded object, and `function` can stand there.
pub unsafe fn write(slot: usize, relro: &Range<usize>, function: usize) -> bool {
    /// Another writer could make the page read-only again too soon. It is our own kind of lock because a forked child
    /// installs hooks in the libraries that it loads.
    static WRITING: Lock<()> = Lock::new(());
    // SAFETY: the caller's contract. The page stays readable throughout, and gets its protection back.
    WRITING.with(|()| unsafe {
        let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let is_protected = (relro.start & !(size - 1)..relro.end & !(size - 1)).contains(&slot);
        let protect = |access| !is_protected || libc::mprotect((slot & !(size - 1)) as *mut _, size, access) == 0;
        if !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return false;
        }
        AtomicUsize::from_ptr(slot as *mut usize).store(function, SeqCst);
        protect(libc::PROT_READ);
        true
    })
}
