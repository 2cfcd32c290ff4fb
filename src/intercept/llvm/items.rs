//! Decodes the items of the directives of clang and flang.

use crate::directive::{Array, Format, Items, MapType, Meaning};
use std::ffi::CStr;
use std::ops::Range;

// `enum tgt_map_type`.
const TO: i64 = 1;
pub const FROM: i64 = 2;
pub const ALWAYS: i64 = 4;
const RETURN_PARAMETER: i64 = 0x40;
const PRIVATE: i64 = 0x80;
const LITERAL: i64 = 0x100;
const IMPLICIT: i64 = 0x200;
const ATTACH: i64 = 0x4000;
const NON_CONTIGUOUS: i64 = 1 << 44;
/// The bits above hold the index of a member's struct, plus one.
const MEMBER_OF_SHIFT: u32 = 48;
/// clang 22 gives a strided section whose length is no constant its bytes, in place of the number of its dimensions.
const MOST_DIMENSIONS: usize = 7;
/// What is assumed of a strided section whose element is not known.
const LONGEST_ELEMENT: usize = 16;

/// `__tgt_target_non_contig`. The last dimension is the element.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Dimension {
    offset: usize,
    count: usize,
    stride: usize,
}

/// The bytes that a strided section spans at least. Releases differ in the unit of an offset, so that counts as bytes.
fn span(base: usize, dimensions: &[Dimension]) -> Range<usize> {
    let outer = &dimensions[..dimensions.len().saturating_sub(1)];
    let start = outer.iter().fold(base, |sum, it| sum.saturating_add(it.offset));
    let last =
        outer.iter().fold(start, |sum, it| sum.saturating_add(it.count.saturating_sub(1).saturating_mul(it.stride)));
    let element = dimensions.last().map_or(0, |it| it.count.saturating_mul(it.stride));
    start..if dimensions.iter().any(|it| it.count == 0) { start } else { last.saturating_add(element) }
}

/// clang 19 passes a strided section of one dimension as if it had no stride. Only its name, `;a[0:n:2];…`, has that.
fn dropped_stride(name: &str) -> Option<usize> {
    let (_, section) = name.split(';').nth(1)?.strip_suffix(']')?.rsplit_once('[')?;
    let [_, _, stride] = Vec::from_iter(section.split(':'))[..] else { return None };
    stride.trim().parse().ok().filter(|&stride| stride > 1 && !section.contains('?'))
}

/// libomptarget gives each item a block of its own, and says which host data that is for.
struct Llvm;

impl Format for Llvm {
    unsafe fn map_type(&self, items: &Items, index: usize) -> Option<MapType> {
        // SAFETY: the same contract, and only `Arrays` gives items this format.
        let bits = unsafe { Array::<i64>(items.map_types.cast()).get(index) };
        let [to, from, always] = [TO, FROM, ALWAYS].map(|bit| bits & bit != 0);
        (bits & LITERAL == 0).then_some(MapType { to, from, always })
    }

    fn gives_addresses(&self, items: &Items) -> bool {
        // SAFETY: each index is below the count, and only `Arrays` gives items this format.
        (0..items.count).any(|index| unsafe { Array::<i64>(items.map_types.cast()).get(index) } & RETURN_PARAMETER != 0)
    }

    /// PyOMP names an array's descriptor, and not the member that has its elements.
    unsafe fn name(&self, items: &Items, index: usize) -> usize {
        // SAFETY: the same contract, only `Arrays` gives items this format, and a name is a C string.
        unsafe {
            let (name, bits) = (items.names.get(index), Array::<i64>(items.map_types.cast()).get(index));
            let parent = ((bits as u64 >> MEMBER_OF_SHIFT) as usize).checked_sub(1).filter(|&it| it < index);
            let is_empty = |_: &usize| name != 0 && CStr::from_ptr(name as *const _).to_bytes().starts_with(b";;;");
            parent.filter(is_empty).map_or(name, |parent| items.names.get(parent))
        }
    }

    unsafe fn meaning(&self, items: &Items, index: usize) -> (Meaning, Range<usize>) {
        let types = Array::<i64>(items.map_types.cast());
        // SAFETY: the same contract, and only `Arrays` gives items this format.
        let (bits, start, bytes) = unsafe { (types.get(index), items.starts.get(index), items.sizes.get(index)) };
        // SAFETY: as above.
        let is_parent =
            index + 1 < items.count && unsafe { types.get(index + 1) } >> MEMBER_OF_SHIFT == index as i64 + 1;
        let meaning = match () {
            () if bits & (ATTACH | RETURN_PARAMETER) != 0 => Meaning::Other,
            () if bits & LITERAL != 0 => Meaning::Value,
            // Intel's compilers ask so for scratch memory.
            () if bits & PRIVATE != 0 && start == 0 => Meaning::Other,
            () if bits & PRIVATE != 0 => Meaning::Private,
            () if bits & NON_CONTIGUOUS != 0 && bytes > MOST_DIMENSIONS => Meaning::Other,
            () if bits & NON_CONTIGUOUS != 0 => {
                // SAFETY: as above, and such an entry has the address and the number of its dimensions.
                let (base, dimensions) =
                    unsafe { (items.bases.get(index), std::slice::from_raw_parts(start as *const _, bytes)) };
                return (Meaning::Strided, span(base, dimensions));
            }
            () if bytes == 0 => Meaning::Pointer,
            () if is_parent => Meaning::Parent,
            () => Meaning::Data { is_implicit: bits & IMPLICIT != 0 },
        };
        // SAFETY: as above, and a name is a C string.
        let name = unsafe {
            Some(items.names.get(index)).filter(|&name| name != 0).map(|name| CStr::from_ptr(name as *const _))
        };
        match name
            .and_then(|name| dropped_stride(name.to_str().ok()?))
            .filter(|_| matches!(meaning, Meaning::Data { .. }))
        {
            Some(stride) => {
                let span = bytes.saturating_sub(LONGEST_ELEMENT).saturating_mul(stride).max(bytes);
                (Meaning::Strided, start..start.saturating_add(span))
            }
            None => (meaning, start..start.saturating_add(bytes)),
        }
    }
}

/// The arrays of a directive, in the order of `KernelArgsTy`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Arrays {
    pub bases: Array<usize>,
    pub starts: Array<usize>,
    pub sizes: Array<usize>,
    pub types: Array<i64>,
    pub names: Array<usize>,
    pub mappers: Array<usize>,
}

/// The start of `KernelArgsTy`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelArguments {
    version: u32,
    pub count: u32,
    pub arrays: Arrays,
    trip_count: u64,
    pub flags: u64,
}

impl Arrays {
    #[inline]
    pub fn items(self, count: u32) -> Items {
        let Self { bases, starts, sizes, types, names, mappers } = self;
        let (count, map_types) = (count as usize, types.0.cast());
        Items { count, bases, starts, sizes, map_types, names, mappers, format: &Llvm, first_id: 0 }
    }
}
