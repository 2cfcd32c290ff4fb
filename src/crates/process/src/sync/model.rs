//! loom's models, in the shapes of the real things.
//!
//! loom's atomics cannot be statics or zeroed memory, as ours are. So ours hold only their first value, and borrow one
//! of loom's at their first use in each execution. loom takes a `SeqCst` access for `AcqRel`, so here it is a
//! read-modify-write, which does see the latest value.
#![allow(missing_docs)]

use loom::sync::atomic::AtomicU64 as Word;
pub use loom::thread::yield_now;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

pub const SHARDS: usize = 2;
/// The most atomics that one execution may use.
const WORDS: usize = 200;
const PREEMPTIONS: usize = 3;

std::thread_local! {
    // All of loom's threads run on one of the system's.
    static LENT: RefCell<Vec<(usize, Rc<Word>)>> = const { RefCell::new(Vec::new()) };
    static THREADS: Cell<u32> = const { Cell::new(0) };
}

/// Runs `test` in every order that preempts threads at most [`PREEMPTIONS`] times.
pub fn in_every_order(test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(PREEMPTIONS), 10_000);
    model.check(move || {
        LENT.set((0..WORDS).map(|_| (0, Rc::new(Word::new(0)))).collect());
        THREADS.set(0);
        test();
    });
}

pub trait Bits: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! integers {
    ($($name:ident $type:ty),*) => {$(
        pub type $name = Atomic<$type>;

        impl Bits for $type {
            fn to_bits(self) -> u64 { self as u64 }
            fn from_bits(bits: u64) -> Self { bits as Self }
        }
    )*};
}

integers!(AtomicU8 u8, AtomicU16 u16, AtomicI32 i32, AtomicU32 u32, AtomicU64 u64, AtomicUsize usize);
pub type AtomicBool = Atomic<bool>;
pub type AtomicPtr<T> = Atomic<*mut T>;

impl Bits for bool {
    fn to_bits(self) -> u64 {
        self.into()
    }

    fn from_bits(bits: u64) -> Self {
        bits != 0
    }
}

impl<T> Bits for *mut T {
    fn to_bits(self) -> u64 {
        self as u64
    }

    fn from_bits(bits: u64) -> Self {
        bits as Self
    }
}

/// Its word holds the difference from the first value. The cell gives each one an address of its own.
#[derive(Debug)]
pub struct Atomic<T>(UnsafeCell<T>);

// SAFETY: the cell is only read, and holds plain bits.
unsafe impl<T> Sync for Atomic<T> {}
// SAFETY: it holds plain bits.
unsafe impl<T> Send for Atomic<T> {}

impl<T: Bits> Atomic<T> {
    pub const fn new(first: T) -> Self {
        Self(UnsafeCell::new(first))
    }

    fn word(&self) -> Rc<Word> {
        let address = self.0.get() as usize;
        LENT.with_borrow_mut(|lent| {
            let (user, word) = lent.iter_mut().find(|(user, _)| [0, address].contains(user)).expect("too few words");
            *user = address;
            word.clone()
        })
    }

    fn first(&self) -> u64 {
        // SAFETY: the cell is never written.
        unsafe { *self.0.get() }.to_bits()
    }

    fn encode(&self, value: T) -> u64 {
        value.to_bits().wrapping_sub(self.first())
    }

    fn decode(&self, word: u64) -> T {
        T::from_bits(word.wrapping_add(self.first()))
    }

    pub fn load(&self, order: Ordering) -> T {
        self.decode(if order == SeqCst { self.word().fetch_add(0, AcqRel) } else { self.word().load(order) })
    }

    /// A swap, because loom lets another thread's read-modify-write undo a plain store.
    pub fn store(&self, value: T, order: Ordering) {
        self.swap(value, order);
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.decode(self.word().swap(self.encode(value), order))
    }

    pub fn fetch_add(&self, value: T, order: Ordering) -> T {
        self.decode(self.word().fetch_add(value.to_bits(), order))
    }

    pub fn fetch_sub(&self, value: T, order: Ordering) -> T {
        self.decode(self.word().fetch_sub(value.to_bits(), order))
    }

    pub fn compare_exchange(&self, old: T, new: T, success: Ordering, failure: Ordering) -> Result<T, T> {
        let result = self.word().compare_exchange(self.encode(old), self.encode(new), success, failure);
        result.map(|word| self.decode(word)).map_err(|word| self.decode(word))
    }

    pub fn fetch_update(&self, set: Ordering, get: Ordering, mut change: impl FnMut(T) -> Option<T>) -> Result<T, T> {
        let mut old = self.load(get);
        loop {
            match self.compare_exchange(old, change(old).ok_or(old)?, set, get) {
                Err(seen) => old = seen,
                done => return done,
            }
        }
    }
}

pub(crate) struct RawMutex(AtomicBool);

impl RawMutex {
    pub const SPINS: usize = 1;

    pub const fn new() -> Self {
        Self::left(false)
    }

    /// As the child of a `fork` may find it.
    pub const fn left(is_held: bool) -> Self {
        Self(AtomicBool::new(is_held))
    }

    pub fn try_lock(&self) -> bool {
        self.0.compare_exchange(false, true, Acquire, Relaxed).is_ok()
    }

    pub fn lock(&self) {
        wait_until(Duration::MAX, || self.try_lock());
    }

    pub unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }

    pub unsafe fn reset(&self) {
        self.0.store(false, Relaxed);
    }
}

/// No time passes in a model.
pub fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    while !done() {
        if patience.is_zero() {
            return false;
        }
        yield_now();
    }
    true
}

pub fn id() -> u32 {
    loom::thread_local!(static ID: u32 = THREADS.replace(THREADS.get() + 1) + 1);
    ID.with(|id| *id)
}

#[doc(hidden)]
pub use loom;

#[macro_export]
#[doc(hidden)]
macro_rules! model_thread_local {
    (static $name:ident: $type:ty = const $first:block $(;)?) => {
        $crate::sync::model::loom::thread_local!(static $name: $type = $first);
    };
}

pub use model_thread_local as thread_local;
