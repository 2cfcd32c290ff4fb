//! The array argument of a rectangular fill or copy.

use crate::shape::volume::Window;
use ompt::Place;

/// An array on a device, and where a sub-volume starts in it.
#[derive(Debug, Clone, Copy)]
pub struct Array<'a> {
    pub place: Place,
    pub offsets: &'a [usize],
    pub dimensions: &'a [usize],
}

impl<'a> Array<'a> {
    pub fn window(&self, name: &'static str) -> Window<'a> {
        Window { name, offsets: self.offsets, dimensions: self.dimensions, is_open: false }
    }
}
