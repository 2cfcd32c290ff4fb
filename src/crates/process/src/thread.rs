//! Threads of our own, and care for the program's.
//!
//! Ours are plain pthreads. Starting one of std's takes the loader's lock and the heap, and locks
//! that a `fork` can inherit. None outlives its work, and the profiler's ends a process in which it is
//! the last, so none keeps a process alive.

pub use crate::sync::{id, wait_until};
use crate::{Finally, contain_panic};
use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, zeroed};
use std::num::NonZero;
use std::ptr::{self, null_mut};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Whatever limit the program has on its own stacks.
const STACK_BYTES: usize = 2 << 20;

/// A thread that is still to be joined.
#[must_use = "its work is borrowed until it is joined"]
pub struct Thread(NonZero<libc::pthread_t>);

impl Thread {
    /// Starts `work`, if the process may have another thread. A panic ends only `work`.
    ///
    /// # Safety
    /// `work` lives until the thread has been joined.
    pub unsafe fn start<F: Fn() + Sync>(work: &F) -> Option<Self> {
        extern "C" fn run<F: Fn()>(work: *mut c_void) -> *mut c_void {
            // SAFETY: it is the reference given below.
            contain_panic(unsafe { &*work.cast::<F>() });
            null_mut()
        }
        launch(run::<F>, ptr::from_ref(work).cast_mut().cast())
    }

    /// Lets it run on these CPUs.
    pub fn set_cpus(&self, cpus: &libc::cpu_set_t) {
        // SAFETY: the thread has not been joined, and the size is the set's.
        unsafe { libc::pthread_setaffinity_np(self.0.get(), size_of_val(cpus), cpus) };
    }

    /// Waits for its end. Only the process that started it may.
    pub fn join(self) {
        // SAFETY: the handle is given up here.
        uncancelled(|| unsafe { libc::pthread_join(self.0.get(), null_mut()) });
    }
}

/// What a thread that no one joins does.
pub type Job = Box<dyn FnOnce() + Send>;

/// Does `job` on a thread that no one joins, or gives it back if the process may have no other.
pub fn detach(job: Job) -> Result<(), Job> {
    extern "C" fn run(job: *mut c_void) -> *mut c_void {
        // SAFETY: it is the box given below, which is now this thread's.
        contain_panic(unsafe { Box::from_raw(job.cast::<Job>()) });
        null_mut()
    }
    let job = Box::into_raw(Box::new(job));
    // SAFETY: the handle is given up here; without a thread the box is still ours.
    unsafe {
        let thread = launch(run, job.cast()).ok_or_else(|| *Box::from_raw(job))?;
        libc::pthread_detach(thread.0.get());
    }
    Ok(())
}

/// Has a new thread call `exit(0)`, as libc does on the last one to end. Returns whether there is such a thread.
pub fn exit_on_another() -> bool {
    // SAFETY: the caller is the only other thread.
    detach(Box::new(|| unsafe { libc::exit(0) })).is_ok()
}

/// Runs `work` so that neither a signal's handler nor a cancellation finds it half done. Faults stay unblocked, for
/// programs that handle them on purpose.
pub fn undisturbed<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: a signal set is plain bits, and every pointer is to a local.
    unsafe {
        let (mut blocked, mut before): (libc::sigset_t, libc::sigset_t) = (zeroed(), zeroed());
        libc::sigfillset(&mut blocked);
        libc::sigdelset(&mut blocked, libc::SIGSEGV);
        libc::sigdelset(&mut blocked, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let _restore = Finally(|| _ = libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut()));
        uncancelled(work)
    }
}

/// The thread leaves the program's signals to the program's own threads.
fn launch(run: extern "C" fn(*mut c_void) -> *mut c_void, argument: *mut c_void) -> Option<Thread> {
    // SAFETY: the attributes are initialised before use, and both callers vouch for the argument.
    unsafe {
        let (mut attributes, mut thread, mut stack) = (MaybeUninit::uninit(), 0, 0);
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_getstacksize(attributes.as_ptr(), &mut stack);
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack.max(STACK_BYTES));
        let status = undisturbed(|| libc::pthread_create(&mut thread, attributes.as_ptr(), run, argument));
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        NonZero::new(thread).filter(|_| status == 0).map(Thread)
    }
}

/// Runs `work` so that a request to cancel this thread waits for the program's own next cancellation point.
#[inline]
pub fn uncancelled<R>(work: impl FnOnce() -> R) -> R {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
    }
    let mut before = PTHREAD_CANCEL_DISABLE;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before);
    let _restore = Finally(|| _ = pthread_setcancelstate(before, &mut 0));
    work()
}

/// How long a question waits for the loader's lock.
pub(crate) const LOADER_PATIENCE: Duration = Duration::from_millis(200);

/// The result of `work`, which takes one of the loader's locks, unless it is not done in time. It then goes on by itself.
pub(crate) fn patiently<R: Copy + Send + Sync + 'static>(work: impl FnOnce() -> R + Send + 'static) -> Option<R> {
    let result = Arc::new(OnceLock::new());
    let theirs = result.clone();
    detach(Box::new(move || _ = theirs.set(work()))).unwrap_or_else(|job| job());
    wait_until(LOADER_PATIENCE, || result.get().is_some());
    result.get().copied()
}
