//! Sub-volumes of N-dimensional arrays: checked, merged, and cut into boxes.

use crate::error::{Error, Result};
use crate::limits::MAX_DIMENSIONS;
use crate::shape::region::{Extent, Layout};

/// Where a sub-volume lies in a row-major array, in elements.
#[derive(Debug, Clone, Copy)]
pub struct Window<'a> {
    /// What messages call the array.
    pub name: &'static str,
    pub offsets: &'a [usize],
    pub dimensions: &'a [usize],
    /// Whether the outermost dimension is as long as the sub-volume needs, whatever the list says.
    pub is_open: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis<const N: usize> {
    pub count: usize,
    /// In bytes, for each array.
    pub strides: [usize; N],
}

/// One non-empty sub-volume as it lies in `N` arrays. Axes of length 1 are dropped, and
/// neighbouring axes are merged where every array allows it.
#[derive(Debug)]
pub struct Volume<const N: usize> {
    /// The offset of the first byte in each array.
    pub starts: [usize; N],
    /// Innermost first; the first is the row, counted in bytes.
    axes: [Axis<N>; MAX_DIMENSIONS + 1],
    rank: usize,
}

/// Refuses a number of dimensions that is not supported.
pub fn check_rank(rank: i64) -> Result<usize> {
    usize::try_from(rank).ok().filter(|rank| (1..=MAX_DIMENSIONS).contains(rank)).ok_or(Error::Rank { rank })
}

impl Window<'_> {
    /// Checks that `volume` fits, and returns the size of the whole array in bytes.
    pub fn check(&self, element_size: usize, volume: &[usize]) -> Result<usize> {
        check_rank(volume.len() as i64)?;
        for (argument, found) in [("offsets", self.offsets.len()), ("dimensions", self.dimensions.len())] {
            if found != volume.len() {
                return Err(Error::LengthMismatch { argument, found, expected: volume.len() });
            }
        }
        let mut bytes = element_size;
        for (dimension, &volume) in volume.iter().enumerate() {
            let offset = self.offsets[dimension];
            let extent =
                if self.is_open && dimension == 0 { offset.saturating_add(volume) } else { self.dimensions[dimension] };
            if offset.checked_add(volume).is_none_or(|end| end > extent) {
                return Err(Error::PastDimension { array: self.name, dimension, offset, volume, extent });
            }
            bytes = bytes
                .checked_mul(extent)
                .filter(|&bytes| isize::try_from(bytes).is_ok())
                .ok_or(Error::Overflow { what: self.name })?;
        }
        Ok(bytes)
    }
}

impl<const N: usize> Volume<N> {
    /// Checks the description; `None` stands for a valid sub-volume without elements.
    pub fn new(element_size: usize, volume: &[usize], windows: [Window; N]) -> Result<Option<Self>> {
        if element_size == 0 {
            return Err(Error::EmptyElement);
        }
        for window in &windows {
            window.check(element_size, volume)?;
        }
        if volume.contains(&0) {
            return Ok(None);
        }
        let mut this = Self::element(element_size);
        let mut strides = [element_size; N];
        for (dimension, &count) in volume.iter().enumerate().rev() {
            this.repeat(Axis { count, strides });
            for (side, window) in windows.iter().enumerate() {
                this.starts[side] += window.offsets[dimension] * strides[side];
                // The last product is not used, and that of an open dimension may be anything.
                strides[side] = strides[side].wrapping_mul(window.dimensions[dimension]);
            }
        }
        Ok(Some(this))
    }

    /// A single element, which has a size.
    #[inline(always)]
    pub fn element(size: usize) -> Self {
        let mut axes = [Axis { count: 1, strides: [0; N] }; MAX_DIMENSIONS + 1];
        axes[0] = Axis { count: size, strides: [1; N] };
        Self { starts: [0; N], axes, rank: 1 }
    }

    /// Adds an outer axis. Strides are taken modulo 2⁶⁴, but [`Self::span`] and the tests for overlap need
    /// each to pass the span so far.
    #[inline]
    pub fn repeat(&mut self, axis: Axis<N>) {
        let inner = &mut self.axes[self.rank - 1];
        if inner.strides.map(|stride| stride.wrapping_mul(inner.count)) == axis.strides {
            inner.count *= axis.count;
        } else if axis.count > 1 {
            self.axes[self.rank] = axis;
            self.rank += 1;
        }
    }

    pub fn bytes(&self) -> usize {
        self.axes[..self.rank].iter().map(|axis| axis.count).product()
    }

    /// The bytes from the first to the last in array `side`, gaps included.
    pub fn span(&self, side: usize) -> usize {
        span(&self.axes[..self.rank], side)
    }

    /// The size of each of [`Self::boxes`].
    pub fn extent(&self) -> Extent {
        Extent { width: self.axes[0].count, rows: self.axes[1].count, slices: self.axes[2].count }
    }

    /// The boxes that make up the sub-volume, given the address of its first byte in each array.
    pub fn boxes(&self, firsts: [usize; N]) -> impl ExactSizeIterator<Item = [Layout; N]> {
        self.addresses(3, firsts).map(|addresses| {
            std::array::from_fn(|side| Layout {
                address: addresses[side],
                row_pitch: self.axes[1].strides[side],
                slice_pitch: self.axes[2].strides[side],
            })
        })
    }

    /// The start of every block made of the `inner` innermost axes, ascending.
    fn addresses(&self, inner: usize, firsts: [usize; N]) -> impl ExactSizeIterator<Item = [usize; N]> {
        let outer = &self.axes[inner.min(self.rank)..self.rank];
        (0..outer.iter().map(|axis| axis.count).product()).map(move |mut index: usize| {
            let mut addresses = firsts;
            for axis in outer {
                for (address, stride) in addresses.iter_mut().zip(axis.strides) {
                    *address = address.wrapping_add(stride.wrapping_mul(index % axis.count));
                }
                index /= axis.count;
            }
            addresses
        })
    }
}

impl Volume<1> {
    /// Whether this one at the first address and `other` at the second share a byte. Faces of one array that merely
    /// interleave do not.
    pub fn meets(&self, other: &Self, [a, b]: [usize; 2]) -> bool {
        if a + self.span(0) <= b || b + other.span(0) <= a {
            return false;
        }
        let axes = &self.axes[..self.rank];
        if *axes == other.axes[..other.rank] {
            return is_difference(axes, a.abs_diff(b));
        }
        let mut others = other.addresses(1, [b]).peekable();
        self.addresses(1, [a]).any(|[row]| {
            while others.next_if(|[start]| start + other.axes[0].count <= row).is_some() {}
            others.peek().is_some_and(|&[start]| start < row + axes[0].count)
        })
    }
}

impl Volume<2> {
    /// Whether the two sides share a byte.
    #[inline]
    pub fn overlaps(&self, [a, b]: [usize; 2]) -> bool {
        a + self.span(0) > b && b + self.span(1) > a && self.sides_meet([a, b])
    }

    pub fn has_equal_strides(&self) -> bool {
        self.axes.iter().all(|axis| axis.strides[0] == axis.strides[1])
    }

    #[inline(never)]
    fn sides_meet(&self, firsts: [usize; 2]) -> bool {
        let side = |side: usize| {
            let axes = self.axes.map(|Axis { count, strides }| Axis { count, strides: [strides[side]] });
            Volume { starts: [0], axes, rank: self.rank }
        };
        side(0).meets(&side(1), firsts)
    }
}

fn span<const N: usize>(axes: &[Axis<N>], side: usize) -> usize {
    1 + axes.iter().map(|axis| (axis.count - 1) * axis.strides[side]).sum::<usize>()
}

/// Whether two bytes of the sub-volume lie `distance` apart. The inner axes span no more than one
/// stride, so only the two nearest multiples of it can be part of the answer.
fn is_difference(axes: &[Axis<1>], distance: usize) -> bool {
    if distance >= span(axes, 0) {
        return false;
    }
    let Some((outer, inner)) = axes.split_last() else { return true };
    let stride = outer.strides[0];
    let (steps, rest) = (distance / stride, distance % stride);
    is_difference(inner, rest) || (steps + 1 < outer.count && is_difference(inner, stride - rest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// The offset of each byte of the sub-volume, element by element.
    fn model(element_size: usize, volume: &[usize], window: Window) -> Vec<usize> {
        let mut indices = vec![0];
        for (dimension, &count) in volume.iter().enumerate() {
            let (offset, extent) = (window.offsets[dimension], window.dimensions[dimension]);
            indices = indices.iter().flat_map(|i| (0..count).map(move |j| i * extent + offset + j)).collect();
        }
        indices.iter().flat_map(|i| i * element_size..(i + 1) * element_size).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..crate::testing::seeded() })]

        #[test]
        fn boxes_and_overlap_match_the_model(
            element_size in 1usize..4,
            axes in prop::collection::vec((1usize..4, 0usize..3, 0usize..2, 0usize..3, 0usize..2), 1..6),
            same_shape: bool,
            shift in 0usize..40,
        ) {
            let volume: Vec<_> = axes.iter().map(|a| a.0).collect();
            let offsets: [Vec<_>; 2] = [axes.iter().map(|a| a.1).collect(), axes.iter().map(|a| a.3).collect()];
            let dimensions: [Vec<_>; 2] = if same_shape {
                [(); 2].map(|()| axes.iter().map(|a| a.0 + a.1.max(a.3) + a.2).collect())
            } else {
                [axes.iter().map(|a| a.0 + a.1 + a.2).collect(), axes.iter().map(|a| a.0 + a.3 + a.4).collect()]
            };
            let windows = [0, 1].map(|side| Window { name: "array", offsets: &offsets[side], dimensions: &dimensions[side], is_open: false });
            let merged = Volume::new(element_size, &volume, windows).unwrap().unwrap();
            let expected = windows.map(|window| model(element_size, &volume, window));

            for (side, expected) in expected.iter().enumerate() {
                let extent = merged.extent();
                let bytes: Vec<_> = merged
                    .boxes(merged.starts)
                    .flat_map(|at| extent.row_corners().map(move |row| at[side].moved_to(row).address))
                    .flat_map(|row| row..row + extent.width)
                    .collect();
                prop_assert_eq!(&bytes, expected);
                prop_assert_eq!(merged.span(side), bytes[bytes.len() - 1] + 1 - bytes[0]);
            }
            let shared = expected[1].iter().any(|byte| expected[0].binary_search(&(byte + shift)).is_ok());
            prop_assert_eq!(merged.overlaps([merged.starts[0], merged.starts[1] + shift]), shared);
        }
    }

    #[test]
    fn a_face_across_the_rows_is_one_column() {
        let array = Window { name: "array", offsets: &[0; 3], dimensions: &[256; 3], is_open: false };
        let face = Volume::new(8, &[256, 256, 1], [array]).unwrap().unwrap();
        assert_eq!(face.extent(), Extent { width: 8, rows: 65536, slices: 1 });
    }
}
