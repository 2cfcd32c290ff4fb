//! The life of the C tool: found, initialised, told of devices, finalised.

mod callbacks;
mod entry_points;
mod form;
mod report;
mod search;

pub(crate) use report::Report;

use crate::abi::{GetCallback, StartToolResult};
use crate::device::Device;
use crate::runtime::Options;
use crate::{listeners, subscribers};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{
    AtomicBool, AtomicI32, AtomicPtr,
    Ordering::{Relaxed, SeqCst},
};

static CLAIMED: AtomicBool = AtomicBool::new(false);
static HOST_DEVICE: AtomicI32 = AtomicI32::new(0);
static STRICT: AtomicBool = AtomicBool::new(false);

/// The tool that we started, from its initializer's success until its finalization begins.
static OWN: AtomicPtr<StartToolResult> = AtomicPtr::new(ptr::null_mut());
/// The way to the callbacks of a tool that another runtime started.
static FOREIGN: OnceLock<GetCallback> = OnceLock::new();

/// Takes the options, if this is the first call.
fn claim(options: Options) -> bool {
    let first = !CLAIMED.swap(true, SeqCst);
    if first {
        set_host_device(options.host_device);
        STRICT.store(options.strict, Relaxed);
    }
    first
}

fn options() -> Options {
    Options { host_device: HOST_DEVICE.load(Relaxed), strict: STRICT.load(Relaxed) }
}

pub(crate) fn set_host_device(host_device: i32) {
    HOST_DEVICE.store(host_device, Relaxed);
}

#[inline]
fn own_is_active() -> bool {
    !OWN.load(SeqCst).is_null()
}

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
        OWN.store(tool, SeqCst);
        listeners::add_tool();
        subscribers::devices().into_iter().for_each(announce);
    }
}

/// # Safety
/// As [`crate::runtime::attach`].
pub(crate) unsafe fn attach(options: Options, get_callback: GetCallback) {
    if claim(options) && FOREIGN.set(get_callback).is_ok() {
        listeners::add_tool();
    }
}

/// Tells our own tool of a device, unless it knows.
pub(crate) fn announce(device: &'static Device) {
    if own_is_active()
        && !device.known_to_tool.swap(true, SeqCst)
        && let Some(callback) = callbacks::device_initialize()
    {
        let (kind, handle) = (device.c_description().as_ptr(), ptr::from_ref(device).cast());
        // SAFETY: the tool registered the function for this event; the pointers last for ever.
        unsafe { callback(device.number, kind, handle, entry_points::lookup, ptr::null()) };
    }
}

/// Finalises the devices that our own tool knows and then the tool, the first time it is called.
pub(crate) fn finalize() {
    let tool = OWN.swap(ptr::null_mut(), SeqCst);
    if tool.is_null() {
        return;
    }
    listeners::remove_tool();
    for device in subscribers::devices() {
        if device.known_to_tool.swap(false, SeqCst)
            && let Some(callback) = callbacks::device_finalize()
        {
            // SAFETY: the tool registered the function for this event.
            unsafe { callback(device.number) };
        }
    }
    // SAFETY: as in `start`.
    unsafe {
        if let Some(finalize) = (*tool).finalize {
            finalize(&raw mut (*tool).tool_data);
        }
    }
}
