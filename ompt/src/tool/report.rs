//! One operation on its way to the C tool.

use super::form::Form;
use super::state::{foreign, has_tool, options};
use super::trace::{Trace, clock};
use super::{announcement, callbacks, intolerance};
use crate::abi::{self, scope};
use crate::{DataOp, Op, ids};
use process::Gate;
use std::ffi::c_int;
use std::ptr::with_exposed_provenance;
use std::time::Duration;

/// Set in our ids for a foreign tool. It keeps them distinct from those of another runtime, which counts from 1 too.
const FOREIGN_ID_TAG: u64 = 1 << 48;

/// The callback is chosen at the begin, so a tool that registers meanwhile gets no lone end.
#[derive(Clone, Copy)]
enum Callback {
    /// `target_data_op_emi`, which is called at the begin and at the end.
    Emi(abi::DataOpEmi),
    /// The older `target_data_op`.
    Once(abi::DataOpOnce),
    None,
}

impl Callback {
    #[inline]
    fn address(self) -> Option<usize> {
        match self {
            Self::Emi(callback) => Some(callback as usize),
            Self::Once(callback) => Some(callback as usize),
            Self::None => None,
        }
    }
}

pub(crate) struct Report {
    callback: Callback,
    /// The trace that gets a record, and the record's type.
    trace: Option<(&'static Trace, c_int)>,
    time: u64,
    end_time: u64,
    // The tool may write these at the begin, and finds them again at the end.
    target_task_data: abi::Data,
    target_data: abi::Data,
    host_op_id: u64,
}

impl Report {
    #[inline]
    fn new(id: u64, op: &DataOp) -> Option<Self> {
        if !has_tool() || announcement::comes_too_early(op) {
            return None;
        }
        let callback = (callbacks::data_op_emi().map(Callback::Emi))
            .or_else(|| callbacks::data_op_once().map(Callback::Once))
            .unwrap_or(Callback::None);
        // The record goes too, since a tool expects to have seen the callback of each.
        if callback.address().is_some_and(|address| intolerance::withholds(address, op, options())) {
            return None;
        }
        let is_at_source =
            || callback.address().is_some_and(|it| intolerance::wants_record_at_source(it, op, options()));
        let trace = match [op.destination, op.source].map(|place| Trace::recording(place.device)) {
            [Some(_), at_source @ Some(_)] if is_at_source() => at_source,
            [at_destination, at_source] => at_destination.or(at_source),
        };
        let host_op_id = if foreign().is_some() { id | FOREIGN_ID_TAG } else { id };
        Some(Self { callback, trace, time: 0, end_time: 0, target_task_data: 0, target_data: 0, host_op_id })
    }

    #[inline]
    pub(crate) fn begin(id: u64, op: &DataOp) -> Option<Self> {
        let mut report = Self::new(id, op)?;
        if !matches!(report.callback, Callback::None) {
            let _inside = Gate::Tool.enter();
            report.call(scope::BEGIN, op);
        }
        Some(report)
    }

    #[inline]
    pub(crate) fn is_traced(&self) -> bool {
        self.trace.is_some()
    }

    #[inline]
    pub(crate) fn start_clock(&mut self) {
        if self.is_traced() {
            self.time = clock::now();
        }
    }

    /// The wait for the device returns as soon as it is done, so its time goes at the end of the host's.
    #[inline]
    pub(crate) fn stop_clock(&mut self, device_time: Option<Duration>) {
        if self.is_traced() {
            self.end_time = clock::now();
            if let Some(device_time) = device_time {
                self.time = self.time.max(self.end_time.saturating_sub(device_time.as_nanos() as u64));
            }
        }
    }

    /// The record follows the callback, because a tool may free an operation's data at its record.
    #[inline]
    pub(crate) fn end(mut self, op: &DataOp) {
        let _inside = Gate::Tool.enter();
        let (target_id, host_op_id) = (self.target_data, self.host_op_id);
        self.call(scope::END, op);
        self.record(target_id, host_op_id, op);
    }

    pub(crate) fn instant(id: u64, op: &DataOp) {
        if let Some(mut report) = Self::new(id, op) {
            let _inside = Gate::Tool.enter();
            report.start_clock();
            report.end_time = report.time;
            report.call(scope::BEGINEND, op);
            report.record(report.target_data, report.host_op_id, op);
        }
    }

    #[inline]
    fn record(&self, target_id: u64, host_op_id: u64, op: &DataOp) {
        let Some((trace, kind)) = self.trace else { return };
        // A record outlives the descriptions of subvolumes, so it holds the arrays' addresses.
        let Form { optype, first, second } = Form::of(&DataOp { subvolumes: None, ..*op }, options());
        trace.push(abi::TraceRecord {
            kind,
            time: self.time,
            thread_id: ids::thread(),
            target_id,
            host_op_id,
            optype,
            src_addr: first.address,
            src_device_num: first.device,
            dest_addr: second.address,
            dest_device_num: second.device,
            bytes: op.bytes,
            end_time: self.end_time,
            codeptr_ra: op.caller,
        });
    }

    /// Call it inside the gate.
    fn call(&mut self, endpoint: c_int, op: &DataOp) {
        // The tool may have been finalised since the report was made.
        if !has_tool() {
            return;
        }
        // The older callback comes once: after the work, or before it where that ends the memory's life.
        let once_at = if op.op == Op::Delete { scope::BEGIN } else { scope::END };
        let Self { target_task_data: task, target_data: target, host_op_id: id, .. } = self;
        Form::with(op, options(), |&Form { optype, first, second }| {
            let [addr1, addr2, caller] = [first.address, second.address, op.caller].map(with_exposed_provenance);
            let (device1, device2) = (first.device, second.device);
            match self.callback {
                // SAFETY: the tool registered the function for this event; the pointers outlast the call.
                Callback::Emi(callback) => unsafe {
                    callback(endpoint, task, target, id, optype, addr1, device1, addr2, device2, op.bytes, caller);
                },
                // SAFETY: as above.
                Callback::Once(callback) if endpoint == once_at || endpoint == scope::BEGINEND => unsafe {
                    callback(*target, *id, optype, addr1, device1, addr2, device2, op.bytes, caller);
                },
                Callback::Once(_) | Callback::None => {}
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_lasts_the_device_time_and_lies_within_the_call() {
        let trace = Some((Trace::add(0), abi::callback::TARGET_DATA_OP_EMI));
        let times = |device_time| {
            let mut report = Report {
                callback: Callback::None,
                trace,
                time: 1,
                end_time: 0,
                target_task_data: 0,
                target_data: 0,
                host_op_id: 1,
            };
            report.stop_clock(device_time);
            (report.time, report.end_time)
        };
        let (time, end_time) = times(Some(Duration::from_micros(340)));
        assert_eq!(end_time - time, 340_000);
        assert_eq!(times(None).0, 1);
        assert_eq!(times(Some(Duration::from_secs(1 << 32))).0, 1);
    }
}
