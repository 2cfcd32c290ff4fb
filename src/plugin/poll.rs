//! Waiting without going to sleep, where that takes the CPU from no one.
//!
//! Waking up takes 15 to 130 µs, which is longer than most of what we wait for. A thread that polls
//! offers its CPU now and then. If another thread takes it, the CPUs are oversubscribed, whether by
//! threads, ranks or an affinity mask, and this one does not poll for a while.

use crate::config;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long a thread polls between two offers of its CPU.
const TURN: Duration = Duration::from_micros(50);
/// An offer that lasts this long was taken.
const TAKEN: Duration = Duration::from_micros(25);
/// The pause is this many times as long as the CPU was gone, so finding out costs little.
const PAUSE_FACTOR: u32 = 30;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

thread_local! {
    static PAUSED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Whether this thread polls at present.
pub fn is_allowed() -> bool {
    !config::get().passive && PAUSED_UNTIL.get().is_none_or(|end| end <= Instant::now())
}

/// The first answer that `ask` gives within `patience`. It is not asked where polling is not allowed.
pub fn briefly<R>(patience: Duration, mut ask: impl FnMut() -> Option<R>) -> Option<R> {
    if !is_allowed() {
        return None;
    }
    let start = Instant::now();
    let mut turn = start;
    loop {
        if let Some(answer) = ask() {
            return Some(answer);
        }
        let now = Instant::now();
        if now - start >= patience {
            return None;
        }
        if now - turn < TURN {
            std::hint::spin_loop();
            continue;
        }
        std::thread::yield_now();
        turn = Instant::now();
        if turn - now >= TAKEN {
            PAUSED_UNTIL.set(Some(turn + ((turn - now) * PAUSE_FACTOR).min(LONGEST_PAUSE)));
            return None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;

    #[test]
    fn a_thread_that_shares_its_cpu_stops_polling() {
        assert_eq!(briefly(Duration::ZERO, || Some(1)), Some(1));
        let (is_over, patience) = (AtomicBool::new(false), Duration::from_secs(60));
        let crowded = || {
            // SAFETY: a CPU set is plain bits, and the size is the set's. The next thread inherits it.
            unsafe {
                let mut one = std::mem::zeroed();
                libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
                assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &one), 0);
            }
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_over.load(SeqCst) {
                        std::hint::spin_loop()
                    }
                });
                briefly(patience, || None::<()>);
                is_over.store(true, SeqCst);
            });
            PAUSED_UNTIL.get().is_some()
        };
        assert!(std::thread::scope(|scope| scope.spawn(crowded).join().unwrap()));
        PAUSED_UNTIL.set(Some(Instant::now() + patience));
        assert_eq!(briefly(patience, || Some(1)), None);
    }
}
