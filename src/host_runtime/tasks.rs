//! Work as a task of the host's runtime, which `taskwait` and depend clauses then order.

use super::depend::{GccObject, List, Record};
use super::{LIBGOMP, LIBOMP, background, libgomp_in_use, tool};
use crate::error::{Error, Result, reserved};
use process::loader::Library;
use std::ffi::{c_int, c_long, c_uint, c_void};
use std::ptr::{self, null};

/// What a task does. It must not unwind.
pub type Work = Box<dyn FnOnce() + Send>;

/// Whether the program has a runtime whose tasks we can make.
pub fn are_available() -> bool {
    LIBOMP.get().is_some() || LIBGOMP.get().is_some()
}

/// Makes `work`, which writes `bytes`, a child of the caller's task, after the tasks that the depend objects name.
///
/// # Safety
/// `list` holds `count` depend objects.
pub unsafe fn spawn(list: *const c_void, count: usize, bytes: usize, work: Work) -> Result<()> {
    let (libomp, libgomp) = (LIBOMP.get().map(|host| &host.tasks), libgomp_in_use().map(|host| &host.tasks));
    let list = match libomp {
        _ if count == 0 => None,
        // SAFETY: the caller's contract; without libomp there is no code built by clang.
        None => Some(unsafe { List::from_gcc(list, count) }),
        // SAFETY: the caller's contract.
        Some(libomp) => match unsafe { List::from_either(list, count) } {
            Ok(list) => Some(list),
            Err(error) => {
                tracing::debug!(%error, "cannot tell which compiler made the depend object; waiting for all tasks");
                (libomp.taskwait)(null(), (libomp.thread)(null()));
                libgomp.inspect(|libgomp| (libgomp.taskwait)());
                work();
                return Ok(());
            }
        },
    };
    let records = list.map_or(Ok(Vec::new()), List::records)?;
    match (libomp, libgomp, list) {
        (_, Some(libgomp), Some(List::Gcc(objects))) => libgomp.spawn(objects, work),
        (None, Some(libgomp), _) => libgomp.spawn(&[], work),
        (Some(libomp), None, _) | (Some(libomp), _, Some(_)) => libomp.spawn(records, bytes, work),
        // Nothing tells whose `taskwait` the caller will use, and finished work satisfies both.
        _ => {
            work();
            Ok(())
        }
    }
}

pub(super) struct Libgomp {
    task: GompTask,
    taskwait: extern "C" fn(),
}

type GompTask = unsafe extern "C" fn(
    unsafe extern "C" fn(&*mut Work),
    &*mut Work,
    *const c_void,
    c_long,
    c_long,
    bool,
    c_uint,
    *const usize,
    c_int,
    *const c_void,
);

impl Libgomp {
    pub(super) fn load(library: &Library) -> Option<Self> {
        // SAFETY: these are the types in libgomp's ABI.
        unsafe { Some(Self { task: library.function(c"GOMP_task")?, taskwait: library.function(c"GOMP_taskwait")? }) }
    }

    fn spawn(&self, objects: &[GccObject], work: Work) -> Result<()> {
        const HAS_DEPENDENCES: c_uint = 8;
        unsafe extern "C" fn run(work: &*mut Work) {
            // SAFETY: the task was given the box, and runs once.
            (unsafe { Box::from_raw(*work) })();
        }
        // The long form: the total, no plain out, mutexinoutset or in items, and then the objects.
        let mut depend = reserved(objects.len() + 5)?;
        depend.extend([0, objects.len(), 0, 0, 0]);
        depend.extend(objects.iter().map(|object| ptr::from_ref(object) as usize));
        let flags = if objects.is_empty() { 0 } else { HAS_DEPENDENCES };
        let (work, word) = (Box::into_raw(Box::new(work)), size_of::<usize>() as c_long);
        // SAFETY: libgomp copies the pointer and the dependences before it returns.
        unsafe { (self.task)(run, &work, null(), word, word, true, flags, depend.as_ptr(), 0, null()) };
        Ok(())
    }
}

/// libomp's `kmp_task_t`.
#[repr(C)]
struct Task {
    shareds: *mut *mut Work,
    rest: [usize; 4],
}

const TIED: i32 = 1;
const DETACHABLE: i32 = 0x40;

type Routine = unsafe extern "C" fn(i32, *mut Task) -> i32;
type Location = *const c_void;

pub(super) struct Libomp {
    thread: extern "C" fn(Location) -> i32,
    alloc: unsafe extern "C" fn(Location, i32, i32, usize, usize, Routine) -> *mut Task,
    allow_completion_event: unsafe extern "C" fn(Location, i32, *mut Task) -> usize,
    fulfill_event: unsafe extern "C" fn(usize),
    team_size: extern "C" fn() -> c_int,
    can_cancel: extern "C" fn() -> c_int,
    submit: unsafe extern "C" fn(Location, i32, *mut Task, i32, *mut Record, i32, *const Record) -> i32,
    taskwait: extern "C" fn(Location, i32) -> i32,
}

impl Libomp {
    pub(super) fn load(library: &Library) -> Option<Self> {
        // SAFETY: these are the types in libomp's ABI.
        unsafe {
            Some(Self {
                thread: library.function(c"__kmpc_global_thread_num")?,
                alloc: library.function(c"__kmpc_omp_task_alloc")?,
                allow_completion_event: library.function(c"__kmpc_task_allow_completion_event")?,
                fulfill_event: library.function(c"omp_fulfill_event")?,
                team_size: library.function(c"omp_get_num_threads")?,
                can_cancel: library.function(c"omp_get_cancellation")?,
                submit: library.function(c"__kmpc_omp_task_with_deps")?,
                taskwait: library.function(c"__kmpc_omp_taskwait")?,
            })
        }
    }

    /// A team of one would do a task at once, so a long one is detached and left to a thread of ours.
    /// libomp's hidden helper threads exist for that, but crash once any thread that used libomp has ended.
    fn spawn(&self, mut records: Vec<Record>, bytes: usize, work: Work) -> Result<()> {
        if records.len() >= i32::MAX as usize {
            return Err(Error::Overflow { what: "list of dependences" });
        }
        let thread = (self.thread)(null());
        // A tool expects events only on threads that libomp has told it of. A detached task that
        // is cancelled never runs, so nothing would fulfil its event.
        if !background::is_worthwhile(bytes)
            || (self.team_size)() > 1
            || tool::is_attached()
            || (self.can_cancel)() != 0
        {
            self.submit(thread, self.task(thread, TIED), &mut records, work);
            return Ok(());
        }
        let (task, fulfill) = self.detachable_task(thread);
        let link = Record::inout(task as usize);
        records.push(link);
        self.submit(thread, task, &mut records, Box::new(|| background::run(work, fulfill)));
        // libomp counts a detached task as done before it has released the tasks that depend on it,
        // and a `taskwait` then misses those. This follower keeps the count up until it has.
        let (follower, fulfill) = self.detachable_task(thread);
        self.submit(thread, follower, &mut [link], fulfill);
        Ok(())
    }

    fn task(&self, thread: i32, flags: i32) -> *mut Task {
        unsafe extern "C" fn run(_: i32, task: *mut Task) -> i32 {
            // SAFETY: the task was given the box, and runs once.
            (unsafe { Box::from_raw(*(*task).shareds) })();
            0
        }
        // SAFETY: the thread is the caller's, and the routine is for such a task.
        unsafe { (self.alloc)(null(), thread, flags, size_of::<Task>(), size_of::<*mut Work>(), run) }
    }

    /// A task, and what must be done before it counts as complete.
    fn detachable_task(&self, thread: i32) -> (*mut Task, Work) {
        let (task, fulfill) = (self.task(thread, TIED | DETACHABLE), self.fulfill_event);
        // SAFETY: the task is detachable, and any thread may fulfil its event, once.
        unsafe {
            let event = (self.allow_completion_event)(null(), thread, task);
            (task, Box::new(move || fulfill(event)))
        }
    }

    fn submit(&self, thread: i32, task: *mut Task, records: &mut [Record], work: Work) {
        // SAFETY: the task is new, with room for the pointer; libomp ends the program if it has none.
        unsafe {
            (*task).shareds.write(Box::into_raw(Box::new(work)));
            (self.submit)(null(), thread, task, records.len() as i32, records.as_mut_ptr(), 0, null());
        }
    }
}
