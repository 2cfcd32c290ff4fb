//! Gates: counting the threads that are using something, so that whoever destroys it can wait for them.
//!
//! A user enters the gate first and then checks that the thing still exists. The destroyer does the reverse: it marks
//! the thing as gone, and then waits until the gate is empty. `Gate::close`, in `exit.rs`, does both.

use crate::sync::{self, AtomicBool, AtomicUsize, SHARDS};
use crate::unwind::Finally;
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Something that must not be destroyed while threads are using it.
#[derive(Debug, Clone, Copy)]
pub enum Gate {
    /// Protects the `_async` operations that run on our own threads from `exit`, which would cut them short.
    BackgroundTasks,
    /// Protects our calls in a driver context that other code owns from that context's destruction, as by the exit
    /// handler of the OpenMP runtime.
    RuntimeContext,
    /// Protects our calls of OpenCL from the exit handlers in which its drivers tear themselves down.
    OpenCl,
    /// Protects the thread that frees expired cache blocks from the exit handler of the driver that it is calling.
    CacheExpiry,
    /// Protects our calls of libomptarget from its shutdown, which comes when its last user unregisters.
    Libomptarget,
    /// Protects the OMPT tool's running callbacks from its finalizer, which frees what they use.
    Tool,
    /// Protects a forked child from our walks of the loader's list, whose lock it would inherit taken.
    LoaderList,
}

const GATES: usize = Gate::LoaderList as usize + 1;

/// A count for each gate, on a cache line that threads seldom share. So entering costs the same however many do.
#[repr(align(128))]
struct Shard([AtomicUsize; GATES]);

static INSIDE: [Shard; SHARDS] = [const { Shard([const { AtomicUsize::new(0) }; GATES]) }; SHARDS];
static CLOSED: [AtomicBool; GATES] = [const { AtomicBool::new(false) }; GATES];

/// One thread's state.
struct Local {
    /// Chosen at its first entry.
    shard: Cell<Option<&'static Shard>>,
    /// How often it is inside each gate.
    depths: [Cell<usize>; GATES],
}

sync::thread_local! {
    // Without a destructor, so that it works while the thread ends.
    static LOCAL: Local = const { Local { shard: Cell::new(None), depths: [const { Cell::new(0) }; GATES] } };
}

impl Local {
    #[inline]
    fn shard(&self) -> &'static Shard {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let shard = self.shard.get().unwrap_or_else(|| &INSIDE[NEXT.fetch_add(1, SeqCst) % SHARDS]);
        self.shard.set(Some(shard));
        shard
    }
}

impl Gate {
    /// Enters, open or not.
    #[inline]
    pub fn enter(self) -> Inside {
        LOCAL.with(|local| {
            let (shard, depth) = (local.shard(), &local.depths[self as usize]);
            shard.0[self as usize].fetch_add(1, SeqCst);
            depth.set(depth.get() + 1);
            Inside { _place: SendablePlace { gate: self, shard }, depth }
        })
    }

    /// Enters unless it is closed. A thread that is inside already passes, so that it can finish.
    #[inline]
    pub fn try_enter(self) -> Option<Inside> {
        // Threads that keep trying must not keep the count above 0.
        if self.is_closed() && self.depth() == 0 {
            return None;
        }
        let inside = self.enter();
        (!self.is_closed() || self.depth() > 1).then_some(inside)
    }

    /// Enters, open or not, for work that another thread will finish.
    pub fn enter_for_other(self) -> SendablePlace {
        let shard = LOCAL.with(Local::shard);
        let count = &shard.0[self as usize];
        count.fetch_add(1, SeqCst);
        SendablePlace { gate: self, shard }
    }

    /// How often it has been entered and not left.
    pub fn count(self) -> usize {
        INSIDE.iter().map(|shard| shard.0[self as usize].load(SeqCst)).sum()
    }

    /// How often this thread is inside.
    pub fn depth(self) -> usize {
        LOCAL.with(|local| local.depths[self as usize].get())
    }

    /// Whether [`Self::close`] has begun.
    #[inline]
    pub fn is_closed(self) -> bool {
        CLOSED[self as usize].load(SeqCst)
    }

    /// Makes [`Self::try_enter`] fail from now on.
    pub(crate) fn refuse_entry(self) {
        CLOSED[self as usize].store(true, SeqCst);
    }

    /// Waits at most `patience` until every other thread that is inside now has left. After `false`, the caller must
    /// leave alone what they may be using.
    ///
    /// The caller has made sure that threads which come later leave at once, or else they can keep it waiting.
    #[must_use]
    pub fn others_leave_within(self, patience: Duration) -> bool {
        // A thread that waits here does not count, so that two of them do not wait for each other.
        let (own, depth) = (&LOCAL.with(Local::shard).0[self as usize], self.depth());
        own.fetch_sub(depth, SeqCst);
        let _come_back = Finally(|| _ = own.fetch_add(depth, SeqCst));
        // A thread keeps its shard, so each need be empty only once.
        let mut counts = INSIDE.iter().map(|shard| &shard.0[self as usize]).peekable();
        sync::wait_until(patience, || {
            while counts.next_if(|count| count.load(SeqCst) == 0).is_some() {}
            counts.peek().is_none()
        })
    }
}

/// A place in a gate that can be sent to another thread. Dropping it leaves the gate.
pub struct SendablePlace {
    gate: Gate,
    shard: &'static Shard,
}

impl SendablePlace {
    /// Makes the place this thread's own. That is the thread that entered, or one that has never entered a gate.
    pub fn take_over(self) -> Inside {
        LOCAL.with(|local| {
            local.shard.set(Some(self.shard));
            let depth = &local.depths[self.gate as usize];
            depth.set(depth.get() + 1);
            Inside { _place: self, depth }
        })
    }
}

impl Drop for SendablePlace {
    #[inline]
    fn drop(&mut self) {
        self.shard.0[self.gate as usize].fetch_sub(1, SeqCst);
    }
}

/// A thread's own place in a gate. Dropping it leaves the gate.
pub struct Inside {
    _place: SendablePlace,
    depth: *const Cell<usize>,
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the cell is this thread's, since an `Inside` cannot be sent, and has no destructor.
        let depth = unsafe { &*self.depth };
        depth.set(depth.get() - 1);
    }
}

/// Leaves only this thread's own entries counted. It is for a forked child, which has no other thread.
pub(crate) fn forget_other_threads() {
    // A page that is only read stays shared with the parent.
    for count in INSIDE.iter().flat_map(|shard| &shard.0).filter(|count| count.load(SeqCst) != 0) {
        count.store(0, SeqCst);
    }
    LOCAL.with(|local| local.shard().0.iter().zip(&local.depths).for_each(|(all, own)| all.store(own.get(), SeqCst)));
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::sync::Barrier;

    #[test]
    fn closing_waits_for_others_and_lets_only_nested_calls_pass() {
        let (gate, entered, done) = (Gate::OpenCl, Barrier::new(2), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _inside = gate.try_enter().unwrap();
                entered.wait();
                assert!(sync::wait_until(Duration::from_secs(30), || gate.is_closed()));
                done.store(gate.try_enter().is_some(), SeqCst);
            });
            entered.wait();
            assert!(crate::holds_in_child(|| gate.count() == 0));
            gate.close();
            assert!(done.load(SeqCst) && gate.try_enter().is_none());
        });
    }

    #[test]
    fn a_wait_that_runs_out_says_so() {
        let (gate, _own) = (Gate::Libomptarget, Gate::Libomptarget.enter());
        let other = gate.enter_for_other();
        assert!(!gate.others_leave_within(Duration::ZERO));
        drop(other);
        assert!(gate.others_leave_within(Duration::ZERO) && gate.count() == 1);
    }

    #[test]
    fn two_threads_that_are_inside_do_not_wait_for_each_other() {
        let entered = Barrier::new(2);
        let wait_inside = || {
            let _inside = Gate::RuntimeContext.enter();
            entered.wait();
            assert!(Gate::RuntimeContext.others_leave_within(Duration::from_secs(60)));
        };
        std::thread::scope(|scope| {
            scope.spawn(wait_inside);
            wait_inside();
        });
    }
}

#[cfg(all(test, loom))]
mod models {
    use super::*;
    use crate::sync::in_every_order;
    use crate::sync::loom::cell::Cell;
    use crate::sync::loom::thread::spawn;
    use std::sync::Arc;

    #[test]
    fn no_one_is_inside_once_it_is_closed() {
        in_every_order(|| {
            let is_there = Arc::new(Cell::new(true));
            let theirs = is_there.clone();
            let user = spawn(move || {
                if let Some(_inside) = Gate::OpenCl.try_enter() {
                    let nested = Gate::OpenCl.try_enter();
                    assert!(nested.is_some() && theirs.get());
                }
            });
            Gate::OpenCl.close();
            is_there.set(false);
            user.join().unwrap();
        });
    }
}
