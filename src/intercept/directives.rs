//! The calls by which a program enters a runtime to map data. They tell [`zeroing`] where a directive begins and ends.
//!
//! A region may run the program's code on this thread, which may end the thread. So no frame around it has anything to
//! drop or catches anything.

use super::libraries::wrappers;
use crate::host_runtime::{self, OffloadRuntime};
use crate::manager::zeroing;
use crate::plugin::ALIGNMENT;
use crate::profiler;
use process::loader::{self, Redirection};
use std::ffi::{CStr, c_int, c_uint};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

/// libgomp asks for one byte less than a block's alignment on top of its size, and the driver's blocks are aligned. So
/// that many bytes at the end are no variable's. The alignment is at least that of a pointer, or for a region of four.
const GCC_PADDING: usize = size_of::<usize>() - 1;
const GCC_REGION_PADDING: usize = 4 * size_of::<usize>() - 1;
const GCC_NOWAIT: c_uint = 1;

/// Those of the runtime whose maps we serve. Without them, each block is zeroed as it is allocated.
pub fn all() -> Vec<Redirection> {
    // The profiler has hooks there. And libomptarget gives a tool its caller's address, which would be ours.
    if super::served::all().next().is_none()
        || profiler::watch_directives()
        || host_runtime::offload().is_some_and(OffloadRuntime::reports_to_tool)
    {
        return Vec::new();
    }
    entry_points()
}

/// Declares `entry_points`. Each body gives the padding of [`zeroing::begin_directive`].
macro_rules! entry_points {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $padding:block)*) => {
        fn entry_points() -> Vec<Redirection> {
            vec![$({
                type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
                unsafe extern "C-unwind" fn hook($($argument: $type),*) -> $result {
                    let outer = zeroing::begin_directive($padding.filter(|_| !wrappers::have_run_out()));
                    // SAFETY: it is the function that the program meant to call, with the program's arguments.
                    let result = unsafe { loader::function_at::<Function>(ORIGINAL.load(Acquire))($($argument),*) };
                    end(outer);
                    result
                }
                let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default();
                Redirection { name, hook: hook as Function as usize, original: &ORIGINAL }
            }),*]
        }
    };
}

#[inline(never)]
fn end(outer: zeroing::Outer) {
    process::contain_panic(|| zeroing::end_directive(outer));
}

/// With `nowait` or `depend`, libgomp may run the program's tasks inside a directive.
fn is_immediate(flags: c_uint, depend: usize) -> bool {
    flags & GCC_NOWAIT == 0 && depend == 0
}

/// The padding that a block for any of these items has at least.
///
/// # Safety
/// `kinds` has `count` entries, each with the logarithm of an item's alignment in its high byte.
unsafe fn gcc_padding(count: usize, kinds: *const u16) -> usize {
    // SAFETY: the caller's contract.
    let logarithms = (0..count).map(|index| unsafe { kinds.add(index).read() } >> 8);
    // A block that needs more alignment than the driver's may start later in its allocation.
    logarithms.min().map_or(0, |least| (1 << least.min(ALIGNMENT.ilog2() as u16)) - 1).max(GCC_PADDING)
}

entry_points! {
    fn GOMP_target_ext(
        device: c_int, function: usize, count: usize, starts: usize, sizes: usize, kinds: usize, flags: c_uint,
        depend: usize, arguments: usize,
    ) -> () { is_immediate(flags, depend).then_some(GCC_REGION_PADDING) }

    fn GOMP_target_data_ext(device: c_int, count: usize, starts: usize, sizes: usize, kinds: *const u16) -> () {
        // SAFETY: the list is the compiler's.
        Some(unsafe { gcc_padding(count, kinds) })
    }

    fn GOMP_target_enter_exit_data(
        device: c_int, count: usize, starts: usize, sizes: usize, kinds: *const u16, flags: c_uint, depend: usize,
    ) -> () {
        // SAFETY: the list is the compiler's.
        is_immediate(flags, depend).then(|| unsafe { gcc_padding(count, kinds) })
    }

    fn __tgt_target_kernel(place: usize, device: i64, teams: i32, threads: i32, region: usize, arguments: usize) -> c_int {
        Some(0)
    }

    fn __tgt_target_data_begin_mapper(
        place: usize, device: i64, count: i32, bases: usize, starts: usize, sizes: usize, kinds: usize, names: usize,
        mappers: usize,
    ) -> () { Some(0) }

    // The caller is a task already, whose dependences are met.
    fn __tgt_target_data_begin_nowait_mapper(
        place: usize, device: i64, count: i32, bases: usize, starts: usize, sizes: usize, kinds: usize, names: usize,
        mappers: usize, dependence_count: i32, dependences: usize, no_alias_count: i32, no_alias: usize,
    ) -> () { Some(0) }
}
