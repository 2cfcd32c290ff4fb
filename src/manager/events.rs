//! Reports an operation to the OMPT tool, the Rust subscribers and the listener.

use super::devices::startup::{self, device_list};
use super::listener::{self, Origin};
use super::{Call, HOST, ManagedDevice, Mode};
use crate::error::Result;
use crate::plugin::DeviceTime;
use ompt::runtime::Outcome;
use ompt::{DataOp, Op, Place};

/// Does an operation. It may complete the description, as an allocation does with its address. Its second argument is
/// whether anyone wants the device's own time.
type Work<'a> = &'a mut dyn FnMut(&mut DataOp, bool) -> Result<DeviceTime>;

/// The host's number, which grows when a library brings an OpenMP runtime its first device code.
fn host() -> i32 {
    startup::started().or_else(|| device_list().ok()).map_or(HOST, |devices| devices.count())
}

impl Call {
    /// Describes an operation of this call.
    pub(super) fn op<'a>(self, op: Op, source: Place, destination: Place, bytes: usize) -> DataOp<'a> {
        let mut op = DataOp::new(op, source, destination, bytes, self.caller);
        op.asynchronous = self.mode == Mode::Deferred;
        op
    }

    /// The same for an operation with one address.
    pub(super) fn op_on<'a>(self, op: Op, device: &ManagedDevice, address: usize, bytes: usize) -> DataOp<'a> {
        self.op(op, Place { address: 0, device: host() }, device.place(address), bytes)
    }

    /// Does `work` between a begin and an end event, unless the call only validates. The argument of `work` is whether
    /// anyone wants the device's own time.
    #[inline(always)]
    pub(super) fn perform<'a>(
        self,
        describe: impl FnOnce() -> DataOp<'a>,
        work: impl FnMut(bool) -> Result<DeviceTime>,
    ) -> Result<()> {
        self.perform_as(|| Origin::Routine, describe, work)
    }

    #[inline(always)]
    pub(super) fn perform_as<'a>(
        self,
        origin: impl FnOnce() -> Origin,
        describe: impl FnOnce() -> DataOp<'a>,
        mut work: impl FnMut(bool) -> Result<DeviceTime>,
    ) -> Result<()> {
        match self.mode {
            Mode::CheckOnly => Ok(()),
            _ if ompt::runtime::active() => report(origin(), &mut describe(), &mut |_, timed| work(timed)),
            _ => work(false).map(drop),
        }
    }
}

/// Does `work` between a begin and an end event. On a forwarded device, the tool may get the runtime's events instead.
#[inline(never)]
pub(super) fn report(origin: Origin, op: &mut DataOp, work: Work) -> Result<()> {
    let runtime_reports = |place: Place| {
        let device = startup::started().and_then(|devices| devices.known(place.device));
        device.is_some_and(|device| device.ownership.is_forwarded() && device.ownership.runtime_reports())
    };
    report_as(runtime_reports(op.source) || runtime_reports(op.destination), origin, op, work)
}

/// The same. With `skips_tool` the OMPT tool gets no event from us, usually because the runtime sends it one.
pub(super) fn report_as(skips_tool: bool, origin: Origin, op: &mut DataOp, work: Work) -> Result<()> {
    let mut run = || {
        let span = if skips_tool { ompt::runtime::begin_for_subscribers(op) } else { ompt::runtime::begin(op) };
        let (mut failure, mut device_time) = (None, None);
        let mut work = |op: &mut DataOp| {
            device_time = work(op, span.wants_device_time()).map_err(|error| failure = Some(error)).unwrap_or(None);
            failure.is_none()
        };
        match listener::get() {
            Some(listener) => listener.operation(origin, op, host(), &mut work),
            None => _ = work(op),
        }
        span.end(op, Outcome { succeeded: failure.is_none(), device_time });
        failure.map_or(Ok(()), Err)
    };
    // A tool's callback may reach a cancellation point. The listener takes care of its own.
    if ompt::runtime::has_tool() { process::thread::uncancelled(run) } else { run() }
}

/// Reports an operation that has no duration. `skips_tool` is as for [`report_as`].
pub(super) fn report_instant(skips_tool: bool, op: &mut DataOp) {
    let send = if skips_tool { ompt::runtime::instant_for_subscribers } else { ompt::runtime::instant };
    process::thread::uncancelled(|| send(op));
    if let Some(listener) = listener::get() {
        listener.operation(Origin::Routine, op, host(), &mut |_| true);
    }
}
