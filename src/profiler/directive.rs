//! The directive that a thread is in.
//!
//! A region may run the program's code on this thread, which may end the thread. So no frame around it has anything
//! to drop or catches anything.

use super::recording::{self, INSIDE, Inside};
use super::{contained, findings, gcc, llvm, session};
use crate::host_runtime;
use process::thread::{uncancelled, undisturbed};
use profile::record::{Fact, HOST, Kind, Op, now};
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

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

#[derive(Clone, Copy)]
pub struct Item {
    pub start: usize,
    pub bytes: usize,
    /// The address of its place in the source, or 0.
    pub name: usize,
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
    static CURRENT: Cell<Option<Directive>> = const { Cell::new(None) };
    /// Its downloads whose contents are still to be compared. It has no memory between directives.
    static LATE: RefCell<ManuallyDrop<Vec<(Op, usize)>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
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

/// The number of the stack at a directive. `place` is as for [`super::stacks::Stacks::identify`].
pub fn stack(caller: usize, place: usize) -> u64 {
    let identify = |session: &session::Session| session.stacks.identify(&session.ring, caller, place);
    contained(|| session::current().map(identify)).flatten().unwrap_or(0)
}

/// A device's number as a compiler passes it to either runtime.
pub fn given_device(number: i64) -> i32 {
    if number == -1 { host_runtime::default_device().map_or(0, |default| (default.get)()) } else { number as i32 }
}

/// The same if that is one of the runtime's offload devices, and else the host.
pub fn device(number: i64) -> i32 {
    uncancelled(|| host_runtime::notice(0));
    Some(given_device(number)).filter(|number| (0..host_runtime::device_count()).contains(number)).unwrap_or(HOST)
}

impl Directive {
    pub fn new(kind: Kind, stack: u64, items: Items, is_waited_for: bool) -> Self {
        let may_be_running = kind == Kind::Target && matches!(items, Items::Llvm(_));
        Self { kind, flags: 0, stack, items, is_waited_for, may_be_running, ran_on: None, busy: 0 }
    }

    /// Records what the runtime does in `call`. Unless a kernel was seen to run, `device` then says where it was.
    #[inline]
    pub fn around<R: Copy>(self, call: impl FnOnce() -> R + Copy, device: impl FnOnce(R) -> i32 + Copy) -> R {
        let (outer, inside, start) = (CURRENT.replace(Some(self)), INSIDE.replace(Inside::Nothing), now());
        let result = call();
        let (duration, done) = (now() - start, CURRENT.replace(outer).unwrap_or(self));
        INSIDE.set(inside);
        contained(|| {
            let session = session::current()?;
            if (session.finds_duplicates || session.checks) && LATE.with_borrow(|late| !late.is_empty()) {
                let late = ManuallyDrop::into_inner(LATE.take());
                // SAFETY: these are items of the directive, whose downloads are complete.
                late.iter().for_each(|&(op, on_host)| unsafe { recording::compare(session, op, on_host) });
            }
            let (device, detail) = (done.ran_on.unwrap_or_else(|| device(result)), duration.saturating_sub(done.busy));
            let op = Op {
                kind: self.kind,
                flags: self.flags,
                stack: self.stack,
                thread: recording::thread(),
                ..Op::default()
            };
            session.ring.push(&Op { device, start, duration, detail, ..op });
            session.checks.then(|| findings::directive_has_ended(self.kind))
        });
        result
    }
}

/// A runtime maps something outside any directive that we saw.
pub fn note_missed() {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    // Its code may be in a library that was loaded later.
    super::watch_directives();
    if !IS_TOLD.swap(true, Relaxed) {
        let note = "Some regions and the places of their directives: those of OpenACC, the deferred ones of GCC, or the \
                    first of a library that was loaded later. Their allocations and transfers are counted.";
        undisturbed(|| session::share(Fact::Unseen(note.into())));
    }
}

/// Declares hooks for the functions by which compiled code enters a runtime, and `directives`, which lists them.
///
/// A body gets a closure that makes the call as it came, and the return address.
macro_rules! entry_points {
    ($(fn $name:ident $signature:tt -> $result:ty $body:block)*) => {
        pub(super) fn directives() -> Vec<process::loader::Redirection> {
            vec![$($crate::profiler::directive::entry_points!(@one $name $signature $result $body)),*]
        }
    };
    (@one $name:ident ($call:ident, $caller:pat_param $(, $argument:ident: $type:ty)* $(,)?) $result:ty $body:block) => {{
        use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
        type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
        unsafe extern "C-unwind" fn body($($argument: $type,)* caller: f64) -> $result {
            // SAFETY: it is the function that the program meant to call, with the program's arguments.
            let $call = || unsafe { process::loader::function_at::<Function>(ORIGINAL.load(SeqCst))($($argument),*) };
            let $caller = caller.to_bits() as usize;
            $body
        }
        // SAFETY: it changes only a register that the caller does not expect kept, and `body` takes the same arguments
        // and that register.
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn hook($($argument: $type),*) -> $result {
            process::jump_with_caller!(body)
        }
        let name = std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default();
        process::loader::Redirection { name, hook: hook as Function as usize, original: &ORIGINAL }
    }};
}
pub(super) use entry_points;

/// An array that a compiler passes, which may be NULL.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct List<T>(*const T);

impl<T: Copy + Default> List<T> {
    pub const NONE: Self = Self(std::ptr::null());

    pub fn of(elements: &[T]) -> Self {
        Self(elements.as_ptr())
    }

    /// # Safety
    /// It is NULL, or has more than `index` elements.
    #[inline]
    pub unsafe fn get(self, index: usize) -> T {
        // SAFETY: the caller's contract.
        if self.0.is_null() { T::default() } else { unsafe { self.0.add(index).read() } }
    }
}
