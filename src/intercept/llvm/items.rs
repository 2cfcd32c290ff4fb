//! What the clauses of one of LLVM's directives list.

use crate::profiler::items::{Item, List};

const MAP_LITERAL: i64 = 0x100;

/// The start of `KernelArgsTy`. It is made only of the arguments of a call that is under way, whose lists have `count`
/// elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Items {
    pub(super) version: u32,
    pub(super) count: u32,
    pub(super) bases: usize,
    pub(super) starts: List<usize>,
    pub(super) sizes: List<usize>,
    pub(super) types: List<i64>,
    pub(super) names: List<usize>,
    pub(super) mappers: List<usize>,
}

impl Items {
    pub fn iter(&self) -> impl Iterator<Item = Item> {
        // SAFETY: see the type.
        (0..self.count as usize).filter_map(|index| unsafe {
            let item =
                Item { start: self.starts.get(index), bytes: self.sizes.get(index), name: self.names.get(index) };
            (self.types.get(index) & MAP_LITERAL == 0).then_some(item)
        })
    }

    pub fn mapper(&self) -> usize {
        // SAFETY: see the type.
        unsafe {
            (0..self.count as usize)
                .find(|&index| self.mappers.get(index) != 0)
                .map_or(0, |index| self.names.get(index))
        }
    }
}
