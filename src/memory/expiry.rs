//! The thread that gives a GPU's cached blocks back to the driver, so that other processes can have the memory.
//!
//! - A block that is not used again expires 0.5 to 0.75 s after its free.
//! - All go at once when [another process](super::other_processes) asks.
//! - Only idle blocks go, whose free neither waits for a kernel nor holds up the program's calls.
//! - The thread starts with the first cached block, and ends with the last.

use super::device::gpus;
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

/// Makes sure that the blocks in the pools will expire. Returns false if the process may have no other thread.
#[inline]
pub(super) fn start() -> bool {
    RUNS_IN.load(SeqCst) == process::generation() + 1 || !config::get().cache_expires || uncancelled(start_thread)
}

#[cold]
fn start_thread() -> bool {
    extern "C" fn stop() {
        Gate::CacheExpiry.close();
    }
    static ARRANGED: Once<()> = Once::new();
    ARRANGED.get_or_make(|| {
        loader::pin_ourselves();
        process::at_exit(stop);
    });
    if Gate::CacheExpiry.is_closed() {
        return true;
    }
    // Before the caller's free returns, because another rank may need the memory at once.
    let holder = Holder::announce();
    if !become_the_thread() {
        return true;
    }
    detach(Box::new(|| run(holder))).inspect_err(|_| RUNS_IN.store(0, SeqCst)).is_ok()
}

fn become_the_thread() -> bool {
    RUNS_IN.swap(process::generation() + 1, SeqCst) != process::generation() + 1
}

fn run(mut holder: Holder) {
    let has_blocks = || gpus().any(|device| device.pool.has_idle());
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
        if !has_blocks() {
            RUNS_IN.store(0, SeqCst);
            // A free may have seen this thread a moment ago, and so have started no other.
            if !has_blocks() || !become_the_thread() {
                return;
            }
        }
    }
}

fn release_before(time: u64) {
    for device in gpus() {
        device.if_usable(|device| {
            let had_blocks = device.pool.has_idle();
            device.release_idle(time)?;
            if had_blocks && !device.pool.has_idle() { device.trim_plugin() } else { Ok(()) }
        });
    }
}
