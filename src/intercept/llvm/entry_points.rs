//! The directives of clang and flang.

#[path = "tool_events.rs"]
mod events;
#[path = "items.rs"]
mod items;

use super::directive::{self, Directive};
use super::hooks::{self, entry_points};
use super::items::List;
use super::{hold, session};
use crate::host_runtime::{self, life};
use collector::record::{Fact, HOST, Kind};
use events::CALLER;
pub use events::{allocating_on, answer, prepare};
pub use items::Items;
use process::thread::undisturbed;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// `ident_t`.
#[repr(C)]
struct Ident {
    flags: [i32; 4],
    place: usize,
}

/// `call` returns 0 unless the caller is to run the region on the host.
fn run(
    (kind, is_waited_for): (Kind, bool),
    (ident, caller): (Option<&Ident>, usize),
    device: i64,
    items: Items,
    call: impl FnOnce() -> c_int + Copy,
) -> c_int {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    match (HAS_RUN.load(Relaxed), life::has_users()) {
        (false, true) => HAS_RUN.store(!life::is_unwatched(), Relaxed),
        (true, false) => hold::after_runtime(),
        _ => {}
    }
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    if life::requires_shared_memory() && !IS_TOLD.swap(true, Relaxed) {
        let note = "What moves by itself under `requires unified_shared_memory`. Its time is in that of the regions.";
        undisturbed(|| session::share(Fact::BlindSpot(note.into())));
    }
    let stack = hooks::stack(caller, ident.map_or(0, |ident| ident.place));
    // Its older entry points call the newer ones, and have noted their own callers.
    let outer = CALLER.replace(if host_runtime::is_own_call(caller) { 0 } else { caller });
    let directive = Directive::new(kind, stack, directive::Items::Llvm(items), is_waited_for);
    let status = directive.around(call, |status| match status {
        0 if kind == Kind::Target => hooks::given_device(device),
        0 => hooks::device(device),
        _ => HOST,
    });
    CALLER.set(outer);
    status
}

/// The hooks for the data directives. With `nowait` there are four more arguments, or in older code none.
macro_rules! with_data_directives {
    ($($name:ident $kind:ident $is_waited_for:literal ($($more:ident),*)),*; $($other:tt)*) => {
        entry_points! {
            $(fn $name(
                call, caller, ident: Option<&Ident>, device: i64, count: u32, bases: usize, starts: List<usize>,
                sizes: List<usize>, types: List<i64>, names: List<usize>, mappers: List<usize> $(, $more: usize)*
            ) -> () {
                let items = Items { version: 0, count, bases, starts, sizes, types, names, mappers };
                run((Kind::$kind, $is_waited_for), (ident, caller), device, items, || (call(), 0).1);
            })*
            $($other)*
        }
    };
}

with_data_directives! {
    __tgt_target_data_begin_mapper EnterData true (),
    __tgt_target_data_end_mapper ExitData true (),
    __tgt_target_data_update_mapper Update true (),
    __tgt_target_data_begin_nowait_mapper EnterData false (count_1, list_1, count_2, list_2),
    __tgt_target_data_end_nowait_mapper ExitData false (count_1, list_1, count_2, list_2),
    __tgt_target_data_update_nowait_mapper Update false (count_1, list_1, count_2, list_2);

    fn __tgt_target_kernel(
        call, caller, ident: Option<&Ident>, device: i64, teams: i32, threads: i32, region: usize, arguments: *const Arguments,
    ) -> c_int {
        // SAFETY: every version of the arguments starts so.
        let Arguments { items, flags, .. } = unsafe { arguments.read() };
        // The first version has no flags.
        let is_waited_for = items.version >= 2 && flags & 1 == 0;
        run((Kind::Target, is_waited_for), (ident, caller), device, items, call)
    }
}

/// More of `KernelArgsTy`.
#[repr(C)]
struct Arguments {
    items: Items,
    trip_count: u64,
    /// The lowest bit is `nowait`.
    flags: u64,
}
