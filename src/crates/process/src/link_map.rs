//! Walking the loader's list of objects (the link map), also in a forked child that finds the list's lock taken.
//!
//! - `dl_iterate_phdr` holds that lock, and glibc does not reset it in a child. So `fork` and our own walks wait for
//!   each other, through [`Gate::LoaderList`].
//! - A thread of the program can still have held it at the `fork`. A child therefore first lets a helper thread try it.
//! - Until that has succeeded, the list is read without the lock, as far as it cannot change.

use crate::gate::Gate;
use crate::helper::Call;
use crate::unwind::Visit;
use crate::{fork, thread};
use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// What `loader::loads` gives while the list cannot be locked. Libraries that `dlopen` has brought
/// may then be left out of it.
pub const UNKNOWN_LOADS: u64 = u64::MAX;

type Visitor<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;

/// Visits the objects until `each` returns true. None is unloaded meanwhile.
pub fn visit(each: Visitor) {
    // The lock is recursive.
    if Gate::LoaderList.depth() > 0 {
        return visit_with_lock(each);
    }
    let inside = if is_lock_stuck() { None } else { fork::enter_loader_list() };
    if inside.is_some() { visit_with_lock(each) } else { visit_without_lock(each) }
}

/// The addresses of each of an object's segments of one kind, such as `PT_LOAD`.
///
/// # Safety
/// The description is of a loaded object.
pub unsafe fn segments(info: &libc::dl_phdr_info, kind: u32) -> impl Iterator<Item = Range<usize>> {
    // SAFETY: a loaded object has that many program headers.
    let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    headers.iter().filter(move |header| header.p_type == kind).map(|header| {
        let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
        start..start + header.p_memsz as usize
    })
}

/// An address in the loader's own code.
pub fn address_in_loader() -> usize {
    // SAFETY: this field does not change.
    unsafe { _r_debug.breakpoint }
}

pub fn visit_with_lock(each: Visitor) {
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
/// A helper thread tries to take it, and this is true until that has succeeded.
pub fn is_lock_stuck() -> bool {
    /// The last generation in which that thread was started.
    static TRIED: AtomicU64 = AtomicU64::new(0);
    fork::update_generation();
    let generation = u64::from(fork::generation());
    let is_free = move || SEEN_FREE.load(SeqCst) == generation;
    if !is_free() && TRIED.load(SeqCst) != generation {
        Call::default().on_helper(move || {
            visit_with_lock(&mut |_| true);
            SEEN_FREE.store(generation, SeqCst);
        });
        thread::wait_until(PATIENCE_AMONG_THREADS, || is_free() || has_no_other_threads());
        TRIED.store(generation, SeqCst);
    }
    !is_free()
}

/// Whether this is a child whose only other thread is the helper of [`is_lock_stuck`]. None can then change the list.
fn has_no_other_threads() -> bool {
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
        let is_rest_stable = || has_no_other_threads() && _r_debug.state != RT_DELETE;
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
            let is_the_loader = || segments(&info, libc::PT_LOAD).any(|it| it.contains(&address_in_loader()));
            if each(&info) || is_the_loader() && !is_rest_stable() {
                return;
            }
            next = link.next;
        }
    }
}
