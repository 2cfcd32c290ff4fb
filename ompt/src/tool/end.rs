//! The end of the C tool's life, which it may ask for itself.

use super::state::{FOREIGN, OWN};
use super::{callbacks, trace};
use crate::{listeners, subscribers};
use process::Gate;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

/// Ends the reports, finalises the devices that we announced and then the tool, if it is our own.
/// Only the first call has an effect.
pub(crate) fn finalize() {
    let device_finalize = callbacks::device_finalize();
    let tool = OWN.swap(ptr::null_mut(), SeqCst);
    if tool.is_null() && FOREIGN.swap(ptr::null_mut(), SeqCst).is_null() {
        return;
    }
    listeners::remove_tool();
    Gate::Tool.wait_for_others();
    trace::end_all();
    for device in subscribers::devices() {
        if device.known_to_tool.load(SeqCst)
            && let Some(callback) = device_finalize
        {
            // SAFETY: the tool registered the function for this event.
            unsafe { callback(device.number) };
        }
    }
    // SAFETY: `ompt_start_tool` returns a structure that lasts until the tool is finalised.
    unsafe {
        if let Some(finalize) = tool.as_ref().and_then(|tool| tool.finalize) {
            finalize(&raw mut (*tool).tool_data);
        }
    }
}
