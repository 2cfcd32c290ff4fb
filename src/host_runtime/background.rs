//! Threads for the long operations of a caller that has no team to share them with.

use super::tasks::Work;
use crate::sync::{self, Once};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// Less is done sooner than a thread starts.
const FROM_BYTES: usize = 1 << 20;
const MAX_THREADS: usize = 8;
/// How long `exit` waits for them.
const PATIENCE: Duration = Duration::from_secs(10);

static THREADS: AtomicUsize = AtomicUsize::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);

/// The child of a fork would count its parent's threads, so it uses none.
pub fn is_worthwhile(bytes: usize) -> bool {
    bytes >= FROM_BYTES && sync::generation() == 0 && !EXITING.load(SeqCst)
}

/// Does `work` and then `finish`, on another thread if one can be had.
pub fn run(work: Work, finish: Work) {
    static ARRANGED: Once<c_int> = Once::new();
    // SAFETY: the handler touches only statics, and this library is never unloaded.
    ARRANGED.get_or_make(|| unsafe { libc::atexit(wait_at_exit) });
    let has_room = THREADS.fetch_add(1, SeqCst) < MAX_THREADS;
    // libomp runs the tasks that no one waited for as it shuts down, when their memory may be gone.
    let is_abandoned = EXITING.load(SeqCst);
    let job = move || {
        if !is_abandoned {
            work();
        }
        finish();
        THREADS.fetch_sub(1, SeqCst);
    };
    // The job is sent, so that it is still ours if the thread cannot start.
    let (sender, receiver) = mpsc::sync_channel::<Work>(1);
    let start =
        || std::thread::Builder::new().name("ompmem-task".into()).spawn(move || receiver.recv().map(|job| job()));
    if has_room && !is_abandoned && start().is_ok() {
        sender.send(Box::new(job)).unwrap_or_else(|unsent| unsent.0());
    } else {
        job();
    }
}

/// Registered after the handlers of the drivers and of libomptarget, it runs before them.
extern "C" fn wait_at_exit() {
    EXITING.store(true, SeqCst);
    let started = Instant::now();
    while sync::generation() == 0 && THREADS.load(SeqCst) > 0 && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(100));
    }
}
