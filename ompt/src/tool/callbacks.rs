//! The functions that the tool has registered.

use super::state::{foreign, own_is_active};
use crate::abi::{self, callback, set};
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

const EVENTS: usize = callback::ERROR as usize + 1;
static REGISTERED: [AtomicPtr<c_void>; EVENTS] = [const { AtomicPtr::new(ptr::null_mut()) }; EVENTS];

/// What registering for `event` promises.
///
/// OpenMP demands `always` for the thread, parallel, task, target, device and error events, and tools quit
/// without it. It holds: each one that happens here is reported, and most never happen.
fn promise(event: c_int) -> c_int {
    match event {
        callback::THREAD_BEGIN..=callback::DEVICE_UNLOAD
        | callback::TARGET_EMI..=callback::TARGET_SUBMIT_EMI
        | callback::ERROR => set::ALWAYS,
        callback::THREAD_BEGIN..callback::ERROR => set::NEVER,
        _ => set::ERROR,
    }
}

#[inline]
fn registered(event: c_int) -> *mut c_void {
    REGISTERED.get(event as usize).map_or(ptr::null_mut(), |slot| slot.load(Acquire))
}

/// `ompt_set_callback`
pub(super) extern "C" fn set_callback(event: c_int, function: *mut c_void) -> c_int {
    let promise = promise(event);
    if promise != set::ERROR {
        REGISTERED[event as usize].store(function, Release);
    }
    promise
}

/// `ompt_get_callback`
pub(super) extern "C" fn get_callback(event: c_int, function: Option<&mut *mut c_void>) -> c_int {
    let found = registered(event);
    match function {
        Some(function) if !found.is_null() => {
            *function = found;
            1
        }
        _ => 0,
    }
}

/// The function for an event, from whichever runtime has the tool.
#[inline]
fn current(event: c_int) -> *mut c_void {
    if own_is_active() {
        return registered(event);
    }
    let mut function = ptr::null_mut();
    // SAFETY: `attach`'s caller vouched for `get`, and the pointer is writable.
    let found = foreign().is_some_and(|get| unsafe { get(event, &mut function) } != 0);
    if found { function } else { ptr::null_mut() }
}

#[inline]
pub(super) fn data_op_emi() -> Option<abi::DataOpEmi> {
    // SAFETY: NULL or the function for this event, whose type OpenMP fixes.
    unsafe { transmute(current(callback::TARGET_DATA_OP_EMI)) }
}

#[inline]
pub(super) fn data_op_once() -> Option<abi::DataOpOnce> {
    // SAFETY: as in `data_op_emi`.
    unsafe { transmute(current(callback::TARGET_DATA_OP)) }
}

pub(super) fn device_initialize() -> Option<abi::DeviceInitialize> {
    // SAFETY: as in `data_op_emi`.
    unsafe { transmute(current(callback::DEVICE_INITIALIZE)) }
}

pub(super) fn device_finalize() -> Option<abi::DeviceFinalize> {
    // SAFETY: as in `data_op_emi`.
    unsafe { transmute(current(callback::DEVICE_FINALIZE)) }
}

pub(super) fn control_tool() -> Option<abi::ControlTool> {
    // SAFETY: as in `data_op_emi`.
    unsafe { transmute(current(callback::CONTROL_TOOL)) }
}
