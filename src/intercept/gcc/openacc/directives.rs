//! The functions of libgomp that GCC compiles OpenACC's directives to. They are the same from GCC 11 to 16, but that 12
//! has split `GOACC_enter_exit_data` in two.

use super::call::{Call, Waits};
use super::kinds::{Clauses, DEVICE_POINTER};
use super::libgomp;
use super::queues::SYNC;
use super::steps;
use super::variadic::{Arguments, variadic};
use crate::checker::{maps, split_items};
use crate::directive::{Array, Items, Kind, current};
use crate::intercept::gcc::items::{self, Entry};
use crate::intercept::gcc::single_items::Libgomp;
use crate::intercept::hook::{entry_points, guarded};
use crate::profiler;
use collector::acc_call::AccCall;
use process::loader::Redirection;
use std::ffi::c_int;

/// The flags are passed inverted. One bit is for a false `if`, and from GCC 14 on one for a true `self`.
const FLAGS_OF_HOST: c_int = 3;

// A keyed argument has its code in the highest four bits, a device type in the next twelve, and then an operand.
const KEY_DIMENSIONS: u32 = 1 << 12;
const KEY_ASYNC: u32 = 2 << 12;
const KEY_WAIT: u32 = 3 << 12;
/// As the operand of [`KEY_ASYNC`]: the queue is the next argument.
const OPERAND_FOLLOWS: u32 = 0xffff;

pub fn hooks() -> impl Iterator<Item = Redirection> {
    redirections().into_iter().chain([
        variadic!(c"GOACC_parallel_keyed", compute),
        variadic!(c"GOACC_enter_data", enter_data),
        variadic!(c"GOACC_exit_data", exit_data),
        variadic!(c"GOACC_enter_exit_data", enter_or_exit_data),
        variadic!(c"GOACC_update", update),
        variadic!(c"GOACC_wait", wait),
    ])
}

fn directive(name: AccCall, kind: Kind, caller: usize, flags: c_int, items: Items) -> Call {
    Call { items, stays_on_host: !flags & FLAGS_OF_HOST != 0, ..Call::new(name, kind, caller) }
}

/// The thread's directive's items, which have their numbers by now.
fn current_items() -> Option<Items> {
    current::get().map(|directive| directive.items)
}

/// # Safety
/// The arguments from `first` on are the count and the arrays of the addresses, the sizes and the kinds.
unsafe fn items_from(arguments: &Arguments, first: usize, clauses: &'static Clauses) -> Items {
    // SAFETY: the caller's contract.
    let [count, starts, sizes, kinds] = [0, 1, 2, 3].map(|index| unsafe { arguments.word(first + index) });
    items::new(count, Array(starts as _), Array(sizes as _), Array(kinds as _), clauses)
}

/// # Safety
/// These are the arguments of `GOACC_parallel_keyed`: the flags, the function, the items, and keyed ones up to a zero.
unsafe fn compute(arguments: Arguments) {
    // SAFETY: the caller's contract.
    let (flags, items) = unsafe { (arguments.int(0), items_from(&arguments, 2, &Clauses::Compute)) };
    let mut call = directive(AccCall::Compute, Kind::Target, arguments.caller, flags, items);
    let mut count = 6;
    loop {
        // SAFETY: the list goes on until a zero.
        let key = unsafe { arguments.int(count) } as u32;
        let operand = key & 0xffff;
        count += 1;
        match key >> 16 {
            KEY_DIMENSIONS => count += (operand & 7).count_ones() as usize,
            KEY_ASYNC if operand == OPERAND_FOLLOWS => {
                // SAFETY: the key says that it is there.
                call.queue = unsafe { arguments.int(count) };
                count += 1;
            }
            KEY_ASYNC => call.queue = operand as c_int,
            KEY_WAIT => {
                call.waits = Waits::Listed { arguments, first: count, end: count + operand as usize };
                count += operand as usize;
            }
            // libgomp reads no further either: it ends the program at a key that is not one of these.
            _ => break,
        }
    }
    call.run(|device| {
        // SAFETY: it is the program's call.
        let call_original = || unsafe { arguments.pass_on(count) };
        // An upload of ours would not be on the queue.
        let Some((device, items)) = device.zip(current_items()).filter(|_| call.queue == SYNC) else {
            return call_original();
        };
        if libgomp::has_tool() {
            guarded(|| maps::directives::leave_region_to_tool(device));
            call_original();
        } else if !(maps::directives::wants_region() && steps::examine(device, items, arguments, count)) {
            let on_device = || {
                call_original();
                current::change(|directive| directive.ran_on = Some(device));
            };
            split_items::around(|| Libgomp::new(device, items, true), on_device);
        }
    })
}

/// # Safety
/// The arguments are the flags, the items, the queue, the number of the queues to wait for, and those.
unsafe fn data_directive(arguments: Arguments, clauses: &'static Clauses, name: fn(&Items) -> (AccCall, Kind)) {
    // SAFETY: the caller's contract.
    let ([flags, queue, waits], items) =
        unsafe { ([0, 5, 6].map(|index| arguments.int(index)), items_from(&arguments, 1, clauses)) };
    let ((name, kind), end) = (name(&items), 7 + waits as usize);
    let waits = Waits::Listed { arguments, first: 7, end };
    // SAFETY: it is the program's call.
    Call { queue, waits, ..directive(name, kind, arguments.caller, flags, items) }
        .run(|_| unsafe { arguments.pass_on(end) })
}

/// # Safety
/// As for [`data_directive`], like the next three.
unsafe fn enter_data(arguments: Arguments) {
    // SAFETY: the same contract.
    unsafe { data_directive(arguments, &Clauses::Dynamic, |_| (AccCall::EnterData, Kind::EnterData)) }
}

unsafe fn exit_data(arguments: Arguments) {
    // SAFETY: the same contract.
    unsafe { data_directive(arguments, &Clauses::Dynamic, |_| (AccCall::ExitData, Kind::ExitData)) }
}

unsafe fn enter_or_exit_data(arguments: Arguments) {
    let name = |items: &_| match dynamic_kind(items) {
        Kind::EnterData => (AccCall::EnterData, Kind::EnterData),
        exit => (AccCall::ExitData, exit),
    };
    // SAFETY: the same contract.
    unsafe { data_directive(arguments, &Clauses::Dynamic, name) }
}

unsafe fn update(arguments: Arguments) {
    // SAFETY: the same contract.
    unsafe { data_directive(arguments, &Clauses::Update, |_| (AccCall::Update, Kind::Update)) }
}

/// Whether the items are entered or exited, where one function does both.
fn dynamic_kind(items: &Items) -> Kind {
    if items::entries(items).any(Entry::is_of_exit) { Kind::ExitData } else { Kind::EnterData }
}

/// # Safety
/// The arguments are the queue, the number of the queues to wait for, and those.
unsafe fn wait(arguments: Arguments) {
    // SAFETY: the caller's contract.
    let (queue, end) = unsafe { (arguments.int(0), 2 + arguments.int(1) as usize) };
    let waits = if end == 2 { Waits::All } else { Waits::Listed { arguments, first: 2, end } };
    // SAFETY: it is the program's call.
    Call { queue, waits, ..Call::new(AccCall::Wait, Kind::Call, arguments.caller) }
        .run(|_| unsafe { arguments.pass_on(end) })
}

/// Tells the profiler where the `new` entries of the thread's data construct are in their block. Its end has no items.
fn name_parts(new: u128) -> Option<()> {
    let (libgomp, items) = (libgomp::get()?, current_items()?);
    for item in items.iter().filter(|item| new.checked_shr(item.index as u32).is_some_and(|it| it & 1 != 0)) {
        profiler::directives::name_part(&items, &item, (libgomp.device_address)(item.start));
    }
    Some(())
}

entry_points! {
    fn GOACC_data_start(
        call_original, caller, flags: c_int, count: usize, starts: Array<usize>, sizes: Array<usize>, kinds: Array<u16>,
    ) -> () {
        let items = items::new(count, starts, sizes, kinds, &Clauses::Data);
        let name = if items::entries(&items).any(Entry::is_use_device) { AccCall::HostData } else { AccCall::Data };
        directive(name, Kind::DataBegin, caller, flags, items).run(|device| {
            let shared = current::get().filter(|_| device.is_some()).and_then(|it| it.openacc?.new_entries);
            let device = device.filter(|_| !libgomp::has_tool());
            split_items::around(|| Libgomp::new(device?, current_items()?, false), call_original);
            shared.filter(|new| new.count_ones() > 1).map(|new| guarded(|| name_parts(new)));
        })
    }

    // Its device is that of the start.
    fn GOACC_data_end(call_original, caller) -> () {
        Call { stays_on_host: true, ..Call::new(AccCall::Data, Kind::DataEnd, caller) }.run(|_| call_original())
    }

    // It is called where the scope of a C function's `declare` starts, and where it ends.
    fn GOACC_declare(
        call_original, caller, flags: c_int, count: usize, starts: Array<usize>, sizes: Array<usize>, kinds: Array<u16>,
    ) -> () {
        let items = items::new(count, starts, sizes, kinds, &Clauses::Dynamic);
        if items::entries(&items).all(|entry| entry.kind == DEVICE_POINTER) {
            return call_original();
        }
        directive(AccCall::Declare, dynamic_kind(&items), caller, flags, items).run(|_| call_original())
    }
}
