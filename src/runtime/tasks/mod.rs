//! Runs an asynchronous routine as a task of libomp or libgomp, so that `taskwait` and depend clauses order it.
//!
//! - The depend objects say which compiler built the caller, and so whose task it must be.
//! - Where that cannot be told, the work is done before the call returns.
//!
//! It may call the rest of `runtime`.

mod background;
pub(super) mod depend;

use super::host::{LIBGOMP, LIBOMP, Libgomp, Libomp, Task, Work, libgomp_in_use};
use super::tool;
use crate::error::{Error, Result, reserved};
use depend::{Dependence, GccObject, List};
use std::ffi::{c_long, c_uint, c_void};
use std::ptr::{self, null};
use std::time::Duration;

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

impl Libgomp {
    fn spawn(&self, objects: &[GccObject], work: Work) -> Result<()> {
        const HAS_DEPENDENCES: c_uint = 8;
        unsafe extern "C" fn run(work: &*mut Work) {
            // SAFETY: the task was given the box, and runs once.
            process::contain_panic(unsafe { Box::from_raw(*work) });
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

const TIED: i32 = 1;
const DETACHABLE: i32 = 0x40;

impl Libomp {
    /// A team of one would do a task at once, so a long one is detached and left to a thread of ours.
    /// libomp's hidden helper threads exist for that, but crash once any thread that used libomp has ended.
    fn spawn(&self, mut records: Vec<Dependence>, bytes: usize, work: Work) -> Result<()> {
        if records.len() >= i32::MAX as usize {
            return Err(Error::Overflow { what: "list of dependences" });
        }
        let thread = (self.thread)(null());
        // A tool expects events only on threads that libomp has told it of. A detached task that
        // is cancelled never runs, so nothing would fulfil its event. Our thread would outlast the call, so libomp
        // must be pinned.
        if !background::is_worthwhile(bytes)
            || (self.team_size)() > 1
            || tool::is_attached()
            || (self.can_cancel)() != 0
            || !LIBOMP.get().is_some_and(|libomp| libomp.library.pin_within(Duration::ZERO))
        {
            self.submit(thread, self.task(thread, TIED), &mut records, work);
            return Ok(());
        }
        let (task, fulfill) = self.detachable_task(thread);
        let link = Dependence::inout(task as usize);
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
            process::contain_panic(unsafe { Box::from_raw(*(*task).shareds) });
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

    fn submit(&self, thread: i32, task: *mut Task, records: &mut [Dependence], work: Work) {
        // SAFETY: the task is new, with room for the pointer; libomp ends the program if it has none.
        unsafe {
            (*task).shareds.write(Box::into_raw(Box::new(work)));
            (self.submit)(null(), thread, task, records.len() as i32, records.as_mut_ptr(), 0, null());
        }
    }
}
