//! Lazy initialisation whose code may call drivers, tools and the loader.
//!
//! Unlike `once_cell::sync`, it survives a `fork`, a call from within the initialiser, and an initialiser that waits
//! for another thread which needs the value. The thread that runs the initialiser is called the *maker*.

use crate::sync::{AtomicBool, AtomicU64};
use crate::unwind::Finally;
use crate::{fork, loader, thread};
use once_cell::race::OnceBox;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// How long other threads wait for the maker, which may be waiting for one of them.
const PATIENCE: Duration = Duration::from_secs(2);

/// A value that is made at its first use. If a `fork` leaves the maker behind, the child makes it again.
#[derive(Debug)]
pub struct Once<T> {
    value: OnceBox<T>,
    /// The generation and thread that are making the value, or 0.
    maker: AtomicU64,
    /// Whether a thread has given up waiting for an effect.
    overdue: AtomicBool,
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// What a thread finds when it has waited.
enum Turn {
    /// This thread is now the maker.
    Mine,
    /// The value is made, or this very thread is making it.
    Over,
    /// This maker has not finished in time.
    Overdue(u64),
}

impl<T> Once<T> {
    /// One that is still to be made.
    pub const fn new() -> Self {
        Self { value: OnceBox::new(), maker: AtomicU64::new(0), overdue: AtomicBool::new(false) }
    }

    /// One that is made already.
    pub fn with(value: T) -> Self {
        Self { value: OnceBox::with_value(Box::new(value)), ..Self::new() }
    }

    /// The value, if it is made.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value, made now if no one has. Returns `None` to a call from within `make`.
    ///
    /// Other threads wait for the maker. One that holds the loader's lock or has waited too long makes
    /// a value too, and all get the one that is finished first.
    #[inline]
    pub fn get_or_make(&self, make: impl FnOnce() -> T) -> Option<&T> {
        self.get().or_else(|| self.make_or_race(make))
    }

    #[cold]
    #[inline(never)]
    fn make_or_race(&self, make: impl FnOnce() -> T) -> Option<&T> {
        let patience = || if loader::is_in_constructor_or_destructor() { Duration::ZERO } else { PATIENCE };
        loop {
            match self.wait(patience) {
                Turn::Over => return self.get(),
                // One thread at a time joins the race, and the others wait for that one.
                Turn::Overdue(maker) if self.maker.compare_exchange(maker, me(), SeqCst, SeqCst).is_err() => {}
                Turn::Overdue(_) | Turn::Mine => return Some(self.make(make)),
            }
        }
    }

    fn make(&self, make: impl FnOnce() -> T) -> &T {
        let _leave = Finally(|| _ = self.maker.compare_exchange(me(), 0, SeqCst, SeqCst));
        thread::uncancelled(|| self.value.get_or_init(|| Box::new(make())))
    }

    /// Becomes the maker if this process has none, and otherwise waits for the one that it has.
    fn wait(&self, patience: impl Fn() -> Duration) -> Turn {
        fork::update_generation();
        let me = me();
        loop {
            let maker = self.maker.load(SeqCst);
            if self.get().is_some() || maker == me {
                return Turn::Over;
            }
            let is_in_parent_process = maker >> 32 != me >> 32;
            if maker == 0 || is_in_parent_process {
                if self.maker.compare_exchange(maker, me, SeqCst, SeqCst).is_ok() {
                    return Turn::Mine;
                }
            } else if !thread::wait_until(patience(), || self.get().is_some() || self.maker.load(SeqCst) != maker) {
                return Turn::Overdue(maker);
            }
        }
    }
}

impl Once<()> {
    /// Runs `effect` if no one has. Other threads wait for that, and go on without it if it takes too long.
    ///
    /// So this is for an effect that must not be repeated. One that must not be missed is for [`Self::get_or_make`].
    #[inline]
    pub fn run(&self, effect: impl FnOnce()) {
        if self.get().is_none() {
            self.run_or_pass(effect);
        }
    }

    #[cold]
    #[inline(never)]
    fn run_or_pass(&self, effect: impl FnOnce()) {
        match self.wait(|| if self.overdue.load(SeqCst) { Duration::ZERO } else { PATIENCE }) {
            Turn::Mine => _ = self.make(effect),
            Turn::Over => {}
            Turn::Overdue(_) => self.overdue.store(true, SeqCst),
        }
    }
}

/// This thread as a value of [`Once::maker`].
fn me() -> u64 {
    u64::from(fork::generation()) << 32 | u64::from(thread::id())
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::sync::atomic::AtomicU32;

    #[test]
    fn once_is_made_once_and_tells_its_maker_apart() {
        let (once, runs) = (Once::new(), AtomicU32::new(0));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let value = once.get_or_make(|| {
                        assert_eq!(once.get_or_make(|| 1), None);
                        std::thread::sleep(Duration::from_millis(5));
                        7 + runs.fetch_add(1, SeqCst)
                    });
                    assert_eq!(value, Some(&7));
                });
            }
        });
        assert_eq!(runs.into_inner(), 1);
    }

    #[test]
    fn a_maker_may_wait_for_a_thread_that_needs_the_value() {
        let once = Once::new();
        let other = || std::thread::scope(|scope| scope.spawn(|| *once.get_or_make(|| 1).unwrap()).join().unwrap());
        assert_eq!(once.get_or_make(|| other() + 1), Some(&1));
    }

    #[test]
    fn an_effect_may_wait_for_a_thread_that_passes_it_and_is_not_repeated() {
        let once = Once::new();
        once.run(|| std::thread::scope(|scope| scope.spawn(|| once.run(|| panic!("twice"))).join().unwrap()));
        assert!(once.get().is_some());
    }
}

#[cfg(all(test, loom))]
mod models {
    use super::*;
    use crate::sync::loom::thread::spawn;
    use crate::sync::{AtomicU32, in_every_order};
    use std::sync::Arc;

    #[test]
    fn an_effect_is_had_once_and_before_anyone_goes_on() {
        // Also where a `fork` has left a maker behind.
        for maker in [0, 1 << 32 | 1] {
            in_every_order(move || {
                let shared = Arc::new((Once { maker: AtomicU64::new(maker), ..Once::new() }, AtomicU32::new(0)));
                let pass = move || {
                    let (once, runs) = &*shared;
                    once.run(|| _ = runs.fetch_add(1, SeqCst));
                    assert_eq!(runs.load(SeqCst), 1);
                };
                let other = spawn(pass.clone());
                pass();
                other.join().unwrap();
            });
        }
    }
}
