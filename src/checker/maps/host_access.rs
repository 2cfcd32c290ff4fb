//! What the host does to mapped data between directives: reads, writes, frees, and calls that hand it to the system.

use super::device_memory::Memory;
use super::guards::{self, overlap, page_of};
use super::heap::{self, HeapBlock};
use super::host_memory::{self, Frame, Origin};
use super::mapping::{Mapping, Mask, narrowed, stack_of};
use super::table::{self, Table, report};
use super::tripwire::read_at;
use crate::plugin::Result;
use crate::plugin::scan::PAGE;
use crate::profiler::session;
use crate::profiler::thread::thread;
use collector::map_record::{MapFinding, Mistake, Role};
use std::ops::Range;

/// A call that is given more pages than this is checked in the first ones that have changed.
const PAGES_OF_A_CALL: usize = 16;
/// The most that is assumed of a path or a small struct.
const SHORT_BYTES: usize = 512;

/// What becomes of a guarded page after an access.
#[derive(Clone)]
pub enum Next {
    /// It is guarded again. These of its bytes are stale.
    Watch(Box<Mask>),
    /// Its owner has dealt with it.
    Done,
}

/// The host has read `bytes` in one guarded page, which is readable now. `None` if the page has no owner.
pub fn read(bytes: Range<usize>, stack: &dyn Fn() -> u64) -> Option<Next> {
    table::devices().find_map(|device| device.spend(|table| read_in(table, device.memory, &bytes, stack))?)
}

fn read_in(table: &mut Table, memory: Memory, bytes: &Range<usize>, stack: &dyn Fn() -> u64) -> Result<Option<Next>> {
    let (address, downloads) = (bytes.start, table.downloads);
    let hits = |mask: &Mask| bytes.clone().any(|address| mask.has(address));
    if let Some(index) =
        table.tripwires.iter().position(|it| it.guard.as_ref().is_some_and(|guard| guard.holds(address)))
    {
        let mask = table.tripwires[index].masks.get(&page_of(address).start).cloned();
        if let Some(mask) = mask.as_ref().filter(|mask| !hits(mask)) {
            return Ok(Some(Next::Watch(Box::new(mask.clone()))));
        }
        let tripwire = table.tripwires.remove(index);
        let is_error =
            tripwire.finding.is_error && mask.is_some() && tripwire.error_while.is_none_or(|it| it == downloads);
        if !tripwire.frame.is_some_and(Frame::has_ended) {
            report(MapFinding { is_error, ..read_at(tripwire.finding, stack()) });
        }
        return Ok(Some(Next::Done));
    }
    let Some(mapping) = guarded_at(table, address) else { return Ok(None) };
    let page = mapping.page_at(address);
    if matches!(mapping.origin, Origin::Stack(_, Some(frame)) if frame.has_ended()) {
        mapping.forget_changes();
        return Ok(Some(Next::Done));
    }
    let mask = mapping.stale_on_host(page, &mapping.device_pages(memory, &[page])?[0]);
    if mask.is_empty() {
        mapping.learn_page(page);
        mapping.open_page(page);
    } else if hits(&mask) {
        report_stale(mapping, memory, downloads, stack())?;
    } else {
        return Ok(Some(Next::Watch(Box::new(mask))));
    }
    Ok(Some(Next::Done))
}

fn guarded_at(table: &mut Table, address: usize) -> Option<&mut Mapping> {
    table.mappings.range_mut(..=address).next_back().map(|it| it.1).filter(|mapping| mapping.has_guard_at(address))
}

fn report_stale(mapping: &mut Mapping, memory: Memory, downloads: u64, stack: u64) -> Result<()> {
    mapping.lift_guard();
    let ends = Vec::from_iter(mapping.changed_pages().take(2).chain(mapping.changed_pages().rev().take(2)));
    let masks = ends
        .iter()
        .zip(mapping.device_pages(memory, &ends)?)
        .map(|(&page, bytes)| (page, mapping.stale_on_host(page, &bytes)));
    let masks = Vec::from_iter(masks);
    let is_exact = masks.chunks(masks.len().div_ceil(2).max(1)).all(|end| end.iter().any(|it| !it.1.is_empty()));
    let hull =
        if is_exact { mapping.hull(masks.iter().map(|(page, mask)| (*page, mask))) } else { mapping.changed_hull() };
    // A program may let a region work in place on its input, and keep the original on the host.
    let is_only_input =
        !mapping.expects_results && (mapping.change.has_other_results || mapping.change.downloads != downloads);
    report(MapFinding {
        is_error: !is_only_input && !mapping.is_used_by_address,
        ..read_at(narrowed(mapping.stale_finding(0), hull), stack)
    });
    mapping.forget_changes();
    Ok(())
}

/// The host is about to write a guarded page, which is readable now. `None` if the page has no owner.
pub fn write(address: usize, stack: &dyn Fn() -> u64) -> Option<Next> {
    let write = |table: &mut Table| {
        let unexamined = table.unexamined;
        let mapping = guarded_at(table, address)?;
        let page = mapping.page_at(address);
        if mapping.host_write == 0 {
            (mapping.host_write, mapping.compared_at) = (stack(), Some(unexamined));
        }
        mapping.learn_page(page);
        mapping.open_page(page);
        Some(Next::Done)
    };
    table::devices().find_map(|device| device.spend(|table| Ok(write(table)))?)
}

/// Whether a region may have changed the device's copy of the data at this address, which a call is given for good.
pub fn may_be_stale(address: usize) -> bool {
    guards::find(&(address..address.saturating_add(1))).is_some() || heap::find(address).is_some_and(|it| it.was_mapped)
}

/// A call at `caller` is about to give the `bytes` to the system or to another process, which `is_read` or not.
///
/// If it `outlasts` the call, or another thread may start a region meanwhile, that memory is never guarded again.
pub fn before_call(bytes: Range<usize>, is_read: bool, outlasts: bool, caller: usize) {
    guards::break_watches(&bytes);
    if is_read && (guards::find(&bytes).is_some() || outlasts && may_be_stale(bytes.start)) {
        let stack = || session::current().map_or(0, |session| session.stack_id(caller, 0));
        table::devices().for_each(|device| _ = device.spend(|table| check_sent(table, device.memory, &bytes, &stack)));
    }
    if outlasts || !table::is_only_user(thread()) && heap::find(bytes.start).is_some() {
        host_memory::expose(bytes.start);
    }
    guards::release(&bytes);
}

/// The same for a path or a small struct, whose length is not known. It ends before the next block of the heap.
pub fn before_short_use(address: usize, caller: usize) {
    let (end, next_page) = (address.saturating_add(SHORT_BYTES), (address | (PAGE - 1)).saturating_add(1));
    let is_block_next = end > next_page && heap::find(next_page).is_some_and(|block| block.start == next_page);
    before_call(address..if is_block_next { next_page } else { end }, false, false, caller);
}

/// A call is about to give the system memory that could be anywhere. If that `outlasts` it, nothing is guarded again.
pub fn before_any_use(outlasts: bool) {
    guards::break_watches(&(0..usize::MAX));
    if outlasts { guards::forbid() } else { guards::release(&(0..usize::MAX)) }
}

fn check_sent(table: &mut Table, memory: Memory, bytes: &Range<usize>, stack: &dyn Fn() -> u64) -> Result<()> {
    let downloads = table.downloads;
    let is_hit =
        |page: &Range<usize>, mask: &Mask| page.clone().any(|address| bytes.contains(&address) && mask.has(address));
    for tripwire in table.tripwires.extract_if(.., |it| it.is_armed() && overlap(&it.host, bytes)) {
        if tripwire.masks.iter().any(|(&page, mask)| overlap(&page_of(page), bytes) && is_hit(&page_of(page), mask)) {
            let is_error = tripwire.finding.is_error && tripwire.error_while.is_none_or(|it| it == downloads);
            report(MapFinding { is_error, ..read_at(tripwire.finding, stack()) });
        }
    }
    for start in table.overlapping(bytes) {
        let mapping = table.get(start);
        mapping.lift_guard();
        let within = mapping.device.pages(&mapping.offsets(bytes));
        let pages =
            Vec::from_iter(within.filter(|&page| mapping.changed[page] && mapping.is_readable()).take(PAGES_OF_A_CALL));
        let on_device = mapping.device_pages(memory, &pages)?;
        if pages
            .iter()
            .zip(on_device)
            .any(|(&page, it)| is_hit(&mapping.host_addresses(page), &mapping.stale_on_host(page, &it)))
        {
            report_stale(mapping, memory, downloads, stack())?;
        }
        mapping.forget_changes();
    }
    Ok(())
}

/// A block of the heap that has been mapped is about to be freed by the call at `caller`.
#[cold]
pub fn before_free(block: HeapBlock, caller: usize) {
    let (range, serial) = (block.pages(), heap::last_serial());
    let free = |table: &mut Table| {
        table.tripwires.retain(|tripwire| !overlap(&tripwire.host, &range));
        for start in table.overlapping(&range) {
            let mapping = table.get(start);
            let is_reported = mapping.freed.is_none() && !mapping.is_parent && !mapping.is_abandoned;
            mapping.abandon();
            if is_reported {
                let stack = session::current().map_or(0, |session| session.stack_id(caller, 0));
                let mut finding =
                    mapping.finding(Mistake::FreedWhileMapped, &mapping.with_holders(&[(Role::Free, stack)]));
                finding.data.allocated = stack_of(&[block.caller]);
                report(finding);
                mapping.freed = Some((stack, serial));
                table.freed.push(start);
            }
        }
        Ok(())
    };
    table::devices().for_each(|device| _ = device.spend(free));
}
