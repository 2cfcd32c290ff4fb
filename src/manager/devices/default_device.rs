//! `default-device-var`.

use super::device_list::DeviceList;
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

impl DeviceList {
    /// What `omp_default_device` stands for in a routine: the runtime's default if it numbers the devices, else ours.
    pub(super) fn default_for_routines(&self) -> i32 {
        let of_runtime = self.description.and_then(|_| runtime::default_device());
        of_runtime.map(|default| (default.get)()).or(CHOSEN.get()).unwrap_or(self.default_device)
    }
}

/// Any number is taken; it is checked when it is used. `omp_default_device` changes nothing.
pub fn set_default_device(call: Call, number: i32) {
    match default_of_runtime(call) {
        Some(default) => (default.set)(number),
        None if runtime::is_default_device_constant(number) => {}
        None => CHOSEN.set(Some(number)),
    }
}
