//! What differs between the runtimes, and between their versions.

use process::loader::Library;
use std::ffi::c_int;

/// The constants and habits of a runtime's device routines.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    /// `omp_invalid_device`, if it has one.
    pub invalid_device: Option<i32>,
    /// `omp_default_device`, if it has one.
    pub default_device: Option<i32>,
    /// The host's number, if that is not the number of offload devices.
    pub host_device: Option<i32>,
    /// What a routine returns when it fails.
    pub failure: c_int,
    /// Whether a copy of no bytes succeeds on a device that does not exist.
    pub copies_nothing_anywhere: bool,
    /// Whether a rectangle whose elements have no bytes is an empty one, and not an error.
    pub takes_empty_elements: bool,
    /// Whether its queries answer for a device that does not exist, and do not abort.
    pub answers_for_any_device: bool,
    /// Whether it copies from one offload device to another.
    pub copies_between_devices: bool,
    /// Whether it may make a driver's context for itself, and return while work on the default stream is unfinished.
    pub has_own_context: bool,
    /// Whether an asynchronous or rectangular copy of no bytes succeeds if one of its pointers is NULL.
    pub takes_null_for_empty_copy: bool,
    /// Whether a NULL list of depend objects is an empty one, whatever the count.
    pub takes_null_depend_list: bool,
    /// Whether a memset on a device that does not exist fills the host's memory.
    pub sets_host_for_missing_device: bool,
    /// Whether a bad device number ends the program even in a call that touches nothing.
    pub checks_device_of_idle_call: bool,
}

impl Dialect {
    pub const LLVM: Self = Self {
        invalid_device: Some(-2),
        default_device: None,
        host_device: None,
        failure: -1,
        copies_nothing_anywhere: true,
        takes_empty_elements: false,
        answers_for_any_device: false,
        copies_between_devices: true,
        has_own_context: false,
        takes_null_for_empty_copy: false,
        takes_null_depend_list: false,
        sets_host_for_missing_device: false,
        checks_device_of_idle_call: false,
    };

    /// That of a library that is not libomptarget.
    pub(super) fn of(library: &Library) -> Self {
        let cautious = Self {
            copies_nothing_anywhere: false,
            copies_between_devices: false,
            has_own_context: true,
            takes_null_for_empty_copy: true,
            ..Self::LLVM
        };
        if !library.defines(c"GOMP_target_data_ext") || library.defines(c"__kmpc_global_thread_num") {
            return cautious;
        }
        // libgomp does not tell its version, but these routines came with GCC 11, 13 and 16.
        let [from_11, from_13, from_16] =
            [c"omp_fulfill_event", c"omp_get_mapped_ptr", c"omp_target_memset"].map(|name| library.defines(name));
        Self {
            invalid_device: from_13.then_some(-4),
            default_device: from_16.then_some(-5),
            host_device: (!from_11).then_some(-2),
            failure: libc::EINVAL,
            takes_empty_elements: true,
            answers_for_any_device: true,
            takes_null_depend_list: true,
            sets_host_for_missing_device: from_16,
            checks_device_of_idle_call: from_13,
            ..cautious
        }
    }
}
