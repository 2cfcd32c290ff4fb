//! Writing a pattern with wide stores. The destination may be write-combined, so it is never read.

use super::rows::{CACHE_LINE, copy_alone, each_row};
use crate::shape::region::{Extent, Layout};
use std::mem::MaybeUninit;
use std::ptr;

/// The bytes that one turn of the main loop writes. The common pattern sizes divide it, also 3, 12 and 24.
pub const BLOCK: usize = 3 * CACHE_LINE;
/// The bytes that every processor stores at once.
const WORD: usize = 16;
/// A small fill of this many patterns is done before a ring would be ready.
const FEW_COPIES: usize = 8;
const SMALL_FILL: usize = 32 << 10;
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

/// The bytes of storage for the ring of any pattern, and for that of one no longer than a [`BLOCK`].
pub const ANY_RING: usize = RING_PERIOD + BLOCK;
pub const SHORT_RING: usize = 2 * BLOCK;

/// Fills contiguous bytes through the cache.
///
/// # Safety
/// They are writable, and `pattern` is not empty and lies apart from them.
#[inline(never)]
pub unsafe fn fill_range(to: *mut u8, bytes: usize, pattern: &[u8]) {
    let mut storage = MaybeUninit::<[u8; ANY_RING]>::uninit();
    // SAFETY: the caller's contract.
    unsafe {
        let period = pattern.len();
        if bytes <= FEW_COPIES * period && bytes <= SMALL_FILL {
            return steps(bytes, period, |at| {
                ptr::copy_nonoverlapping(pattern.as_ptr(), to.add(at), period.min(bytes - at))
            });
        }
        Filler::new(pattern, bytes, &mut storage).fill_row(to, bytes, 0, Cache::Use);
    }
}

/// A word of repeats of a pattern that is no longer than one, made in registers.
#[inline(always)]
fn repeated(pattern: &[u8]) -> [u8; WORD] {
    /// The pattern as a number, from its first and its last `N` bytes, which may overlap.
    #[inline(always)]
    fn from_ends<const N: usize>(pattern: &[u8]) -> Option<u128> {
        let [front, back] = [pattern.first_chunk::<N>()?, pattern.last_chunk::<N>()?].map(|end| {
            let mut word = [0; WORD];
            word[..N].copy_from_slice(end);
            u128::from_le_bytes(word)
        });
        Some(front | back << (8 * (pattern.len() - N)))
    }
    let ends = from_ends::<8>(pattern).or_else(|| from_ends::<4>(pattern)).or_else(|| from_ends::<2>(pattern));
    let (mut word, mut done) = (ends.unwrap_or_else(|| pattern[0].into()), pattern.len());
    while done < WORD {
        (word, done) = (word | word << (8 * done), 2 * done);
    }
    word.to_le_bytes()
}

/// Calls `work` with the multiples of `step` below `end`, without the division that `step_by` starts with.
#[inline(always)]
fn steps(end: usize, step: usize, work: impl Fn(usize)) {
    let mut at = 0;
    while at < end {
        work(at);
        at += step;
    }
}

impl<'a> Filler<'a> {
    /// Prepares `pattern`, which is not empty, for rows of up to `width` bytes.
    #[inline(always)]
    pub fn new<const N: usize>(pattern: &'a [u8], width: usize, storage: &'a mut MaybeUninit<[u8; N]>) -> Self {
        const { assert!(N >= SHORT_RING) };
        let period = pattern.len();
        if period + BLOCK > N {
            return Self { ring: pattern, period };
        }
        let length = period + width.min(BLOCK);
        let ring = storage.as_mut_ptr().cast::<u8>();
        // No step reads the ring: a load that spans recent stores has to wait for them all.
        // SAFETY: `length` fits the storage. Only the steps of a short pattern write past it, by less
        // than two words, and those rings are far from the storage's end. Each read lies in the pattern.
        unsafe {
            let from = pattern.as_ptr();
            if period <= WORD {
                let (word, whole) = (repeated(pattern), WORD - usize::from(WORD as u8 % period as u8));
                steps(length, whole, |at| ring.add(at).cast::<[u8; WORD]>().write(word));
            } else if period <= 2 * WORD {
                let [front, back] = [0, period - WORD].map(|at| from.add(at).cast::<[u8; WORD]>().read());
                steps(length, period, |at| {
                    ring.add(at).cast::<[u8; WORD]>().write(front);
                    ring.add(at + period - WORD).cast::<[u8; WORD]>().write(back);
                });
            } else {
                steps(length, period, |at| ptr::copy_nonoverlapping(from, ring.add(at), period.min(length - at)));
            }
            Self { ring: std::slice::from_raw_parts(ring, length), period }
        }
    }

    /// Fills a box whose rows start at byte `phase` of the pattern.
    ///
    /// # Safety
    /// The box is writable, no wider than the `width` of [`Self::new`], and `phase` is below the period.
    pub unsafe fn fill(&self, at: Layout, extent: Extent, phase: usize, cache: Cache) {
        if phase + extent.width <= self.ring.len() && cache == Cache::Use {
            let row = Layout { address: self.ring[phase..].as_ptr() as usize, row_pitch: 0, slice_pitch: 0 };
            // SAFETY: the ring holds a whole row from `phase` on.
            return unsafe { copy_alone(at, row, extent) };
        }
        // SAFETY: the caller's contract.
        each_row(at, at, extent, |row, _| unsafe { self.fill_row(row, extent.width, phase, cache) });
        if cache == Cache::Bypass {
            fence();
        }
    }

    /// # Safety
    /// As for [`Self::fill`].
    #[inline(always)]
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
            let block = |to: *mut u8, from: *const u8| steps(BLOCK, CACHE_LINE, |at| line(to.add(at), from.add(at)));
            let (step, tail) = (BLOCK % period, bytes % BLOCK);
            let end = to.add(bytes - tail);
            if step == 0 && to < end {
                // Every block is the same, and this copy of it stays in registers.
                let same = ring.add(phase).cast::<[u8; BLOCK]>().read();
                steps(bytes - tail, BLOCK, |at| block(to.add(at), same.as_ptr()));
            } else {
                while to < end {
                    block(to, ring.add(phase));
                    (to, phase) = (to.add(BLOCK), phase + step);
                    phase = if phase >= period { phase - period } else { phase };
                }
            }
            ptr::copy_nonoverlapping(ring.add(phase), end, tail);
        }
    }
}

/// Copies without first fetching the destination's cache lines. [`fence`] must follow.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline]
pub unsafe fn copy_past_cache(to: *mut u8, from: *const u8, bytes: usize) {
    let head = to.align_offset(CACHE_LINE).min(bytes);
    let lines = head..bytes - (bytes - head) % CACHE_LINE;
    // SAFETY: the three parts make up the caller's range, and the lines are aligned.
    unsafe {
        for part in [0..head, lines.end..bytes].into_iter().filter(|part| !part.is_empty()) {
            ptr::copy_nonoverlapping(from.add(part.start), to.add(part.start), part.len());
        }
        #[cfg(target_arch = "x86_64")]
        for line in lines.step_by(CACHE_LINE) {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_loadu_si128, _mm_prefetch, _mm_stream_si128};
            // The processor's own prefetching stops at the end of a page. A short source is likely to be in the cache.
            if bytes >= 256 << 10 {
                _mm_prefetch::<_MM_HINT_T1>(from.wrapping_add(line + 4096).cast());
            }
            for at in [line, line + 16, line + 32, line + 48] {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        ptr::copy_nonoverlapping(from.add(head), to.add(head), lines.len());
    }
}

/// Orders the stores that bypassed the cache before whatever signals their end to another thread.
pub fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape::region::Region;
    use proptest::prelude::*;

    /// Whether `fill` repeats a pattern over a range that starts at byte `start`, and writes nothing else.
    fn matches_the_model(period: usize, repeats: usize, start: usize, fill: impl Fn(&mut [u8], &[u8])) -> bool {
        let pattern: Vec<u8> = (0..period).map(|i| (i % 251) as u8 + 1).collect();
        let expected = [vec![0; start], pattern.repeat(repeats), vec![0; 64]].concat();
        let mut memory = vec![0; expected.len()];
        fill(&mut memory[start..][..period * repeats], &pattern);
        memory == expected
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..crate::testing::seeded() })]

        /// With the stores that this processor gets, which may be permuted ones.
        #[test]
        fn short_patterns_match_the_model(period in 2usize..=65, least in 1usize..700, start in 0usize..64) {
            // SAFETY: the range is borrowed exclusively.
            let fill = |range: &mut [u8], pattern: &[u8]| unsafe {
                crate::plugin::cpu::fill(&Region::linear(range.as_mut_ptr() as usize, range.len()), pattern)
            };
            prop_assert!(matches_the_model(period, least.div_ceil(period), start, fill));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..crate::testing::seeded() })]

        #[test]
        fn ranges_match_the_model(period in prop_oneof![1usize..70, 4090usize..4200], repeats in 1usize..40, start in 0usize..64) {
            // SAFETY: the range is borrowed exclusively.
            let fill = |range: &mut [u8], pattern: &[u8]| unsafe { fill_range(range.as_mut_ptr(), range.len(), pattern) };
            prop_assert!(matches_the_model(period, repeats, start, fill));
        }

        #[test]
        fn rows_match_the_model_at_any_phase(
            period in prop_oneof![1usize..70, 94usize..98, 188usize..196, 4090usize..4200],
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
            let mut storage = MaybeUninit::<[u8; ANY_RING]>::uninit();
            let cache = if bypass { Cache::Bypass } else { Cache::Use };
            // SAFETY: both rows lie in `memory`.
            unsafe { Filler::new(&pattern, width, &mut storage).fill(at, Extent { width, rows: 2, slices: 1 }, phase, cache) };
            prop_assert!(memory == expected);
        }
    }
}
