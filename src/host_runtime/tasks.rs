//! Work as a task of the host's runtime, which `taskwait` and depend clauses then order.

use super::depend::{GccObject, List, Record};
use super::library::Library;
use super::{LIBGOMP, LIBOMP, libgomp_in_use};
use crate::error::{Error, Result, reserved};
use crate::sync;
use std::ffi::{c_int, c_long, c_uint, c_void};
use std::ptr::{self, null};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// What a task does. It must not unwind.
pub type Work = Box<dyn FnOnce() + Send>;

/// Whether the program has a runtime whose tasks we can make.
pub fn are_available() -> bool {
    LIBOMP.get().is_some() || LIBGOMP.get().is_some()
}

/// Makes `work` a child of the caller's task, after the tasks that the depend objects name.
///
/// # Safety
/// `list` holds `count` depend objects.
pub unsafe fn spawn(list: *const c_void, count: usize, work: Work) -> Result<()> {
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
    let mut records = list.map_or(Ok(Vec::new()), List::records)?;
    match (libomp, libgomp, list) {
        (_, Some(libgomp), Some(List::Gcc(objects))) => libgomp.spawn(objects, work),
        (None, Some(libgomp), _) => libgomp.spawn(&[], work),
        (Some(libomp), None, _) | (Some(libomp), _, Some(_)) => libomp.spawn(&mut records, work),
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

type Routine = unsafe extern "C" fn(i32, *mut Task) -> i32;
type Location = *const c_void;

pub(super) struct Libomp {
    thread: extern "C" fn(Location) -> i32,
    alloc: unsafe extern "C" fn(Location, i32, i32, usize, usize, Routine) -> *mut Task,
    /// Makes a task for libomp's hidden helper threads, which work outside parallel regions too.
    alloc_for_helpers: Option<unsafe extern "C" fn(Location, i32, i32, usize, usize, Routine, i64) -> *mut Task>,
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
                alloc_for_helpers: library.function(c"__kmpc_omp_target_task_alloc"),
                submit: library.function(c"__kmpc_omp_task_with_deps")?,
                taskwait: library.function(c"__kmpc_omp_taskwait")?,
            })
        }
    }

    fn spawn(&self, records: &mut [Record], work: Work) -> Result<()> {
        const TIED: i32 = 1;
        unsafe extern "C" fn run(_: i32, task: *mut Task) -> i32 {
            // SAFETY: the task was given the box, and runs once.
            (unsafe { Box::from_raw(*(*task).shareds) })();
            0
        }
        let count = i32::try_from(records.len()).map_err(|_| Error::Overflow { what: "list of dependences" })?;
        let (thread, size, shareds) = ((self.thread)(null()), size_of::<Task>(), size_of::<*mut Work>());
        // SAFETY: libomp gives a task with room for the pointer, or ends the program.
        unsafe {
            let (task, work) = match self.alloc_for_helpers.filter(|_| may_use_helpers()) {
                Some(alloc) => (alloc(null(), thread, 0, size, shareds, run, -1), awaited_at_exit(work)),
                None => ((self.alloc)(null(), thread, TIED, size, shareds, run), work),
            };
            (*task).shareds.write(Box::into_raw(Box::new(work)));
            (self.submit)(null(), thread, task, count, records.as_mut_ptr(), 0, null());
        }
        Ok(())
    }
}

/// Tasks that were given to the helper threads and have not ended, and those of them that are running.
static PENDING: AtomicUsize = AtomicUsize::new(0);
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static EXITED: AtomicBool = AtomicBool::new(false);

/// How long `exit` waits for a task that does not start, and for one that does not end.
const START_PATIENCE: Duration = Duration::from_secs(1);
const END_PATIENCE: Duration = Duration::from_secs(10);

/// The helpers crash when several threads that libomp did not make use them, and a fork loses them.
fn may_use_helpers() -> bool {
    // SAFETY: neither call takes an argument or can fail.
    let on_main_thread = unsafe { libc::syscall(libc::SYS_gettid) == i64::from(libc::getpid()) };
    on_main_thread && sync::generation() == 0 && !EXITED.load(SeqCst)
}

/// Helpers run on while the process exits, so it waits for them before drivers and runtimes shut down.
fn awaited_at_exit(work: Work) -> Work {
    fn wait(tasks: &AtomicUsize, patience: Duration) {
        let (mut left, mut since) = (usize::MAX, Instant::now());
        while left > 0 && since.elapsed() < patience {
            if std::mem::replace(&mut left, tasks.load(SeqCst)) != left {
                since = Instant::now();
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    extern "C" fn at_exit() {
        if sync::generation() == 0 {
            wait(&PENDING, START_PATIENCE);
            EXITED.store(true, SeqCst);
            wait(&RUNNING, END_PATIENCE);
        }
    }
    static ARRANGED: sync::Once<c_int> = sync::Once::new();
    // SAFETY: the handler touches only statics, and this library is never unloaded.
    ARRANGED.get_or_make(|| unsafe { libc::atexit(at_exit) });
    PENDING.fetch_add(1, SeqCst);
    Box::new(|| {
        RUNNING.fetch_add(1, SeqCst);
        if !EXITED.load(SeqCst) {
            work();
        }
        RUNNING.fetch_sub(1, SeqCst);
        PENDING.fetch_sub(1, SeqCst);
    })
}
