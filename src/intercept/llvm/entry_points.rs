//! The functions of libomptarget that clang and flang compile target directives to.
//!
//! To intercept another, add it to the list below with its arguments from LLVM's `omptarget.h`, decode them into a
//! [`Directive`], and give that to [`run`]. A new [`Kind`] also needs a line in `profiler/directives.rs`.
//!
//! The list is installed by itself. A body has no panic guard, and must not panic or own anything that is dropped.

use super::items::Arrays;
use crate::directive::{Array, Directive, Items, Kind, Site};
use crate::intercept::directives::{self, device_or_host, named_device};
use crate::intercept::hook::entry_points;
use crate::manager::HOST;
use crate::profiler::{self, blind_spots, exit_hold};
use crate::runtime::libomptarget;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// `ident_t`.
#[repr(C)]
struct Ident {
    flags: [i32; 4],
    source: usize,
}

/// The start of `KernelArgsTy`.
#[repr(C)]
struct KernelArguments {
    version: u32,
    count: u32,
    arrays: Arrays,
    trip_count: u64,
    flags: u64,
}

const FLAG_NOWAIT: u64 = 1;

/// With `nowait`, the caller is a task already, whose dependences are met.
fn directive(kind: Kind, ident: Option<&Ident>, caller: usize, items: Items, is_nowait: bool) -> Directive {
    let site = Site { caller, source: ident.map_or(0, |ident| ident.source) };
    let (completes_transfers, overlaps_kernel) = (!is_nowait, kind == Kind::Target);
    Directive { kind, site, items, runs_no_other_tasks: true, completes_transfers, overlaps_kernel, ran_on: None }
}

/// As [`directives::run`], after what the profiler must know of libomptarget's state.
#[inline]
fn run<R: Copy>(directive: Directive, call: impl FnOnce() -> R + Copy, device: impl FnOnce(R) -> i32 + Copy) -> R {
    static HAS_HAD_USERS: AtomicBool = AtomicBool::new(false);
    if profiler::is_on() {
        match (HAS_HAD_USERS.load(Relaxed), libomptarget::has_users()) {
            (false, true) => HAS_HAD_USERS.store(!libomptarget::is_unwatched(), Relaxed),
            (true, false) => exit_hold::after_runtime(),
            _ => {}
        }
        if libomptarget::requires_shared_memory() {
            blind_spots::note(
                "What moves by itself under `requires unified_shared_memory`. Its time is in that of the regions.",
            );
        }
    }
    directives::run(directive, call, device)
}

/// The data directives differ only in their kind, and in four more arguments for `nowait`.
macro_rules! with_data_directives {
    ($($name:ident: $kind:ident, nowait $is_nowait:literal ($($more:ident),*)),*; $($other:tt)*) => {
        entry_points! {
            $(fn $name(
                call_original, caller, ident: Option<&Ident>, device: i64, count: u32, bases: usize, starts: Array<usize>,
                sizes: Array<usize>, types: Array<i64>, names: Array<usize>, mappers: Array<usize> $(, $more: usize)*
            ) -> () {
                let items = Arrays { bases, starts, sizes, types, names, mappers }.items(count);
                run(directive(Kind::$kind, ident, caller, items, $is_nowait), call_original, |()| device_or_host(device))
            })*
            $($other)*
        }
    };
}

with_data_directives! {
    __tgt_target_data_begin_mapper: EnterData, nowait false (),
    __tgt_target_data_end_mapper: ExitData, nowait false (),
    __tgt_target_data_update_mapper: Update, nowait false (),
    __tgt_target_data_begin_nowait_mapper: EnterData, nowait true (count_1, list_1, count_2, list_2),
    __tgt_target_data_end_nowait_mapper: ExitData, nowait true (count_1, list_1, count_2, list_2),
    __tgt_target_data_update_nowait_mapper: Update, nowait true (count_1, list_1, count_2, list_2);

    fn __tgt_target_kernel(
        call_original, caller, ident: Option<&Ident>, device: i64, teams: i32, threads: i32, region: usize,
        arguments: *const KernelArguments,
    ) -> c_int {
        // SAFETY: the compiler passes them, and they start so in every supported release.
        let KernelArguments { count, arrays, flags, .. } = unsafe { arguments.read() };
        let region = directive(Kind::Target, ident, caller, arrays.items(count), flags & FLAG_NOWAIT != 0);
        // After a failure, the caller runs the region on the host.
        run(region, call_original, |status| if status == 0 { named_device(device) } else { HOST })
    }
}
