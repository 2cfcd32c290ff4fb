//! What the hook of every directive does with the [`Directive`] that it has decoded.
//!
//! A region may run the program's code on this thread, which may end the thread. So no frame around it has anything to
//! drop or catches anything.

use super::checks;
use super::driver::{devices, wrappers};
use crate::directive::{Directive, Kind, current};
use crate::memory;
use crate::memory::zeroing::{self, Deferral};
use crate::profiler::{self, exit_hold};
use crate::{checker, log};
use process::contain_panic;

/// Makes the `call` of the runtime. For the profiler, `device` turns its result into the device that it was for.
#[inline]
pub fn run<R: Copy>(directive: Directive, call: impl FnOnce() -> R + Copy, device: impl FnOnce(R) -> i32 + Copy) -> R {
    if !profiler::is_on() {
        return with_thread_state(&directive, call);
    }
    exit_hold::wait_if_exiting();
    let recording = profiler::directives::begin(&directive);
    let outer = current::replace(Some(directive));
    let target = profiler::checking().and_then(|_| contain_panic(|| checks::before(&directive)));
    let result = with_thread_state(&directive, call);
    contain_panic(|| target.map(|target| checks::after(&directive, target)));
    let ended = current::replace(outer).unwrap_or(directive);
    contain_panic(|| {
        recording.end(&ended, || device(result));
        checker::after_directive(&ended);
    });
    result
}

/// Tells the driver's hooks what directive they are in. There a new block is zeroed only where no upload fills it.
#[inline]
fn with_thread_state<R>(
    Directive { kind, items, runs_no_other_tasks, openacc, .. }: &Directive,
    call: impl FnOnce() -> R + Copy,
) -> R {
    // Otherwise a kernel whose launch we miss could read the block first.
    // OpenACC's directives are seen only by the profiler, which is not to change when their blocks are zeroed.
    let may_defer = !wrappers::are_all_in_use() && openacc.is_none();
    let deferral = || Deferral { padding: items.format.least_padding(items), may_run_tasks: !runs_no_other_tasks };
    let outer = zeroing::defer(may_defer.then(deferral));
    let was_in_region = devices::set_in_region(*kind == Kind::Target && openacc.is_none());
    let result = call();
    devices::set_in_region(was_in_region);
    zeroing::defer(outer);
    finish_zeroing();
    result
}

/// The program may now give any mapped block to other libraries, also one that another thread's directive has allocated.
#[inline(never)]
fn finish_zeroing() {
    let report = |error| log::refusal(format_args!("ompmem: newly mapped memory was not zeroed: {error}"));
    contain_panic(|| memory::finish_zeroing().unwrap_or_else(report));
}
