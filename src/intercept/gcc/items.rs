//! Decodes the items of GCC's directives, and knows how libgomp lays them out in a block.

use crate::directive::{Array, Format, Item, Items, MapType, Meaning};
use crate::plugin::ALIGNMENT;
use std::ops::Range;

// `enum gomp_map_kind`.
pub const TO: u16 = 1;
pub const FROM: u16 = 2;
pub const DELETE: u16 = 7;
const FIRSTPRIVATE: u16 = 0x0c;
const FIRSTPRIVATE_INT: u16 = 0x0d;
pub const USE_DEVICE_PTR: u16 = 0x0e;
const ZERO_LEN_ARRAY_SECTION: u16 = 0x0f;
pub const ALWAYS: u16 = 0x10;
pub const RELEASE: u16 = 0x17;
const STRUCTS: [u16; 2] = [0x1c, 0x5c];
pub const IMPLICIT: u16 = 0x60;
/// The bits of the `present` modifier.
const PRESENT: u16 = 0x84;
/// The size of an entry that stands for a list, from a clause with `iterator`.
const ITERATOR: usize = usize::MAX;

/// libgomp asks for one byte less than a block's alignment on top of its size, and the driver's blocks are aligned. So
/// that many bytes at the end belong to no item. The alignment is at least that of a pointer, or for a region of four.
const LEAST_PADDING: usize = size_of::<usize>() - 1;
const REGION_PADDING: usize = 4 * size_of::<usize>() - 1;

/// What libgomp allocates for the items that are new to the device.
#[derive(PartialEq)]
pub enum Layout {
    /// One block, which also holds a region's arguments.
    OneBlockWithArguments,
    /// A block for each item, struct or descriptor.
    BlockForEach,
    Unknown,
}

/// Each of `kinds` has the logarithm of its item's alignment in the high byte.
#[inline]
pub fn new(
    count: usize,
    starts: Array<usize>,
    sizes: Array<usize>,
    kinds: Array<u16>,
    format: &'static dyn Format,
) -> Items {
    let [bases, names, mappers] = [Array::NULL; 3];
    Items { count, bases, starts, sizes, map_types: kinds.0.cast(), names, mappers, format, first_id: 0 }
}

/// The items of the directive at `caller`, with the numbers by which the collector gives them names.
#[inline]
pub fn numbered(items: Items, caller: usize) -> Items {
    Items { first_id: if items.count < 1 << 12 { 1 << 63 | (caller as u64) << 12 } else { 0 }, ..items }
}

/// One element of the arrays. Not every entry is an item.
#[derive(Clone, Copy)]
pub struct Entry {
    pub kind: u16,
    pub alignment_log: u16,
    pub start: usize,
    pub bytes: usize,
}

/// # Safety
/// The items are from [`new`], and `index` is below their count.
#[inline]
pub unsafe fn entry(items: &Items, index: usize) -> Entry {
    // SAFETY: the caller's contract.
    let (kind, start, bytes) =
        unsafe { (Array::<u16>(items.map_types.cast()).get(index), items.starts.get(index), items.sizes.get(index)) };
    Entry { kind: kind & 0xff, alignment_log: kind >> 8, start, bytes }
}

pub fn entries(items: &Items) -> impl Iterator<Item = Entry> {
    // SAFETY: this folder has no other items than those from `new`.
    (0..items.count).map(|index| unsafe { entry(items, index) })
}

impl Entry {
    /// As the compiler passes it.
    pub fn encoded_kind(self) -> u16 {
        self.kind | self.alignment_log << 8
    }

    /// Whether its size is the number of the members that follow it.
    pub fn is_struct(self) -> bool {
        STRUCTS.contains(&self.kind)
    }

    /// Whether only a directive that unmaps has such an entry, if that is no construct.
    pub fn is_of_exit(self) -> bool {
        // `from` and `detach`, each forced or not.
        [RELEASE, DELETE].contains(&self.kind) || [FROM, 0x51].contains(&(self.kind & 0x7f))
    }

    pub fn is_attachment(self) -> bool {
        // `GOMP_MAP_DEEP_COPY_P`: attach and detach, forced or not.
        self.kind & 0x7c == 0x50
    }

    /// Whether it is of the types `alloc`, `to`, `from` or `tofrom`, with any modifier. For others the size is no size.
    pub fn is_data(self) -> bool {
        // Neither `GOMP_MAP_FLAG_SPECIAL_0` nor `GOMP_MAP_FLAG_SPECIAL_1` is set.
        self.kind & 0x0c == 0 && !self.is_attachment() && ![0, ITERATOR].contains(&self.bytes)
    }

    /// The same, with no modifier but `always`.
    pub fn is_plain(self) -> bool {
        self.is_data() && [0, ALWAYS, IMPLICIT].contains(&(self.kind & !(TO | FROM)))
    }

    /// Whether it means the same in a data region as in a `target` region.
    pub fn suits_a_data_region(self) -> bool {
        // Pointers and descriptors, with `always`, and of a section of length zero.
        const OF_POINTERS: [u16; 5] = [0x04, 0x05, 0x1d, 0x52, 0x53];
        let others = [FIRSTPRIVATE, FIRSTPRIVATE_INT, ZERO_LEN_ARRAY_SECTION];
        let is_empty_data = Self { bytes: 1, ..self }.is_plain() && self.bytes == 0;
        let is_listed = [&OF_POINTERS[..], &others, &STRUCTS].iter().any(|kinds| kinds.contains(&self.kind));
        self.is_plain() || is_empty_data || self.is_attachment() || is_listed && self.bytes != ITERATOR
    }

    /// Whether it may be given storage, and has a byte in `other`.
    fn overlaps(self, other: Self) -> bool {
        let is_stored = !self.is_attachment()
            && ![FIRSTPRIVATE, FIRSTPRIVATE_INT, USE_DEVICE_PTR, ZERO_LEN_ARRAY_SECTION].contains(&self.kind);
        is_stored && self.start.wrapping_sub(other.start) < other.bytes
            || self.is_data() && other.start.wrapping_sub(self.start) < self.bytes
    }
}

impl Format for Layout {
    unsafe fn map_type(&self, items: &Items, index: usize) -> Option<MapType> {
        // SAFETY: the same contract, and only `new` gives items this format.
        let entry = unsafe { entry(items, index) };
        let [to, from, always] = [TO, FROM, ALWAYS].map(|bit| entry.kind & bit != 0);
        entry.is_data().then_some(MapType { to, from, always })
    }

    unsafe fn meaning(&self, items: &Items, index: usize) -> (Meaning, Range<usize>) {
        // SAFETY: the same contract, and only `new` gives items this format.
        let entry @ Entry { kind, start, bytes, .. } = unsafe { entry(items, index) };
        let has_no_copy = [RELEASE, DELETE].contains(&kind) || kind & PRESENT == PRESENT;
        match kind {
            FIRSTPRIVATE_INT => (Meaning::Value, start..start),
            ZERO_LEN_ARRAY_SECTION => (Meaning::Pointer, start..start),
            _ if bytes == ITERATOR && (Entry { bytes: 1, ..entry }.is_data() || has_no_copy) => {
                (Meaning::Unknown("iterator"), 0..0)
            }
            FIRSTPRIVATE => (Meaning::Private, start..start.saturating_add(bytes)),
            _ if entry.is_data() || has_no_copy && bytes > 0 => {
                (Meaning::Data { is_implicit: kind & IMPLICIT == IMPLICIT }, start..start.saturating_add(bytes))
            }
            _ => (Meaning::Other, 0..0),
        }
    }

    fn gives_addresses(&self, items: &Items) -> bool {
        entries(items).any(|entry| entry.kind == USE_DEVICE_PTR)
    }

    fn unnamed_entries(&self, items: &Items) -> Vec<(u16, u64)> {
        entries(items).map(|entry| (entry.encoded_kind(), entry.bytes as u64)).collect()
    }

    /// libgomp does not say which items are in a block, so it is a hash of all that the block has room for.
    fn block_identity(&self, items: &Items, _: usize, bytes: usize) -> Option<u64> {
        let copies = entries(items).filter(|it| it.kind == FIRSTPRIVATE).map(|it| it.bytes);
        let arguments = copies.fold(items.count * size_of::<usize>() + REGION_PADDING, usize::saturating_add);
        let room = bytes.saturating_sub(if *self == Self::OneBlockWithArguments { arguments } else { 0 });
        let starts = entries(items).filter(|it| it.is_data() && it.bytes <= room).map(|it| it.start as u64);
        starts.reduce(|mixed, start| mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ start)
    }

    fn padding(&self, items: &Items, bytes: usize) -> usize {
        let padding = |entry: Entry| (1usize << entry.alignment_log.clamp(3, 31)) - 1;
        let fits = |entry: Entry| entry.is_data() && bytes.checked_sub(padding(entry)) == Some(entry.bytes);
        let is_sure =
            *self == Self::BlockForEach && entries(items).any(fits) && entries(items).all(|it| padding(it) < ALIGNMENT);
        // A struct or a descriptor may have the same size by chance, and a lesser alignment.
        let may_be_in_it = |&entry: &Entry| fits(entry) || !entry.is_data() && !entry.is_attachment();
        entries(items).filter(may_be_in_it).map(padding).min().filter(|_| is_sure).unwrap_or(0)
    }

    fn least_padding(&self, items: &Items) -> usize {
        if *self == Self::OneBlockWithArguments {
            return REGION_PADDING;
        }
        // A block that needs more alignment than the driver's may start later in its allocation.
        let least = entries(items).map(|entry| entry.alignment_log.min(ALIGNMENT.ilog2() as u16)).min();
        least.map_or(0, |log| (1 << log) - 1).max(LEAST_PADDING)
    }
}

/// The kinds with which a data region maps what a region with these items does, but for its private copies. `None`
/// unless each entry `suits` that.
pub fn kinds_of_data_region(items: &Items, suits: impl Fn(Entry) -> bool) -> Option<Vec<u16>> {
    let entries = Vec::from_iter(entries(items));
    let attaches_to_private = entries.windows(2).any(|pair| pair[0].kind == FIRSTPRIVATE && pair[1].is_attachment());
    let kind = |entry: &Entry| if entry.kind == FIRSTPRIVATE { FIRSTPRIVATE_INT } else { entry.kind };
    let kinds = entries.iter().map(|entry| Entry { kind: kind(entry), ..*entry }.encoded_kind());
    (!attaches_to_private && entries.iter().all(|&entry| suits(entry))).then(|| kinds.collect())
}

/// The items that mean the same if they are mapped on their own, and whose start `is_wanted`. They are no part of a
/// struct, and share no byte with another entry.
///
/// libgomp's `exit data` downloads a struct with an attached pointer eight bytes at a time. So if the items are to be
/// downloaded `by_exit_data`, such a struct is left out too.
pub fn separable(items: &Items, by_exit_data: bool, is_wanted: impl Fn(usize) -> bool) -> Vec<Item> {
    let mut members_left = 0;
    let is_separable = Vec::from_iter(entries(items).enumerate().map(|(index, entry)| {
        let is_member = members_left > 0;
        members_left = if entry.is_struct() { entry.bytes } else { members_left - usize::from(is_member) };
        let is_valid_range = entry.start != 0 && isize::try_from(entry.bytes).is_ok();
        let is_alone = || !entries(items).enumerate().any(|(at, other)| at != index && other.overlaps(entry));
        let is_attached_to =
            |other: Entry| other.is_attachment() && other.start.wrapping_sub(entry.start) < entry.bytes;
        let comes_in_pieces = by_exit_data && entry.kind & FROM != 0 && entries(items).any(is_attached_to);
        !is_member && !comes_in_pieces && entry.is_plain() && is_valid_range && is_wanted(entry.start) && is_alone()
    }));
    items.iter().filter(|item| is_separable[item.index]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each item is its kind with the alignment, its start and its size.
    fn with<R>(list: &[(u16, usize, usize)], layout: &'static Layout, ask: impl FnOnce(&Items) -> R) -> R {
        let kinds = Vec::from_iter(list.iter().map(|it| it.0));
        let (starts, sizes): (Vec<_>, Vec<_>) = list.iter().map(|it| (it.1, it.2)).unzip();
        ask(&new(list.len(), Array(starts.as_ptr()), Array(sizes.as_ptr()), Array(kinds.as_ptr()), layout))
    }

    #[test]
    fn only_what_is_certainly_spare_is_padding() {
        let (array, structure, member) = ((0x401, 0x1000, 96), (0x21c, 0x2000, 1), (0x201, 0x2000, 60));
        let padding = |list: &[_], bytes| with(list, &Layout::BlockForEach, |items| items.format.padding(items, bytes));
        assert_eq!(
            [padding(&[array], 111), padding(&[array], 96), padding(&[array, (0x350, 0x3000, 0)], 111)],
            [15, 0, 15]
        );
        assert_eq!([padding(&[array, (0x001, 0x2000, 104)], 111), padding(&[array, structure, member], 111)], [7, 7]);
        assert_eq!(
            [padding(&[(0x901, 0x1000, 512)], 1023), with(&[array], &Layout::Unknown, |it| it.format.padding(it, 111))],
            [0, 0]
        );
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
        let starts = |list, by_exit_data| {
            let separable = with(list, &Layout::Unknown, |it| separable(it, by_exit_data, |_| true));
            Vec::from_iter(separable.iter().map(|it| it.start))
        };
        assert_eq!((starts(&list[..12], false), starts(&list[12..], false)), (vec![0x1000, 0x3000], vec![]));
        assert_eq!(starts(&list[..12], true), [0x3000]);
    }
}
