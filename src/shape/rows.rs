//! The rows of a rectangle as LLVM and libgomp find them, which is with no regard for the array's dimensions.
//!
//! Rows may then run into each other, and offsets and strides count modulo 2⁶⁴. Any number of dimensions will do.

use crate::shape::volume::Window;

/// Where the rows lie in one array. Offsets are in bytes from the array's address, and may wrap around.
pub struct Rows {
    /// The offset of the lowest byte.
    pub lowest: usize,
    /// The bytes from the lowest to the highest, gaps included.
    pub span: usize,
    /// The bytes of one row.
    pub width: usize,
    /// The bytes of all rows.
    pub bytes: usize,
    /// The count and the stride of each dimension that repeats the row somewhere else.
    axes: Vec<(usize, usize)>,
}

impl Rows {
    /// `None` if there are none, or more than an address space holds. The lists have one length.
    pub fn new(element_size: usize, volume: &[usize], window: Window) -> Option<Self> {
        let (&columns, outer) = volume.split_last()?;
        let width = element_size.checked_mul(columns).filter(|&width| width > 0)?;
        let lowest = element_size.wrapping_mul(window.offsets[outer.len()]);
        let mut rows = Self { lowest, span: width, width, bytes: width, axes: Vec::new() };
        let mut stride = element_size;
        for (dimension, &count) in outer.iter().enumerate().rev() {
            stride = stride.wrapping_mul(window.dimensions[dimension + 1]);
            let (descends, step) = (stride.cast_signed() < 0, stride.cast_signed().unsigned_abs());
            let reach = step.checked_mul(count.checked_sub(1)?)?;
            let first = rows.lowest.wrapping_add(stride.wrapping_mul(window.offsets[dimension]));
            rows.lowest = if descends { first.wrapping_sub(reach) } else { first };
            rows.span = rows.span.checked_add(reach)?;
            rows.bytes = rows.bytes.checked_mul(count)?;
            if reach > 0 {
                rows.axes.push((count, step));
            }
        }
        Some(rows)
    }

    /// The offset of each row, in no particular order.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.axes.iter().map(|&(count, _)| count).product()).map(|mut row: usize| {
            self.axes.iter().fold(self.lowest, |offset, &(count, stride)| {
                let index = row % count;
                row /= count;
                offset.wrapping_add(index * stride)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn rows_hold_the_elements_that_indexing_gives(
            size in 1isize..4,
            axes in prop::collection::vec((1isize..4, -2isize..4, -2isize..4), 1..5),
        ) {
            let mut elements = vec![0];
            for &(count, offset, extent) in &axes {
                elements = elements.iter().flat_map(|i| (0..count).map(move |j| i * extent + offset + j)).collect();
            }
            let expected = BTreeSet::from_iter(elements.iter().flat_map(|i| i * size..(i + 1) * size));
            let list = |pick: fn(&(isize, isize, isize)) -> isize| Vec::from_iter(axes.iter().map(|it| pick(it) as usize));
            let window = Window { name: "array", offsets: &list(|it| it.1), dimensions: &list(|it| it.2), is_open: true };
            let rows = Rows::new(size as usize, &list(|it| it.0), window).unwrap();
            let found = rows.offsets().flat_map(|row| row as isize..row as isize + rows.width as isize);
            prop_assert_eq!(&BTreeSet::from_iter(found), &expected);
            let (lowest, highest) = (*expected.first().unwrap(), *expected.last().unwrap());
            prop_assert_eq!((rows.lowest as isize, rows.span as isize), (lowest, highest + 1 - lowest));
            prop_assert_eq!(rows.bytes, elements.len() * size as usize);
        }
    }
}
