//! Array sections, as Fortran has them: each dimension has a stride of its own, which may be negative.

use crate::error::{Error, Result};
use crate::shape::volume::{Axis, Volume};

/// The greatest rank of a Fortran array.
pub const MAX_RANK: usize = 15;

#[derive(Debug, Clone, Copy, Default)]
pub struct Dimension {
    pub count: usize,
    /// In bytes.
    pub stride: isize,
}

#[derive(Debug, Clone, Copy)]
pub struct Section {
    /// What messages call it.
    pub name: &'static str,
    /// The address of the first element, which need not be the lowest.
    pub first: usize,
    pub element_size: usize,
    pub rank: usize,
    /// The first `rank` count.
    pub dimensions: [Dimension; MAX_RANK],
    /// Whether the compiler may have passed a copy of it, in host memory.
    pub may_be_temporary: bool,
}

/// The bytes of a section, in ascending order.
pub struct Footprint {
    pub lowest: usize,
    pub volume: Volume<1>,
}

/// The elements of two sections, paired and in the order in which the destination ascends.
pub struct Pairing {
    /// Its starts are offsets from the lowest byte of each side.
    pub volume: Volume<2>,
    /// Whether the source ascends too. If not, its strides are negative or out of order.
    pub is_parallel: bool,
}

impl Section {
    fn dimensions(&self) -> &[Dimension] {
        &self.dimensions[..self.rank]
    }

    pub fn is_empty(&self) -> bool {
        self.element_size == 0 || self.dimensions().iter().any(|dimension| dimension.count == 0)
    }

    /// The indices of the dimensions that have several elements, shortest stride first.
    fn order(&self) -> impl Iterator<Item = usize> {
        let mut order: [_; MAX_RANK] = std::array::from_fn(|index| index);
        order[..self.rank].sort_unstable_by_key(|&index| self.dimensions[index].stride.unsigned_abs());
        order.into_iter().take(self.rank).filter(|&index| self.dimensions[index].count > 1)
    }

    /// Checks a section that is not empty.
    pub fn footprint(&self) -> Result<Footprint> {
        let overflow = || Error::Overflow { what: "section" };
        let (mut volume, mut lowest, mut span) = (Volume::element(self.element_size), self.first, self.element_size);
        if self.first == 0 {
            return Err(Error::Null { argument: self.name });
        }
        for Dimension { count, stride } in self.order().map(|index| self.dimensions[index]) {
            if stride.unsigned_abs() < span {
                return Err(Error::Misuse(format!("the elements of {} overlap or interleave", self.name)));
            }
            let reach = stride.unsigned_abs().checked_mul(count - 1).ok_or_else(overflow)?;
            span = span.checked_add(reach).filter(|&span| isize::try_from(span).is_ok()).ok_or_else(overflow)?;
            lowest = lowest.checked_sub(if stride < 0 { reach } else { 0 }).ok_or_else(overflow)?;
            volume.repeat(Axis { count, strides: [stride.unsigned_abs()] });
        }
        lowest.checked_add(span).map(|_| Footprint { lowest, volume }).ok_or_else(overflow)
    }

    /// Refuses a source of another shape or element size.
    pub fn conforms_with(&self, source: &Self) -> Result<()> {
        let counts = |section: &Self| Vec::from_iter(section.dimensions().iter().map(|dimension| dimension.count));
        let mut pairs = self.dimensions().iter().zip(source.dimensions());
        let (to, from) = (self.name, source.name);
        if self.rank != source.rank || pairs.any(|(ours, theirs)| ours.count != theirs.count) {
            let shapes = [self, source].map(counts);
            return Err(Error::Misuse(format!("{to} has the shape {:?}, but {from} has {:?}", shapes[0], shapes[1])));
        }
        match (self.element_size, source.element_size) {
            (ours, theirs) if ours == theirs => Ok(()),
            (ours, theirs) => {
                Err(Error::Misuse(format!("an element of {to} has {ours} bytes, but one of {from} has {theirs}")))
            }
        }
    }

    /// Both have a footprint, and they conform.
    pub fn paired_with(&self, source: &Self) -> Pairing {
        let mut volume = Volume::element(self.element_size);
        for index in self.order() {
            let (ours, theirs) = (self.dimensions[index], source.dimensions[index]);
            let strides = [ours.stride.abs(), theirs.stride * ours.stride.signum()];
            if strides[1] < 0 {
                volume.starts[1] += strides[1].unsigned_abs() * (ours.count - 1);
            }
            volume.repeat(Axis { count: ours.count, strides: strides.map(isize::cast_unsigned) });
        }
        Pairing { is_parallel: volume.starts[1] == 0 && self.order().eq(source.order()), volume }
    }
}
