//! Threads for the long operations of a caller that has no team to share them with.

use crate::runtime::host::Work;
use process::{Gate, Once, thread};

/// Less is done sooner than a thread starts.
const FROM_BYTES: usize = 1 << 20;
const MAX_THREADS: usize = 8;

/// The child of a fork may not be able to start a thread, so it uses none.
pub fn is_worthwhile(bytes: usize) -> bool {
    bytes >= FROM_BYTES && process::generation() == 0 && !Gate::BackgroundTasks.is_closed()
}

/// Does `work` and then `finish`, on another thread if one can be had.
pub fn run(work: Work, finish: Work) {
    /// Registered after the handlers of the drivers and of libomptarget, it runs before them.
    extern "C" fn wait_at_exit() {
        process::contain_panic(|| Gate::BackgroundTasks.close());
    }
    static HAS_EXIT_HANDLER: Once<()> = Once::new();
    HAS_EXIT_HANDLER.get_or_make(|| process::at_exit(wait_at_exit));
    let place = Gate::BackgroundTasks.enter_for_other();
    // libomp runs the tasks that no one waited for as it shuts down, when their memory may be gone.
    if Gate::BackgroundTasks.is_closed() {
        return finish();
    }
    let job: Work = Box::new(move || {
        // As its own, so that the thread does not wait for itself if the work ends the program.
        let _inside = place.take_over();
        work();
        finish();
    });
    if Gate::BackgroundTasks.count() <= MAX_THREADS { thread::detach(job).unwrap_or_else(|job| job()) } else { job() }
}
