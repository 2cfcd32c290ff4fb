//! Brings a device's table up to date after a directive has mapped, unmapped or transferred data.

use super::budget::{self, Priority};
use super::clauses;
use super::guards::overlap;
use super::heap;
use super::host_memory::{Frame, Origin};
use super::images;
use super::mapping::{Lifetime, Mapping, Name};
use super::table::{Device, Table, Transfer};
use super::transfers;
use crate::checker::findings;
use crate::directive::{Item, Meaning};
use crate::memory::table as blocks;
use crate::plugin::Result;
use crate::plugin::scan::PAGE;
use crate::profiler::thread::thread;
use std::ops::Range;

/// The most directives that are remembered as holding one mapping.
const MOST_HOLDERS: usize = 32;
/// Of a longer `declare target` variable, only the host's changes after its first transfer are found.
const LONGEST_VARIABLE: usize = 64 << 20;

/// An entry of a directive, with its name.
pub type Entry = (Meaning, Item, Name);

fn data(entries: &[Entry]) -> impl Iterator<Item = &Entry> + Clone {
    entries.iter().filter(|entry| matches!(entry.0, Meaning::Data { .. } | Meaning::Parent))
}

/// Adds the `declare target` variables of new images. The runtime has loaded those by now.
pub fn learn_variables(device: &Device) {
    let count = images::all().count();
    let Some(known) = device.with(|table| Ok(std::mem::replace(&mut table.images, count))) else { return };
    for host in images::all().skip(known).flat_map(|image| &image.variables) {
        let address = device.runtime.mapped_address(device.number, host.start);
        if address != 0 && address != host.start {
            device.spend(|table| add_variable(device, table, host, address));
        }
    }
}

/// It starts with the value that the compiler has given it, and the host may have changed its own copy since.
fn add_variable(device: &Device, table: &mut Table, host: &Range<usize>, address: usize) -> Result<()> {
    let origin = Origin::of(host.start);
    let mut mapping = Mapping::new(host.clone(), (device.number, address), origin, Name::default(), Lifetime::Program);
    mapping.compared_at = Some(table.unexamined);
    if table.unexamined == 0 && host.len() <= LONGEST_VARIABLE && matches!(origin, Origin::Static) {
        for pages in Vec::from_iter(0..mapping.device.page_count()).chunks((1 << 20) / PAGE) {
            for (&page, bytes) in pages.iter().zip(mapping.device_pages(device.memory, pages)?) {
                mapping.baseline.iter_mut().for_each(|baseline| baseline.set(page, &bytes));
            }
        }
    }
    if table.insert(mapping) {
        table.variables.push(host.start);
    }
    Ok(())
}

/// After `enter data`, the start of a data region, or the mapping of a region's data.
///
/// `mapper` has the directive's stack, and the variable for what its mappers have mapped.
pub fn entered(device: &Device, entries: &[Entry], mapper: Name, lifetime: Lifetime) {
    let stack = mapper.stack;
    let unknown = device.with(|table| {
        let from_mappers = Vec::from_iter(table.from_mappers.extract_if(.., |it| it.0 == thread()));
        let as_entry = |(_, range): (u32, Range<usize>)| {
            let item = Item { index: 0, start: range.start, bytes: range.len(), map_type: Default::default(), name: 0 };
            (Meaning::Data { is_implicit: true }, item, mapper)
        };
        let all = data(entries).copied().chain(from_mappers.into_iter().map(as_entry));
        Ok(Vec::from_iter(all.filter(|(_, item, _)| table.overlapping(&item.range()).is_empty())))
    });
    let with_address = |entry: Entry| (entry, device.runtime.mapped_address(device.number, entry.1.start));
    let unknown = Vec::from_iter(unknown.into_iter().flatten().map(with_address));
    device.spend(|table| {
        let new = Vec::from_iter(
            unknown.into_iter().filter(|&(entry, address)| add(device, table, entry, address, lifetime)),
        );
        // A runtime may upload new items through a buffer of its own.
        for ((_, item, _), _) in new.iter().filter(|(entry, _)| entry.1.map_type.to) {
            if !table.is_in_transfer(&item.range()) {
                table.transfers.push(Transfer { thread: thread(), host: item.range(), is_download: false });
            }
        }
        transfers::finish(table, stack);
        let mut held = Vec::new();
        for (meaning, item, _) in data(entries) {
            let is_implicit = *meaning == Meaning::Data { is_implicit: true };
            table.each_in(&item.range(), |mapping| {
                let is_new = new.iter().any(|(entry, _)| entry.1.start == mapping.host.start);
                mapping.expects_results |= item.map_type.from && (!is_implicit || is_new);
                if item.map_type.to && !is_implicit && !is_new && !item.map_type.always {
                    mapping.no_upload = stack;
                }
                if lifetime == Lifetime::Entered
                    && !held.contains(&mapping.host.start)
                    && mapping.holders.len() < MOST_HOLDERS
                {
                    mapping.holders.push(stack);
                    held.push(mapping.host.start);
                }
            });
        }
        Ok(())
    });
}

/// Adds an item that the runtime has at `address`, if all of it is in a block that the runtime has allocated.
fn add(device: &Device, table: &mut Table, (meaning, item, name): Entry, address: usize, lifetime: Lifetime) -> bool {
    let fits = |block: &&blocks::Block| {
        block.is_from_runtime() && address.saturating_add(item.bytes) <= block.base() + block.size()
    };
    if blocks::find(address).filter(fits).is_none() {
        return false;
    }
    let mut origin =
        heap::mark(item.start, |block| block.was_mapped = true).map_or_else(|| Origin::of(item.start), Origin::Heap);
    if let Origin::Stack(_, frame) = &mut origin
        && (item.bytes > 16 || lifetime == Lifetime::Entered)
        && budget::allows(Priority::First)
    {
        *frame = Frame::holding(item.start);
        frame.iter().for_each(|&frame| clauses::check_length_in_frame(device.number, &item, name, frame));
    }
    let mut mapping = Mapping::new(item.range(), (device.number, address), origin, name, lifetime);
    (mapping.is_parent, mapping.compared_at) = (meaning == Meaning::Parent, Some(table.unexamined));
    findings::note_variable(address, name.variable);
    table.insert(mapping)
}

/// After `exit data` or the end of a data region at `stack`, or the unmapping of a region's data.
pub fn exited(device: &Device, entries: &[Entry], stack: u64, lifetime: Lifetime) {
    let left = device
        .with(|table| Ok(Vec::from_iter(data(entries).flat_map(|(_, item, _)| table.overlapping(&item.range())))));
    let mut left = left.unwrap_or_default();
    left.sort_unstable();
    left.dedup();
    // A block that holds several items is freed with the last of them.
    let (present, gone): (Vec<_>, Vec<_>) =
        left.into_iter().partition(|&start| device.runtime.is_present(device.number, start));
    device.spend(|table| {
        gone.into_iter().for_each(|start| drop(table.remove(start)));
        let transfers = transfers::finish(table, stack);
        for start in present.into_iter().filter(|_| lifetime == Lifetime::Entered) {
            let Some(mapping) = table.mappings.get_mut(&start) else { continue };
            let asks = data(entries).any(|(_, item, _)| item.map_type.from && overlap(&item.range(), &mapping.host));
            if asks
                && mapping.lifetime == Lifetime::Entered
                && !transfers.iter().any(|it| overlap(&it.host, &mapping.host))
            {
                (mapping.expects_results, mapping.no_download) = (true, Some((stack, mapping.holders.clone())));
            }
            mapping.holders.pop();
        }
        Ok(())
    });
}

/// Checks the items of an `update`: before it those that meet a mapping, because the runtime may abort for them. The others
/// only when it `is_over`, because the runtime knows its variables only once a directive has loaded their image.
pub fn check_update(device: &Device, entries: &[Entry], is_over: bool) {
    let is_section = |entry: &&Entry| {
        matches!(entry.0, Meaning::Data { is_implicit: false } | Meaning::Strided) && entry.1.bytes > 0
    };
    for (_, item, name) in entries.iter().filter(is_section) {
        let first = |table: &Table| {
            table
                .overlapping(&item.range())
                .pop()
                .map(|start| &table.mappings[&start])
                .map(|it| (it.host.clone(), it.name))
        };
        if let Some(mapped) = device.with(|table| Ok(first(table))).filter(|mapped| mapped.is_none() == is_over) {
            clauses::check_update(mapped, device.number, item, *name, |address| {
                device.runtime.is_present(device.number, address)
            });
        }
    }
}

/// After an `update`.
pub fn updated(device: &Device, entries: &[Entry], stack: u64) {
    check_update(device, entries, true);
    device.spend(|table| {
        // A strided upload picks what the device is to have, so the host's other changes are not meant for it.
        for (_, item, _) in entries.iter().filter(|(meaning, item, _)| *meaning == Meaning::Strided && item.map_type.to)
        {
            table.each_in(&item.range(), |mapping| {
                let pages = 0..mapping.device.page_count();
                mapping.forget_changes();
                mapping.baseline.iter_mut().for_each(|baseline| baseline.forget(pages.clone()));
            });
        }
        Ok(transfers::finish(table, stack))
    });
}
