//! The mistakes that a directive's items show before it runs: their lengths, and memory that has ended while mapped.

use super::heap;
use super::host_memory::{Frame, Origin};
use super::mapping::{self, Name, narrowed};
use super::table::{Table, report};
use crate::directive::{Item, Meaning};
use crate::profiler::thread::thread;
use collector::map_record::{MapFinding, Mistake, Role};
use std::ops::Range;

/// Whether the data of an item is given to a region or copied, and not only unmapped.
fn is_used(item: &Item, is_exit: bool) -> bool {
    !is_exit || item.map_type.from
}

/// Checks an item of any directive.
pub fn check_item(table: &mut Table, device: i32, meaning: Meaning, item: &Item, name: Name, is_exit: bool) {
    let range = item.start..item.start + item.bytes.max(1);
    let block = heap::find(item.start);
    let is_new = |serial: u64| block.is_some_and(|block| block.serial > serial);
    // Whether new memory has the address of the old depends on the heap, so any new memory counts.
    for start in std::mem::take(&mut table.freed) {
        let mapping = table.get(start);
        let (free, serial) = mapping.freed.unwrap_or_default();
        let is_overwritten = mapping.host.contains(&item.start) && (item.map_type.to || item.map_type.from);
        if is_used(item, is_exit)
            && (is_new(serial) || is_overwritten && meaning != Meaning::Data { is_implicit: true })
        {
            let places = [mapping.with_holders(&[(Role::Free, free)]), vec![(Role::Reuse, name.stack)]].concat();
            report(MapFinding { is_error: true, ..mapping.finding(Mistake::FreedWhileMapped, &places) });
        } else {
            table.freed.push(start);
        }
    }
    table.each_in(&range, |mapping| {
        let has_ended =
            matches!(mapping.origin, Origin::Stack(owner, Some(frame)) if owner == thread() && frame.has_ended());
        if has_ended && !mapping.is_abandoned && !mapping.is_parent {
            let places = [mapping.with_holders(&[]), vec![(Role::Reuse, name.stack)]].concat();
            report(MapFinding { is_error: is_used(item, is_exit), ..mapping.finding(Mistake::FrameEnded, &places) });
            mapping.abandon();
        }
    });
    if let Some(block) = block.filter(|_| matches!(meaning, Meaning::Data { .. }) && is_used(item, is_exit)) {
        check_length(device, item, name, block.range().end);
    }
}

/// `end` is that of the item's allocation on the host.
fn check_length(device: i32, item: &Item, name: Name, end: usize) {
    if item.range().end > end {
        let finding =
            mapping::finding(Mistake::PastAllocation, device, name, &item.range(), &[(Role::Map, name.stack)]);
        let is_error = item.map_type.to || item.map_type.from;
        report(MapFinding { is_error, ..narrowed(finding, end - item.start..item.bytes) });
    }
}

/// The same for a new item on the stack.
pub fn check_length_in_frame(device: i32, item: &Item, name: Name, frame: Frame) {
    check_length(device, item, name, frame.slot);
}

/// Checks an item of an `update`. `is_present` asks the runtime about an address.
pub fn check_update(
    mapped: Option<(Range<usize>, Name)>,
    device: i32,
    item: &Item,
    name: Name,
    is_present: impl Fn(usize) -> bool,
) {
    let (range, update) = (item.range(), (Role::Update, name.stack));
    let finding = |mistake, places: &[_]| mapping::finding(mistake, device, name, &range, places);
    match mapped {
        Some((mapped, _)) if mapped.start <= range.start && range.end <= mapped.end => {}
        // The members of a struct may be mapped one by one.
        Some(_) | None if is_present(range.start) && is_present(range.end - 1) => {}
        Some((mapped, first)) => {
            let outside = if range.end > mapped.end {
                mapped.end - range.start..range.len()
            } else {
                0..mapped.start - range.start
            };
            let finding = finding(Mistake::UpdatePartlyMapped, &[update, (Role::Map, first.stack)]);
            report(MapFinding { is_error: true, ..narrowed(finding, outside) });
        }
        None if is_present(range.start) => {}
        None => report(finding(Mistake::UpdateNotMapped, &[update])),
    }
}
