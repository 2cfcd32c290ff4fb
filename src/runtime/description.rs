//! What differs between the device routines of the OpenMP runtimes, and between their versions.
//!
//! A release whose routines behave in a new way gets a field here. Its entry points belong to `intercept`.

use process::loader::Library;
use std::ffi::c_int;

/// The constants and the behaviour of a runtime's device routines.
#[derive(Debug, Clone, Copy)]
pub struct Description {
    /// The library's name, for the profiler's notes.
    pub name: &'static str,
    /// If not, the calls of code that was built for it go to it unchanged.
    pub is_supported: bool,
    /// Whether it needs a registered user to work, reports to libomp's OMPT tool, and has devices on the host's heap.
    pub(super) is_libomptarget: bool,
    /// It keeps freed blocks up to this size in a cache of its own, unless a variable or the device gives another.
    pub caches_up_to: Option<usize>,
    /// Whether its allocations for the program can be told from those for a kernel's stacks and arguments.
    pub marks_program_blocks: bool,
    /// `omp_invalid_device`, if it has one.
    pub invalid_device: Option<i32>,
    /// `omp_default_device`, if it has one.
    pub default_device: Option<i32>,
    /// What a routine returns when it fails.
    pub failure: c_int,
    /// Whether a copy of no bytes succeeds on a device that does not exist.
    pub allows_empty_copy_on_missing_device: bool,
    /// Whether a rectangle whose elements have no bytes is an empty one, and not an error.
    pub allows_empty_elements: bool,
    /// Whether its queries answer for a device that does not exist, and do not abort.
    pub answers_for_missing_device: bool,
    /// Whether it copies from one offload device to another.
    pub copies_between_devices: bool,
    /// Whether it may make a driver's context for itself, and return while work on the default stream is unfinished.
    pub has_own_context: bool,
    /// Whether an asynchronous or rectangular copy of no bytes succeeds if one of its pointers is NULL.
    pub allows_null_in_empty_copy: bool,
    /// Whether a NULL list of depend objects is an empty one, whatever the count.
    pub allows_null_depend_list: bool,
    /// Whether a memset on a device that does not exist fills the host's memory.
    pub memset_falls_back_to_host: bool,
    /// Whether a bad device number ends the program even in a call that touches no memory.
    pub checks_device_of_empty_call: bool,
}

impl Description {
    pub const LIBOMPTARGET: Self = Self {
        name: "libomptarget",
        is_supported: true,
        is_libomptarget: true,
        caches_up_to: Some(8 << 10),
        marks_program_blocks: false,
        invalid_device: Some(-2),
        default_device: None,
        failure: -1,
        allows_empty_copy_on_missing_device: true,
        allows_empty_elements: false,
        answers_for_missing_device: false,
        copies_between_devices: true,
        has_own_context: false,
        allows_null_in_empty_copy: false,
        allows_null_depend_list: false,
        memset_falls_back_to_host: false,
        checks_device_of_empty_call: false,
    };

    /// Describes libgomp, or another vendor's library with the standard routines.
    pub(super) fn of(library: &Library) -> Self {
        let unknown = Self {
            name: "unknown",
            is_libomptarget: false,
            caches_up_to: None,
            allows_empty_copy_on_missing_device: false,
            copies_between_devices: false,
            has_own_context: true,
            allows_null_in_empty_copy: true,
            ..Self::LIBOMPTARGET
        };
        let is_libgomp = library.defines(c"GOMP_target_data_ext") && !library.defines(c"__kmpc_global_thread_num");
        if !is_libgomp {
            return unknown;
        }
        // libgomp does not report its version, but these routines came with GCC 11, 13 and 16.
        let [from_11, from_13, from_16] =
            [c"omp_fulfill_event", c"omp_get_mapped_ptr", c"omp_target_memset"].map(|name| library.defines(name));
        Self {
            name: "libgomp",
            // Before, the host's number was not the number of devices.
            is_supported: from_11,
            marks_program_blocks: true,
            invalid_device: from_13.then_some(-4),
            default_device: from_16.then_some(-5),
            failure: libc::EINVAL,
            allows_empty_elements: true,
            answers_for_missing_device: true,
            allows_null_depend_list: true,
            memset_falls_back_to_host: from_16,
            checks_device_of_empty_call: from_13,
            ..unknown
        }
    }
}
