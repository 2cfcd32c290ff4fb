//! Guards: pages of the host that are protected, so that the program's next access to them is a fault.
//!
//! A signal handler reads and releases guards at any moment, so they are in a fixed table and use no heap. Whoever
//! cannot deal with a guarded page *breaks* its guard: all its pages are accessible again, and its owner notices later.

use crate::plugin::scan::PAGE;
use crate::profiler::thread::thread;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
/// The most frames of an access that are kept.
pub const FRAMES: usize = 24;

pub struct Slot {
    /// From its first page to the end of its last. It is empty once the guard is broken.
    start: AtomicUsize,
    end: AtomicUsize,
    is_owned: AtomicBool,
    pub is_on_stack: AtomicBool,
    /// The faults that it has caused.
    pub faults: AtomicU32,
    /// Whether it is a watch of `--advice`, which any access breaks.
    pub is_watch: AtomicBool,
    /// The return addresses of that access, followed by zeroes.
    access: [AtomicUsize; FRAMES],
    /// [`REGIONS`] at that time.
    regions: AtomicU64,
}

static SLOTS: [Slot; 1024] = [const {
    let (start, end, faults) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicU32::new(0));
    let [is_owned, is_on_stack, is_watch] = [const { AtomicBool::new(false) }; 3];
    Slot {
        start,
        end,
        is_owned,
        is_on_stack,
        faults,
        is_watch,
        regions: AtomicU64::new(0),
        access: [const { AtomicUsize::new(0) }; _],
    }
}; _];
/// No later slot has ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);
/// The thread that is changing protections, or 0.
static CHANGER: AtomicU32 = AtomicU32::new(0);
/// Whether the faults are handled.
static IS_ENABLED: AtomicBool = AtomicBool::new(false);
static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);
/// Changes whenever a protection is given up, or what is known of a guarded page may have changed.
pub static EPOCH: AtomicU64 = AtomicU64::new(1);

/// Counts the regions that have begun.
pub static REGIONS: AtomicU64 = AtomicU64::new(0);

pub fn page_of(address: usize) -> Range<usize> {
    address / PAGE * PAGE..(address / PAGE + 1) * PAGE
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// The starts of the `entries` that have any of these bytes. Each reaches from its key to its `end`, and none overlap.
pub fn starts_overlapping<T>(entries: &BTreeMap<usize, T>, range: &Range<usize>, end: fn(&T) -> usize) -> Vec<usize> {
    entries.range(..range.end).rev().take_while(|it| end(it.1) > range.start).map(|it| *it.0).collect()
}

/// Keeps other threads out. A signal handler on the same thread gets in.
pub fn exclusively<R>(work: impl FnOnce() -> R) -> R {
    let own = thread();
    if CHANGER.load(SeqCst) == own {
        return work();
    }
    while CHANGER.compare_exchange(0, own, SeqCst, SeqCst).is_err() {
        std::thread::yield_now();
    }
    let _leave = process::Finally(|| CHANGER.store(0, SeqCst));
    work()
}

fn protect(pages: &Range<usize>, access: c_int) -> bool {
    // SAFETY: they are pages of the program's writable data, and a fault on them is handled.
    unsafe { libc::mprotect(pages.start as *mut _, pages.len(), access) == 0 }
}

impl Slot {
    pub fn range(&self) -> Range<usize> {
        self.start.load(SeqCst)..self.end.load(SeqCst)
    }

    pub fn break_guard(&self) {
        exclusively(|| {
            if !self.range().is_empty() {
                protect(&self.range(), READ_WRITE);
                EPOCH.fetch_add(1, SeqCst);
                self.end.store(0, SeqCst);
            }
        });
    }

    /// Breaks a watch for the access with these return addresses.
    pub fn break_watch(&self, frames: &[usize]) {
        exclusively(|| {
            if !self.range().is_empty() {
                self.access.iter().zip(frames).for_each(|(kept, &frame)| kept.store(frame, SeqCst));
                self.regions.store(REGIONS.load(SeqCst), SeqCst);
                self.break_guard();
            }
        });
    }

    /// Gives the page of `address` this access, if it is still this guard's. The guard breaks if the system refuses.
    pub fn set_access(&self, address: usize, access: c_int) {
        exclusively(|| {
            if self.range().contains(&address) && !protect(&page_of(address), access) {
                self.break_guard();
            }
        });
    }
}

fn slots() -> impl Iterator<Item = &'static Slot> {
    SLOTS[..USED.load(SeqCst)].iter()
}

/// A guard that has any of these bytes.
pub fn find(range: &Range<usize>) -> Option<&'static Slot> {
    slots().find(|slot| overlap(&slot.range(), range))
}

/// Breaks the guards that have any of these bytes.
pub fn release(range: &Range<usize>) {
    slots().filter(|slot| overlap(&slot.range(), range)).for_each(Slot::break_guard);
}

/// The same for the watches, because the calling thread is about to give those bytes to the system.
pub fn break_watches(range: &Range<usize>) {
    for slot in slots().filter(|slot| slot.is_watch.load(SeqCst) && overlap(&slot.range(), range)) {
        let (mut frames, mut count) = ([0; FRAMES], 0);
        process::stack::walk(|frame| {
            (frames[count], count) = (frame.address(), count + 1);
            count < FRAMES
        });
        slot.break_watch(&frames);
    }
}

/// Allows guards, or breaks them all and allows none.
pub fn set_enabled(is_enabled: bool) {
    exclusively(|| {
        IS_ENABLED.store(is_enabled, SeqCst);
        release(&(0..if is_enabled { 0 } else { usize::MAX }));
    });
}

/// Breaks all guards, and allows none for the rest of the process.
pub fn forbid() {
    IS_FORBIDDEN.store(true, SeqCst);
    set_enabled(false);
}

pub fn is_enabled() -> bool {
    IS_ENABLED.load(SeqCst) && !IS_FORBIDDEN.load(SeqCst)
}

pub extern "C" fn disable_in_child() {
    CHANGER.store(0, SeqCst);
    set_enabled(false);
}

/// Owns a slot. Dropping it makes the pages accessible again.
pub struct Guard(&'static Slot);

impl Guard {
    /// Protects the `runs` of pages, which are in ascending order, and breaks any other guard between them.
    pub fn new(runs: &[Range<usize>], is_on_stack: bool) -> Option<Self> {
        let hull = runs.first()?.start..runs.last()?.end;
        exclusively(|| {
            let index = SLOTS.iter().position(|slot| !slot.is_owned.load(SeqCst)).filter(|_| is_enabled())?;
            release(&hull);
            let slot = &SLOTS[index];
            slot.is_owned.store(true, SeqCst);
            slot.is_on_stack.store(is_on_stack, SeqCst);
            slot.is_watch.store(false, SeqCst);
            slot.faults.store(0, SeqCst);
            slot.start.store(hull.start, SeqCst);
            slot.end.store(hull.end, SeqCst);
            USED.fetch_max(index + 1, SeqCst);
            Some(Self(slot)).filter(|_| runs.iter().all(|run| protect(run, libc::PROT_NONE)))
        })
    }

    /// Protects the pages until the first access of any kind.
    pub fn watch(pages: Range<usize>) -> Option<Self> {
        exclusively(|| {
            let guard = Self::new(&[pages], false)?;
            guard.0.access.iter().for_each(|frame| frame.store(0, SeqCst));
            guard.0.is_watch.store(true, SeqCst);
            Some(guard)
        })
    }

    /// The return addresses of the access that has broken a watch, if they are known, and [`REGIONS`] then.
    pub fn first_access(&self) -> (Vec<usize>, u64) {
        (
            self.0.access.iter().map(|frame| frame.load(SeqCst)).take_while(|&frame| frame != 0).collect(),
            self.0.regions.load(SeqCst),
        )
    }

    pub fn is_broken(&self) -> bool {
        self.0.range().is_empty()
    }

    pub fn holds(&self, address: usize) -> bool {
        self.0.range().contains(&address)
    }

    /// Makes one page accessible.
    pub fn open(&self, address: usize) {
        self.0.set_access(address, READ_WRITE);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.break_guard();
        self.0.is_owned.store(false, SeqCst);
    }
}
