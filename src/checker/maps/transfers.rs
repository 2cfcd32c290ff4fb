//! Follows the runtime's transfers and frees, and finds the values that they lose.
//!
//! The runtime holds its locks here, and a transfer may be complete only when its directive ends. So what a transfer
//! changes is noted, and applied by [`finish`].

use super::budget::{self, Priority};
use super::device_memory::Memory;
use super::guards::{self, overlap, page_of};
use super::host_changes::HostChanges;
use super::host_memory::Origin;
use super::mapping::{Change, Lifetime, Mapping, Taint, narrowed};
use super::queued;
use super::table::{Table, Transfer, report};
use super::tripwire::{Tripwire, read_at};
use crate::checker::{findings, uninitialised};
use crate::plugin::Result;
use crate::plugin::scan::Paged;
use crate::profiler::thread::thread;
use collector::map_record::{MapFinding, Mistake, Role};
use std::ops::Range;

/// The most pages of unmapped data of which the stale bytes are kept, and the most tripwires of a device.
const MOST_MASKS: usize = 1024;
const MOST_TRIPWIRES: usize = 256;
/// Longer transfers are hashed only if there is time.
const SHORT_TRANSFER: usize = 1 << 20;
const LONGEST_SCALAR: usize = 16;

/// Before a transfer of the bytes at `host` for the directive at `stack`. Without that, its end will not be seen.
pub fn before_transfer(
    table: &mut Table,
    memory: Memory,
    host: Range<usize>,
    is_download: bool,
    stack: Option<u64>,
) -> Result<()> {
    let downloads = table.downloads;
    for tripwire in table.tripwires.extract_if(.., |tripwire| overlap(&tripwire.host, &host)) {
        // The old values go to the device again, and nothing has come of the new ones.
        if !is_download && tripwire.is_armed() && tripwire.error_while == Some(downloads) {
            report(MapFinding { is_error: false, ..read_at(tripwire.finding, stack.unwrap_or(0)) });
        }
    }
    table.downloads += u64::from(is_download);
    let Some(stack) = stack else {
        table.each_in(&host, Mapping::abandon);
        guards::release(&host);
        return Ok(());
    };
    let is_continued =
        |last: &&mut Transfer| (last.thread, last.is_download, last.host.end) == (thread(), is_download, host.start);
    // A strided download comes in many pieces, and only the first of them in a page is looked at.
    let is_near = |last: &Transfer| last.is_download && page_of(last.host.end - 1) == page_of(host.end - 1);
    let is_examined = is_download && !table.transfers.last().is_some_and(is_near);
    match table.transfers.last_mut().filter(is_continued) {
        Some(last) => last.host.end = host.end,
        None => table.transfers.push(Transfer { thread: thread(), host: host.clone(), is_download }),
    }
    let mut result = Ok(());
    for start in table.overlapping(&host) {
        let unexamined = table.unexamined;
        table.has_suspended |= table.mappings[&start].is_suspended;
        let mapping = table.get(start);
        let offsets = mapping.offsets(&host);
        let tainted = if is_examined { report_taint(mapping, memory, &offsets, stack) } else { Ok(None) };
        let lost = if is_examined { before_download(mapping, memory, offsets, stack, unexamined) } else { Ok(None) };
        if mapping.lift_guard() {
            table.lifted.push(start);
        }
        result = tainted.map(|finding| table.downloaded_taint = finding.or(table.downloaded_taint.take())).and(result);
        result = lost.map(|tripwire| table.unarmed.extend(tripwire)).and(result);
    }
    guards::release(&host);
    result
}

/// Before a transfer of the bytes at `host` is put on a queue of OpenACC's.
pub fn before_queued_transfer(table: &mut Table, host: &Range<usize>, is_download: bool) {
    table.tripwires.retain(|tripwire| !overlap(&tripwire.host, host));
    table.downloads += u64::from(is_download);
    table.each_in(host, |mapping| mapping.expects_results |= is_download);
    queued::suspend(table, host);
    guards::release(host);
}

/// Returns a tripwire for what the host has written and will lose.
fn before_download(
    mapping: &mut Mapping,
    memory: Memory,
    offsets: Range<usize>,
    stack: u64,
    unexamined: u64,
) -> Result<Option<Tripwire>> {
    let has_time = offsets.len() <= SHORT_TRANSFER || budget::allows(Priority::First);
    if mapping.compared_at != Some(unexamined) || !has_time {
        return Ok(None);
    }
    let Some(changes) = HostChanges::find(mapping, &offsets, memory, unexamined)? else { return Ok(None) };
    // Programs clear a buffer before a download, to see that it has arrived.
    let downloaded = changes.sample.iter().flat_map(|it| mapping.device.offsets(it.page).zip(&it.on_host));
    let mut downloaded = downloaded.filter(|(offset, _)| offsets.contains(offset)).map(|it| it.1);
    let is_cleared = downloaded.next().is_none_or(|first| downloaded.all(|byte| byte == first));
    if is_cleared || offsets.len() <= size_of::<usize>() {
        return Ok(None);
    }
    // If the host has written all of it, it may have used the buffer for something else.
    let is_all = changes.hull(mapping).len() > offsets.len() / 2
        && changes.sample.iter().all(|it| it.mask.count() > it.on_host.len() / 16);
    let finding =
        mapping.finding(Mistake::HostWriteLost, &[(Role::Transfer, stack), (Role::HostWrite, mapping.host_write)]);
    let finding = narrowed(finding, changes.hull(mapping));
    let guardable = if let Origin::Stack(..) = mapping.origin { 0..0 } else { mapping.origin.guardable(&mapping.host) };
    let pages = changes.sample.iter().map(|it| page_of(mapping.host_addresses(it.page).start));
    let runs = Vec::from_iter(pages.filter(|page| guardable.contains(&page.start)).take(16));
    if runs.is_empty() {
        report(finding);
        return Ok(None);
    }
    // Without the old bytes of a page, which of them the host has written is not known, but that it has written some is.
    let masks = changes.sample.into_iter().map(|it| (it.page, it.mask)).collect();
    Ok(Some(Tripwire::new(MapFinding { is_error: !is_all && changes.is_certain, ..finding }, mapping, runs, masks)))
}

/// A read of uninitialised data becomes an error when its result is downloaded. A download of a mere copy may be one of
/// unused ghost cells, so that is only suspect. Returns what it has reported.
fn report_taint(
    mapping: &mut Mapping,
    memory: Memory,
    offsets: &Range<usize>,
    stack: u64,
) -> Result<Option<MapFinding>> {
    let (device, pages) = (mapping.device, mapping.device.pages(offsets));
    let Some(taint) = mapping.taint.as_mut().filter(|taint| !taint.finding.is_error) else { return Ok(None) };
    let all = device.address + offsets.start..device.address + offsets.end;
    let part = |page: usize| all.start.max(device.addresses(page).start)..all.end.min(device.addresses(page).end);
    let counts = |page: usize| pages.contains(&page) && (taint.is_copy || part(page) == device.addresses(page));
    let downloaded = Vec::from_iter(taint.pages.extract_if(.., |(page, _)| counts(*page)));
    // A buffer is packed piece by piece, so a copy counts also in a page that has changed since.
    let is_still_there = |&(page, then): &(usize, u64)| match taint.is_copy {
        true => Ok(uninitialised::find(part(page).start, &memory.read([part(page)])?).is_some()),
        false => Ok(memory.digests(&[Paged::new(part(page))], None)? == [then]),
    };
    if downloaded.iter().map(is_still_there).find(|it: &Result<bool>| !matches!(it, Ok(false))).transpose()?.is_none() {
        return Ok(None);
    }
    let mut finding = MapFinding { is_error: !taint.is_copy, ..taint.finding.clone() };
    finding.places.push((Role::Transfer, stack));
    if taint.is_copy {
        findings::note_explained(all);
    } else {
        taint.finding = finding.clone();
    }
    report(finding.clone());
    Ok(Some(finding))
}

/// Poison that has been downloaded may come back in another array, as in a halo exchange.
fn inherit_taint(mapping: &mut Mapping, offsets: &Range<usize>, finding: &MapFinding) {
    let has_poison =
        |page: usize| uninitialised::find(mapping.device.addresses(page).start, mapping.host_page(page)).is_some();
    if offsets.len() <= SHORT_TRANSFER && mapping.is_readable() && mapping.device.pages(offsets).any(has_poison) {
        mapping.taint = Some(Taint { finding: finding.clone(), pages: Vec::new(), is_copy: true });
    }
}

/// Takes note that a transfer has made the bytes at `host` the same on both sides.
fn clear_changes(mapping: &mut Mapping, host: &Range<usize>) {
    let offsets = mapping.offsets(host);
    for page in mapping.device.pages(&offsets) {
        let all = mapping.device.offsets(page);
        mapping.changed[page] &= all.start < offsets.start || offsets.end < all.end;
    }
}

/// Before the device's copy of the mapping at `start` is freed, by the directive at `stack`.
pub fn before_unmap(table: &mut Table, memory: Memory, start: usize, stack: u64) -> Result<()> {
    let Some(mut mapping) = table.remove(start) else { return Ok(()) };
    mapping.lift_guard();
    let host = mapping.host.clone();
    for transfer in table.transfers.iter().filter(|transfer| overlap(&transfer.host, &host)) {
        clear_changes(&mut mapping, &transfer.host);
        // What is left of a struct is what the program has not asked for.
        if transfer.is_download && mapping.is_parent {
            return Ok(());
        }
        mapping.expects_results |= transfer.is_download;
    }
    if mapping.changed_pages().next().is_none() || !mapping.is_readable() {
        return Ok(());
    }
    let has_outlet = table.downloads != mapping.change.downloads;
    // The stack is used for something else as soon as the function returns.
    let is_too_risky = has_outlet && matches!(mapping.origin, Origin::Stack(..));
    let runs = if is_too_risky { Vec::new() } else { mapping.runs_to_guard() };
    if runs.is_empty() {
        // A scalar with a value from the host is a sum or a flag, and hardly scratch space.
        let is_lost_scalar =
            mapping.lifetime == Lifetime::Region && host.len() <= LONGEST_SCALAR && mapping.transfer != 0;
        table.dropped.push((mapping.stale_finding(stack), Some(mapping.change).filter(|_| !is_lost_scalar)));
        return Ok(());
    }
    let mut pages = Vec::from_iter(mapping.changed_pages().take(MOST_MASKS));
    pages.extend(mapping.changed_pages().next_back().filter(|last| !pages.contains(last)));
    let on_device = mapping.device_pages(memory, &pages)?;
    let masks =
        Vec::from_iter(pages.iter().zip(on_device).map(|(&page, bytes)| (page, mapping.stale_on_host(page, &bytes))));
    let hull = mapping.hull(masks.iter().map(|(page, mask)| (*page, mask)));
    if !hull.is_empty() {
        let finding =
            MapFinding { is_error: !mapping.is_used_by_address, ..narrowed(mapping.stale_finding(stack), hull) };
        let mut tripwire = Tripwire::new(finding, &mapping, runs, masks);
        tripwire.error_while = (!mapping.expects_results).then_some(mapping.change.downloads);
        table.unarmed.push(tripwire);
    }
    Ok(())
}

/// Takes note that the directive at `stack` has transferred the bytes at `host`.
fn apply(table: &mut Table, host: &Range<usize>, is_download: bool, stack: u64) {
    let (unexamined, mut lifted) = (table.unexamined, Vec::new());
    let taint = table.downloaded_taint.clone().filter(|_| !is_download);
    table.each_in(host, |mapping| {
        lifted.extend(mapping.lift_guard().then_some(mapping.host.start));
        clear_changes(mapping, host);
        let offsets = mapping.offsets(host);
        if is_download {
            (mapping.expects_results, mapping.no_download) = (true, None);
        } else {
            mapping.no_upload = 0;
        }
        mapping.transfer = stack;
        if offsets.len() == mapping.host.len() {
            (mapping.compared_at, mapping.host_write) = (Some(unexamined), 0);
            mapping.taint.take_if(|_| !is_download);
        }
        taint.iter().for_each(|finding| inherit_taint(mapping, &offsets, finding));
        let pages = mapping.device.pages(&offsets);
        match &mut mapping.baseline {
            Some(baseline) if offsets.len() <= SHORT_TRANSFER || budget::allows(Priority::First) => {
                baseline.renew(&offsets)
            }
            Some(baseline) => baseline.forget(pages),
            None => {}
        }
    });
    table.lifted.append(&mut lifted);
}

/// At the end of this thread's directive at `stack`: applies its transfers and sets the guards. Returns the transfers.
pub fn finish(table: &mut Table, stack: u64) -> Vec<Transfer> {
    let transfers = Vec::from_iter(table.transfers.extract_if(.., |transfer| transfer.thread == thread()));
    transfers.iter().for_each(|transfer| apply(table, &transfer.host, transfer.is_download, stack));
    for start in std::mem::take(&mut table.lifted) {
        let may_guard =
            table.mappings.get(&start).map(|it| !table.is_in_transfer(&it.host) && budget::allows(Priority::First));
        match may_guard {
            Some(true) => table.get(start).set_guard(),
            Some(false) => table.get(start).forget_changes(),
            None => {}
        }
    }
    if !table.unarmed.is_empty() {
        table.tripwires.retain(Tripwire::is_armed);
    }
    for mut tripwire in std::mem::take(&mut table.unarmed) {
        if table.concurrency.is_none() && tripwire.arm() {
            table.tripwires.drain(..table.tripwires.len().saturating_sub(MOST_TRIPWIRES));
            table.tripwires.push(tripwire);
        }
    }
    // Without a guard, all that can be said is that the work has had no other result.
    for (finding, change) in std::mem::take(&mut table.dropped) {
        let has_no_result = |change: Change| {
            let is_kept =
                |other: &Mapping| other.lifetime != Lifetime::Region && other.change.regions >= change.regions;
            (change.downloads, change.unexamined) == (table.downloads, table.unexamined)
                && !table.mappings.values().any(is_kept)
        };
        if change.is_none_or(has_no_result) {
            report(finding);
        }
    }
    transfers
}
