//! Decodes the items of the directives of clang and flang.

use crate::directive::{Array, Format, Items, MapType};

// `enum tgt_map_type`.
const TO: i64 = 1;
const FROM: i64 = 2;
const ALWAYS: i64 = 4;
const LITERAL: i64 = 0x100;

/// libomptarget gives each item a block of its own, and says which host data that is for.
struct Llvm;

impl Format for Llvm {
    unsafe fn map_type(&self, items: &Items, index: usize) -> Option<MapType> {
        // SAFETY: the same contract, and only `Arrays` gives items this format.
        let bits = unsafe { Array::<i64>(items.map_types.cast()).get(index) };
        let [to, from, always] = [TO, FROM, ALWAYS].map(|bit| bits & bit != 0);
        (bits & LITERAL == 0).then_some(MapType { to, from, always })
    }
}

/// The arrays of a directive, in the order of `KernelArgsTy`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Arrays {
    pub bases: usize,
    pub starts: Array<usize>,
    pub sizes: Array<usize>,
    pub types: Array<i64>,
    pub names: Array<usize>,
    pub mappers: Array<usize>,
}

impl Arrays {
    #[inline]
    pub fn items(self, count: u32) -> Items {
        let Self { starts, sizes, types, names, mappers, .. } = self;
        Items { count: count as usize, starts, sizes, map_types: types.0.cast(), names, mappers, format: &Llvm }
    }
}
