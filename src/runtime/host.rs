//! The runtimes for the host, libomp and libgomp, and those of their functions that we call.

use super::functions::functions;
use super::role::{OfLibrary, Role};
use super::tasks::depend::Dependence;
use once_cell::race::OnceBool;
use process::loader::{self, Library, Object};
use std::ffi::{c_int, c_long, c_uint, c_void};
use std::sync::Arc;

pub(super) static LIBOMP: Role<Host<Libomp>> = Role::new();
pub(super) static LIBGOMP: Role<Host<Libgomp>> = Role::new();

/// A runtime for the host.
pub(super) struct Host<Tasks> {
    pub(super) library: Arc<Library>,
    pub(super) tasks: Tasks,
    pub(super) default_device: DefaultDevice,
}

impl<Tasks: Sync + 'static> OfLibrary for Host<Tasks> {
    fn library(&self) -> &Library {
        &self.library
    }
}

// OpenMP fixes the types, and both routines take any argument.
functions! {
    /// The routines for a runtime's `default-device-var`.
    pub struct DefaultDevice {
        get = c"omp_get_default_device": extern "C" fn() -> c_int,
        set = c"omp_set_default_device": extern "C" fn(c_int),
    }
}

impl<Tasks> Host<Tasks> {
    pub(super) fn new(library: &Arc<Library>, tasks: Tasks) -> Option<Self> {
        Some(Self { library: library.clone(), tasks, default_device: DefaultDevice::load(library)? })
    }
}

/// libgomp, unless libomp comes before it in the search order, and so gets the calls of code built by GCC.
pub(super) fn libgomp_in_use() -> Option<&'static Host<Libgomp>> {
    static HIDDEN: OnceBool = OnceBool::new();
    let libgomp = LIBGOMP.get()?;
    let comes_first = |libomp: &Library| {
        // libomptarget makes libomp's symbols global, but code that was loaded before has been bound already.
        let is_either = |object: &Object| object.path() == libomp.path() || object.path() == libgomp.library.path();
        loader::objects().into_iter().find(is_either).is_some_and(|first| first.path() == libomp.path())
            && loader::likely_first_definition(c"GOMP_task").is_some_and(|first| libomp.holds(first))
    };
    let is_hidden = LIBOMP.get().is_some_and(|libomp| HIDDEN.get_or_init(|| comes_first(&libomp.library)));
    (!is_hidden).then_some(libgomp)
}

/// What a task does. It must not unwind.
pub type Work = Box<dyn FnOnce() + Send>;

type GompRoutine = unsafe extern "C" fn(&*mut Work);

// These are the types in libgomp's ABI.
functions! {
    pub(super) struct Libgomp {
        task = c"GOMP_task": unsafe extern "C" fn(
            GompRoutine, &*mut Work, *const c_void, c_long, c_long, bool, c_uint, *const usize, c_int, *const c_void,
        ),
        taskwait = c"GOMP_taskwait": extern "C" fn(),
    }
}

/// libomp's `kmp_task_t`.
#[repr(C)]
pub(super) struct Task {
    pub(super) shareds: *mut *mut Work,
    pub(super) rest: [usize; 4],
}

type Routine = unsafe extern "C" fn(i32, *mut Task) -> i32;

type Location = *const c_void;

// These are the types in libomp's ABI.
functions! {
    pub(super) struct Libomp {
        thread = c"__kmpc_global_thread_num": extern "C" fn(Location) -> i32,
        alloc = c"__kmpc_omp_task_alloc": unsafe extern "C" fn(Location, i32, i32, usize, usize, Routine) -> *mut Task,
        allow_completion_event = c"__kmpc_task_allow_completion_event": unsafe extern "C" fn(Location, i32, *mut Task) -> usize,
        fulfill_event = c"omp_fulfill_event": unsafe extern "C" fn(usize),
        team_size = c"omp_get_num_threads": extern "C" fn() -> c_int,
        can_cancel = c"omp_get_cancellation": extern "C" fn() -> c_int,
        submit = c"__kmpc_omp_task_with_deps":
            unsafe extern "C" fn(Location, i32, *mut Task, i32, *mut Dependence, i32, *const Dependence) -> i32,
        taskwait = c"__kmpc_omp_taskwait": extern "C" fn(Location, i32) -> i32,
    }
}
