//! The side that the device manager calls.
//!
//! Reporting an operation holds no lock while a listener runs. It allocates only if a tracing tool
//! falls behind.

pub use crate::abi::{GetCallback, callback, data_op, scope};
use crate::device::Device;
pub use crate::listeners::{active, keep_active};
use crate::published::Reading;
use crate::subscribers::{self, Registry};
use crate::tool::{self, Report};
pub use crate::tool::{
    Options, control, has_tool, is_tool_offered, note_numbers_collide, number_host_minus_one, set_host_device,
};
use crate::{DataOp, Event, exit, ids};
use std::time::{Duration, Instant};

/// How an operation ended.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// Whether it did what was asked.
    pub succeeded: bool,
    /// The time between the driver's events, if [`Span::wants_device_time`] and the driver has them.
    pub device_time: Option<Duration>,
}

/// Finds a C tool and initialises it; it is finalised when the process ends. Only the first call of
/// this or [`attach`] has an effect.
///
/// The tool's initializer may call memory routines. Its callbacks start once it has returned, and it then gets
/// `device_initialize` for the devices that were announced meanwhile.
pub fn start(options: Options) {
    exit::keep_destructor();
    tool::start(options);
}

/// In place of [`start`]: reports operations to the tool of another OpenMP runtime, which starts it,
/// announces devices to it and finalises it. The callbacks are fetched at each operation.
///
/// # Safety
/// `get_callback` must be that runtime's `ompt_get_callback`, and stay callable from any thread.
pub unsafe fn attach(options: Options, get_callback: GetCallback) {
    exit::keep_destructor();
    // SAFETY: the caller's promise.
    unsafe { tool::attach(options, get_callback) };
}

/// Announces an offload device. Call it once a device, before the device's first operation,
/// whether or not anyone listens. `description` is `vendor;model`, as OpenMP wants it for a C tool;
/// subscribers get the model.
pub fn device_initialize(device: i32, description: &str) {
    add_device(Device::new(device, description, false));
}

/// As [`device_initialize`], for a device that no other runtime knows. It is announced, traced and
/// finalised here even after [`attach`].
pub fn own_device_initialize(device: i32, description: &str) {
    add_device(Device::new(device, description, true));
}

fn add_device(device: &'static Device) {
    tool::announcement::during(|| {
        subscribers::add_device(device);
        tool::announce(device);
    });
}

/// Reports that `op` is about to start.
pub fn begin(op: &DataOp) -> Span {
    let id = ids::unique();
    Span::open(id, op, Report::begin(id, op))
}

/// As [`begin`], for an operation that another runtime reports to the C tool itself.
pub fn begin_for_subscribers(op: &DataOp) -> Span {
    Span::open(ids::unique(), op, None)
}

/// Reports an operation that has no duration.
pub fn instant(op: &DataOp) {
    let id = ids::unique();
    Report::instant(id, op);
    notify_instant(id, op);
}

/// As [`instant`], for an operation that another runtime reports to the C tool itself.
pub fn instant_for_subscribers(op: &DataOp) {
    notify_instant(ids::unique(), op);
}

fn notify_instant(id: u64, op: &DataOp) {
    if let Some(registry) = subscribers::current() {
        registry.notify(&Event::Instant { id, op });
    }
}

/// An operation under way. Its end goes to exactly the listeners that got its begin.
#[must_use = "listeners wait for `end`"]
pub struct Span {
    id: u64,
    tool: Option<Report>,
    subscribers: Option<(Reading<Registry>, Instant)>,
}

impl Span {
    #[inline]
    fn open(id: u64, op: &DataOp, mut tool: Option<Report>) -> Self {
        let subscribers = subscribers::current().map(|registry| {
            registry.notify(&Event::Begin { id, op });
            (registry, Instant::now())
        });
        if let Some(report) = &mut tool {
            report.start_clock();
        }
        Self { id, tool, subscribers }
    }

    /// Whether a tool traces one of the operation's devices, so that timing it there is worthwhile.
    #[inline]
    pub fn wants_device_time(&self) -> bool {
        self.tool.as_ref().is_some_and(Report::is_traced)
    }

    /// Reports the end. `op` is as at the begin, but an allocation now has its address.
    pub fn end(mut self, op: &DataOp, outcome: Outcome) {
        if let Some(report) = &mut self.tool {
            report.stop_clock(outcome.device_time);
        }
        if let Some((registry, started)) = self.subscribers {
            let Outcome { succeeded, device_time } = outcome;
            registry.notify(&Event::End { id: self.id, op, succeeded, started, device_time });
        }
        if let Some(report) = self.tool {
            report.end(op);
        }
    }
}
