//! Runs a compute construct inside a data construct with the same clauses, so that the checker can examine it.

use super::kinds::{DEVICE_POINTER, FORCE, IF_PRESENT, PRESENT};
use super::libgomp::{self, Libgomp};
use super::variadic::Arguments;
use crate::checker::maps::Region;
use crate::checker::maps::directives::{self, Steps};
use crate::checker::split_items;
use crate::directive::{Items, current};
use crate::intercept::driver::wrappers;
use crate::intercept::gcc::items::{self, Entry};
use crate::intercept::gcc::single_items;
use process::thread::uncancelled;
use std::ffi::c_int;

/// Which argument of `GOACC_parallel_keyed` has the kinds.
const KINDS: usize = 5;
/// libgomp takes the flags inverted.
const NO_FLAGS: c_int = !0;

struct InSteps {
    libgomp: &'static Libgomp,
    device: i32,
    items: Items,
    arguments: Arguments,
    count: usize,
    /// The kinds for the data construct, and for the compute construct, which finds all its data present.
    outer_kinds: Vec<u16>,
    inner_kinds: Vec<u16>,
}

/// Does what `GOACC_parallel_keyed` would with its `count` arguments. Returns false, having done nothing, if it cannot.
#[inline(never)]
pub fn examine(device: i32, items: Items, arguments: Arguments, count: usize) -> bool {
    let prepare = || {
        let libgomp = libgomp::get()?;
        let unforced = |entry: Entry| Entry { kind: entry.kind & !FORCE, ..entry };
        let suits = |entry: Entry| match entry.kind {
            PRESENT => true,
            // Otherwise the region gets the host's address.
            IF_PRESENT => (libgomp.is_present)(entry.start, entry.bytes) != 0,
            // libgomp rewrites those of Fortran, but only for a compute construct.
            DEVICE_POINTER => entry.bytes == size_of::<usize>(),
            _ => unforced(entry).suits_a_data_region(),
        };
        let outer_kinds = items::kinds_of_data_region(&items, suits)?;
        let inner_kinds = items::entries(&items).map(|entry| unforced(entry).encoded_kind()).collect();
        Some(InSteps { libgomp, device, items, arguments, count, outer_kinds, inner_kinds })
    };
    let Some(Some(steps)) = process::contain_panic(prepare) else { return false };
    uncancelled(|| directives::examine(device, &steps));
    true
}

/// Says whether the blocks that the thread's directive allocates from now on outlast a run of its region.
fn set_lasting(is_lasting: bool) {
    current::change(|directive| directive.openacc.iter_mut().for_each(|it| it.owns_all_blocks = is_lasting));
}

impl Region for InSteps {
    fn run(&self) -> bool {
        // SAFETY: it is the program's call, of which the data construct makes the transfers.
        unsafe { self.arguments.with(KINDS, self.inner_kinds.as_ptr() as usize).pass_on(self.count) };
        true
    }
}

impl Steps for InSteps {
    fn map(&self) {
        let Items { count, starts, sizes, .. } = self.items;
        // SAFETY: these are the program's items, and each means the same in a data construct.
        let begin = || unsafe { (self.libgomp.begin_data)(NO_FLAGS, count, starts, sizes, self.outer_kinds.as_ptr()) };
        set_lasting(true);
        split_items::around(|| single_items::Libgomp::new(self.device, self.items, false), begin);
        set_lasting(false);
    }

    fn unmap(&self, _: bool) {
        // SAFETY: the thread's innermost data construct is that of `map`.
        unsafe { (self.libgomp.end_data)() }
    }

    fn obstacle(&self) -> Option<&'static str> {
        wrappers::obstacle_to_trials()
    }
}
