//! The way in for directives and operations: decides what to check for each, and calls the other files.

use super::data_directives::{self, Entry};
use super::mapping::{self, Lifetime, Mapping, Name};
use super::reach::{self, Argument};
use super::region::{self, Examination};
use super::table::{self, Device, Table, report};
use super::trial::Region;
use super::{clauses, crash, faults, guards, host_memory, queued, transfers, usage};
use crate::checker::findings;
use crate::checker::state::checker_of;
use crate::config::Scope;
use crate::directive::{Directive, Item, Kind, Meaning, current};
use crate::manager::HOST;
use crate::memory::interceptor::{self, Calls};
use crate::memory::{CachingAllocator, table as blocks};
use crate::plugin::Result;
use crate::profiler::directives::{current_stack, examine_downloads, note_kernel_ended};
use crate::profiler::thread::thread;
use crate::profiler::{advises, checking, session};
use crate::runtime::OffloadRuntime;
use collector::acc_call::AccCall;
use collector::map_record::{Mistake, Role};
use collector::record::{self, Op, flag};
use process::{Lock, contain_panic};
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

const NOWAIT: &str = "the program has directives with `nowait` or `depend`";

/// A data region whose end names neither its device nor its items.
struct OpenRegion {
    thread: u32,
    device: Option<&'static Device>,
    stack: u64,
    entries: Vec<Entry>,
}

static OPEN_REGIONS: Lock<Vec<OpenRegion>> = Lock::new(Vec::new());

thread_local! {
    /// The stack of this thread's directive, if the end of its transfers will be seen.
    static FOLLOWED: Cell<Option<u64>> = const { Cell::new(None) };
    /// Whether this thread's directive is a region that is still to be examined.
    static IS_DUE: Cell<bool> = const { Cell::new(false) };
}

/// How a runtime runs the region of the thread's directive in three steps. Together they do what the directive does.
pub trait Steps: Region {
    /// Maps the region's data, as a data region with its clauses would.
    fn map(&self);

    /// Ends that data region. If the region `has_run` on the device, that downloads its results.
    fn unmap(&self, has_run: bool);

    /// Why the region cannot be run twice.
    fn obstacle(&self) -> Option<&'static str>;
}

pub fn are_checked() -> bool {
    checking().is_some_and(|checking| checking.scope >= Scope::Maps)
}

fn entries(directive: &Directive) -> Vec<Entry> {
    let (items, stack) = (&directive.items, current_stack());
    let variable = |item: &_| session::current().map_or(0, |session| session.stacks.item(&session.ring, items, item));
    items.entries().map(|(meaning, item)| (meaning, item, Name { variable: variable(&item), stack })).collect()
}

fn is_synchronous(directive: &Directive) -> bool {
    directive.completes_transfers && directive.runs_no_other_tasks
}

fn is_call(directive: &Directive, call: AccCall) -> bool {
    directive.openacc.is_some_and(|it| it.call == call)
}

/// The device whose cache this is, if its map clauses can be checked.
pub fn device(cache: &'static CachingAllocator, runtime: &'static OffloadRuntime) -> Option<&'static Device> {
    let add = || table::add(checker_of(cache).filter(|_| !runtime.is_unified(cache.device.number))?, runtime);
    table::find(cache.device.number).or_else(add)
}

/// Before the runtime gets the thread's directive, which is for `device` if that is checked.
pub fn before(directive: &Directive, device: Option<&'static Device>) {
    let kind = directive.kind;
    guards::EPOCH.fetch_add(1, SeqCst);
    guards::REGIONS.fetch_add((kind == Kind::Target).into(), SeqCst);
    if kind == Kind::DataBegin {
        let entries = device.map(|_| entries(directive)).unwrap_or_default();
        OPEN_REGIONS.with(|open| open.push(OpenRegion { thread: thread(), device, stack: current_stack(), entries }));
    } else if kind == Kind::DataEnd {
        let innermost =
            |open: &mut Vec<OpenRegion>| open.iter().rfind(|it| it.thread == thread()).map(|it| (it.device, it.stack));
        let (device, stack) = OPEN_REGIONS.with(innermost).unwrap_or_default();
        if let Some(device) = device {
            device.with(|table| {
                table.note_user();
                Ok(())
            });
        }
        return FOLLOWED.set(Some(stack));
    }
    let Some(device) = device else { return };
    FOLLOWED.set(is_synchronous(directive).then(current_stack));
    if let Some(index) = directive.openacc.and_then(|it| it.absent_entry) {
        let (_, item, name) = entries(directive)[index];
        let places = [(Role::Needed, name.stack)];
        crash::note_absent(mapping::finding(Mistake::NotPresent, device.number, name, &item.range(), &places));
    }
    device.has_queues.fetch_or(directive.is_queued(), SeqCst);
    let (is_due, has_busy_queue) =
        device.with(|table| Ok((count(table, directive), table.has_busy_queue))).unwrap_or_default();
    IS_DUE.set(is_due && kind == Kind::Target && !has_busy_queue);
    if !is_due || kind == Kind::Call {
        return;
    }
    let entries = entries(directive);
    device.spend(|table| {
        for (meaning, item, name) in &entries {
            match meaning {
                // A library is about to get the device's address, and may use it in any way.
                Meaning::Pointer if is_call(directive, AccCall::HostData) => {
                    table.each_in(&(item.start..item.start + 1), |mapping| mapping.is_used_by_address = true);
                    (table.unexamined, table.downloads) = (table.unexamined + 1, table.downloads + 1);
                }
                Meaning::Data { .. } | Meaning::Pointer => {
                    clauses::check_item(table, device.number, *meaning, item, *name, kind == Kind::ExitData)
                }
                Meaning::Unknown(clause) => {
                    findings::note_unchecked_once(clause, "The items of clauses with the modifier")
                }
                _ => {}
            }
        }
        Ok(())
    });
    if kind == Kind::Update {
        data_directives::check_update(device, &entries, false);
    }
}

/// Counts a directive, and returns whether to check it.
fn count(table: &mut Table, directive: &Directive) -> bool {
    table.note_user();
    table.has_busy_queue = directive.openacc.map_or(table.has_busy_queue, |it| it.has_busy_queue);
    // A frame that has returned may be in use again.
    table.tripwires.retain(|tripwire| tripwire.frame.is_none());
    let is_region = directive.kind == Kind::Target;
    table.regions += u64::from(is_region);
    if !is_synchronous(directive) && !directive.is_queued() {
        table.concurrency = Some(NOWAIT);
        table.unexamined += 1;
        findings::note_unchecked_once("`nowait` or `depend`", "The data of directives with");
        directive
            .items
            .entries()
            .for_each(|(_, item)| table.each_in(&(item.start..item.start + item.bytes.max(1)), Mapping::abandon));
        return false;
    }
    let starts = directive.items.iter().map(|item| item.start);
    let is_due = !is_region || region::is_due(table, directive.site.caller, starts);
    let is_beside_queue = is_region && table.has_busy_queue;
    table.unexamined += u64::from(!is_due || is_beside_queue);
    table.regions_beside_queues += u64::from(is_beside_queue);
    table.skipped_regions += u64::from(!is_due && !is_beside_queue);
    is_due
}

/// Whether the thread's region is to be given to [`examine`].
#[inline]
pub fn wants_region() -> bool {
    IS_DUE.get()
}

/// A tool would see the steps as directives of their own.
pub fn note_tool() {
    findings::note_unchecked_once("an OMPT tool is attached", "What regions use and change, because");
}

/// The same for a tool of OpenACC's, at the thread's region on the device with this number.
pub fn leave_region_to_tool(number: i32) {
    if let Some(device) = table::find(number).filter(|_| IS_DUE.take()) {
        device.with(|table| {
            table.unexamined += 1;
            Ok(())
        });
        let why = "a tool uses OpenACC's profiling interface";
        findings::note_unchecked_once(
            why,
            "What regions use and change, and overruns from one array into the next, because",
        );
    }
}

/// Runs the thread's region on the device with this number, and examines it. Returns whether it has run there.
pub fn examine(number: i32, steps: &dyn Steps) -> bool {
    IS_DUE.set(false);
    let (device, directive, ran) = (table::find(number), current::get(), Cell::new(None));
    device.zip(directive).and_then(|(device, it)| contain_panic(|| usage::before_examination(device, &it)));
    steps.map();
    let entries = device
        .zip(directive)
        .and_then(|(device, directive)| contain_panic(|| examine_mapped(device, &directive, steps, &ran)));
    let has_run = ran.get().unwrap_or_else(|| steps.run());
    note_kernel_ended();
    steps.unmap(has_run);
    contain_panic(examine_downloads);
    if let Some((device, entries)) = device.zip(entries) {
        contain_panic(|| data_directives::exited(device, &entries, current_stack(), Lifetime::Region));
    }
    has_run
}

fn examine_mapped(device: &Device, directive: &Directive, steps: &dyn Steps, ran: &Cell<Option<bool>>) -> Vec<Entry> {
    let entries = entries(directive);
    enable_guards();
    data_directives::learn_variables(device);
    data_directives::entered(device, &entries, mapper_name(directive), Lifetime::Region);
    let is_unknown = |start| device.with(|table| Ok(table.at(start).is_none())) == Some(true);
    let mut arguments = Vec::from_iter(entries.iter().map(|&(meaning, item, name)| {
        let is_present = meaning == Meaning::Pointer
            && is_unknown(item.start)
            && device.runtime.is_present(device.number, item.start);
        Argument { meaning, item, name, is_present }
    }));
    // Associated memory is in no mapping of the table, and may be another library's.
    let is_associated = |it: &&Argument| {
        let is_unlisted = || device.with(|table| Ok(table.overlapping(&it.item.range()).is_empty())) == Some(true);
        it.is_present || matches!(it.meaning, Meaning::Data { .. }) && is_unlisted()
    };
    let on_device = |it: &Argument| {
        let item = Item { start: device.runtime.mapped_address(device.number, it.item.start), bytes: 0, ..it.item };
        Argument { meaning: Meaning::Value, item, ..*it }
    };
    arguments.extend(Vec::from_iter(arguments.iter().filter(is_associated).map(on_device)));
    let obstacle = steps.obstacle().or_else(|| directive.openacc.and_then(|_| obstacle_in_openacc(directive)));
    let (caller, stack) = (directive.site.caller, current_stack());
    Examination { device, region: steps, arguments: &arguments, caller, stack, obstacle, ran }.run();
    entries
}

/// Why a compute construct cannot be run twice.
fn obstacle_in_openacc(directive: &Directive) -> Option<&'static str> {
    // A pointer without a clause is passed as it is, in a mapping of its own. Some GPUs can follow it to the host.
    let is_host_pointer = |item: Item| {
        // SAFETY: the item is data that the directive would upload.
        let value = || unsafe { (item.start as *const usize).read_unaligned() };
        let is_word = item.bytes == size_of::<usize>() && item.map_type.to;
        is_word && host_memory::is_known_address(value()) && !host_memory::is_constant(value())
    };
    directive.items.iter().any(is_host_pointer).then_some(reach::STRAY)
}

/// Guards are safe only if the calls that give memory to the system are intercepted in all code.
fn enable_guards() {
    if interceptor::intercept(Calls::OfTheHeap) && !host_memory::has_hidden_mpi() {
        faults::install();
    }
    if !guards::is_enabled() {
        let why = "that takes x86-64, no debugger, and MPI as a shared library if at all";
        findings::note_unchecked_once(why, "The host's reads of stale data:");
    }
}

fn mapper_name(directive: &Directive) -> Name {
    // SAFETY: the name is the compiler's.
    let variable =
        session::current().map_or(0, |it| unsafe { it.stacks.variable(&it.ring, directive.items.name_with_mapper()) });
    Name { variable, stack: current_stack() }
}

/// After the runtime has done the thread's directive.
pub fn after(directive: &Directive, device: Option<&'static Device>) {
    let (stack, was_due) = (FOLLOWED.take(), IS_DUE.take());
    // Before there are guards on them.
    examine_downloads();
    if directive.kind == Kind::DataEnd {
        let innermost =
            |open: &mut Vec<OpenRegion>| Some(open.remove(open.iter().rposition(|it| it.thread == thread())?));
        if let Some(OpenRegion { device: Some(device), stack, entries, .. }) = OPEN_REGIONS.with(innermost) {
            data_directives::exited(device, &entries, stack, Lifetime::Entered);
        }
        return;
    }
    let stack = stack.or_else(|| directive.is_queued().then(current_stack));
    let Some((device, stack)) = device.zip(stack).filter(|it| !it.0.is_shut_down.load(SeqCst)) else { return };
    if advises() && !guards::is_enabled() {
        enable_guards();
    }
    if directive.kind != Kind::Target && directive.kind != Kind::Call {
        data_directives::learn_variables(device);
    }
    match directive.kind {
        Kind::EnterData | Kind::DataBegin => {
            data_directives::entered(device, &entries(directive), mapper_name(directive), Lifetime::Entered)
        }
        Kind::ExitData => data_directives::exited(device, &entries(directive), stack, Lifetime::Entered),
        Kind::Update => data_directives::updated(device, &entries(directive), stack),
        Kind::Target | Kind::DataEnd | Kind::Call => {
            _ = device.with(|table| {
                // Its runtime could not run it in steps.
                table.unexamined += u64::from(was_due);
                table.from_mappers.retain(|it| it.0 != thread());
                Ok(transfers::finish(table, stack))
            })
        }
    }
    if directive.openacc.is_some() {
        device.spend(|table| after_openacc(table, device, directive, stack, was_due));
    }
}

/// `was_due` says that it is a region which could not be run in steps.
fn after_openacc(table: &mut Table, device: &Device, directive: &Directive, stack: u64, was_due: bool) -> Result<()> {
    if was_due {
        let which = "`no_create` of data that is not present, or with `deviceptr` in Fortran";
        findings::note_unchecked_once(which, "The data of OpenACC's regions with");
    }
    for item in directive.items.iter().filter(|_| directive.kind == Kind::EnterData) {
        if is_call(directive, AccCall::MapData) {
            table.each_in(&item.range(), Mapping::abandon);
            findings::note_unchecked_once("`acc_map_data`", "Stale copies of the data of");
        } else if directive.is_queued() && item.map_type.to {
            // Its upload came before it was in the table.
            queued::suspend(table, &item.range());
        }
    }
    queued::resume(table, device.memory, stack)
}

/// `acc_malloc` has returned `address`.
pub fn note_routines_block(number: i32, address: usize) {
    table::find(number).map(|device| device.with(|table| Ok(table.routines_blocks.insert(address))));
}

/// Before `acc_memcpy_device`, with the address of its source and that of its destination.
pub fn before_copy_on_device(device: i32, addresses: [usize; 2]) {
    before_routine(&Op { kind: record::Kind::Memcpy, source: device, device, ..Op::default() }, addresses);
}

/// Before `acc_shutdown`, which unmaps everything and ends the devices' contexts.
pub fn before_shutdown() {
    at_exit();
    for device in table::devices() {
        device.with(|table| Ok(std::mem::take(table)));
        device.is_shut_down.store(true, SeqCst);
    }
}

/// Before an allocation, a free or a transfer of the runtime's. `on_host` is the address of the host's data.
pub fn before_runtime_operation(op: &Op, on_host: usize) {
    let is_download = op.kind == record::Kind::Download;
    let Some(device) = table::find(if is_download { op.source } else { op.device }) else { return };
    let (host, stack) = (on_host..on_host.saturating_add(op.bytes as usize), FOLLOWED.get());
    let directive = current::get();
    if op.kind == record::Kind::Unmap && directive.is_none() && device.has_queues.load(SeqCst) {
        let block = blocks::find(op.address as usize).map(|block| block.range());
        return device.freed_in_callbacks.with(|freed| freed.extend(block));
    }
    if op.kind.is_copy() && matches!(op.openacc, AccCall::MemcpyToDevice | AccCall::MemcpyFromDevice) {
        let addresses = if is_download { [op.address as usize, on_host] } else { [on_host, op.address as usize] };
        return before_routine(&Op { kind: record::Kind::Memcpy, ..*op }, addresses);
    }
    // The copy for `firstprivate` is made whatever is mapped.
    let is_private =
        |it: Directive| it.items.entries().any(|(meaning, item)| meaning == Meaning::Private && item.start == on_host);
    if advises() && !(op.kind == record::Kind::Upload && directive.is_some_and(is_private)) {
        let at_region_end = directive.filter(|it| it.kind == Kind::DataEnd).and_then(|_| in_open_region(op, on_host));
        usage::before_operation(device, &at_region_end.unwrap_or(*op), on_host);
    }
    let is_done = device.spend(|table| {
        if directive.is_none() && op.kind != record::Kind::Unmap {
            table.concurrency.get_or_insert("the runtime works outside the directives that are seen");
            table.unexamined += 1;
        }
        match op.kind {
            record::Kind::Upload | record::Kind::Download if directive.is_some_and(|it| it.is_queued()) => {
                transfers::before_queued_transfer(table, &host, is_download);
                Ok(())
            }
            record::Kind::Upload | record::Kind::Download => {
                transfers::before_transfer(table, device.memory, host.clone(), is_download, stack)
            }
            record::Kind::Map if on_host != 0 && directive.is_some_and(|it| it.items.has_mappers()) => {
                table.from_mappers.push((thread(), host.clone()));
                Ok(())
            }
            record::Kind::Unmap => {
                table.routines_blocks.remove(&(op.address as usize));
                let starts = blocks::find(op.address as usize).map(|block| table.on_device_in(block.range()));
                starts.into_iter().flatten().try_for_each(|start| match stack {
                    Some(stack) => transfers::before_unmap(table, device.memory, start, stack),
                    None => {
                        table.remove(start);
                        Ok(())
                    }
                })
            }
            _ => Ok(()),
        }
    });
    if is_done.is_none() && op.kind.is_copy() {
        guards::release(&host);
    }
}

/// An operation at the end of the thread's data region, with the stack and the variable that the start has had.
fn in_open_region(op: &Op, on_host: usize) -> Option<Op> {
    OPEN_REGIONS.with(|open| {
        let region = open.iter().rfind(|region| region.thread == thread())?;
        let (.., name) = region.entries.iter().find(|(_, item, _)| item.range().contains(&on_host))?;
        Some(Op { stack: region.stack, variable: name.variable, ..*op })
    })
}

/// Before one of our routines, with the address of its source and that of its destination.
pub fn before_routine(op: &Op, [source, destination]: [usize; 2]) {
    let is_copy = matches!(op.kind, record::Kind::Memcpy | record::Kind::MemcpyRect);
    let is_write = is_copy || op.kind == record::Kind::Memset;
    for (number, address, is_source) in [(op.source, source, true), (op.device, destination, false)] {
        if number == HOST && (is_copy || is_write && !is_source) {
            // The bytes of a rectangle do not say how far it reaches.
            let is_rectangle = op.kind == record::Kind::MemcpyRect;
            let end = if is_rectangle {
                host_memory::end_of_block(address)
            } else {
                address.saturating_add(op.bytes as usize)
            };
            if op.has(flag::ASYNC) { host_memory::expose(address) } else { guards::release(&(address..end)) }
        } else if (is_copy || !is_source)
            && let Some(device) = table::find_for_routine(number)
        {
            device.with(|table| {
                table.note_user();
                if let Some(start) = table.on_device_at(address).filter(|_| is_write).map(|it| it.host.start) {
                    table.get(start).is_used_by_address = true;
                }
                table.downloads += u64::from(is_copy && is_source);
                table.unexamined += u64::from(is_write && !is_source);
                Ok(())
            });
        }
    }
}

/// MPI has been given an address, which may be in a device's memory.
pub fn note_communication(address: usize) {
    if let Some(device) = blocks::find(address).and_then(|block| table::find(block.owner())) {
        device.with(|table| {
            table.concurrency.get_or_insert("MPI uses the device's memory");
            table.unexamined += 1;
            table.downloads += 1;
            Ok(())
        });
    }
}

/// Reports what only the end of the program shows.
pub fn at_exit() {
    for device in table::devices() {
        device.with_if_free(|table| {
            // While a page has a guard, a read of it is reported.
            let is_lost = |mapping: &&Mapping| {
                let is_watched =
                    |page| mapping.is_guarded(page) && mapping.has_guard_at(mapping.host_addresses(page).start);
                mapping.no_download.is_some() && !mapping.changed_pages().all(is_watched)
            };
            table.mappings.values().filter(is_lost).for_each(|mapping| report(mapping.stale_finding(0)));
            if table.regions_beside_queues > 0 {
                let (beside, all, number) = (table.regions_beside_queues, table.regions, device.number);
                let why = "which had `async`, or ran before the program had waited for every queue";
                findings::note_unchecked(format_args!(
                    "The data of {beside} of the {all} runs of regions on device {number}, {why}."
                ));
            }
            if table.skipped_regions > 0 {
                let (skipped, all, number) = (table.skipped_regions, table.regions, device.number);
                let how = "to save time. `--check=regions` examines them all";
                findings::note_unchecked(format_args!(
                    "The data of {skipped} of the {all} runs of regions on device {number}, {how}."
                ));
            }
        });
    }
}
