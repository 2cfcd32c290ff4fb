//! The program's blocks on the host's heap: their sizes, and pages of their own.
//!
//! A guard covers whole pages, and must cover nothing but mapped data. So a block that the program's own code allocates
//! starts at a page and is padded to the end of one. It is still the C library's block, and any `free` takes it.

use super::guards;
use crate::plugin::scan::PAGE;
use process::Lock;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A shorter block is hardly an array.
const SHORTEST: usize = 64;
/// A block takes up to two pages more than its size. So only this many below [`LARGE`] get pages of their own at a time,
/// and only so many in all, because each takes longer than `malloc` does.
const MOST_SMALL: usize = 2048;
const MOST_SMALL_EVER: u64 = 1 << 17;
const LARGE: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct HeapBlock {
    pub start: usize,
    pub bytes: usize,
    /// The return address of its allocation.
    pub caller: usize,
    /// Greater for a later block.
    pub serial: u64,
    /// Whether it is from `calloc`.
    pub is_zeroed: bool,
    /// Whether any of it has ever been mapped.
    pub was_mapped: bool,
    /// Whether the system or another process may use it at any time, so that it cannot be guarded.
    pub is_exposed: bool,
}

impl HeapBlock {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.bytes
    }

    /// With its padding.
    pub fn pages(&self) -> Range<usize> {
        self.start..(self.start + self.bytes).next_multiple_of(PAGE)
    }
}

#[derive(Default)]
struct Heap {
    blocks: BTreeMap<usize, HeapBlock>,
    small: usize,
    serial: u64,
}

static HEAP: Lock<Heap> = Lock::new(Heap { blocks: BTreeMap::new(), small: 0, serial: 0 });
static HAS_ROOM_FOR_SMALL: AtomicBool = AtomicBool::new(true);

thread_local! {
    static IS_IN_TABLE: Cell<bool> = const { Cell::new(false) };
}

/// `None` inside another such call, as when the table frees one of its own nodes.
fn with<R>(work: impl FnOnce(&mut Heap) -> Option<R>) -> Option<R> {
    if IS_IN_TABLE.replace(true) {
        return None;
    }
    let _leave = process::Finally(|| IS_IN_TABLE.set(false));
    HEAP.with(|heap| {
        let result = work(heap);
        HAS_ROOM_FOR_SMALL.store(heap.small < MOST_SMALL && heap.serial < MOST_SMALL_EVER, Relaxed);
        result
    })
}

impl Heap {
    fn remove(&mut self, start: usize) -> Option<HeapBlock> {
        self.blocks.remove(&start).inspect(|block| self.small -= usize::from(block.bytes < LARGE))
    }

    fn holding(&mut self, address: usize) -> Option<&mut HeapBlock> {
        self.blocks.range_mut(..=address).next_back().map(|it| it.1).filter(|block| address < block.start + block.bytes)
    }
}

/// A block with pages of its own. `None` leaves the allocation to the function that the program has called.
pub fn allocate(bytes: usize, is_zeroed: bool, caller: usize) -> Option<usize> {
    let is_wanted = bytes >= LARGE || bytes >= SHORTEST && HAS_ROOM_FOR_SMALL.load(Relaxed);
    let padded = bytes.checked_next_multiple_of(PAGE).filter(|_| is_wanted)?;
    // SAFETY: it takes any size.
    let start = Some(unsafe { libc::memalign(PAGE, padded) } as usize).filter(|&start| start != 0)?;
    // SAFETY: the pages are the new block's. Dropping them leaves a sparse array without memory, as `calloc` does.
    unsafe {
        if is_zeroed && (bytes < LARGE || libc::madvise(start as *mut _, padded, libc::MADV_DONTNEED) != 0) {
            std::ptr::write_bytes(start as *mut u8, 0, bytes);
        }
    }
    with(|heap| {
        // Code whose calls are not intercepted yet may have freed blocks that were here.
        while let Some((&old, _)) =
            heap.blocks.range(..start + padded).next_back().filter(|it| it.1.range().end > start)
        {
            heap.remove(old);
        }
        heap.serial += 1;
        heap.small += usize::from(bytes < LARGE);
        let block =
            HeapBlock { start, bytes, caller, serial: heap.serial, is_zeroed, was_mapped: false, is_exposed: false };
        heap.blocks.insert(start, block)
    });
    Some(start)
}

/// Forgets a block that is about to be freed, and leaves no guard on it.
#[inline]
pub fn remove(start: usize) -> Option<HeapBlock> {
    let may_be_ours = start != 0 && start.is_multiple_of(PAGE);
    may_be_ours.then(|| with(|heap| heap.remove(start)))?.inspect(|block| guards::release(&block.pages()))
}

#[inline]
pub fn starting_at(start: usize) -> Option<HeapBlock> {
    (start != 0 && start.is_multiple_of(PAGE)).then(|| with(|heap| heap.blocks.get(&start).copied()))?
}

pub fn find(address: usize) -> Option<HeapBlock> {
    with(|heap| heap.holding(address).copied())
}

/// Changes what is known of the block that holds `address`, and returns that.
pub fn mark(address: usize, change: impl FnOnce(&mut HeapBlock)) -> Option<HeapBlock> {
    with(|heap| {
        let block = heap.holding(address)?;
        change(block);
        Some(*block)
    })
}

/// The serial of the last block so far.
pub fn last_serial() -> u64 {
    with(|heap| Some(heap.serial)).unwrap_or(u64::MAX)
}
