//! Gives each variable of a directive a block of its own, so that the redzones are around the variable.
//!
//! A runtime may put all that is new to the device into one block, in which an overflow only reaches the next variable.
//! So each such variable is mapped first, and the directive finds it present. Only reference counts differ meanwhile.

use super::maps::budget;
use crate::directive::{Item, current};
use crate::profiler::checking;
use collector::usage::SCALAR_BYTES;
use std::mem::ManuallyDrop;

/// How such a runtime maps the items of one directive one at a time.
pub trait SingleItems {
    /// The items that are new to the device, and that mean the same if they are mapped on their own.
    fn separable(&self) -> Vec<Item>;

    /// `target enter data`, with `to` or else `alloc`.
    fn enter(&self, item: Item, uploads: bool);

    /// `target exit data`, with `from` or else `release`.
    fn exit(&self, item: Item, downloads: bool);
}

/// Makes `call`, which is a region or the start of a data region. `runtime` gives `None` if its items cannot be split.
#[inline]
pub fn around<R: SingleItems>(runtime: impl FnOnce() -> Option<R> + Copy, call: impl FnOnce() + Copy) {
    if checking().is_none() {
        return call();
    }
    // A region on the host may end the thread, so this frame has nothing to drop.
    let entered = ManuallyDrop::new(process::contain_panic(|| runtime().map(enter)).flatten());
    call();
    if let Some((runtime, items)) = ManuallyDrop::into_inner(entered) {
        process::contain_panic(|| exit(runtime, items));
    }
}

#[inline(never)]
fn enter<R: SingleItems>(runtime: R) -> (R, Vec<Item>) {
    let mut items = runtime.separable();
    // Without redzones, a block of its own only serves `--advice`, which has none for a scalar.
    items.retain(|item| item.bytes as u64 > SCALAR_BYTES || budget::has_redzones_left());
    // With `always`, the directive makes the copies in any case.
    items.iter().for_each(|&item| runtime.enter(item, item.map_type.to && !item.map_type.always));
    (runtime, items)
}

/// A data region holds its own references from here on, and makes the copies at its end. A region that has run on the
/// host after all has left its results there.
#[inline(never)]
fn exit(runtime: impl SingleItems, items: Vec<Item>) {
    let has_results = current::get().is_some_and(|directive| directive.ran_on.is_some());
    items.into_iter().for_each(|item| runtime.exit(item, has_results && item.map_type.from && !item.map_type.always));
}
