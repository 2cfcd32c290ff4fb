//! The arguments of the kernels in `kernels/kernels.cu`, and how their work is divided.
//!
//! A thread writes an aligned *slot* of 16 bytes at a time, and does so for a few *turns*. The threads that share a row
//! are its *lanes*, and a long row is cut into *tiles*. A *ring* is the pattern, repeated far enough that a slot can be
//! read at any offset in it.

use crate::shape::pattern::repeat_into;
use crate::shape::region::{Extent, Layout};
use std::ffi::CStr;

/// The threads in a block.
pub const THREADS: u32 = 256;
const SLOT: usize = 16;
const RING_WORDS: usize = 72;
/// How far a ring goes on past its period: one slot, and the rest of that slot's last word.
const RING_TAIL: usize = SLOT + 4;
pub const WARP: usize = 32;

#[derive(Debug, Clone, Copy)]
pub enum Kernel {
    FillBox,
    FillPieces,
    CopyBox,
    Scan,
}

/// In the order of [`Kernel`].
pub const NAMES: [&CStr; 4] = [c"ompmem_fill_box", c"ompmem_fill_pieces", c"ompmem_copy_box", c"ompmem_scan"];

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    width: usize,
    rows: usize,
    row_count: usize,
    first_block: usize,
    tiles: usize,
    lane_bits: u32,
    turns: u32,
    skew_mask: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Ring {
    address: usize,
    period: u32,
    word_count: u32,
    words: [u32; RING_WORDS],
}

#[repr(C)]
pub struct FillBox(pub Grid, pub Layout, pub Ring);

#[repr(C)]
pub struct Piece {
    pub address: usize,
    pub width: u32,
    pub phase: u32,
}

/// The address of the pieces, one for each block.
#[repr(C)]
pub struct FillPieces(pub usize, pub Ring);

/// The destination, then the source.
#[repr(C)]
pub struct CopyBox(pub Grid, pub Layout, pub Layout);

impl Grid {
    /// Divides a box that is written at `to`, giving a thread up to `turns` slots.
    pub fn new(to: Layout, extent: Extent, turns: usize) -> Self {
        let Extent { width, rows, slices } = extent;
        // In long rows each warp writes whole cache lines.
        let skew_mask = if width >= 4096 { WARP * SLOT - 1 } else { SLOT - 1 };
        let pitches = if rows > 1 { to.row_pitch } else { 0 } | if slices > 1 { to.slice_pitch } else { 0 };
        let most_skew = (to.address | pitches | pitches.wrapping_neg()) & skew_mask;
        let slots = (most_skew + width).div_ceil(SLOT);
        let lanes = (slots / turns).max(slots.min(WARP)).next_power_of_two().min(THREADS as usize);
        let tiles = (slots / (lanes * turns)).max(1);
        let turns = slots.div_ceil(lanes * tiles) as u32;
        let tiles = slots.div_ceil(lanes * turns as usize);
        let (row_count, lane_bits) = (extent.row_count(), lanes.ilog2());
        Self { width, rows, row_count, first_block: 0, tiles, lane_bits, turns, skew_mask }
    }

    /// The launches that cover the box, each with its number of blocks. HIP counts a launch's
    /// threads in 32 bits.
    pub fn launches(self) -> impl Iterator<Item = (Self, u32)> {
        const MOST: usize = 1 << 23;
        let blocks = self.row_count.div_ceil(THREADS as usize >> self.lane_bits) * self.tiles;
        (0..blocks)
            .step_by(MOST)
            .map(move |first_block| (Self { first_block, ..self }, (blocks - first_block).min(MOST) as u32))
    }
}

impl Ring {
    /// The size of the ring for a pattern of `period` bytes.
    pub fn bytes(period: usize) -> usize {
        (period + RING_TAIL).next_multiple_of(SLOT)
    }

    /// A ring that travels in the arguments, if the pattern is that short.
    pub fn inline(pattern: &[u8]) -> Option<Self> {
        let mut ring = Self::at(0, pattern.len());
        let words = ring.words.get_mut(..Self::bytes(pattern.len()) / 4)?;
        ring.word_count = words.len() as u32;
        repeat_into(bytemuck::cast_slice_mut(words), pattern);
        Some(ring)
    }

    /// A ring in device memory.
    pub fn at(address: usize, period: usize) -> Self {
        Self { address, period: period as u32, word_count: 0, words: [0; RING_WORDS] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..crate::testing::seeded() })]

        #[test]
        fn every_row_is_covered_to_its_end(
            width in prop_oneof![1usize..70, 4000usize..4200, 1usize..1 << 40],
            (address, gap, pitch_bits) in (0usize..1024, 0usize..3, 0u32..11),
            (rows, slices, turns) in (1usize..40, 1usize..4, 1usize..9),
        ) {
            let row_pitch = (width + gap).next_multiple_of(1 << pitch_bits);
            let (at, extent) = (Layout { address, row_pitch, slice_pitch: rows * row_pitch + gap }, Extent { width, rows, slices });
            let grid = Grid::new(at, extent, turns);
            let reach = (grid.tiles * grid.turns as usize * SLOT) << grid.lane_bits;
            prop_assert!(extent.row_corners().all(|row| (at.moved_to(row).address & grid.skew_mask) + width <= reach));
            let threads: usize = grid.launches().map(|(_, blocks)| blocks.checked_mul(THREADS).unwrap() as usize).sum();
            prop_assert!(threads >= (extent.row_count() * grid.tiles) << grid.lane_bits);
        }
    }
}
