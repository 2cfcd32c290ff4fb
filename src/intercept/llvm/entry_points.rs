//! The functions of libomptarget that clang and flang compile target directives to.
//!
//! To intercept another, add it to the list below with its arguments from LLVM's `omptarget.h`, decode them into a
//! [`Directive`], and give that to [`run`]. A new [`Kind`] also needs a line in `profiler/directives.rs`.
//!
//! The list is installed by itself. A body has no panic guard, and must not panic or own anything that is dropped.

use super::items::{Arrays, KernelArguments};
use super::{steps, target_tasks, tool_events, without_ompt, zero_copy};
use crate::checker::maps;
use crate::directive::{Array, Directive, Items, Kind, Site};
use crate::intercept::device_numbers::{device_or_host, named_device};
use crate::intercept::directives;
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

const FLAG_NOWAIT: u64 = 1;

fn address_of(ident: Option<&Ident>) -> usize {
    ident.map_or(0, |ident| std::ptr::from_ref(ident) as usize)
}

/// With `nowait`, the caller is a task already, whose dependences are met.
fn directive(
    kind: Kind,
    ident: Option<&Ident>,
    caller: usize,
    device: i64,
    items: Items,
    is_nowait: bool,
) -> Directive {
    let site = Site { caller, source: ident.map_or(0, |ident| ident.source) };
    let (completes_transfers, overlaps_kernel) = (!is_nowait, kind == Kind::Target);
    Directive {
        kind,
        site,
        device,
        items,
        runs_no_other_tasks: true,
        completes_transfers,
        overlaps_kernel,
        ran_on: None,
        openacc: None,
    }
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
        zero_copy::detect();
        if !tool_events::are_received() {
            without_ompt::before_directive(&directive);
        }
        if libomptarget::requires_shared_memory() {
            blind_spots::note(
                "What moves by itself in unified shared memory or with zero-copy. Its time is in that of the regions.",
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
                call_original, caller, ident: Option<&Ident>, device: i64, count: u32, bases: Array<usize>, starts: Array<usize>,
                sizes: Array<usize>, types: Array<i64>, names: Array<usize>, mappers: Array<usize> $(, $more: usize)*
            ) -> () {
                let arrays = Arrays { bases, starts, sizes, types, names, mappers };
                let at_once = ($is_nowait && target_tasks::take_ordinary()).then(|| steps::data_function(Kind::$kind)).flatten();
                // SAFETY: it is the same call without `nowait`.
                let call = || at_once.map_or_else(call_original, |it| unsafe { it.call(address_of(ident), device, count, arrays) });
                let directive = directive(Kind::$kind, ident, caller, device, arrays.items(count), $is_nowait && at_once.is_none());
                run(directive, call, |()| device_or_host(device))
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
        arguments: *mut KernelArguments,
    ) -> c_int {
        // SAFETY: the compiler passes them, on its stack, and they start so in every supported release.
        let KernelArguments { count, arrays, flags, .. } = unsafe {
            let mut given = arguments.read();
            if given.flags & FLAG_NOWAIT != 0 && target_tasks::take_ordinary() {
                given.flags &= !FLAG_NOWAIT;
                arguments.write(given);
            }
            given
        };
        let region = directive(Kind::Target, ident, caller, device, arrays.items(count), flags & FLAG_NOWAIT != 0);
        // SAFETY: these are the arguments of that call.
        let in_steps = || unsafe { steps::examine(address_of(ident), device, arguments, &call_original) };
        let call = || maps::directives::wants_region().then(in_steps).flatten().unwrap_or_else(call_original);
        // After a failure, the caller runs the region on the host.
        run(region, call, |status| if status == 0 { named_device(device) } else { HOST })
    }
}
