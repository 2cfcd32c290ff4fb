//! Maps the items of one of GCC's directives one at a time, for the checker's [`split_items`](crate::checker::split_items).
//!
//! That serves OpenACC too. Both models share libgomp's table, and OpenMP's calls leave its dynamic counts alone.

use super::items::{self, Entry, FROM, IMPLICIT, Layout, RELEASE, TO};
use crate::checker::split_items::SingleItems;
use crate::directive::{Array, Item, Items, Kind, OpenAcc, current};
use crate::intercept::device_numbers::device_or_host;
use crate::manager::HOST;
use crate::runtime::{self, OffloadRuntime};
use once_cell::race::OnceBox;
use process::thread::uncancelled;
use std::ffi::{c_int, c_uint};

pub const FLAG_EXIT_DATA: c_uint = 2;

type EnterExitData = unsafe extern "C" fn(c_int, usize, *mut usize, &usize, &u16, c_uint, usize);

pub struct Libgomp {
    runtime: &'static OffloadRuntime,
    enter_exit_data: EnterExitData,
    device: c_int,
    items: Items,
    is_region: bool,
}

impl Libgomp {
    /// `None` for a directive on the host, and if cancellation could make libgomp skip an item's exit.
    pub fn new(device: c_int, items: Items, is_region: bool) -> Option<Self> {
        static FUNCTION: OnceBox<Option<EnterExitData>> = OnceBox::new();
        let device = Some(device_or_host(device.into())).filter(|&device| device != HOST)?;
        let runtime = runtime::gcc_or_vendor_offload()?;
        // SAFETY: OpenMP and libgomp's ABI fix the types.
        let find = || unsafe {
            let cancels = runtime.library.function::<extern "C" fn() -> c_int>(c"omp_get_cancellation")?() != 0;
            runtime.library.function(c"GOMP_target_enter_exit_data").filter(|_| !cancels)
        };
        Some(Self { runtime, enter_exit_data: (*FUNCTION.get_or_init(|| Box::new(find())))?, device, items, is_region })
    }

    /// Meanwhile `item` is the current directive's only item.
    fn map(&self, item: Item, kind: impl FnOnce(Entry) -> u16, flags: c_uint) -> Option<()> {
        let entry = items::entries(&self.items).nth(item.index)?;
        let (mut start, kind) = (item.start, kind(entry) | entry.alignment_log << 8);
        let alone = items::new(1, Array(&item.start), Array(&item.bytes), Array(&kind), &Layout::BlockForEach);
        let first_id = if self.items.first_id == 0 { 0 } else { self.items.first_id + item.index as u64 };
        let alone = Items { first_id, ..alone };
        let is_new = (flags != FLAG_EXIT_DATA).into();
        let new_entries = current::change(|directive| {
            directive.items = alone;
            directive.openacc.as_mut().and_then(|it| it.new_entries.replace(is_new))
        })?;
        // SAFETY: the arrays have one element, which the program has asked to map.
        uncancelled(|| unsafe { (self.enter_exit_data)(self.device, 1, &mut start, &item.bytes, &kind, flags, 0) });
        current::change(|directive| {
            directive.items = self.items;
            let others = !1u128.checked_shl(item.index as u32).unwrap_or(0);
            directive.openacc.iter_mut().for_each(|it| it.new_entries = new_entries.map(|new| new & others));
        })
    }
}

impl SingleItems for Libgomp {
    fn separable(&self) -> Vec<Item> {
        let mut items =
            items::separable(&self.items, self.is_region, |start| !self.runtime.is_present(self.device, start));
        if current::get().is_some_and(|it| it.kind == Kind::Target && it.openacc.is_some()) {
            items.retain(|item| !OpenAcc::may_be_scalar(item));
        }
        items
    }

    fn enter(&self, item: Item, uploads: bool) {
        // `alloc` is the kind without a bit.
        self.map(item, |entry| entry.kind & IMPLICIT | if uploads { TO } else { 0 }, 0);
    }

    fn exit(&self, item: Item, downloads: bool) {
        self.map(item, |_| if downloads { FROM } else { RELEASE }, FLAG_EXIT_DATA);
    }
}
