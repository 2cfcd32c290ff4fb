//! Giving each variable of a construct a block of its own, so that the checker's guards are around it.
//!
//! libgomp puts all that is new to the device into one block, in which an overrun only reaches the next variable. So
//! each such variable is entered first, and the construct finds it present. Only reference counts differ meanwhile.

use super::items::{ALWAYS, Allocates, Entry, FROM, IMPLICIT, Items, RELEASE, TO};
use crate::host_runtime;
use crate::profiler::items::List;
use crate::profiler::settings::checking;
use crate::profiler::{directive, hooks};
use collector::record::HOST;
use once_cell::race::OnceBox;
use process::thread::uncancelled;
use std::ffi::{c_int, c_uint};
use std::mem::ManuallyDrop;

pub const FLAG_EXIT_DATA: c_uint = 2;

type EnterExitData = unsafe extern "C" fn(c_int, usize, *mut usize, List<usize>, List<u16>, c_uint, usize);

/// libgomp's function, unless cancellation could make it skip the way out.
fn enter_exit_data() -> Option<EnterExitData> {
    static FUNCTION: OnceBox<Option<EnterExitData>> = OnceBox::new();
    let library = &host_runtime::other_offload()?.library;
    // SAFETY: OpenMP and libgomp's ABI fix the types.
    let find = || unsafe {
        let cancels = library.function::<extern "C" fn() -> c_int>(c"omp_get_cancellation")?() != 0;
        library.function(c"GOMP_target_enter_exit_data").filter(|_| !cancels)
    };
    *FUNCTION.get_or_init(|| Box::new(find()))
}

/// Makes `call`, which is a region or the start of a data region with these items.
#[inline]
pub fn around(device: c_int, items: Items, call: impl FnOnce() + Copy) {
    if checking().is_none() {
        return call();
    }
    // A region on the host may end the thread, so this frame has nothing to drop.
    let entered = ManuallyDrop::new(process::contain_panic(|| enter(device, items)).flatten());
    call();
    if let Some((device, entries)) = ManuallyDrop::into_inner(entered) {
        process::contain_panic(|| leave(device, &entries));
    }
}

#[inline(never)]
fn enter(device: c_int, items: Items) -> Option<(c_int, Vec<Entry>)> {
    let device = Some(hooks::device(device.into())).filter(|&device| device != HOST)?;
    let runtime = host_runtime::other_offload().filter(|_| enter_exit_data().is_some())?;
    let entries = items.separable(|entry| !runtime.is_present(device, entry.start));
    for &entry in &entries {
        // With `always`, the construct makes the copies in any case.
        map(device, entry, if entry.kind & ALWAYS == 0 { entry.kind & (IMPLICIT | TO) } else { 0 }, 0);
    }
    Some((device, entries))
}

/// A data region holds its own references from here on, and makes the copies at its end. A region that has run on the
/// host after all has left its results there.
#[inline(never)]
fn leave(device: c_int, entries: &[Entry]) {
    let has_results = directive::current().is_some_and(|directive| directive.ran_on.is_some());
    for &entry in entries {
        let is_copied = has_results && entry.kind & (ALWAYS | FROM) == FROM;
        map(device, entry, if is_copied { FROM } else { RELEASE }, FLAG_EXIT_DATA);
    }
}

/// Meanwhile the entry is the directive's only item.
fn map(device: c_int, entry: Entry, kind: u16, flags: c_uint) -> Option<()> {
    let (function, mut start) = (enter_exit_data()?, entry.start);
    let (starts, sizes, kinds) = ([start], [entry.bytes], [kind | entry.alignment_log << 8]);
    let (starts, sizes, kinds) = (List::of(&starts), List::of(&sizes), List::of(&kinds));
    let alone = directive::Items::Gcc(Items { count: 1, starts, sizes, kinds, blocks: Allocates::OneForEach });
    let all = directive::change(|directive| std::mem::replace(&mut directive.items, alone))?;
    // SAFETY: the lists have one element, which the program has asked to map.
    uncancelled(|| unsafe { function(device, 1, &mut start, sizes, kinds, flags, 0) });
    directive::change(|directive| directive.items = all)
}
