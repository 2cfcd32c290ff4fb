//! Starting our own tool or attaching to a foreign one, and announcing devices to it.

use super::state::{FOREIGN, OWN, Options, claim, foreign, own_is_active};
use super::trace::entry_points::{DOCUMENTATION, lookup};
use super::trace::{self, Trace, clock};
use super::{announcement, callbacks, entry_points, intolerance, search};
use crate::abi::GetCallback;
use crate::device::Device;
use crate::{listeners, subscribers};
use process::Gate;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

pub(crate) fn start(options: Options) {
    if !claim(options) {
        return;
    }
    let Some(tool) = search::find().map(ptr::NonNull::as_ptr) else {
        return;
    };
    // SAFETY: `ompt_start_tool` returns a structure that lasts until the tool is finalised.
    let accepted = unsafe {
        (*tool).initialize.is_some_and(|initialize| {
            initialize(entry_points::lookup, options.host_device, &raw mut (*tool).tool_data) != 0
        })
    };
    tracing::debug!(accepted, "ran the OMPT tool's initializer");
    if accepted {
        register_exit_and_fork_handlers();
        announcement::during(|| {
            OWN.store(tool, SeqCst);
            listeners::add_tool();
            subscribers::devices().into_iter().for_each(announce);
        });
    }
}

/// Call it after the tool is loaded and initialised, so that the exit handler runs before the
/// destructors of the tool's static objects, which its buffer callbacks use.
fn register_exit_and_fork_handlers() {
    extern "C" fn at_exit() {
        process::contain_panic(trace::end_all);
    }
    extern "C" fn in_child() {
        // SAFETY: a child of `fork` has one thread.
        process::contain_panic(|| unsafe { trace::forget_parent() });
    }
    process::at_exit(at_exit);
    process::in_every_child(in_child);
}

/// # Safety
/// As [`crate::runtime::attach`].
pub(crate) unsafe fn attach(options: Options, get_callback: GetCallback) {
    if claim(options) {
        register_exit_and_fork_handlers();
        FOREIGN.store(get_callback as _, SeqCst);
        listeners::add_tool();
    }
}

/// Calls the tool's `device_initialize`, unless that has been done or is the job of the tool's own runtime.
pub(crate) fn announce(device: &'static Device) {
    let _inside = Gate::Tool.enter();
    let is_ours_to_announce = own_is_active() || (device.is_ours_alone && foreign().is_some());
    if !is_ours_to_announce || intolerance::withholds_devices() {
        device.is_announced.fetch_or(foreign().is_some(), SeqCst);
        return;
    }
    if device.is_ours_to_finalize.swap(true, SeqCst) {
        return;
    }
    if let Some(callback) = callbacks::device_initialize() {
        if foreign().is_some() {
            clock::follow_host_clock();
        }
        let (kind, handle) = (device.description.as_ptr(), ptr::from_ref(Trace::add(device.number)).cast());
        // SAFETY: the tool registered the function for this event; the pointers last for ever.
        unsafe { callback(device.number, kind, handle, lookup, DOCUMENTATION.as_ptr()) };
    }
    device.is_announced.store(true, SeqCst);
}
