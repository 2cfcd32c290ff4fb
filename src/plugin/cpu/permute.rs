//! Short patterns on processors that can permute the bytes of a whole cache line.
//!
//! The lines are made in registers, which saves a small fill the time to build a ring. Processors
//! that slow their clock for 64-byte stores do not have this instruction.

use super::rows::CACHE_LINE;
use super::stores::BLOCK;
use std::arch::x86_64::{
    _mm512_loadu_si512, _mm512_maskz_loadu_epi8, _mm512_permutexvar_epi8, _mm512_store_si512, _mm512_storeu_si512,
};

type Indices = [u8; BLOCK + CACHE_LINE];

const fn indices(period: usize) -> Indices {
    let (mut indices, mut at) = ([0; BLOCK + CACHE_LINE], 0);
    while at < indices.len() {
        indices[at] = (at % period) as u8;
        at += 1;
    }
    indices
}

/// Which byte of the pattern belongs at each offset, for the periods that divide a block and fit a line.
#[inline(always)]
fn indices_for(period: usize) -> Option<&'static Indices> {
    macro_rules! one_of {
        ($($period:literal)*) => {
            match period {
                $($period => Some(&const { indices($period) }),)*
                _ => None,
            }
        };
    }
    one_of!(2 3 4 6 8 12 16 24 32 48 64)
}

/// Fills the range and returns true, or leaves it alone if the pattern, the size or the processor does not suit.
///
/// # Safety
/// The range is writable, and `pattern` lies apart from it.
#[inline(never)]
pub unsafe fn fill(to: *mut u8, bytes: usize, pattern: &[u8]) -> bool {
    let suits = bytes >= CACHE_LINE && is_x86_feature_detected!("avx512vbmi") && is_x86_feature_detected!("avx512bw");
    let Some(indices) = indices_for(pattern.len()).filter(|_| suits) else { return false };
    // SAFETY: the caller's contract, and the rest was checked above.
    unsafe { fill_lines(to, bytes, pattern, indices) };
    true
}

/// # Safety
/// As for [`fill`]. The processor has both features, `bytes` is at least a line, and `indices` are the pattern's.
#[target_feature(enable = "avx512vbmi,avx512bw")]
unsafe fn fill_lines(to: *mut u8, bytes: usize, pattern: &[u8], indices: &Indices) {
    // SAFETY: the mask keeps the load inside the pattern, and a line of indices follows every offset
    // in a block. Each store starts at or before `last`; all but the two outer ones are aligned.
    unsafe {
        let pattern = _mm512_maskz_loadu_epi8(u64::MAX >> (CACHE_LINE - pattern.len()), pattern.as_ptr().cast());
        let line = |at| _mm512_permutexvar_epi8(_mm512_loadu_si512(indices.as_ptr().add(at % BLOCK).cast()), pattern);
        let (mut at, last) = (to.addr().wrapping_neg() % CACHE_LINE, bytes - CACHE_LINE);
        _mm512_storeu_si512(to.cast(), line(0));
        let block = [line(at), line(at + CACHE_LINE), line(at + 2 * CACHE_LINE)];
        'range: loop {
            for line in block {
                if at >= last {
                    break 'range;
                }
                _mm512_store_si512(to.add(at).cast(), line);
                at += CACHE_LINE;
            }
        }
        _mm512_storeu_si512(to.add(last).cast(), line(last));
    }
}
