//! Copying a box on one thread, row by row.

use crate::config;
use crate::shape::region::{Corner, Extent, Layout};
use std::ptr;

pub(super) const CACHE_LINE: usize = 64;

/// Copies a box on this thread. The source's pitches may be 0, to repeat a row.
///
/// # Safety
/// As for [`super::copy`].
pub unsafe fn copy_alone(to: Layout, from: Layout, extent: Extent) {
    // SAFETY: the caller's contract.
    unsafe {
        if to.is_packed(extent) && from.is_packed(extent) {
            return ptr::copy_nonoverlapping(from.address as *const u8, to.address as *mut u8, extent.bytes());
        }
        copy_rows(to, from, extent);
    }
}

/// The same row by row, so that the source's pitches may be anything modulo 2⁶⁴.
///
/// # Safety
/// As for [`super::copy`].
pub unsafe fn copy_rows(to: Layout, from: Layout, extent: Extent) {
    let width = extent.width;
    // A call to memcpy would cost more than a short row: two moves that overlap cover it instead.
    macro_rules! moves {
        ($size:literal) => {
            each_row(to, from, extent, |to, from| ptr::copy_nonoverlapping(from, to, $size))
        };
        (twice $size:literal) => {
            each_row(to, from, extent, |to, from| {
                ptr::copy_nonoverlapping(from, to, $size);
                ptr::copy_nonoverlapping(from.add(width - $size), to.add(width - $size), $size);
            })
        };
    }
    // SAFETY: the caller's contract; no arm moves a byte outside the `width` bytes of a row.
    unsafe {
        match width {
            _ if config::get().under_sanitizer => {
                each_row(to, from, extent, |to, from| ptr::copy_nonoverlapping(from, to, width))
            }
            1 => moves!(1),
            2 => moves!(2),
            3 => moves!(twice 2),
            4 => moves!(4),
            5..=7 => moves!(twice 4),
            8 => moves!(8),
            9..=15 => moves!(twice 8),
            16 => moves!(16),
            17..=32 => moves!(twice 16),
            33..=64 => moves!(twice 32),
            _ => {
                let (to_ahead, from_ahead) = (Ahead::new(to, extent), Ahead::new(from, extent));
                each_row(to, from, extent, |to, from| {
                    to_ahead.prefetch(to);
                    from_ahead.prefetch(from);
                    ptr::copy_nonoverlapping(from, to, width);
                });
            }
        }
    }
}

/// The row to prefetch, where rows are too short for the processor's own prefetching to keep up.
pub(super) struct Ahead {
    distance: usize,
    /// 0 if prefetching would not pay.
    bytes: usize,
}

impl Ahead {
    pub(super) fn new(at: Layout, extent: Extent) -> Self {
        if extent.width > 1024 || extent.bytes() < 64 << 10 || at.row_pitch == 0 {
            return Self { distance: 0, bytes: 0 };
        }
        Self { distance: at.row_pitch.wrapping_mul(2048 / extent.width), bytes: extent.width + CACHE_LINE - 1 }
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, row: *const u8) {
        for _line in (0..self.bytes).step_by(CACHE_LINE).map(|at| row.wrapping_add(self.distance).wrapping_add(at)) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch is a hint, which takes any address and never faults.
            unsafe {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line.cast());
            }
        }
    }
}

#[inline(always)]
pub(super) fn each_row(to: Layout, from: Layout, extent: Extent, row: impl Fn(*mut u8, *const u8)) {
    for z in 0..extent.slices {
        for y in 0..extent.rows {
            let [to, from] = [to, from].map(|side| side.moved_to(Corner { x: 0, y, z }).address);
            row(to as *mut u8, from as *const u8);
        }
    }
}
