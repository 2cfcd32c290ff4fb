//! What kind of host memory an address is in, and which pages of that may be guarded.

use super::guards::{self, page_of};
use super::heap::{self, HeapBlock};
use crate::plugin::scan::PAGE;
use crate::profiler::thread::thread;
use once_cell::race::OnceBox;
use process::{loader, rank, stack};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// Whether memory outside the heap's known blocks has been exposed. Where that ends is not known, so none is guarded.
static IS_REST_EXPOSED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub enum Origin {
    Heap(HeapBlock),
    /// Writable static data of an object that stays loaded.
    Static,
    /// The stack of this thread, with the function's frame if that has been looked for.
    Stack(u32, Option<Frame>),
    Other,
}

/// A call that is under way: the word that holds its return address, and that address.
#[derive(Clone, Copy)]
pub struct Frame {
    pub slot: usize,
    address: usize,
}

impl Frame {
    /// The frame of this thread that holds `address`.
    pub fn holding(address: usize) -> Option<Self> {
        let mut found = None;
        stack::walk(|frame| {
            found = frame.slot().filter(|&slot| slot > address).map(|slot| Self { slot, address: frame.address() });
            found.is_none() && frame.slot().is_some()
        });
        found
    }

    /// Whether the call is known to have returned. Its thread is this one, or the process's first.
    pub fn has_ended(self) -> bool {
        let here = &raw const self as usize;
        let is_below_us = own_stack().contains(&here) && own_stack().contains(&self.slot) && self.slot < here;
        // SAFETY: the stack of such a thread is there, and a word that has held a return address is in no guarded page.
        is_below_us || unsafe { (self.slot as *const usize).read_volatile() } != self.address
    }
}

fn own_stack() -> Range<usize> {
    thread_local! {
        static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
    }
    // SAFETY: the attributes are initialised by the first call, and the pointers are to locals.
    let (start, bytes) = BOUNDS.get().unwrap_or_else(|| unsafe {
        let (mut attributes, mut start, mut bytes) = (std::mem::zeroed(), std::ptr::null_mut(), 0);
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut bytes);
            libc::pthread_attr_destroy(&mut attributes);
        }
        (start as usize, bytes)
    });
    BOUNDS.set(Some((start, bytes)));
    // Without a limit, the first thread's stack is said to reach down to the heap.
    start.max((start + bytes).saturating_sub(1 << 36))..start + bytes
}

/// The span and the writable data of the object that holds `address`, among those that stay loaded.
fn object_at(address: usize) -> Option<&'static [Range<usize>; 2]> {
    static OBJECTS: OnceBox<Vec<[Range<usize>; 2]>> = OnceBox::new();
    let permanent = || loader::objects().into_iter().filter(loader::Object::is_permanent);
    let objects = OBJECTS.get_or_init(|| Box::new(permanent().map(|it| [it.span(), it.writable()]).collect()));
    objects.iter().find(|[span, _]| span.contains(&address))
}

/// Whether the process has memory, of any kind or access, in all of the range.
pub fn exists(range: &Range<usize>) -> bool {
    let start = page_of(range.start).start;
    // SAFETY: it takes any pages, and with this flag does nothing to them.
    unsafe { libc::msync(start as *mut _, range.end - start, libc::MS_ASYNC) == 0 }
}

/// Whether `address` is in the code or the constants of an object.
pub fn is_constant(address: usize) -> bool {
    object_at(address).is_some_and(|[_, writable]| !writable.contains(&address))
}

/// Whether a word may be an address at all.
pub fn may_be_address(value: usize) -> bool {
    (1 << 16..1 << 48).contains(&value)
}

/// Whether a word is the address of something that is known on the host.
pub fn is_known_address(value: usize) -> bool {
    may_be_address(value) && (object_at(value).is_some() || !matches!(Origin::of(value), Origin::Other))
}

/// The end of the heap's block that holds `address`, or the greatest address if that is not known.
pub fn end_of_block(address: usize) -> usize {
    heap::find(address).map_or(usize::MAX, |block| block.pages().end)
}

/// Whether the process is one of several ranks, and its calls of MPI cannot be intercepted.
pub fn has_hidden_mpi() -> bool {
    static ANSWER: OnceBox<bool> = OnceBox::new();
    let is_linked_in = || loader::libraries(|it| !it.path().is_empty() && it.defines(c"PMPI_Init")).is_empty();
    *ANSWER.get_or_init(|| Box::new(rank::job().ranks.is_some_and(|ranks| ranks > 1) && is_linked_in()))
}

/// Takes the memory from `address` to the end of its allocation out of the guards for good.
pub fn expose(address: usize) {
    guards::exclusively(|| match heap::mark(address, |block| block.is_exposed = true) {
        Some(block) => guards::release(&block.pages()),
        None if IS_REST_EXPOSED.swap(true, SeqCst) => {}
        None => guards::release(&(0..usize::MAX)),
    });
}

impl Origin {
    pub fn of(address: usize) -> Self {
        match heap::find(address) {
            Some(block) => Self::Heap(block),
            None if own_stack().contains(&address) => Self::Stack(thread(), None),
            None if object_at(address).is_some_and(|[_, writable]| writable.contains(&address)) => Self::Static,
            None => Self::Other,
        }
    }

    /// Whether this thread can read the range, as far as can be told.
    pub fn is_readable(&self, range: &Range<usize>) -> bool {
        match *self {
            Self::Heap(block) => range.end <= block.pages().end,
            Self::Static => object_at(range.start).is_some_and(|[span, _]| range.end <= span.end),
            Self::Stack(owner, _) => owner == thread() || owner == std::process::id(),
            Self::Other => exists(range),
        }
    }

    /// The pages that hold nothing but bytes of `range`, if they may be guarded.
    pub fn guardable(&self, range: &Range<usize>) -> Range<usize> {
        let inner = |end: usize| range.start.next_multiple_of(PAGE)..end / PAGE * PAGE;
        match *self {
            _ if !self.is_readable(range) || !guards::is_enabled() => 0..0,
            Self::Heap(block) if heap::find(block.start).is_none_or(|now| now.is_exposed) => 0..0,
            Self::Heap(block) => inner(if range.end >= block.range().end { block.pages().end } else { range.end }),
            _ if IS_REST_EXPOSED.load(SeqCst) => 0..0,
            Self::Static => inner(range.end),
            // Only the first thread's stack is never given to another use.
            Self::Stack(owner, Some(frame)) if owner == std::process::id() => inner(range.end.min(frame.slot)),
            Self::Stack(..) | Self::Other => 0..0,
        }
    }
}
