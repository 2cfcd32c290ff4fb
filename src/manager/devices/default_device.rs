//! `default-device-var`.

use super::numbering::runtime_answers;
use super::startup::device_list;
use crate::error::Result;
use crate::manager::Call;
use crate::runtime;
use std::cell::Cell;

thread_local! {
    static CHOSEN: Cell<Option<i32>> = const { Cell::new(None) };
}

fn default_of_runtime(call: Call) -> Option<runtime::DefaultDevice> {
    runtime_answers(call).then(runtime::default_device).flatten()
}

/// The caller's `default-device-var`: its task's under a runtime, and otherwise its thread's.
pub fn default_device(call: Call) -> Result<i32> {
    let chosen = default_of_runtime(call).map(|default| (default.get)()).or(CHOSEN.get());
    chosen.map_or_else(|| Ok(device_list()?.default_device), Ok)
}

/// Any number is taken; it is checked when it is used.
pub fn set_default_device(call: Call, number: i32) {
    match default_of_runtime(call) {
        Some(default) => (default.set)(number),
        None => CHOSEN.set(Some(number)),
    }
}
