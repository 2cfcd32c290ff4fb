//! Telling tools and the profiler of an operation.

use super::{Call, ManagedDevice, Mode, Place, roster, startup};
use crate::error::Result;
use crate::plugin::DeviceTime;
use crate::profiler::{self, Origin};
use ompt::runtime::{self, Outcome};
use ompt::{DataOp, Op};

/// The host's number, which grows when a library brings an OpenMP runtime its first device code.
pub(super) fn host() -> i32 {
    startup::started().or_else(|| roster().ok()).map_or(roster::HOST, |roster| roster.count())
}

impl Call {
    pub(super) fn op<'a>(self, op: Op, source: Place, destination: Place, bytes: usize) -> DataOp<'a> {
        let mut op = DataOp::new(op, source, destination, bytes, self.caller);
        op.asynchronous = self.mode == Mode::Deferred;
        op
    }

    /// An operation with one address.
    pub(super) fn op_on<'a>(self, op: Op, device: &ManagedDevice, address: usize, bytes: usize) -> DataOp<'a> {
        self.op(op, Place { address: 0, device: host() }, device.place(address), bytes)
    }

    /// Does `work` between a begin and an end event, unless the call only checks. `work` is told
    /// whether anyone wants the device's own time.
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
            _ if runtime::active() => observed(origin(), &mut describe(), &mut |_, timed| work(timed)),
            _ => work(false).map(drop),
        }
    }
}

/// `work` may complete the description, as an allocation does with its address.
#[inline(never)]
pub(super) fn observed(
    origin: Origin,
    op: &mut DataOp,
    work: &mut dyn FnMut(&mut DataOp, bool) -> Result<DeviceTime>,
) -> Result<()> {
    let is_echoed = |place: Place| {
        let device = startup::started().and_then(|roster| roster.known(place.device));
        device.is_some_and(|device| device.ownership.is_forwarded() && device.ownership.runtime_reports())
    };
    observed_as(is_echoed(op.source) || is_echoed(op.destination), origin, op, work)
}

/// If the operation is `echoed`, the OpenMP runtime does the work and tells the C tool itself.
pub(super) fn observed_as(
    echoed: bool,
    origin: Origin,
    op: &mut DataOp,
    work: &mut dyn FnMut(&mut DataOp, bool) -> Result<DeviceTime>,
) -> Result<()> {
    let mut report = || {
        let span = if echoed { runtime::begin_for_subscribers(op) } else { runtime::begin(op) };
        let recording = profiler::begin(origin, op, host);
        let result = work(op, span.wants_device_time());
        if let Some(recording) = &recording {
            recording.end(op.destination.address, result.is_ok());
        }
        span.end(op, Outcome { succeeded: result.is_ok(), device_time: result.as_ref().map_or(None, |time| *time) });
        result.map(drop)
    };
    // A tool's callback may reach a cancellation point. The profiler takes care of its own.
    if runtime::has_tool() { process::thread::uncancelled(report) } else { report() }
}
