//! The life of the C tool: found, initialised, told of devices, finalised.

mod callbacks;
mod entry_points;
mod form;
mod report;
mod search;
mod trace;

pub(crate) use report::Report;

use crate::abi::{GetCallback, StartToolResult};
use crate::device::Device;
use crate::runtime::Options;
use crate::{listeners, subscribers};
use process::Gate;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{
    AtomicBool, AtomicI32, AtomicPtr,
    Ordering::{Relaxed, SeqCst},
};
use std::time::Duration;

/// How long to wait for a callback that runs on another thread. It may be waiting for this one.
const PATIENCE: Duration = Duration::from_secs(5);

static CLAIMED: AtomicBool = AtomicBool::new(false);
static HOST_DEVICE: AtomicI32 = AtomicI32::new(0);
static HOST_IS_MINUS_ONE: AtomicBool = AtomicBool::new(false);
static STRICT: AtomicBool = AtomicBool::new(false);

/// The tool that we started, from its initializer's success until its finalization begins.
static OWN: AtomicPtr<StartToolResult> = AtomicPtr::new(ptr::null_mut());
/// The [`GetCallback`] of another runtime that has a tool, until the process ends.
static FOREIGN: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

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

pub(crate) fn number_host_minus_one() {
    HOST_IS_MINUS_ONE.store(true, Relaxed);
}

/// The number by which the tool knows `device`.
#[inline]
fn known_as(device: i32, options: Options) -> i32 {
    if device == options.host_device && HOST_IS_MINUS_ONE.load(Relaxed) { -1 } else { device }
}

#[inline]
fn own_is_active() -> bool {
    !OWN.load(SeqCst).is_null()
}

#[inline]
fn foreign() -> Option<GetCallback> {
    // SAFETY: it is NULL or what `attach` stored.
    unsafe { std::mem::transmute(FOREIGN.load(SeqCst)) }
}

#[inline]
pub(crate) fn is_listening() -> bool {
    own_is_active() || foreign().is_some()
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
        watch_process();
        OWN.store(tool, SeqCst);
        listeners::add_tool();
        subscribers::devices().into_iter().for_each(announce);
    }
}

/// Call it after the tool is loaded and initialised, so that the exit handler runs before the
/// destructors of the tool's static objects, which its buffer callbacks use.
fn watch_process() {
    extern "C" fn at_exit() {
        trace::end_all();
    }
    extern "C" fn in_child() {
        // SAFETY: a child of `fork` has one thread.
        unsafe { trace::forget_parent() };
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
pub(crate) fn announce(device: &'static Device) {
    let _inside = Gate::Tool.enter();
    if (own_is_active() || device.ours_alone && foreign().is_some())
        && !device.known_to_tool.swap(true, SeqCst)
        && let Some(callback) = callbacks::device_initialize()
    {
        if foreign().is_some() {
            trace::follow_host_clock();
        }
        let (kind, handle) = (device.c_description().as_ptr(), ptr::from_ref(trace::Trace::add(device.number)).cast());
        // SAFETY: the tool registered the function for this event; the pointers last for ever.
        unsafe { callback(device.number, kind, handle, trace::lookup, trace::DOCUMENTATION.as_ptr()) };
    }
}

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
    // SAFETY: as in `start`.
    unsafe {
        if let Some(finalize) = tool.as_ref().and_then(|tool| tool.finalize) {
            finalize(&raw mut (*tool).tool_data);
        }
    }
}
