//! What the hook of every directive and routine of OpenACC does with the call that it has decoded.
//!
//! A compute construct may run on this thread, and end it. So no frame around it has anything to drop.

use super::kinds::{self, Clauses};
use super::libgomp::{self, Libgomp};
use super::queues::{NO_VALUE, QUEUES, SYNC};
use super::variadic::Arguments;
use crate::checker::maps;
use crate::directive::{Array, Directive, Items, Kind, OpenAcc, Site, current};
use crate::intercept::directives::run;
use crate::intercept::gcc::items;
use crate::intercept::hook::guarded;
use crate::manager::HOST;
use crate::profiler;
use collector::acc_call::AccCall;
use std::ffi::c_int;

/// A number that no device has. The host's own would stand for the default device.
const NO_DEVICE: i64 = -2;

/// The queues that a call waits for before its own work.
#[derive(Clone, Copy)]
pub enum Waits {
    None,
    All,
    One(c_int),
    /// The arguments from `first` to before `end`.
    Listed {
        arguments: Arguments,
        first: usize,
        end: usize,
    },
}

impl Waits {
    /// `visit` gets each queue, or `None` for all.
    fn for_each(self, mut visit: impl FnMut(Option<c_int>)) {
        match self {
            Self::None => {}
            Self::All => visit(None),
            Self::One(queue) => visit(Some(queue)),
            Self::Listed { arguments, first, end } => {
                // SAFETY: the call has these arguments.
                (first..end).for_each(|index| visit(Some(unsafe { arguments.int(index) }).filter(|&it| it != NO_VALUE)))
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Call {
    pub name: AccCall,
    pub kind: Kind,
    pub caller: usize,
    pub items: Items,
    /// That of its `async` clause, or [`SYNC`].
    pub queue: c_int,
    pub waits: Waits,
    /// Whether an `if` or a `self` clause keeps it on the host.
    pub stays_on_host: bool,
    /// Whether libgomp opens a device for it, if the thread has none.
    pub opens_device: bool,
}

impl Call {
    /// One without items, that neither waits nor is queued.
    pub fn new(name: AccCall, kind: Kind, caller: usize) -> Self {
        let items = items::new(0, Array::NULL, Array::NULL, Array::NULL, &Clauses::Data);
        Self { name, kind, caller, items, queue: SYNC, waits: Waits::None, stays_on_host: false, opens_device: true }
    }

    /// Shows the call to the profiler and the checker. `work` makes it, and gets its device unless that is the host's
    /// or the call is not shown.
    #[inline]
    pub fn run<R: Copy>(&self, work: impl FnOnce(Option<i32>) -> R + Copy) -> R {
        let is_nested = current::get().is_some_and(|directive| directive.openacc.is_some());
        let libgomp = libgomp::get().filter(|_| profiler::is_on() && !is_nested);
        let Some((directive, device)) = libgomp.and_then(|libgomp| guarded(|| self.begin(libgomp))) else {
            return work(None);
        };
        run(directive, || work(Some(device).filter(|&it| it != HOST)), |_| device)
    }

    /// Returns the directive and its device.
    #[inline(never)]
    fn begin(&self, libgomp: &Libgomp) -> (Directive, i32) {
        let Self { name, kind, caller, .. } = *self;
        let device = if self.stays_on_host { HOST } else { libgomp.device(self.opens_device) };
        let is_queued = self.queue != SYNC;
        let is_checked = device != HOST && maps::directives::are_checked();
        let has_busy_queue = is_checked && self.follow_queues(libgomp, device);
        let allocates = device != HOST && matches!(kind, Kind::Target | Kind::DataBegin | Kind::EnterData);
        let is_present = |start| (libgomp.is_present)(start, 1) != 0;
        let new_entries =
            if allocates { kinds::new_entries(&self.items, kind == Kind::EnterData, is_present) } else { Some(0) };
        let absent_entry =
            is_checked.then(|| kinds::absent_entry(&self.items, kind == Kind::Update, is_present)).flatten();
        // A trial has to restore all that a region can write. A region's own block is made anew for each run.
        let owns_all_blocks = profiler::checking().is_some() && kind != Kind::Target;
        let directive = Directive {
            kind,
            site: Site { caller, source: 0 },
            device: if device == HOST { NO_DEVICE } else { device.into() },
            items: if kind == Kind::DataEnd { self.items } else { items::numbered(self.items, caller) },
            runs_no_other_tasks: true,
            completes_transfers: !is_queued,
            overlaps_kernel: false,
            ran_on: None,
            openacc: Some(OpenAcc {
                call: name,
                is_queued,
                has_busy_queue,
                new_entries,
                absent_entry,
                owns_all_blocks,
            }),
        };
        (directive, device)
    }

    /// Takes note of its waits and its work. Returns whether a queue is busy after those.
    fn follow_queues(&self, libgomp: &Libgomp, device: i32) -> bool {
        if self.kind == Kind::Target && self.queue == SYNC {
            // libgomp waits before it maps anything, and the checker is about to do some of that for it.
            self.waits.for_each(|awaited| awaited.map_or_else(|| (libgomp.wait_all)(), |queue| (libgomp.wait)(queue)));
        }
        let has_work = !matches!(self.name, AccCall::Wait | AccCall::WaitQueue | AccCall::WaitAll);
        QUEUES.with(|queues| {
            self.waits.for_each(|awaited| queues.wait(device, awaited, self.queue));
            if self.queue != SYNC && has_work {
                queues.add_work(device, self.queue);
            }
            queues.is_busy(device)
        })
    }
}
