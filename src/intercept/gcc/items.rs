//! What the clauses of one of GCC's directives list.

use crate::plugin::ALIGNMENT;
use crate::profiler::items::{Item, List};

// `enum gomp_map_kind`.
pub const TO: u16 = 1;
pub const FROM: u16 = 2;
const FIRSTPRIVATE: u16 = 0x0c;
const FIRSTPRIVATE_INT: u16 = 0x0d;
const USE_DEVICE_PTR: u16 = 0x0e;
const ZERO_LEN_ARRAY_SECTION: u16 = 0x0f;
pub const ALWAYS: u16 = 0x10;
pub const RELEASE: u16 = 0x17;
const STRUCTS: [u16; 2] = [0x1c, 0x5c];
pub const IMPLICIT: u16 = 0x60;

/// A region's block is aligned to four pointers.
const REGION_SLACK: usize = 31;

/// It is made only of the arguments of a call that is under way, whose lists have `count` elements.
#[derive(Clone, Copy)]
pub struct Items {
    pub(super) count: usize,
    pub(super) starts: List<usize>,
    pub(super) sizes: List<usize>,
    /// With the logarithm of the alignment in the high byte.
    pub(super) kinds: List<u16>,
    pub(super) blocks: Allocates,
}

/// What libgomp allocates for the items that are new to the device.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Allocates {
    /// One block, which also holds a region's arguments.
    OneWithArguments,
    /// A block for each item, struct or descriptor.
    OneForEach,
    Any,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub kind: u16,
    pub alignment_log: u16,
    pub start: usize,
    pub bytes: usize,
}

impl Entry {
    fn is_attachment(self) -> bool {
        self.kind & 0x7c == 0x50
    }

    /// Whether it is of the types `alloc`, `to`, `from` or `tofrom`, with any modifier. For others the size is no size.
    fn is_data(self) -> bool {
        self.kind & 0x0c == 0 && !self.is_attachment() && self.bytes > 0
    }

    /// The same, with no modifier but `always`.
    fn is_plain(self) -> bool {
        self.is_data() && [0, ALWAYS, IMPLICIT].contains(&(self.kind & !(TO | FROM)))
    }

    /// Whether it may be given storage, and has a byte in `other`.
    fn meets(self, other: Self) -> bool {
        let is_stored = !self.is_attachment()
            && ![FIRSTPRIVATE, FIRSTPRIVATE_INT, USE_DEVICE_PTR, ZERO_LEN_ARRAY_SECTION].contains(&self.kind);
        is_stored && self.start.wrapping_sub(other.start) < other.bytes
            || self.is_data() && other.start.wrapping_sub(self.start) < self.bytes
    }
}

impl Items {
    pub(super) const NONE: Self =
        Self { count: 0, starts: List::NONE, sizes: List::NONE, kinds: List::NONE, blocks: Allocates::Any };

    fn all(&self) -> impl Iterator<Item = Entry> {
        // SAFETY: see the type.
        (0..self.count).map(|index| unsafe {
            let (kind, start, bytes) = (self.kinds.get(index), self.starts.get(index), self.sizes.get(index));
            Entry { kind: kind & 0xff, alignment_log: kind >> 8, start, bytes }
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Item> {
        self.all().filter(|it| it.is_data()).map(|Entry { start, bytes, .. }| Item { start, bytes, name: 0 })
    }

    /// The items that a block has room for stand for those that are in it.
    pub fn identity(&self, bytes: usize) -> Option<u64> {
        let copies = self.all().filter(|it| it.kind == FIRSTPRIVATE).map(|it| it.bytes);
        let arguments = copies.fold(self.count * size_of::<usize>() + REGION_SLACK, usize::saturating_add);
        let room = bytes.saturating_sub(if self.blocks == Allocates::OneWithArguments { arguments } else { 0 });
        let places = self.iter().filter(|item| item.bytes <= room).map(|item| item.start as u64);
        places.reduce(|mixed, start| mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ start)
    }

    /// libgomp asks for spare bytes to align a block, to a pointer at least. If it is aligned, they are at the end.
    pub fn slack(&self, bytes: usize) -> usize {
        let spare = |entry: Entry| (1usize << entry.alignment_log.clamp(3, 31)) - 1;
        let fits = |entry: Entry| entry.is_data() && bytes.checked_sub(spare(entry)) == Some(entry.bytes);
        let is_sure = self.blocks == Allocates::OneForEach
            && self.all().any(fits)
            && self.all().all(|entry| spare(entry) < ALIGNMENT);
        // A struct or a descriptor may have the same size by chance, and a lesser alignment.
        let may_be_its = |&entry: &Entry| fits(entry) || !entry.is_data() && !entry.is_attachment();
        self.all().filter(may_be_its).map(spare).min().filter(|_| is_sure).unwrap_or(0)
    }

    /// The items that mean the same if they are mapped on their own: no part of a struct, and sharing no byte.
    pub(super) fn separable(&self, is_wanted: impl Fn(Entry) -> bool) -> Vec<Entry> {
        let mut members = 0;
        let is_free = |&(index, entry): &(usize, Entry)| {
            let is_member = members > 0;
            members = if STRUCTS.contains(&entry.kind) { entry.bytes } else { members - usize::from(is_member) };
            let is_whole = entry.start != 0 && isize::try_from(entry.bytes).is_ok();
            let is_alone = || !self.all().enumerate().any(|(at, other)| at != index && other.meets(entry));
            !is_member && entry.is_plain() && is_whole && is_wanted(entry) && is_alone()
        };
        self.all().enumerate().filter(is_free).map(|it| it.1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each item is its kind with the alignment, its start and its size.
    fn with<R>(list: &[(u16, usize, usize)], blocks: Allocates, ask: impl FnOnce(Items) -> R) -> R {
        let kinds = Vec::from_iter(list.iter().map(|it| it.0));
        let (starts, sizes): (Vec<_>, Vec<_>) = list.iter().map(|it| (it.1, it.2)).unzip();
        let (starts, sizes, kinds) = (List::of(&starts), List::of(&sizes), List::of(&kinds));
        ask(Items { count: list.len(), starts, sizes, kinds, blocks })
    }

    #[test]
    fn only_what_is_certainly_spare_is_slack() {
        let (array, structure, member) = ((0x401, 0x1000, 96), (0x21c, 0x2000, 1), (0x201, 0x2000, 60));
        let slack = |list: &[_], bytes| with(list, Allocates::OneForEach, |items| items.slack(bytes));
        assert_eq!([slack(&[array], 111), slack(&[array], 96), slack(&[array, (0x350, 0x3000, 0)], 111)], [15, 0, 15]);
        assert_eq!([slack(&[array, (0x001, 0x2000, 104)], 111), slack(&[array, structure, member], 111)], [7, 7]);
        assert_eq!([slack(&[(0x901, 0x1000, 512)], 1023), with(&[array], Allocates::Any, |it| it.slack(111))], [0, 0]);
    }

    #[test]
    fn members_and_items_that_share_bytes_stay_together() {
        let list = [
            (0x303, 0x1000, 0x100),
            (0x31c, 0x2000, 2),
            (0x301, 0x2000, 8),
            (0x302, 0x2010, 8),
            (0x363, 0x3000, 8),
            (0x301, 0x4000, 0x100),
            (0x302, 0x4080, 0x100),
            (0x301, 0x5000, 0x100),
            (0x305, 0x5040, 64),
            (0x350, 0x1008, 0),
            (0x30d, 0x1010, 0),
            (0x301, 0, 8),
            (0x300, 0x9000_0000, usize::MAX >> 1 << 1),
        ];
        let starts =
            |list| with(list, Allocates::Any, |it| Vec::from_iter(it.separable(|_| true).iter().map(|it| it.start)));
        assert_eq!((starts(&list[..12]), starts(&list[12..])), (vec![0x1000, 0x3000], vec![]));
    }
}
