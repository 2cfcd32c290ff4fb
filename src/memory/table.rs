//! The allocation table, which finds the block that holds an address.
//!
//! A radix tree like a page table: an allocation is entered in the largest slots that it covers
//! whole. A look-up writes nothing and takes at most six steps, however many allocations there
//! are. Nodes and records are reused but never freed, so a reader needs no lock.

use crate::config;
use crate::plugin::{ALIGNMENT, MemoryKind};
use process::Lock;
use process::sync::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU16, AtomicUsize};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const LEVEL_BITS: u32 = 8;
const LEAF_SHIFT: u32 = ALIGNMENT.ilog2();
/// Below the root.
const LEVELS: u32 = 5;
const ROOT_SHIFT: u32 = LEAF_SHIFT + LEVELS * LEVEL_BITS;
/// Addresses have at most 57 bits; those above repeat the last, as Intel's GPU pointers do.
const ROOT_SLOTS: usize = 1 << (57 - ROOT_SHIFT);
const RECORDS_PER_SLAB: usize = 128;

/// The record of one allocation from a plugin: in use, or waiting in a pool.
pub struct Block {
    /// Inverted, so that a leak checker does not take it for a pointer to the block.
    base: AtomicUsize,
    /// The base itself, if the block may go to a cache, where it must not look lost.
    anchor: AtomicUsize,
    capacity: AtomicUsize,
    /// The bytes asked for, or 0 while the block is free.
    size: AtomicUsize,
    /// The bytes of the plugin's allocation that come before the base. Only a wrapping allocator adds any.
    prefix: AtomicU16,
    owner: AtomicI32,
    memory: AtomicU8,
    /// Whether the OpenMP runtime asked for it, and not a routine.
    is_from_runtime: AtomicBool,
    /// Whether it was asked for as memory that must be zero, and not as stacks or the like.
    needs_zeroes: AtomicBool,
    next_spare: AtomicPtr<Block>,
}

struct Slot {
    record: AtomicPtr<Block>,
    child: AtomicPtr<Node>,
}

type Node = [Slot; 1 << LEVEL_BITS];

static ROOT: [Slot; ROOT_SLOTS] =
    [const { Slot { record: AtomicPtr::new(ptr::null_mut()), child: AtomicPtr::new(ptr::null_mut()) } }; ROOT_SLOTS];
/// The unused records. A forked child goes on allocating on the host.
static SPARE: Lock<Option<&Block>> = Lock::new(None);

#[inline]
fn follow<T>(link: &AtomicPtr<T>) -> Option<&'static T> {
    // SAFETY: links hold only NULL and nodes or records, which are never freed once linked.
    unsafe { link.load(Acquire).as_ref() }
}

/// The block that holds `address`.
#[inline]
pub fn find(address: usize) -> Option<&'static Block> {
    let holding = |record: &&Block| address.wrapping_sub(record.base()) < record.capacity();
    let mut slot = &ROOT[(address >> ROOT_SHIFT) % ROOT_SLOTS];
    // A fixed count, so that the loop is unrolled and its shifts are constants.
    for level in (0..LEVELS).rev() {
        if let Some(record) = follow(&slot.record) {
            return Some(record).filter(holding);
        }
        let node = follow(&slot.child)?;
        slot = &node[(address >> (LEAF_SHIFT + level * LEVEL_BITS)) % node.len()];
    }
    follow(&slot.record).filter(holding)
}

/// Enters a block, still marked free. `None` means that the host is out of memory.
pub fn insert(base: usize, capacity: usize, owner: i32, memory: MemoryKind) -> Option<&'static Block> {
    let record = spare()?;
    record.base.store(!base, Relaxed);
    record.anchor.store(if config::get().under_sanitizer { 0 } else { base }, Relaxed);
    record.capacity.store(capacity, Relaxed);
    record.owner.store(owner, Relaxed);
    record.memory.store(memory as u8, Relaxed);
    if mark(&ROOT, ROOT_SHIFT, base..base + capacity, ptr::from_ref(record).cast_mut()).is_none() {
        remove(record);
        return None;
    }
    Some(record)
}

/// Forgets a free block. Call it before the plugin can give the address out again.
pub fn remove(record: &'static Block) {
    record.set_prefix(0);
    mark(&ROOT, ROOT_SHIFT, record.range(), ptr::null_mut());
    SPARE.with(|first| push(first, record));
}

/// Visits each block of `owner` once. One that comes or goes meanwhile may be missed.
pub fn for_each(owner: i32, visit: &mut dyn FnMut(&'static Block)) {
    /// The slots cover the addresses from `start` on.
    fn under(slots: &[Slot], start: usize, shift: u32, visit: &mut dyn FnMut(&'static Block)) {
        for (slot, start) in slots.iter().zip((start..).step_by(1 << shift)) {
            let starts_here = |record: &&Block| (record.base() % (ROOT_SLOTS << ROOT_SHIFT)) >> shift == start >> shift;
            follow(&slot.record).filter(starts_here).into_iter().for_each(&mut *visit);
            follow(&slot.child).into_iter().for_each(|node| under(node, start, shift - LEVEL_BITS, visit));
        }
    }
    under(&ROOT, 0, ROOT_SHIFT, &mut |record| {
        if record.owner() == owner {
            visit(record);
        }
    });
}

/// Points the slots under `range` to `record`. Ranges of different blocks share nodes but no slot.
fn mark(slots: &[Slot], shift: u32, range: Range<usize>, record: *mut Block) -> Option<()> {
    let mut at = range.start;
    while at < range.end {
        let slot = &slots[(at >> shift) % slots.len()];
        let end = (at | ((1 << shift) - 1)).saturating_add(1).min(range.end);
        if end - at == 1 << shift || shift == LEAF_SHIFT {
            slot.record.store(record, Release);
        } else if let Some(node) = follow(&slot.child) {
            mark(node, shift - LEVEL_BITS, at..end, record)?;
        } else if !record.is_null() {
            grow(slot)?;
            continue;
        }
        at = end;
    }
    Some(())
}

fn grow(slot: &Slot) -> Option<()> {
    // SAFETY: a node has a size, zero bytes are a valid one, and it is freed only if never linked.
    unsafe {
        let node = ptr::NonNull::new(alloc_zeroed(Layout::new::<Node>()))?.as_ptr();
        if slot.child.compare_exchange(ptr::null_mut(), node.cast(), AcqRel, Acquire).is_err() {
            dealloc(node, Layout::new::<Node>());
        }
    }
    Some(())
}

fn spare() -> Option<&'static Block> {
    type Slab = [Block; RECORDS_PER_SLAB];
    SPARE.with(|first| {
        if first.is_none() {
            // SAFETY: a slab has a size, zero bytes are valid records, and it is never freed.
            let slab = unsafe { alloc_zeroed(Layout::new::<Slab>()).cast::<Slab>().as_ref() }?;
            slab.iter().rev().for_each(|record| push(first, record));
        }
        std::mem::replace(first, first.and_then(|record| follow(&record.next_spare)))
    })
}

fn push(first: &mut Option<&'static Block>, record: &'static Block) {
    let next = first.replace(record).map_or(ptr::null(), ptr::from_ref);
    record.next_spare.store(next.cast_mut(), Relaxed);
}

impl Block {
    #[inline]
    pub fn base(&self) -> usize {
        !self.base.load(Relaxed)
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity.load(Relaxed)
    }

    #[inline]
    pub fn prefix(&self) -> usize {
        self.prefix.load(Relaxed).into()
    }

    /// The addresses from the base to the end of the capacity.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.base()..self.base() + self.capacity()
    }

    /// Puts the base this far into the plugin's block. Only the block's holder may.
    pub fn set_prefix(&self, prefix: u16) {
        let (start, bytes) = (self.base() - self.prefix(), self.capacity() + self.prefix());
        self.base.store(!(start + usize::from(prefix)), Relaxed);
        self.capacity.store(bytes - usize::from(prefix), Relaxed);
        self.prefix.store(prefix, Relaxed);
    }

    /// The bytes in use; 0 if the block is free.
    #[inline]
    pub fn size(&self) -> usize {
        self.size.load(Acquire)
    }

    /// Returns the size before, so that of two racing frees only one sees the block in use.
    pub fn set_size(&self, size: usize) -> usize {
        self.size.swap(size, AcqRel)
    }

    #[inline]
    pub fn is_from_runtime(&self) -> bool {
        self.is_from_runtime.load(Relaxed)
    }

    #[inline]
    pub fn set_from_runtime(&self, is_from_runtime: bool) {
        self.is_from_runtime.store(is_from_runtime, Relaxed);
    }

    #[inline]
    pub fn needs_zeroes(&self) -> bool {
        self.needs_zeroes.load(Relaxed)
    }

    #[inline]
    pub fn set_needs_zeroes(&self, needs_zeroes: bool) {
        self.needs_zeroes.store(needs_zeroes, Relaxed);
    }

    #[inline]
    pub fn owner(&self) -> i32 {
        self.owner.load(Relaxed)
    }

    #[inline]
    pub fn memory(&self) -> MemoryKind {
        match self.memory.load(Relaxed) {
            0 => MemoryKind::Device,
            1 => MemoryKind::Pinned,
            _ => MemoryKind::Shared,
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn neighbours_of_any_size_are_told_apart(blocks in prop::collection::vec((0u32..34, 1usize..300, 0usize..2), 1..8)) {
            // Far from any real allocation, and with the high bits set.
            let mut at = 0xff00_ffff_ffff_0000;
            let mut records = Vec::new();
            for (shift, count, gap) in blocks {
                let capacity = (ALIGNMENT * count) << shift;
                records.push((at, capacity, gap, insert(at, capacity, 0, MemoryKind::Device).unwrap()));
                at += capacity + gap * ALIGNMENT;
            }
            for (base, capacity, gap, record) in records {
                let inside = [base, base + capacity / 3, base + capacity - 1];
                prop_assert!(inside.iter().all(|&address| find(address).is_some_and(|found| ptr::eq(found, record))));
                prop_assert!(gap == 0 || find(base + capacity).is_none());
                prop_assert!(find(base ^ (1 << 63)).is_none());
                remove(record);
                prop_assert!(inside.iter().all(|&address| find(address).is_none()));
            }
        }
    }
}

#[cfg(all(test, loom))]
mod models {
    use super::*;
    use process::sync::in_every_order;
    use process::sync::loom::thread::spawn;

    const FIRST: usize = 1 << 40;
    const SECOND: usize = FIRST + ALIGNMENT;

    fn enter(base: usize, owner: i32) -> &'static Block {
        insert(base, ALIGNMENT, owner, MemoryKind::Device).unwrap()
    }

    fn owner_of(address: usize) -> Option<i32> {
        find(address).map(Block::owner)
    }

    /// One test, because the models share the list of spare records.
    #[test]
    fn threads_enter_find_and_remove_neighbours() {
        in_every_order(|| _ = config::get());
        let on_an_empty_table = |test: fn()| {
            in_every_order(move || {
                SPARE.with(|first| *first = None);
                test();
            })
        };
        // Both need the same nodes.
        on_an_empty_table(|| {
            let other = spawn(|| _ = enter(SECOND, 2));
            enter(FIRST, 1);
            other.join().unwrap();
            assert_eq!([FIRST, SECOND].map(owner_of), [Some(1), Some(2)]);
        });
        // A record is whole as soon as it can be found. loom would never let a reader that starts first see it.
        on_an_empty_table(|| {
            enter(SECOND, 2);
            let other = spawn(|| assert!(matches!(owner_of(FIRST), None | Some(1))));
            enter(FIRST, 1);
            other.join().unwrap();
        });
        // A block is found while its neighbour's record is given up and used again.
        on_an_empty_table(|| {
            let (_, second) = (enter(FIRST, 1), enter(SECOND, 2));
            let other = spawn(|| assert_eq!(owner_of(FIRST), Some(1)));
            remove(second);
            enter(SECOND + ALIGNMENT, 3);
            other.join().unwrap();
            assert_eq!([SECOND, SECOND + ALIGNMENT].map(owner_of), [None, Some(3)]);
        });
    }
}
