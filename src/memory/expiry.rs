//! The thread that gives a GPU's cached blocks back to the driver, so that other processes can have the memory.
//!
//! - A block that is not used again expires 0.5 to 0.75 s after its free.
//! - All go at once when [another process](super::other_processes) asks.
//! - Only idle blocks go, whose free neither waits for a kernel nor holds up the program's calls.
//! - The thread starts with the first cached block, and ends with the last.

use super::other_processes::Holder;
use super::pool;
use crate::config;
use process::thread::{detach, uncancelled};
use process::{Gate, Once, loader};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A block expires once it has been cached for two whole periods.
const PERIOD: Duration = Duration::from_millis(250);

/// The fork generation that has the thread, plus one; or 0.
static RUNS_IN: AtomicU32 = AtomicU32::new(0);

/// What the thread does with the caches of all GPUs.
pub(super) struct Caches {
    pub has_idle_blocks: fn() -> bool,
    /// Frees the idle blocks that have been cached since before a [time](pool::now).
    pub release_before: fn(u64),
}

/// Makes sure that the blocks in the pools will expire. Returns false if the process may have no other thread.
#[inline]
pub(super) fn start(caches: &'static Caches) -> bool {
    let is_running = RUNS_IN.load(SeqCst) == process::generation() + 1;
    is_running || !config::get().cache_expires || uncancelled(|| start_thread(caches))
}

#[cold]
fn start_thread(caches: &'static Caches) -> bool {
    extern "C" fn stop() {
        Gate::CacheExpiry.close();
    }
    static HAS_EXIT_HANDLER: Once<()> = Once::new();
    HAS_EXIT_HANDLER.get_or_make(|| {
        loader::pin_ourselves();
        process::at_exit(stop);
    });
    if Gate::CacheExpiry.is_closed() {
        return true;
    }
    // Before the caller's free returns, because another rank may need the memory at once.
    let holder = Holder::announce();
    if !claim_the_thread() {
        return true;
    }
    detach(Box::new(|| run(holder, caches))).inspect_err(|_| RUNS_IN.store(0, SeqCst)).is_ok()
}

/// Returns false if there is a thread already.
fn claim_the_thread() -> bool {
    RUNS_IN.swap(process::generation() + 1, SeqCst) != process::generation() + 1
}

fn run(mut holder: Holder, Caches { has_idle_blocks, release_before }: &Caches) {
    // The times at which the last two periods began.
    let mut starts = [0, pool::now()];
    loop {
        let is_asked = holder.wait_for_request(PERIOD);
        let Some(_inside) = Gate::CacheExpiry.try_enter() else { return };
        if is_asked {
            // The end of the old announcement tells the other process that its request has been met.
            let _answered = std::mem::replace(&mut holder, Holder::announce());
            release_before(u64::MAX);
        } else {
            release_before(starts[0]);
            starts = [starts[1], pool::now()];
        }
        if !has_idle_blocks() {
            RUNS_IN.store(0, SeqCst);
            // A free may have seen this thread a moment ago, and so have started no other.
            if !has_idle_blocks() || !claim_the_thread() {
                return;
            }
        }
    }
}
