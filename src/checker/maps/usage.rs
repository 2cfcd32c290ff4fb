//! For `--advice`: finds out for each transfer whether its destination needed it, and tells the collector.
//!
//! | Question | How it is answered |
//! |---|---|
//! | Has the host changed the data since the device last had it? | A hash of the host's copy at each transfer |
//! | Has a region changed it? | That hash after a download; otherwise a hash of the device's copy before it is lost |
//! | Does the host use what a download has brought? | A *watch*: a guard on those pages, which any access breaks |
//!
//! - Unlike the checker's examinations, this is done for every transfer, because one exception makes advice wrong.
//!   It stops for data whose transfers are all needed, where the advice is to keep them.
//! - It never changes the data. So whether a region reads what was uploaded is not known.
//! - Whatever cannot be followed counts as needed.

use super::device_memory::Memory;
use super::heap::HeapBlock;
use super::host_memory::Origin;
use super::mapping::stack_of;
use super::sections::{Section, Sections, send};
use super::table::{self, Device, Table};
use crate::checker::signal_safety;
use crate::directive::{Directive, Meaning};
use crate::memory::table as blocks;
use crate::plugin::Result;
use crate::profiler::thread::thread;
use crate::profiler::{advises, blind_spots, clock, session};
use collector::record::{Kind, Op};
use collector::usage::*;
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

const MOST_SECTIONS: usize = 1 << 14;
/// A strided update has a transfer for each piece.
const MOST_IN_A_DIRECTIVE: usize = 1024;
/// Hashing more than this would hide the time of a kernel that is still running.
const QUICKLY_HASHED: usize = 64 << 10;

thread_local! {
    /// The device on which this thread's directive has left work for its end.
    static UNFINISHED: Cell<Option<&'static Device>> = const { Cell::new(None) };
}

/// Runs `work` on the sections, with the clock stopped. Once other work may be under way, it ends them all instead.
fn with(device: &Device, work: impl FnOnce(&mut Sections) -> Result<()>) {
    let is_alone = |table: &Table| table.concurrency.is_none() && !device.has_queues.load(SeqCst);
    clock::stopped(|| {
        device.with(|table| {
            if is_alone(table) {
                return work(&mut table.sections);
            }
            blind_spots::note(
                "Who uses the data of a device, from the moment that several threads, asynchronous directives or MPI do.",
            );
            end_all(&mut table.sections, false);
            Ok(())
        })
    });
}

fn end_all(sections: &mut Sections, is_over: bool) {
    while let Some((&start, _)) = sections.by_start.first_key_value() {
        sections.remove(start, is_over);
    }
    *sections = Sections::default();
}

/// Before the checker examines a region, for which it reads the host's copies.
pub fn before_examination(device: &'static Device, directive: &Directive) {
    if !advises() {
        return;
    }
    UNFINISHED.set(Some(device));
    with(device, |sections| {
        Vec::from_iter(sections.awaited.iter().copied()).into_iter().for_each(|start| sections.lift(start));
        // The runtime copies these on the host.
        for (_, item) in directive.items.entries().filter(|entry| entry.0 == Meaning::Private) {
            for start in sections.overlapping(&item.range()) {
                sections.by_start.entry(start).and_modify(|section| section.note_use(0));
            }
        }
        Ok(())
    });
}

/// Before an operation of the runtime in a directive, with the address of the host's data.
pub fn before_operation(device: &'static Device, op: &Op, on_host: usize) {
    UNFINISHED.set(Some(device));
    let host = on_host..on_host.saturating_add(op.bytes as usize);
    match op.kind {
        Kind::Upload | Kind::Download if !host.is_empty() => {
            if op.kind == Kind::Download && op.within == Kind::Target && host.len() > QUICKLY_HASHED {
                let _ = device.memory.with(|_| device.memory.0.inner.wait_as_for_free());
            }
            with(device, |sections| before_transfer(sections, device.memory, op, host))
        }
        Kind::Unmap => with(device, |sections| before_unmap(sections, device.memory, op.address as usize)),
        _ => {}
    }
}

fn before_transfer(sections: &mut Sections, memory: Memory, op: &Op, host: Range<usize>) -> Result<()> {
    let (start, address, directive) = (host.start, op.address as usize, sections.directives);
    let others = sections.overlapping(&host);
    let is_known = sections.by_start.get(&start).is_some_and(|section| section.host == host);
    let has_room = is_known || sections.by_start.len() < MOST_SECTIONS;
    let is_followed = has_room && sections.started.len() < MOST_IN_A_DIRECTIVE;
    others.iter().filter(|_| !is_known || !is_followed).for_each(|&other| sections.remove(other, false));
    if !is_followed {
        return Ok(());
    }
    let is_shielded = sections.by_start.get(&start).is_some_and(Section::is_shielded);
    sections.lift(start);
    let section = sections.by_start.entry(start).or_insert_with(|| Section::new(host));
    let is_lasting = matches!(section.origin, Origin::Heap(_) | Origin::Static);
    let mut detail = TRANSFER | if is_lasting { LASTING } else { 0 };
    let is_first = op.kind == Kind::Upload && others.is_empty();
    detail |= if is_first { FIRST } else { 0 } | if is_first && section.is_untouched() { UNWRITTEN } else { 0 };
    let previous = section.on_host;
    if section.is_always_needed() {
        section.on_host = None;
    } else if !is_shielded && section.last != (Kind::Upload, directive) || section.on_host.is_none() {
        // SAFETY: the transfer is about to start.
        section.on_host = Some(unsafe { section.hash_on_host() });
    }
    if op.kind == Kind::Upload {
        if section.on_host == section.on_device {
            section.verify_device(memory)?;
        }
        let is_same = section.on_host.is_some() && section.on_host == section.on_device;
        detail |= if is_same { SAME | returned(section, op.kind) } else { 0 };
        detail |= if section.is_changed_on_device && previous == section.on_host { RESET } else { 0 };
        detail |= if is_same && section.address.is_some() { STILL_MAPPED } else { 0 };
        section.changes_in_a_row = if is_same { 0 } else { section.changes_in_a_row.saturating_add(1) };
        section.set_on_device(section.on_host);
        section.has_uploads = true;
        section.arrival.iter_mut().for_each(|arrival| arrival.record.detail |= UPLOADED);
    } else {
        detail |= returned(section, op.kind);
    }
    (section.last, section.is_changed_on_device) = ((op.kind, directive), false);
    section.address.replace(address).inspect(|old| _ = sections.by_device.remove(old));
    sections.by_device.insert(address, start);
    let device = if op.kind == Kind::Download { op.source } else { op.device };
    let allocated = match section.origin {
        Origin::Heap(block) if !is_known => stack_of(&[block.caller]),
        _ => 0,
    };
    let record =
        Op { kind: Kind::Usage, within: op.kind, device, address: start as u64, start: allocated, detail, ..*op };
    sections.started.push(Op { thread: thread(), ..record });
    Ok(())
}

/// [`RETURNED`] if the last transfer went the other way.
fn returned(section: &Section, kind: Kind) -> u64 {
    if [kind, Kind::Other].contains(&section.last.0) { 0 } else { RETURNED }
}

/// Before the block at `address` is freed.
fn before_unmap(sections: &mut Sections, memory: Memory, address: usize) -> Result<()> {
    let block = blocks::find(address).map_or(address..address + 1, |block| block.range());
    let mut result = Ok(());
    for (address, start) in Vec::from_iter(sections.by_device.range(block).map(|(&address, &start)| (address, start))) {
        sections.by_device.remove(&address);
        // The checker may compare the copies.
        sections.lift(start);
        let Some(section) = sections.by_start.get_mut(&start) else { continue };
        if section.last != (Kind::Download, sections.directives) {
            result = section.verify_device(memory).and(result);
        }
        section.address = None;
    }
    result
}

/// After the runtime and the checker have done the thread's directive.
pub fn after(directive: &Directive) {
    let Some(device) = UNFINISHED.take() else { return };
    with(device, |sections| {
        for record in std::mem::take(&mut sections.started) {
            let start = record.address as usize;
            match sections.by_start.get_mut(&start).filter(|it| it.host.len() as u64 == record.bytes) {
                Some(section) if record.within == Kind::Download => {
                    after_download(section, record);
                    sections.awaited.extend(section.arrival.is_some().then_some(start));
                    sections.lifted.push(start);
                }
                Some(_) => send(&record),
                None => {}
            }
        }
        // What is mapped without an upload has unknown contents.
        for start in Vec::from_iter(directive.items.iter().flat_map(|item| sections.overlapping(&item.range()))) {
            let is_unsent = |it: &&mut Section| it.address.is_none() && it.last.1 != sections.directives;
            let may_map = directive.kind != crate::directive::Kind::ExitData;
            if let Some(section) = sections.by_start.get_mut(&start).filter(|_| may_map).filter(is_unsent) {
                section.set_on_device(None);
            }
        }
        for start in std::mem::take(&mut sections.lifted) {
            sections.by_start.entry(start).and_modify(Section::watch);
        }
        sections.directives += 1;
        Ok(())
    });
}

fn after_download(section: &mut Section, record: Op) {
    let before = section.on_host;
    // SAFETY: the directive has just written these bytes.
    let after = before.map(|_| unsafe { section.hash_on_host() });
    (section.on_host, section.on_device) = (after, after);
    if after.is_some() && after == before {
        section.changes_in_a_row = 0;
        return send(&Op { detail: record.detail | SAME, ..record });
    }
    send(&Op { detail: record.detail & !RETURNED | CHANGED, ..record });
    section.begin_arrival(record, after);
}

/// The call at `caller` is about to free a block of the heap, or else to move it.
pub fn before_free(block: HeapBlock, is_moved: bool, caller: usize) {
    let mut was_transferred = false;
    for device in table::devices() {
        with(device, |sections| {
            let starts = sections.overlapping(&block.pages());
            was_transferred |= !starts.is_empty();
            starts.into_iter().for_each(|start| sections.remove(start, !is_moved));
            Ok(())
        });
    }
    if let Some(session) = session::current().filter(|_| was_transferred || block.was_mapped) {
        let (address, bytes, stack) = (block.start as u64, block.bytes as u64, session.stack_id(caller, 0));
        send(&Op { kind: Kind::HostFree, address, bytes, stack, thread: thread(), ..Op::default() });
    }
}

/// It runs after the program's own exit handlers and destructors, which may still use the data.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static DESTRUCTOR: extern "C" fn() = at_exit;

extern "C" fn at_exit() {
    if advises() && !signal_safety::may_hold_heap_lock() {
        let end = |table: &mut Table| end_all(&mut table.sections, table.concurrency.is_none());
        process::contain_panic(|| table::devices().for_each(|device| device.with_if_free(end)));
    }
}
