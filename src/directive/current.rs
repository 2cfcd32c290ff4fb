//! The directive that a thread is in.

use super::items::Item;
use super::{gcc, llvm, session};
use collector::record::{Fact, Kind, Op};
use once_cell::race::OnceBox;
use process::thread::undisturbed;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy)]
pub struct Directive {
    pub kind: Kind,
    pub flags: u8,
    pub stack: u64,
    pub items: Items,
    /// Whether its transfers are complete when the runtime returns.
    pub is_waited_for: bool,
    /// Whether its kernel may be running when its first download starts.
    pub may_be_running: bool,
    /// Where its kernel has run, if that was seen.
    pub ran_on: Option<i32>,
    /// The time in its operations so far.
    pub busy: u64,
}

/// What its clauses list.
#[derive(Clone, Copy)]
pub enum Items {
    Llvm(llvm::Items),
    Gcc(gcc::Items),
}

impl Items {
    /// The item that a runtime's operation on these host bytes is for.
    pub fn holding(&self, start: usize, bytes: usize) -> Option<Item> {
        fn best(items: impl Iterator<Item = Item>, start: usize, bytes: usize) -> Option<Item> {
            let holders = items.filter(|item| start.wrapping_sub(item.start) < item.bytes);
            holders.min_by_key(|item| (item.bytes.abs_diff(bytes), item.name == 0))
        }
        match self {
            Self::Llvm(items) => best(items.iter(), start, bytes),
            Self::Gcc(items) => best(items.iter(), start, bytes),
        }
    }

    /// The name of an item whose mapper may bring data that no item holds, or 0.
    pub fn mapper(&self) -> usize {
        if let Self::Llvm(items) = self { items.mapper() } else { 0 }
    }

    /// What tells the host data of a new block from other data. `None` for a block that holds only a kernel's arguments.
    pub fn identity(&self, on_host: usize, bytes: usize) -> Option<u64> {
        if let Self::Gcc(items) = self { items.identity(bytes) } else { Some(on_host as u64) }
    }

    /// The bytes at the end of a new block that are certainly no item's.
    pub fn slack(&self, bytes: usize) -> usize {
        if let Self::Gcc(items) = self { items.slack(bytes) } else { 0 }
    }
}

thread_local! {
    pub(super) static CURRENT: Cell<Option<Directive>> = const { Cell::new(None) };
    /// Its downloads whose contents are still to be compared. It has no memory between directives.
    pub(super) static LATE: RefCell<ManuallyDrop<Vec<(Op, usize)>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

#[inline]
pub fn current() -> Option<Directive> {
    CURRENT.get()
}

#[inline]
pub fn change<R>(change: impl FnOnce(&mut Directive) -> R) -> Option<R> {
    let mut directive = CURRENT.get()?;
    let result = change(&mut directive);
    CURRENT.set(Some(directive));
    Some(result)
}

/// This uses the heap with signals unblocked, as the runtime around it does.
pub fn compare_at_end(download: Op, on_host: usize) {
    LATE.with_borrow_mut(|late| late.push((download, on_host)));
}

impl Directive {
    pub fn new(kind: Kind, stack: u64, items: Items, is_waited_for: bool) -> Self {
        let may_be_running = kind == Kind::Target && matches!(items, Items::Llvm(_));
        Self { kind, flags: 0, stack, items, is_waited_for, may_be_running, ran_on: None, busy: 0 }
    }
}

static WHEN_MISSED: OnceBox<fn()> = OnceBox::new();

/// Says what looks for directives that do not come to us yet.
pub fn when_missed(look_again: fn()) {
    WHEN_MISSED.get_or_init(|| Box::new(look_again));
}

/// A runtime maps something outside any directive that we saw.
pub fn note_missed() {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    // Its code may be in a library that was loaded later.
    WHEN_MISSED.get().inspect(|look_again| look_again());
    if !IS_TOLD.swap(true, Relaxed) {
        let note = "Some regions and the places of their directives: those of OpenACC, the deferred ones of GCC, or the \
                    first of a library that was loaded later. Their allocations and transfers are counted.";
        undisturbed(|| session::share(Fact::BlindSpot(note.into())));
    }
}
