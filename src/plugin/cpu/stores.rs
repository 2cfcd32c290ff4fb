//! Writing a pattern with wide stores. The destination may be write-combined, so it is never read.

use super::{CACHE_LINE, copy_alone};
use crate::region::{Extent, Layout};
use std::mem::MaybeUninit;
use std::ptr;

/// The bytes that one turn of the main loop writes.
const BLOCK: usize = 4 * CACHE_LINE;
/// Patterns up to this long are unrolled into a ring; longer ones are copied from where they are.
const RING_PERIOD: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cache {
    Use,
    Bypass,
}

/// A pattern made ready for storing.
pub struct Filler<'a> {
    /// The pattern; if it is short, repeated so that a block can be read from any phase.
    ring: &'a [u8],
    period: usize,
}

pub type Storage = MaybeUninit<[u8; RING_PERIOD + BLOCK]>;

impl<'a> Filler<'a> {
    pub const STORAGE: Storage = MaybeUninit::uninit();

    /// Prepares `pattern`, which is not empty, for rows of up to `width` bytes.
    #[inline]
    pub fn new(pattern: &'a [u8], width: usize, storage: &'a mut Storage) -> Self {
        let period = pattern.len();
        if period > RING_PERIOD {
            return Self { ring: pattern, period };
        }
        let length = period + width.min(BLOCK);
        let ring = storage.as_mut_ptr().cast::<u8>();
        // SAFETY: `length` fits the storage, and each step reads only what earlier ones wrote.
        unsafe {
            ptr::copy_nonoverlapping(pattern.as_ptr(), ring, period);
            let mut done = period;
            while done < length {
                let more = done.min(length - done);
                ptr::copy_nonoverlapping(ring, ring.add(done), more);
                done += more;
            }
            Self { ring: std::slice::from_raw_parts(ring, length), period }
        }
    }

    /// Fills a box whose rows start at byte `phase` of the pattern.
    ///
    /// # Safety
    /// The box is writable, no wider than [`Self::new`] was told, and `phase` is below the period.
    pub unsafe fn fill(&self, at: Layout, extent: Extent, phase: usize, cache: Cache) {
        if phase + extent.width <= self.ring.len() && cache == Cache::Use {
            let row = Layout { address: self.ring[phase..].as_ptr() as usize, row_pitch: 0, slice_pitch: 0 };
            // SAFETY: the ring holds a whole row from `phase` on.
            return unsafe { copy_alone(at, row, extent) };
        }
        for z in 0..extent.slices {
            for y in 0..extent.rows {
                let row = at.address + y * at.row_pitch + z * at.slice_pitch;
                // SAFETY: the caller's contract.
                unsafe { self.fill_row(row as *mut u8, extent.width, phase, cache) };
            }
        }
        if cache == Cache::Bypass {
            fence();
        }
    }

    /// # Safety
    /// As for [`Self::fill`].
    #[inline]
    unsafe fn fill_row(&self, to: *mut u8, bytes: usize, phase: usize, cache: Cache) {
        // SAFETY: the caller's contract; AVX is used only where the processor has it.
        unsafe {
            if self.period == 1 && cache == Cache::Use {
                return ptr::write_bytes(to, self.ring[0], bytes);
            }
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx") {
                return self.fill_row_avx(to, bytes, phase, cache);
            }
            self.fill_row_with(to, bytes, phase, |to, from| ptr::copy_nonoverlapping(from, to, CACHE_LINE));
        }
    }

    /// # Safety
    /// As for [`Self::fill`], and the processor has AVX.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx")]
    unsafe fn fill_row_avx(&self, to: *mut u8, bytes: usize, phase: usize, cache: Cache) {
        use std::arch::x86_64::{_mm256_loadu_si256, _mm256_store_si256, _mm256_stream_si256};
        // SAFETY: the caller's contract; `fill_row_with` passes whole, aligned cache lines.
        unsafe {
            match cache {
                Cache::Use => self.fill_row_with(to, bytes, phase, |to, from| {
                    _mm256_store_si256(to.cast(), _mm256_loadu_si256(from.cast()));
                    _mm256_store_si256(to.add(32).cast(), _mm256_loadu_si256(from.add(32).cast()));
                }),
                Cache::Bypass => self.fill_row_with(to, bytes, phase, |to, from| {
                    _mm256_stream_si256(to.cast(), _mm256_loadu_si256(from.cast()));
                    _mm256_stream_si256(to.add(32).cast(), _mm256_loadu_si256(from.add(32).cast()));
                }),
            }
        }
    }

    /// `line` copies one cache line to an aligned address.
    ///
    /// # Safety
    /// As for [`Self::fill`].
    #[inline(always)]
    unsafe fn fill_row_with(
        &self,
        mut to: *mut u8,
        mut bytes: usize,
        mut phase: usize,
        line: impl Fn(*mut u8, *const u8),
    ) {
        let (ring, period) = (self.ring.as_ptr(), self.period);
        // SAFETY: `to` and `bytes` always describe the rest of the row. Without a ring, each read
        // ends within the pattern. With one, `phase` is below the period and no read is longer
        // than a block or the row, which is what the ring holds past the period.
        unsafe {
            if period > RING_PERIOD {
                while bytes > 0 {
                    let run = bytes.min(period - phase);
                    let head = to.align_offset(CACHE_LINE).min(run);
                    let lines_end = run - (run - head) % CACHE_LINE;
                    ptr::copy_nonoverlapping(ring.add(phase), to, head);
                    (head..lines_end).step_by(CACHE_LINE).for_each(|at| line(to.add(at), ring.add(phase + at)));
                    ptr::copy_nonoverlapping(ring.add(phase + lines_end), to.add(lines_end), run - lines_end);
                    (to, bytes, phase) = (to.add(run), bytes - run, 0);
                }
                return;
            }
            let head = to.align_offset(CACHE_LINE).min(bytes);
            if head > 0 {
                ptr::copy_nonoverlapping(ring.add(phase), to, head);
                (to, bytes, phase) = (to.add(head), bytes - head, (phase + head) % period);
            }
            let step = BLOCK % period;
            while bytes >= BLOCK {
                (0..BLOCK).step_by(CACHE_LINE).for_each(|at| line(to.add(at), ring.add(phase + at)));
                (to, bytes, phase) = (to.add(BLOCK), bytes - BLOCK, phase + step);
                phase = if phase >= period { phase - period } else { phase };
            }
            ptr::copy_nonoverlapping(ring.add(phase), to, bytes);
        }
    }
}

/// Orders the stores that bypassed the cache before whatever tells another thread that they are done.
fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..crate::seeded() })]

        #[test]
        fn rows_match_the_model_at_any_phase(
            period in prop_oneof![1usize..70, 250usize..262, 4090usize..4200],
            width in prop_oneof![1usize..700, 4000usize..13000],
            (start, phase, bypass) in (0usize..64, 0usize..5000, any::<bool>()),
        ) {
            let pattern: Vec<u8> = (0..period).map(|i| (i % 251) as u8 + 1).collect();
            let (phase, pitch) = (phase % period, width + 3);
            let mut memory = vec![0u8; start + 2 * pitch];
            let mut expected = memory.clone();
            for row in expected[start..].chunks_mut(pitch) {
                row[..width].iter_mut().zip(pattern.iter().cycle().skip(phase)).for_each(|(to, from)| *to = *from);
            }
            let at = Layout { address: memory[start..].as_mut_ptr() as usize, row_pitch: pitch, slice_pitch: 0 };
            let mut storage = Filler::STORAGE;
            let cache = if bypass { Cache::Bypass } else { Cache::Use };
            // SAFETY: both rows lie in `memory`.
            unsafe { Filler::new(&pattern, width, &mut storage).fill(at, Extent { width, rows: 2, slices: 1 }, phase, cache) };
            prop_assert!(memory == expected);
        }
    }
}
