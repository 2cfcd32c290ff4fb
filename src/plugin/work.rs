//! What the manager asks of a device, and what a device knows of an address.

use super::info::MemoryKind;
use crate::error::DriverError;
use crate::shape::region::{Corner, Extent, Layout, Region};
use std::ops::Range;
use std::time::Duration;

pub type Result<T, E = DriverError> = std::result::Result<T, E>;

/// What every allocation is aligned to.
pub const ALIGNMENT: usize = 64;

/// What a driver knows of an address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Located {
    pub memory: MemoryKind,
    /// The allocation that holds it, if the driver knows that.
    pub bounds: Option<Range<usize>>,
}

/// One mapping in an address range that a program has reserved, and backs with memory piece by piece.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece {
    pub bounds: Range<usize>,
    /// What the device may do there.
    pub access: Option<Access>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

/// The time that the device's own clock gave an operation, if it was asked for and there is one.
pub type DeviceTime = Option<Duration>;

/// Regions to fill. Each row starts with the pattern's first byte and holds whole patterns.
#[derive(Debug, Clone, Copy)]
pub struct Fill<'a> {
    /// At least one. They may overlap only where they would get the same bytes.
    pub regions: &'a [Region],
    /// Not empty, and apart from every region.
    pub pattern: &'a [u8],
    /// `Device` if some regions are of that kind and the others shared.
    pub memory: MemoryKind,
    /// Whether to measure the [`DeviceTime`].
    pub timed: bool,
}

/// Which sides of a copy are on the device. The other side is in host memory, pinned or not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Upload,
    Download,
    /// Both; the source may be on a device that this one [`Plugin::reaches`].
    OnDevice,
}

/// A copy between two boxes that share no byte.
#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    pub to: Layout,
    pub from: Layout,
    pub extent: Extent,
    pub direction: Direction,
}

impl Transfer {
    pub fn linear(to: usize, from: usize, bytes: usize, direction: Direction) -> Self {
        let extent = Extent::linear(bytes);
        Self { to: Layout::packed(to, extent), from: Layout::packed(from, extent), extent, direction }
    }

    /// The part of size `extent` that starts at `corner`.
    pub fn part(&self, (corner, extent): (Corner, Extent)) -> Self {
        Self { to: self.to.moved_to(corner), from: self.from.moved_to(corner), extent, ..*self }
    }

    /// The side that is in host memory, if there is one.
    #[inline]
    pub fn host_side(&self) -> Option<Layout> {
        match self.direction {
            Direction::Upload => Some(self.from),
            Direction::Download => Some(self.to),
            Direction::OnDevice => None,
        }
    }

    /// Whether neither side has gaps.
    pub fn is_packed(&self) -> bool {
        self.to.is_packed(self.extent) && self.from.is_packed(self.extent)
    }
}
