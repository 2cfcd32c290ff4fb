//! One operation on its way to the C tool.

use super::form::Form;
use super::{FOREIGN, callbacks, options, own_is_active};
use crate::abi::{self, scope};
use crate::{DataOp, Op};
use std::ffi::{c_int, c_void};
use std::ptr::with_exposed_provenance;

/// The callback is chosen at the begin, so a tool that registers meanwhile gets no lone end.
#[derive(Clone, Copy)]
enum Callback {
    Emi(abi::DataOpEmi),
    Once(abi::DataOpOnce),
    None,
}

pub(crate) struct Report {
    callback: Callback,
    // The tool may write these at the begin, and finds them again at the end.
    target_task_data: abi::Data,
    target_data: abi::Data,
    host_op_id: u64,
}

#[inline]
fn tool_is_listening() -> bool {
    own_is_active() || FOREIGN.get().is_some()
}

impl Report {
    #[inline]
    fn new(id: u64) -> Option<Self> {
        if !tool_is_listening() {
            return None;
        }
        let callback = (callbacks::data_op_emi().map(Callback::Emi))
            .or_else(|| callbacks::data_op_once().map(Callback::Once))
            .unwrap_or(Callback::None);
        Some(Self { callback, target_task_data: 0, target_data: 0, host_op_id: id })
    }

    #[inline]
    pub(crate) fn begin(id: u64, op: &DataOp) -> Option<Self> {
        let mut report = Self::new(id)?;
        report.call(scope::BEGIN, op);
        Some(report)
    }

    #[inline]
    pub(crate) fn end(mut self, op: &DataOp) {
        // The tool may have been finalised since the begin.
        if tool_is_listening() {
            self.call(scope::END, op);
        }
    }

    pub(crate) fn instant(id: u64, op: &DataOp) {
        if let Some(mut report) = Self::new(id) {
            report.call(scope::BEGINEND, op);
        }
    }

    fn call(&mut self, endpoint: c_int, op: &DataOp) {
        let pointer = with_exposed_provenance::<c_void>;
        // The older callback comes once: before the work, or after it where that yields the address.
        let once_at = if op.op == Op::Alloc { scope::END } else { scope::BEGIN };
        Form::with(op, options(), |&Form { optype, first, second }| match self.callback {
            // SAFETY: the tool registered the function for this event; the pointers outlast the call.
            Callback::Emi(callback) => unsafe {
                callback(
                    endpoint,
                    &mut self.target_task_data,
                    &mut self.target_data,
                    &mut self.host_op_id,
                    optype,
                    pointer(first.address),
                    first.device,
                    pointer(second.address),
                    second.device,
                    op.bytes,
                    pointer(op.caller),
                );
            },
            // SAFETY: as above.
            Callback::Once(callback) if endpoint == once_at || endpoint == scope::BEGINEND => unsafe {
                callback(
                    self.target_data,
                    self.host_op_id,
                    optype,
                    pointer(first.address),
                    first.device,
                    pointer(second.address),
                    second.device,
                    op.bytes,
                    pointer(op.caller),
                );
            },
            Callback::Once(_) | Callback::None => {}
        });
    }
}
