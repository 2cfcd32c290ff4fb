//! The loader's list of the objects in the process.

use super::{imports, symbols};
use crate::{Lock, Visit, fork, thread};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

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

    /// Whether the two have the same file at the same address.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.span == other.span && self.path == other.path
    }

    /// Whether the loader keeps `other` for as long as it keeps this one: it is linked against it, or bound to it.
    ///
    /// # Safety
    /// Both are still loaded.
    unsafe fn needs(&self, other: &Self) -> bool {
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
            let soname = other.dynamic().and_then(|dynamic| dynamic.names(symbols::DT_SONAME).next());
            let is_its_name = |name: &CStr| soname.map_or_else(|| other.has_file(name), |soname| soname == name);
            self.dynamic().is_some_and(|dynamic| dynamic.names(symbols::DT_NEEDED).any(is_its_name))
        }
    }

    fn has_file(&self, name: &CStr) -> bool {
        self.path.to_bytes().strip_suffix(name.to_bytes()).is_some_and(|folder| matches!(folder, [] | [.., b'/']))
    }

    pub(super) fn is_the_loader(&self) -> bool {
        // SAFETY: this field does not change.
        self.holds(unsafe { _r_debug.breakpoint })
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

/// Whether `library` is loaded, and needed by the code at one of these addresses, directly or through other libraries.
pub(super) fn is_needed_by(addresses: &[usize], library: &Object) -> bool {
    let mut is_needed = false;
    // The outer visit keeps the list as it is.
    find(|_| {
        let mut others = objects();
        // What came with the program needs nothing that `dlopen` brought.
        others.retain(|object| !object.is_permanent);
        let mut needed: Vec<_> = others.extract_if(.., |it| addresses.iter().any(|&at| it.holds(at))).collect();
        while let Some(object) = needed.pop().filter(|_| !is_needed) {
            is_needed = object.is_same_as(library);
            // SAFETY: an object stays while the list is being read.
            needed.extend(others.extract_if(.., |other| unsafe { object.needs(other) }));
        }
        true
    });
    is_needed
}

/// What [`loads`] gives while the list cannot be locked. Libraries that `dlopen` has brought may then be left out of it.
pub const UNKNOWN_LOADS: u64 = u64::MAX;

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
    // The lock is recursive.
    if crate::Gate::LoaderList.depth() > 0 {
        return visit_with_lock(each);
    }
    match (!is_stuck()).then(fork::between_forks).flatten() {
        Some(_inside) => visit_with_lock(each),
        None => visit_without_lock(each),
    }
}

fn visit_with_lock(each: Visitor) {
    unsafe extern "C" fn step(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the argument given below.
        (!unsafe { (*visit.cast::<Visit<libc::dl_phdr_info>>()).step(&*info) }).into()
    }
    // SAFETY: `step` takes its argument for what it is, and only during the call.
    Visit::run(&mut |info| !each(info), |visit| _ = unsafe { libc::dl_iterate_phdr(Some(step), visit) });
}

/// The last generation in which the list's lock was seen to be free.
static SEEN_FREE: AtomicU64 = AtomicU64::new(0);
/// How long a child waits for the list's lock if another of its own threads may have it.
const PATIENCE_AMONG_THREADS: Duration = Duration::from_secs(2);

/// Whether a thread of a parent process may have had the list's lock at the `fork`. glibc leaves it taken.
///
/// A thread of ours tries to take it, and this is true until that has succeeded.
pub(crate) fn is_stuck() -> bool {
    /// The last generation in which that thread was started.
    static TRIED: AtomicU64 = AtomicU64::new(0);
    fork::notice();
    let generation = u64::from(fork::generation());
    let is_free = move || SEEN_FREE.load(SeqCst) == generation;
    if !is_free() && TRIED.load(SeqCst) != generation {
        thread::patiently(move || {
            visit_with_lock(&mut |_| true);
            SEEN_FREE.store(generation, SeqCst);
        });
        thread::wait_until(PATIENCE_AMONG_THREADS, || is_free() || is_only_caller());
        TRIED.store(generation, SeqCst);
    }
    !is_free()
}

/// Whether this is a child whose only other thread is that of [`is_stuck`], so that none can change the list.
fn is_only_caller() -> bool {
    let threads = thread::uncancelled(|| std::fs::read_dir("/proc/self/task").map(Iterator::count));
    threads.is_ok_and(|count| count <= 2) && SEEN_FREE.load(SeqCst) != u64::from(fork::generation())
}

/// The start of `struct r_debug`, which the loader keeps for debuggers.
#[repr(C)]
struct Debug {
    version: c_int,
    first: *const Link,
    breakpoint: usize,
    state: c_int,
}

/// The state in which the list holds objects that may have been unmapped.
const RT_DELETE: c_int = 2;

/// The public part of `struct link_map`.
#[repr(C)]
struct Link {
    bias: u64,
    name: *const c_char,
    dynamic: usize,
    next: *const Link,
}

unsafe extern "C" {
    /// The loader sets these fields before any other code runs, and changes only the state.
    static mut _r_debug: Debug;
}

/// The objects up to the loader never change. Those after it are visited only if no other thread can unload one.
fn visit_without_lock(each: Visitor) {
    // SAFETY: as above. The kernel says where the program's headers are, and a library starts with its file's header.
    unsafe {
        let is_rest_stable = || is_only_caller() && _r_debug.state != RT_DELETE;
        let mut next = _r_debug.first;
        while let Some(link) = next.as_ref() {
            let (headers, count) = match (link.bias as *const libc::Elf64_Ehdr).as_ref() {
                _ if next == _r_debug.first => (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM) as u16),
                Some(header) => (link.bias + header.e_phoff, header.e_phnum),
                None => return,
            };
            let info = libc::dl_phdr_info {
                dlpi_addr: link.bias,
                dlpi_name: link.name,
                dlpi_phdr: headers as _,
                dlpi_phnum: count,
                dlpi_adds: UNKNOWN_LOADS,
                ..std::mem::zeroed()
            };
            if each(&info) || Object::new(&info, true).is_the_loader() && !is_rest_stable() {
                return;
            }
            next = link.next;
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::sync::{Barrier, Mutex};

    /// One test's child must not inherit the lock that the other test holds.
    static HOLDING: Mutex<()> = Mutex::new(());

    #[test]
    fn a_child_lists_the_objects_though_a_thread_had_the_list() {
        let _alone = HOLDING.lock();
        let listed = || objects().into_iter().map(|object| (object.path, object.span)).collect::<Vec<_>>();
        let (expected, turn) = (listed(), Barrier::new(2));
        let becomes_free = || thread::wait_until(Duration::from_secs(20), || !is_stuck());
        assert!(expected.len() > 2 && crate::holds_in_child(|| becomes_free() && listed() == expected));
        std::thread::scope(|scope| {
            scope.spawn(|| visit_with_lock(&mut |_| (turn.wait(), turn.wait(), true).2));
            turn.wait();
            let lists = crate::holds_in_child(|| is_stuck() && listed() == expected);
            turn.wait();
            assert!(lists);
        });
    }

    #[test]
    fn a_child_with_threads_reads_only_permanent_objects_without_the_lock() {
        let lists = || {
            // SAFETY: it is a part of the C library.
            let is_loaded = !unsafe { libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_LAZY) }.is_null();
            let turn = Barrier::new(2);
            let while_held = std::thread::scope(|scope| {
                scope.spawn(|| visit_with_lock(&mut |_| (turn.wait(), turn.wait(), true).2));
                turn.wait();
                (objects(), turn.wait()).0
            });
            let is_free = thread::wait_until(Duration::from_secs(20), || !is_stuck());
            let has_it = |objects: &[Object]| objects.iter().any(|object| object.file_starts_with("libresolv"));
            is_loaded && is_free && while_held.len() > 2 && !has_it(&while_held) && has_it(&objects())
        };
        let _alone = HOLDING.lock();
        assert!(crate::holds_in_child(lists));
    }
}
