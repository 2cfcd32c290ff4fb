//! The map kinds that only OpenACC has, and those that mean something else there.

use crate::directive::{Format, Items, MapType, Meaning};
use crate::intercept::gcc::items::{self, Entry, FROM, Layout, TO, USE_DEVICE_PTR};
use std::ops::Range;

// `enum gomp_map_kind`.
pub const ALLOC: u16 = 0;
/// The clauses `present`, `deviceptr` and `no_create`.
pub const PRESENT: u16 = 0x06;
pub const DEVICE_POINTER: u16 = 0x08;
pub const IF_PRESENT: u16 = 0x0b;
const USE_DEVICE_PTR_IF_PRESENT: u16 = 0x10;
/// A bit. In a construct it forbids data that is present, in an `update` it requires that, and in an exit it finalizes.
pub const FORCE: u16 = 0x80;

/// Where the entries are from.
#[derive(PartialEq)]
pub enum Clauses {
    Compute,
    Data,
    /// `enter data`, `exit data`, `declare`, and the routines that do the same.
    Dynamic,
    Update,
}

impl Clauses {
    fn layout(&self) -> Layout {
        if *self == Self::Dynamic { Layout::BlockForEach } else { Layout::Unknown }
    }
}

impl Entry {
    /// Whether it is from `use_device`, which only `host_data` has.
    pub fn is_use_device(self) -> bool {
        [USE_DEVICE_PTR, USE_DEVICE_PTR_IF_PRESENT].contains(&self.kind)
    }

    /// Whether it is data that the directive does not map.
    fn is_only_used(self) -> bool {
        [PRESENT, IF_PRESENT].contains(&self.kind) && self.bytes > 0
    }
}

impl Format for Clauses {
    unsafe fn map_type(&self, items: &Items, index: usize) -> Option<MapType> {
        // SAFETY: the same contract, and the items are from `items::new`.
        let (entry, map_type) = unsafe { (items::entry(items, index), self.layout().map_type(items, index)) };
        // An optional argument that is absent has no address.
        map_type.or(entry.is_only_used().then(MapType::default)).filter(|_| entry.start != 0)
    }

    fn gives_addresses(&self, items: &Items) -> bool {
        items::entries(items).any(Entry::is_use_device)
    }

    unsafe fn meaning(&self, items: &Items, index: usize) -> (Meaning, Range<usize>) {
        // SAFETY: the same contract, and the items are from `items::new`.
        let (entry, as_in_openmp) = unsafe { (items::entry(items, index), self.layout().meaning(items, index)) };
        let Entry { kind, start, bytes, .. } = entry;
        match as_in_openmp {
            _ if start == 0 => (Meaning::Other, 0..0),
            _ if entry.is_only_used() => (Meaning::Data { is_implicit: true }, start..start.saturating_add(bytes)),
            _ if entry.is_use_device() => (Meaning::Pointer, start..start),
            _ if kind == DEVICE_POINTER && *self == Self::Compute && bytes == size_of::<usize>() => {
                // SAFETY: libgomp is about to copy the pointer from there.
                let value = unsafe { (start as *const usize).read_unaligned() };
                (Meaning::Value, value..value)
            }
            // GCC does not mark the `copy` that it adds. An `update` without the bit has the clause `if_present`.
            (Meaning::Data { .. }, range) => {
                let may_be_added = *self == Self::Compute && kind & !FORCE == TO | FROM;
                (Meaning::Data { is_implicit: may_be_added || *self == Self::Update && kind & FORCE == 0 }, range)
            }
            other => other,
        }
    }

    fn unnamed_entries(&self, items: &Items) -> Vec<(u16, u64)> {
        self.layout().unnamed_entries(items)
    }

    fn block_identity(&self, items: &Items, on_host: usize, bytes: usize) -> Option<u64> {
        self.layout().block_identity(items, on_host, bytes).or(Some(0))
    }

    fn padding(&self, items: &Items, bytes: usize) -> usize {
        self.layout().padding(items, bytes)
    }
}

/// The first entry for which libgomp ends the program, unless it is present by then.
pub fn absent_entry(items: &Items, is_update: bool, is_present: impl Fn(usize) -> bool) -> Option<usize> {
    let is_needed = |entry: Entry| {
        entry.kind == PRESENT && entry.bytes > 0 || is_update && entry.is_data() && entry.kind & FORCE != 0
    };
    items::entries(items).position(|entry| is_needed(entry) && entry.start != 0 && !is_present(entry.start))
}

/// A bit for each entry that is data, and for which the directive will allocate. `None` if bits cannot say that.
pub fn new_entries(items: &Items, is_dynamic: bool, is_present: impl Fn(usize) -> bool) -> Option<u128> {
    let (mut new, mut members_left) = (0, 0);
    for (index, entry) in items::entries(items).enumerate() {
        if entry.is_data() && entry.start != 0 && !is_present(entry.start) {
            // A struct's members share a block.
            new |= 1u128.checked_shl(index as u32).filter(|_| !(is_dynamic && members_left > 0))?;
        }
        members_left = if entry.is_struct() { entry.bytes } else { members_left.saturating_sub(1) };
    }
    Some(new)
}
