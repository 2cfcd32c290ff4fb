//! Threads of our own, and shielding the program's threads from signals and cancellation while they run our code.
//!
//! - Ours are plain pthreads. Starting one of std's takes the loader's lock, the heap, and locks that a forked child
//!   can inherit taken.
//! - They block the program's signals.
//! - None keeps a process alive: each ends with its work, and the profiler's calls `exit` if it is the last.

pub use crate::cancel::uncancelled;
pub use crate::sync::{id, wait_until};
use crate::unwind::{Finally, contain_panic};
use std::ffi::c_void;
use std::mem::{MaybeUninit, zeroed};
use std::num::NonZero;
use std::ptr::{self, null_mut};

/// The smallest stack of our threads, whatever limit the program has on its own.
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

/// Runs `work` with signals blocked and cancellation deferred, so that no handler finds it half done. SIGSEGV and
/// SIGBUS stay unblocked, for programs that handle them on purpose.
pub fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: a signal set is plain bits, and every pointer is to a local.
    unsafe {
        let mut blocked = zeroed();
        libc::sigfillset(&mut blocked);
        libc::sigdelset(&mut blocked, libc::SIGSEGV);
        libc::sigdelset(&mut blocked, libc::SIGBUS);
        with_signals_blocked(&blocked, || uncancelled(work))
    }
}

/// A field after the name in the text of a thread's or a process's `stat` file, by its number in proc(5).
pub fn stat_field(stat: &[u8], number: usize) -> Option<&str> {
    str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split(' ').nth(number - 2)
}

/// Adds `signals` to this thread's mask while `work` runs.
pub(crate) fn with_signals_blocked<R>(signals: &libc::sigset_t, work: impl FnOnce() -> R) -> R {
    // SAFETY: a signal set is plain bits, and both pointers are to sets.
    unsafe {
        let mut before = zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut before);
        let _restore = Finally(|| _ = libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut()));
        work()
    }
}

/// Starts a thread that has signals blocked, so that the program's own threads get them.
fn launch(run: extern "C" fn(*mut c_void) -> *mut c_void, argument: *mut c_void) -> Option<Thread> {
    // SAFETY: the attributes are initialised before use, and both callers vouch for the argument.
    unsafe {
        let (mut attributes, mut thread, mut stack) = (MaybeUninit::uninit(), 0, 0);
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_getstacksize(attributes.as_ptr(), &mut stack);
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack.max(STACK_BYTES));
        let status = without_signals(|| libc::pthread_create(&mut thread, attributes.as_ptr(), run, argument));
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        NonZero::new(thread).filter(|_| status == 0).map(Thread)
    }
}
