//! The functions of libgomp that GCC compiles target directives to.
//!
//! To intercept another, add it to the list below, with its arguments from libgomp's `target.c`:
//!
//! 1. Decode its arrays with [`items::new`]. Use [`Layout::Unknown`] unless you have read how libgomp lays its block out,
//!    because the layout decides which bytes are not zeroed.
//! 2. Make a [`Directive`]. A new [`Kind`] also needs a line in `profiler/directives.rs`.
//! 3. If libgomp puts several of its items into one block, wrap the call in [`split_items::around`], for the checker.
//! 4. Give both to [`run`], with a closure that says which device the directive was for.
//!
//! The list is installed by itself. A body has no panic guard, and must not panic or own anything that is dropped.

use super::items::{self, Layout};
use super::single_items::{FLAG_EXIT_DATA, Libgomp};
use super::steps;
use crate::checker::{maps, split_items};
use crate::directive::{Array, Directive, Items, Kind, Site};
use crate::intercept::device_numbers::device_or_host;
use crate::intercept::directives::run;
use crate::intercept::hook::entry_points;
use crate::intercept::nowait;
use crate::manager::HOST;
use crate::memory::zeroing;
use crate::profiler;
use std::ffi::{c_int, c_uint};

const FLAG_NOWAIT: c_uint = 1;
/// For a directive that can have neither `nowait` nor `depend`.
const IMMEDIATE: bool = true;

/// With `nowait` or `depend`, libgomp may put the directive off, or run the program's tasks inside it.
fn is_immediate(flags: c_uint, depend: usize) -> bool {
    flags & FLAG_NOWAIT == 0 && depend == 0
}

/// The flags and dependences with which libgomp is to get a directive. If all are run at once, none has to wait.
#[inline]
fn at_once(flags: c_uint, depend: usize) -> (c_uint, usize) {
    if !is_immediate(flags, depend) && nowait::runs_at_once() { (flags & !FLAG_NOWAIT, 0) } else { (flags, depend) }
}

/// The items of the directive at `caller`. Only for the profiler do they get numbers, and so names.
#[inline]
fn numbered(items: Items, caller: usize) -> Items {
    if profiler::is_on() && items.count > 0 { items::numbered(items, caller) } else { items }
}

fn directive(kind: Kind, caller: usize, device: c_int, items: Items, runs_no_other_tasks: bool) -> Directive {
    let (site, device) = (Site { caller, source: 0 }, device.into());
    // libgomp waits for each kernel and each transfer before it goes on.
    let (completes_transfers, overlaps_kernel) = (true, false);
    let (ran_on, openacc) = (None, None);
    Directive { kind, site, device, items, runs_no_other_tasks, completes_transfers, overlaps_kernel, ran_on, openacc }
}

entry_points! {
    fn GOMP_target_ext(
        call_original, caller, device: c_int, function: usize, count: usize, starts: Array<usize>, sizes: Array<usize>,
        kinds: Array<u16>, flags: c_uint, depend: usize, arguments: usize,
    ) -> () [(flags, depend) = at_once(flags, depend)] {
        let items = numbered(items::new(count, starts, sizes, kinds, &Layout::OneBlockWithArguments), caller);
        let region = directive(Kind::Target, caller, device, items, is_immediate(flags, depend));
        let as_it_is = || split_items::around(|| region.runs_no_other_tasks.then(|| Libgomp::new(device, items, true))?, call_original);
        let call = || {
            if !(maps::directives::wants_region() && steps::examine(device, function, items, arguments)) {
                as_it_is();
            }
        };
        // A region that has ended without a kernel has run on the host.
        run(region, call, |()| if flags & FLAG_NOWAIT == 0 { HOST } else { device_or_host(device.into()) })
    }

    fn GOMP_target_data_ext(
        call_original, caller, device: c_int, count: usize, starts: Array<usize>, sizes: Array<usize>, kinds: Array<u16>,
    ) -> () {
        let items = numbered(items::new(count, starts, sizes, kinds, &Layout::Unknown), caller);
        let call = || split_items::around(|| Libgomp::new(device, items, false), call_original);
        run(directive(Kind::DataBegin, caller, device, items, IMMEDIATE), call, |()| device_or_host(device.into()))
    }

    fn GOMP_target_end_data(call_original, caller) -> () {
        let items = items::new(0, Array::NULL, Array::NULL, Array::NULL, &Layout::Unknown);
        run(directive(Kind::DataEnd, caller, HOST, items, IMMEDIATE), call_original, |()| HOST)
    }

    fn GOMP_target_enter_exit_data(
        call_original, caller, device: c_int, count: usize, starts: Array<usize>, sizes: Array<usize>, kinds: Array<u16>,
        flags: c_uint, depend: usize,
    ) -> () [(flags, depend) = at_once(flags, depend)] {
        let kind = if flags & FLAG_EXIT_DATA == 0 { Kind::EnterData } else { Kind::ExitData };
        let is_immediate = is_immediate(flags, depend);
        // Only with both clauses does libgomp make it a task.
        if kind == Kind::EnterData && flags & FLAG_NOWAIT != 0 && depend != 0 {
            zeroing::note_tasks_may_allocate();
        }
        let items = items::new(count, starts, sizes, kinds, if is_immediate { &Layout::BlockForEach } else { &Layout::Unknown });
        run(directive(kind, caller, device, numbered(items, caller), is_immediate), call_original, |()| device_or_host(device.into()))
    }

    fn GOMP_target_update_ext(
        call_original, caller, device: c_int, count: usize, starts: Array<usize>, sizes: Array<usize>, kinds: Array<u16>,
        flags: c_uint, depend: usize,
    ) -> () [(flags, depend) = at_once(flags, depend)] {
        let items = items::new(count, starts, sizes, kinds, &Layout::Unknown);
        let update = directive(Kind::Update, caller, device, numbered(items, caller), is_immediate(flags, depend));
        run(update, call_original, |()| device_or_host(device.into()))
    }
}
