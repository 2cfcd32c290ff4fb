//! Runs one of GCC's regions inside a data region with the same clauses, so that the checker can examine it.

use super::items::{self, ALWAYS, Entry, Layout};
use super::single_items::Libgomp;
use crate::checker::maps::Region;
use crate::checker::maps::directives::{self, Steps};
use crate::checker::split_items;
use crate::directive::{Array, Items, current};
use crate::intercept::device_numbers::device_or_host;
use crate::intercept::driver::wrappers;
use crate::runtime;
use once_cell::race::OnceBox;
use process::thread::uncancelled;
use std::ffi::{c_int, c_uint};

type Target = unsafe extern "C" fn(c_int, usize, usize, Array<usize>, Array<usize>, *const u16, c_uint, usize, usize);
type BeginData = unsafe extern "C" fn(c_int, usize, Array<usize>, Array<usize>, *const u16);
type EndData = unsafe extern "C" fn();

struct InSteps {
    functions: (Target, BeginData, EndData),
    device: c_int,
    function: usize,
    items: Items,
    arguments: usize,
    /// The kinds for the data region, which copies no `firstprivate`, and for the region, which has no `always`.
    outer_kinds: Vec<u16>,
    inner_kinds: Vec<u16>,
}

/// Does what `GOMP_target_ext` would with these arguments. Returns false, having done nothing, if it cannot.
#[inline(never)]
pub fn examine(device: c_int, function: usize, items: Items, arguments: usize) -> bool {
    let Some(Some(steps)) = process::contain_panic(|| InSteps::new(device, function, items, arguments)) else {
        return false;
    };
    uncancelled(|| directives::examine(steps.device, &steps));
    true
}

impl InSteps {
    fn new(device: c_int, function: usize, items: Items, arguments: usize) -> Option<Self> {
        static FUNCTIONS: OnceBox<Option<(Target, BeginData, EndData)>> = OnceBox::new();
        let (runtime, device) = (runtime::gcc_or_vendor_offload()?, device_or_host(device.into()));
        let library = &runtime.library;
        // SAFETY: libgomp's ABI fixes the types.
        let find = || unsafe {
            Some((
                library.function(c"GOMP_target_ext")?,
                library.function(c"GOMP_target_data_ext")?,
                library.function(c"GOMP_target_end_data")?,
            ))
        };
        // libgomp has each function of an image in its table. It would run any other on the host.
        let outer_kinds = items::kinds_of_data_region(&items, Entry::suits_a_data_region)
            .filter(|_| runtime.is_present(device, function))?;
        let kind = |entry: Entry| if entry.is_plain() { entry.kind & !ALWAYS } else { entry.kind };
        let inner_kinds = items::entries(&items).map(|it| Entry { kind: kind(it), ..it }.encoded_kind()).collect();
        let functions = (*FUNCTIONS.get_or_init(|| Box::new(find())))?;
        Some(Self { functions, device, function, items, arguments, outer_kinds, inner_kinds })
    }
}

impl Region for InSteps {
    fn run(&self) -> bool {
        let Items { count, starts, sizes, .. } = self.items;
        // SAFETY: it is the program's call, of which the data region makes the transfers.
        unsafe {
            self.functions.0(
                self.device,
                self.function,
                count,
                starts,
                sizes,
                self.inner_kinds.as_ptr(),
                0,
                0,
                self.arguments,
            )
        };
        true
    }
}

impl Steps for InSteps {
    fn map(&self) {
        let items = Items { format: &Layout::Unknown, ..self.items };
        current::change(|directive| directive.items = items);
        // SAFETY: these are the program's items, and each means the same in a data region.
        let begin = || unsafe {
            self.functions.1(self.device, items.count, items.starts, items.sizes, self.outer_kinds.as_ptr())
        };
        split_items::around(|| Libgomp::new(self.device, items, false), begin);
        current::change(|directive| directive.items = self.items);
    }

    fn unmap(&self, _: bool) {
        // SAFETY: the thread's innermost data region is that of `map`.
        unsafe { self.functions.2() }
    }

    fn obstacle(&self) -> Option<&'static str> {
        wrappers::obstacle_to_trials()
    }
}
