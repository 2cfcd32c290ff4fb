//! Says at which directive the program ends, when the runtime aborts or a kernel faults.

use super::table::{self, report};
use crate::checker::findings;
use crate::directive::current;
use crate::profiler::directives::current_stack;
use crate::profiler::thread::thread;
use collector::map_record::{Cause, Crash, MapFinding, Mistake};
use collector::record::Fact;
use process::Lock;
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

/// The most stray pointers that are named for a fault.
const MOST_SUSPECTS: usize = 4;

/// The regions that are under way, and the stack and the device of the last one to start.
static REGIONS: AtomicUsize = AtomicUsize::new(0);
static LAST_STACK: AtomicU64 = AtomicU64::new(0);
static LAST_DEVICE: AtomicI32 = AtomicI32::new(0);
/// The stray pointers of a region that is being examined.
static SUSPECTS: Lock<Vec<MapFinding>> = Lock::new(Vec::new());
/// Data that a thread's directive needs and that is not present, with that thread.
static ABSENT: Lock<Option<(u32, MapFinding)>> = Lock::new(None);
static IS_REPORTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The device of this thread's directive, and the bytes of an allocation that has failed in it.
    static DEVICE: Cell<Option<i32>> = const { Cell::new(None) };
    static REFUSED_BYTES: Cell<Option<usize>> = const { Cell::new(None) };
}

/// A directive for a device begins on this thread.
pub fn begin(device: i32, is_region: bool) {
    DEVICE.set(Some(device));
    REFUSED_BYTES.set(None);
    if is_region {
        LAST_STACK.store(current_stack(), SeqCst);
        LAST_DEVICE.store(device, SeqCst);
        REGIONS.fetch_add(1, SeqCst);
    }
}

pub fn end(is_region: bool) {
    DEVICE.set(None);
    REGIONS.fetch_sub(is_region.into(), SeqCst);
}

pub fn note_refused_allocation(bytes: usize) {
    REFUSED_BYTES.set(Some(bytes));
}

/// It is reported if the runtime ends the program in this directive. Another of its clauses may still map the data.
pub fn note_absent(finding: MapFinding) {
    ABSENT.with(|absent| *absent = Some((thread(), finding)));
}

pub fn set_suspects(findings: impl Iterator<Item = MapFinding>) {
    let findings = findings.take(MOST_SUSPECTS).collect();
    SUSPECTS.with(|suspects| *suspects = findings);
}

/// The stack and the device of this thread's directive.
fn own_directive() -> Option<(u64, i32)> {
    current::get().and(DEVICE.get()).map(|device| (current_stack(), device))
}

fn report_crash(cause: Cause, (stack, device): (u64, i32)) {
    if IS_REPORTED.swap(true, SeqCst) {
        return;
    }
    if cause == Cause::KernelFault {
        // The fault does not say which pointer was followed. Mapped data often has some that are only for the host.
        let suspects = SUSPECTS.with(std::mem::take);
        let has_one_holder = suspects.iter().all(|it| it.data.variable == suspects[0].data.variable);
        for finding in suspects {
            report(MapFinding { is_error: has_one_holder || finding.mistake == Mistake::UnmappedPointer, ..finding });
        }
    }
    let is_in_this_directive = |it: &(u32, MapFinding)| it.0 == thread() && it.1.first_stack() == stack;
    let lacks_data = current::get().and_then(|it| it.openacc?.absent_entry).is_some() && cause == Cause::Abort;
    if let Some((_, finding)) = lacks_data.then(|| ABSENT.with(Option::take)).flatten().filter(is_in_this_directive) {
        report(MapFinding { is_error: true, ..finding });
    }
    findings::send(|_| Fact::Crash(Crash { cause, device, stack }));
}

/// The host's processor has faulted, which is a kernel's doing if one of LLVM's host devices is running a region.
pub fn note_fault_on_cpu() {
    let is_on_host = table::find(LAST_DEVICE.load(SeqCst)).is_some_and(|device| device.memory.is_on_host());
    if is_on_host && is_region_running() { note_kernel_fault() } else { _ = note_abort() }
}

/// A kernel has faulted, on any thread.
pub fn note_kernel_fault() {
    if let Some(region) =
        own_directive().or(is_region_running().then(|| (LAST_STACK.load(SeqCst), LAST_DEVICE.load(SeqCst))))
    {
        report_crash(Cause::KernelFault, region);
    }
}

/// This thread is about to end the process with a failure. Returns whether it is in a directive.
pub fn note_abort() -> bool {
    let cause = REFUSED_BYTES.get().map_or(Cause::Abort, |bytes| Cause::DeviceFull(bytes as u64));
    own_directive().map(|directive| report_crash(cause, directive)).is_some()
}

pub fn is_region_running() -> bool {
    REGIONS.load(SeqCst) > 0
}

/// Whether this thread is in a directive for a device.
pub fn is_in_directive() -> bool {
    own_directive().is_some()
}
