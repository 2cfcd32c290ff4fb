//! Finalising the C tool: at the end of the process, or when it calls `ompt_finalize_tool`.

use super::state::{FOREIGN, OWN};
use super::{callbacks, search, trace};
use crate::abi::{DeviceFinalize, StartToolResult};
use crate::{listeners, subscribers};
use process::{Gate, Lock};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

/// A tool that gets no more reports, and is still to be finalised.
struct Ending {
    /// `None` for another runtime's tool.
    own: Option<*mut StartToolResult>,
    device_finalize: Option<DeviceFinalize>,
}

// SAFETY: any thread may finalise the tool.
unsafe impl Send for Ending {}

/// A tool whose callbacks did not return in time. It is our own kind of lock because a forked child finalises the tool
/// too.
static POSTPONED: Lock<Option<Ending>> = Lock::new(None);

/// Ends the reports, finalises the devices that we announced and then the tool, if it is our own.
///
/// The finalizers free what the callbacks use. If another thread stays in a callback, they are left to the next call.
pub(crate) fn finalize() {
    let Some(ending) = stop_reporting().or_else(|| POSTPONED.with(Option::take)) else { return };
    let are_callbacks_over = Gate::Tool.others_leave_within(trace::PATIENCE) && trace::end_all();
    if !are_callbacks_over {
        search::warn(format_args!("the OMPT tool is not finalised, because another thread is still in a callback"));
        return POSTPONED.with(|postponed| *postponed = Some(ending));
    }
    for device in subscribers::devices() {
        if device.is_ours_to_finalize.load(SeqCst)
            && let Some(callback) = ending.device_finalize
        {
            // SAFETY: the tool registered the function for this event.
            unsafe { callback(device.number) };
        }
    }
    // SAFETY: `ompt_start_tool` returns a structure that lasts until the tool is finalised.
    unsafe {
        if let Some(tool) = ending.own
            && let Some(finalize) = (*tool).finalize
        {
            finalize(&raw mut (*tool).tool_data);
        }
    }
}

/// `None` if there is no tool, or its reports have been stopped already.
fn stop_reporting() -> Option<Ending> {
    let device_finalize = callbacks::device_finalize();
    let own = Some(OWN.swap(ptr::null_mut(), SeqCst)).filter(|tool| !tool.is_null());
    if own.is_none() && FOREIGN.swap(ptr::null_mut(), SeqCst).is_null() {
        return None;
    }
    listeners::remove_tool();
    Some(Ending { own, device_finalize })
}
