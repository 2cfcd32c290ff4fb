//! The life of the C tool: found, initialised and told of devices.

mod callbacks;
mod end;
mod entry_points;
mod form;
pub(crate) mod introduction;
mod report;
mod search;
mod state;
mod trace;

use crate::abi::GetCallback;
use crate::device::Announced;
use crate::{listeners, subscribers};
pub(crate) use end::finalize;
use process::Gate;
pub(crate) use report::Report;
pub use state::Options;
use state::{FOREIGN, OWN, claim, foreign, own_is_active};
pub(crate) use state::{is_listening, number_host_minus_one, set_host_device};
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
        watch_process();
        introduction::during(|| {
            OWN.store(tool, SeqCst);
            listeners::add_tool();
            subscribers::devices().into_iter().for_each(announce);
        });
    }
}

/// Call it after the tool is loaded and initialised, so that the exit handler runs before the
/// destructors of the tool's static objects, which its buffer callbacks use.
fn watch_process() {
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
        watch_process();
        FOREIGN.store(get_callback as _, SeqCst);
        listeners::add_tool();
    }
}

/// Tells the tool of a device, unless it knows or its runtime will tell it.
pub(crate) fn announce(device: &'static Announced) {
    let _inside = Gate::Tool.enter();
    if !(own_is_active() || device.ours_alone && foreign().is_some()) {
        device.is_introduced.fetch_or(foreign().is_some(), SeqCst);
        return;
    }
    if device.known_to_tool.swap(true, SeqCst) {
        return;
    }
    if let Some(callback) = callbacks::device_initialize() {
        if foreign().is_some() {
            trace::follow_host_clock();
        }
        let (kind, handle) = (device.c_description().as_ptr(), ptr::from_ref(trace::Trace::add(device.number)).cast());
        // SAFETY: the tool registered the function for this event; the pointers last for ever.
        unsafe { callback(device.number, kind, handle, trace::lookup, trace::DOCUMENTATION.as_ptr()) };
    }
    device.is_introduced.store(true, SeqCst);
}
