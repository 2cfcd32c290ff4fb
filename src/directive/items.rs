//! The list items of a directive's `map`, `to` and `from` clauses.

use std::ops::Range;

/// One range of host data.
#[derive(Clone, Copy)]
pub struct Item {
    /// Its place in the compiler's arrays.
    pub index: usize,
    pub start: usize,
    pub bytes: usize,
    pub map_type: MapType,
    /// The address of a C string with the variable's name and place in the source, or 0.
    pub name: usize,
}

impl Item {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.bytes
    }
}

/// `alloc` and `release` are neither `to` nor `from`.
#[derive(Clone, Copy, Default)]
pub struct MapType {
    pub to: bool,
    pub from: bool,
    pub always: bool,
}

/// What an entry of the compiler's arrays stands for, as far as the checker needs to know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// A range of host data that is mapped, unmapped or updated.
    Data {
        is_implicit: bool,
    },
    /// The same for a struct or a descriptor that is there for the sake of its members.
    Parent,
    /// A strided section of an `update`. The entry's range is from its first byte to its last, or less.
    Strided,
    /// A pointer that the runtime translates, if it points into mapped data.
    Pointer,
    /// A value that the region gets as it is.
    Value,
    /// Bytes of which the region gets a copy.
    Private,
    /// A clause that is not decoded, with its name.
    Unknown(&'static str),
    Other,
}

/// An array that a compiler passes, which may be NULL.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Array<T>(pub *const T);

impl<T: Copy + Default> Array<T> {
    pub const NULL: Self = Self(std::ptr::null());

    /// The default value if it is NULL.
    ///
    /// # Safety
    /// It is NULL, or has more than `index` elements.
    #[inline]
    pub unsafe fn get(self, index: usize) -> T {
        // SAFETY: the caller's contract.
        if self.0.is_null() { T::default() } else { unsafe { self.0.add(index).read() } }
    }
}

/// What is particular to a compiler: its map types, and how its runtime lays items out in a block.
pub trait Format: Sync {
    /// `None` for an entry that is no range of host data, such as a value or a pointer to attach.
    ///
    /// # Safety
    /// `index` is below the items' count.
    unsafe fn map_type(&self, items: &Items, index: usize) -> Option<MapType>;

    /// What any entry stands for, and its bytes on the host.
    ///
    /// # Safety
    /// `index` is below the items' count.
    unsafe fn meaning(&self, items: &Items, index: usize) -> (Meaning, Range<usize>);

    /// The address of an entry's name, or 0.
    ///
    /// # Safety
    /// `index` is below the items' count.
    unsafe fn name(&self, items: &Items, index: usize) -> usize {
        // SAFETY: the same contract.
        unsafe { items.names.get(index) }
    }

    /// Whether a data directive has `use_device_ptr` or `use_device_addr`.
    fn gives_addresses(&self, items: &Items) -> bool;

    /// For a compiler that passes no names: each entry's kind and size, by which it can be found in the source.
    fn unnamed_entries(&self, _items: &Items) -> Vec<(u16, u64)> {
        Vec::new()
    }

    /// A number that tells the host data in a new block of `bytes` from other data. `None` for a block that holds only
    /// a kernel's arguments. `on_host` is the address that the runtime gives for it, or 0.
    fn block_identity(&self, _items: &Items, on_host: usize, _bytes: usize) -> Option<u64> {
        Some(on_host as u64)
    }

    /// The bytes at the end of a new block of `bytes` that certainly belong to no item.
    fn padding(&self, _items: &Items, _bytes: usize) -> usize {
        0
    }

    /// The same for any block that the directive may allocate.
    fn least_padding(&self, _items: &Items) -> usize {
        0
    }
}

/// The compiler's arrays. They are the arguments of a call that is under way, and have `count` elements each.
#[derive(Clone, Copy)]
pub struct Items {
    pub count: usize,
    /// The arrays that sections are of, where the compiler passes those.
    pub bases: Array<usize>,
    pub starts: Array<usize>,
    pub sizes: Array<usize>,
    /// Only `format` knows the type of the elements.
    pub map_types: *const (),
    pub names: Array<usize>,
    /// The functions of `declare mapper`.
    pub mappers: Array<usize>,
    pub format: &'static dyn Format,
    /// If there are no names, this plus an entry's index may stand for its name; or 0.
    pub first_id: u64,
}

impl Items {
    pub fn iter(&self) -> impl Iterator<Item = Item> {
        // SAFETY: each index is below the count of the arrays.
        (0..self.count).filter_map(|index| unsafe {
            let (start, bytes, name) = (self.starts.get(index), self.sizes.get(index), self.format.name(self, index));
            Some(Item { index, start, bytes, map_type: self.format.map_type(self, index)?, name })
        })
    }

    /// Every entry, also those that are no range of host data.
    pub fn entries(&self) -> impl Iterator<Item = (Meaning, Item)> {
        // SAFETY: each index is below the count of the arrays.
        (0..self.count).map(|index| unsafe {
            let (meaning, range) = self.format.meaning(self, index);
            let (map_type, name) =
                (self.format.map_type(self, index).unwrap_or_default(), self.format.name(self, index));
            (meaning, Item { index, start: range.start, bytes: range.len(), map_type, name })
        })
    }

    pub fn has_mappers(&self) -> bool {
        // SAFETY: each index is below the count of the arrays.
        (0..self.count).any(|index| unsafe { self.mappers.get(index) } != 0)
    }

    /// The item that the runtime's operation on these host bytes is for.
    pub fn holding(&self, start: usize, bytes: usize) -> Option<Item> {
        let holders = self.iter().filter(|item| start.wrapping_sub(item.start) < item.bytes);
        holders.min_by_key(|item| (item.bytes.abs_diff(bytes), item.name == 0))
    }

    /// The name of an item whose mapper may map data that no item holds, or 0.
    pub fn name_with_mapper(&self) -> usize {
        // SAFETY: each index is below the count of the arrays.
        unsafe { (0..self.count).find(|&index| self.mappers.get(index) != 0).map_or(0, |index| self.names.get(index)) }
    }
}
