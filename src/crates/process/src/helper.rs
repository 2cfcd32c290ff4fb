//! Calls of the dynamic loader on a helper thread, so that the caller can give up if another thread keeps its lock.
//!
//! The caller gives up only on a helper that is blocked. One that lacks a CPU, as among many ranks, or that waits for a
//! slow file system, will finish by itself, and giving up on it would leave the program's runtime without our hooks.

use crate::thread::{self, uncancelled, wait_until};
use crate::unwind::Finally;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How long a look-up waits for the loader's lock.
pub const LOADER_PATIENCE: Duration = Duration::from_millis(200);
/// The limit for a helper that is not seen to be blocked. A tool that wraps threads may call the loader before it starts.
const LONGEST_DELAY: Duration = Duration::from_secs(10);

const NOT_STARTED: u32 = 0;
const ENDED: u32 = u32::MAX;

/// One call. While it runs, this has the number of its thread.
#[derive(Clone, Default)]
pub struct Call(Arc<AtomicU32>);

impl Call {
    /// For the helper: runs `work`, which is that call.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        self.0.store(thread::id(), SeqCst);
        let _note_end = Finally(|| self.0.store(ENDED, SeqCst));
        work()
    }

    /// Runs `work` on a new helper. Returns `None` if that is blocked after [`LOADER_PATIENCE`]; it then goes on alone.
    pub fn on_helper<R: Copy + Send + Sync + 'static>(&self, work: impl FnOnce() -> R + Send + 'static) -> Option<R> {
        let result = Arc::new(OnceLock::new());
        let (call, theirs) = (self.clone(), result.clone());
        thread::detach(Box::new(move || call.run(|| _ = theirs.set(work())))).unwrap_or_else(|job| job());
        self.wait(LOADER_PATIENCE);
        result.get().copied()
    }

    pub fn has_ended(&self) -> bool {
        self.0.load(SeqCst) == ENDED
    }

    /// Waits for its end, and looks after each `patience` whether it is blocked.
    pub fn wait(&self, patience: Duration) {
        let start = Instant::now();
        let gives_up = || patience.is_zero() || start.elapsed() >= LONGEST_DELAY || self.may_be_blocked();
        while !wait_until(patience, || self.has_ended()) && !gives_up() {}
    }

    fn may_be_blocked(&self) -> bool {
        let helper = self.0.load(SeqCst);
        // The state `S` is a wait for a lock, and `D` one for a disk.
        let is_asleep = |stat: Vec<u8>| thread::stat_field(&stat, 3) == Some("S");
        helper != NOT_STARTED
            && uncancelled(|| std::fs::read(format!("/proc/self/task/{helper}/stat"))).map_or(true, is_asleep)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::sync::mpsc::channel;

    #[test]
    fn the_caller_outwaits_a_helper_that_is_only_slow() {
        let spin = || {
            let start = Instant::now();
            while start.elapsed() < 2 * LOADER_PATIENCE {}
            7
        };
        assert_eq!(Call::default().on_helper(spin), Some(7));
    }

    #[test]
    fn only_a_helper_that_has_started_and_sleeps_is_given_up() {
        let (call, (release, released)) = (Call::default(), channel::<()>());
        assert!(!call.may_be_blocked());
        assert_eq!(call.on_helper(move || released.recv()), None);
        assert!(wait_until(Duration::MAX, || call.may_be_blocked()) && !call.has_ended());
        drop(release);
        assert!(wait_until(Duration::MAX, || call.has_ended()));
    }
}
