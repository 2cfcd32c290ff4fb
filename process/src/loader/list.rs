//! The loader's list of the objects in the process.

use super::{imports, symbols};
use crate::{Gate, Lock, fork};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The program or one of its libraries, as it was when the list was read.
#[derive(Clone)]
pub struct Object {
    path: CString,
    /// What is added to the addresses in its file.
    bias: usize,
    span: Range<usize>,
    dynamic: Option<usize>,
    /// What the loader makes read-only once it has relocated the object.
    relro: Range<usize>,
    is_permanent: bool,
}

impl Object {
    /// # Safety
    /// The description is of a loaded object.
    unsafe fn new(info: &libc::dl_phdr_info, is_permanent: bool) -> Self {
        // SAFETY: the loader's name is a C string, and the object has that many program headers.
        let (path, headers) = unsafe {
            (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let segments = |kind| {
            headers.iter().filter(move |header| header.p_type == kind).map(|header| {
                let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
                start..start + header.p_memsz as usize
            })
        };
        Self {
            path: path.into(),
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

    /// Whether `address` is in its code or static data.
    pub fn holds(&self, address: usize) -> bool {
        self.span.contains(&address)
    }

    /// `address` as its file has it.
    pub fn offset_of(&self, address: usize) -> usize {
        address.wrapping_sub(self.bias)
    }

    /// Whether it certainly came with the program, so that its symbols are global and it is never unloaded.
    pub fn is_permanent(&self) -> bool {
        self.is_permanent
    }

    pub(super) fn is_the_loader(&self) -> bool {
        self.holds(_r_debug.breakpoint)
    }

    /// # Safety
    /// It is still loaded.
    pub(super) unsafe fn symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the caller's contract.
        unsafe { symbols::find(&self.dynamic()?, name) }
    }

    /// # Safety
    /// As for [`super::Library::redirect`], and it is still loaded.
    pub(super) unsafe fn redirect(&self, name: &CStr, function: usize) -> bool {
        // SAFETY: the caller's contract.
        unsafe {
            let slots = self.slots(|import| (import == name).then_some(()));
            !slots.is_empty() && slots.into_iter().all(|(slot, ())| self.write_slot(slot, function))
        }
    }

    /// # Safety
    /// It is still loaded.
    pub(super) unsafe fn slots<T>(&self, pick: impl Fn(&CStr) -> Option<T>) -> Vec<(usize, T)> {
        // SAFETY: the caller's contract.
        self.dynamic().map_or_else(Vec::new, |dynamic| unsafe { imports::slots(&dynamic, pick) })
    }

    /// # Safety
    /// It is still loaded, `slot` is one of its [`Self::slots`], and `function` can stand there.
    pub(super) unsafe fn write_slot(&self, slot: usize, function: usize) -> bool {
        // Another writer could make the page read-only again too soon.
        static WRITING: Lock<()> = Lock::new(());
        // SAFETY: the caller's contract, and the lock.
        WRITING.with(|()| unsafe { imports::write(slot, &self.relro, function) })
    }

    fn dynamic(&self) -> Option<symbols::Dynamic<'_>> {
        Some(symbols::Dynamic { address: self.dynamic?, bias: self.bias, span: &self.span })
    }
}

/// Every object, in the order of their loading.
pub fn objects() -> Vec<Object> {
    let mut objects = Vec::new();
    find(|object| {
        objects.push(object.clone());
        false
    });
    objects
}

/// A number that changes when an object is loaded.
pub fn loads() -> u64 {
    let mut loads = 0;
    visit(&mut |info| {
        loads = info.dlpi_adds;
        true
    });
    loads
}

/// The first object that `wanted` accepts. None is unloaded meanwhile.
pub(super) fn find(mut wanted: impl FnMut(&Object) -> bool) -> Option<Object> {
    // The loader has its place among the libraries that came with the program, before all that `dlopen` brought.
    let (mut found, mut is_permanent) = (None, true);
    visit(&mut |info| {
        // SAFETY: the description is the loader's.
        let object = unsafe { Object::new(info, is_permanent) };
        is_permanent &= !object.is_the_loader();
        found = Some(object).filter(&mut wanted);
        found.is_some()
    });
    found
}

type Visitor<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;

/// Visits the objects until `each` returns true.
fn visit(each: Visitor) {
    if is_stuck() {
        // SAFETY: no one can change a list whose lock is taken for good.
        return unsafe { visit_without_lock(each) };
    }
    fork::give_way();
    let _inside = Gate::LoaderList.enter();
    visit_with_lock(each);
}

fn visit_with_lock(mut each: Visitor) {
    unsafe extern "C" fn step(info: *mut libc::dl_phdr_info, _: usize, each: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the argument given below.
        unsafe { (*each.cast::<Visitor>())(&*info) }.into()
    }
    // SAFETY: `step` takes its argument for what it is, and only during the call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut each).cast()) };
}

/// Whether a thread of a parent process had the list's lock at the `fork`. glibc leaves it taken.
pub(crate) fn is_stuck() -> bool {
    /// The last generation in which the lock was seen to be free, and the same for being taken.
    static SEEN: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
    fork::notice();
    let generation = u64::from(fork::generation());
    let [free, taken] = &SEEN;
    if free.load(SeqCst) != generation && taken.load(SeqCst) != generation {
        crate::thread::patiently(move || {
            visit_with_lock(&mut |_| true);
            free.store(generation, SeqCst);
        });
        taken.store(generation, SeqCst);
    }
    free.load(SeqCst) != generation
}

/// The start of `struct r_debug`, which the loader keeps for debuggers.
#[repr(C)]
struct Debug {
    version: c_int,
    first: *const Link,
    breakpoint: usize,
}

/// The public part of `struct link_map`.
#[repr(C)]
struct Link {
    bias: u64,
    name: *const c_char,
    dynamic: usize,
    next: *const Link,
}

unsafe extern "C" {
    /// The loader sets these fields before any other code runs.
    safe static _r_debug: Debug;
}

/// # Safety
/// The list does not change meanwhile.
unsafe fn visit_without_lock(each: Visitor) {
    // SAFETY: the caller's contract. The kernel says where the program's headers are, and a
    // library starts with its file's header.
    unsafe {
        for (index, link) in std::iter::successors(_r_debug.first.as_ref(), |link| link.next.as_ref()).enumerate() {
            let (headers, count) = match (link.bias as *const libc::Elf64_Ehdr).as_ref() {
                _ if index == 0 => (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM) as u16),
                Some(header) => (link.bias + header.e_phoff, header.e_phnum),
                None => continue,
            };
            let info = libc::dl_phdr_info {
                dlpi_addr: link.bias,
                dlpi_name: link.name,
                dlpi_phdr: headers as _,
                dlpi_phnum: count,
                dlpi_adds: u64::MAX,
                ..std::mem::zeroed()
            };
            if each(&info) {
                return;
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::sync::Barrier;

    #[test]
    fn a_child_lists_the_objects_though_a_thread_had_the_list() {
        let listed = || objects().into_iter().map(|object| (object.path, object.span)).collect::<Vec<_>>();
        let (expected, turn) = (listed(), Barrier::new(2));
        assert!(expected.len() > 2 && crate::holds_in_child(|| !is_stuck() && listed() == expected));
        std::thread::scope(|scope| {
            scope.spawn(|| visit_with_lock(&mut |_| (turn.wait(), turn.wait(), true).2));
            turn.wait();
            let lists = crate::holds_in_child(|| is_stuck() && listed() == expected);
            turn.wait();
            assert!(lists);
        });
    }
}
