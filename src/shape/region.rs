//! Boxes of up to three dimensions: the shapes that plugins fill and copy.

/// The size of a box: `slices` of `rows` of `width` contiguous bytes. None of them is 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub width: usize,
    pub rows: usize,
    pub slices: usize,
}

/// Where a box lies. Its rows ascend and do not overlap; a pitch along an axis of length 1 is
/// never used. `slice_pitch` need not be a multiple of `row_pitch`.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub address: usize,
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

/// A position in a box: the byte in its row, the row in its slice, and the slice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Corner {
    pub x: usize,
    pub y: usize,
    pub z: usize,
}

/// A box in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub at: Layout,
    pub extent: Extent,
}

impl Extent {
    pub fn linear(width: usize) -> Self {
        Self { width, rows: 1, slices: 1 }
    }

    pub fn is_linear(&self) -> bool {
        self.rows == 1 && self.slices == 1
    }

    pub fn row_count(&self) -> usize {
        self.rows * self.slices
    }

    pub fn bytes(&self) -> usize {
        self.width * self.row_count()
    }

    /// The start of each row, in order.
    pub fn row_corners(self) -> impl Iterator<Item = Corner> {
        (0..self.slices).flat_map(move |z| (0..self.rows).map(move |y| Corner { x: 0, y, z }))
    }

    /// Each slice, as its corner and size.
    pub fn each_slice(self) -> impl Iterator<Item = (Corner, Self)> {
        (0..self.slices).map(move |z| (Corner { x: 0, y: 0, z }, Self { slices: 1, ..self }))
    }

    /// Cuts the box into pieces of at most `bytes` bytes.
    pub fn pieces(self, bytes: usize) -> Pieces {
        let width = self.width.min(bytes);
        let rows = (bytes / width).min(self.rows);
        let slices = if rows == self.rows { (bytes / (width * rows)).min(self.slices) } else { 1 };
        Pieces { whole: self, step: Extent { width, rows, slices } }
    }
}

impl Layout {
    /// A box of `extent` with no gaps.
    pub fn packed(address: usize, extent: Extent) -> Self {
        Self { address, row_pitch: extent.width, slice_pitch: extent.width * extent.rows }
    }

    /// The same pitches, starting at `corner`. It also serves a box that descends, with pitches modulo 2⁶⁴.
    pub fn moved_to(self, corner: Corner) -> Self {
        let offset = corner.y.wrapping_mul(self.row_pitch).wrapping_add(corner.z.wrapping_mul(self.slice_pitch));
        Self { address: self.address.wrapping_add(offset) + corner.x, ..self }
    }

    /// The bytes from the first to the last of a box of `extent`, gaps included.
    pub fn span(&self, extent: Extent) -> usize {
        extent.width + (extent.rows - 1) * self.row_pitch + (extent.slices - 1) * self.slice_pitch
    }

    pub fn is_packed(&self, extent: Extent) -> bool {
        self.span(extent) == extent.bytes()
    }
}

impl Region {
    pub fn linear(address: usize, bytes: usize) -> Self {
        let extent = Extent::linear(bytes);
        Self { at: Layout::packed(address, extent), extent }
    }
}

/// A box cut into smaller ones, which threads can take by number.
#[derive(Debug, Clone, Copy)]
pub struct Pieces {
    whole: Extent,
    step: Extent,
}

impl Pieces {
    fn counts(&self) -> [usize; 3] {
        let Self { whole, step } = self;
        [whole.width.div_ceil(step.width), whole.rows.div_ceil(step.rows), whole.slices.div_ceil(step.slices)]
    }

    pub fn count(&self) -> usize {
        self.counts().iter().product()
    }

    /// Where piece `index` starts in the box, and its size.
    pub fn get(&self, index: usize) -> (Corner, Extent) {
        let Self { whole, step } = self;
        let [across, down, _] = self.counts();
        let corner = Corner {
            x: index % across * step.width,
            y: index / across % down * step.rows,
            z: index / across / down * step.slices,
        };
        let extent = Extent {
            width: step.width.min(whole.width - corner.x),
            rows: step.rows.min(whole.rows - corner.y),
            slices: step.slices.min(whole.slices - corner.z),
        };
        (corner, extent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn pieces_cover_each_byte_once(width in 1usize..20, rows in 1usize..9, slices in 1usize..9, limit in 1usize..400) {
            let whole = Extent { width, rows, slices };
            let pieces = whole.pieces(limit);
            let mut covered = Vec::new();
            for (corner, extent) in (0..pieces.count()).map(|index| pieces.get(index)) {
                prop_assert!(extent.bytes() <= limit);
                let at = Layout::packed(0, whole).moved_to(corner);
                for row in extent.row_corners() {
                    let start = at.moved_to(row).address;
                    covered.extend(start..start + extent.width);
                }
            }
            prop_assert!(covered.into_iter().eq(0..whole.bytes()));
        }
    }
}
