//! How to use the driver's own fill and copy so that they are right and fast.

use std::ops::Range;

/// The longest pattern of the driver's fill.
pub const LONGEST_PATTERN: usize = 128;
/// The longest that NVIDIA's fill stores at the memory's speed.
pub const NVIDIA_FAST_PATTERN: usize = 16;
/// Drivers store a pattern at a time, so shorter ones are repeated to this length.
pub const WIDE: usize = 8;
/// A fill in which speed counts for more than a few extra commands.
pub const LARGE: usize = 4 << 20;
/// The most for one command. NVIDIA's fill takes its size modulo 2³², and reports success.
const MOST: usize = 1 << 30;

/// Cuts a range into those of single commands.
pub fn pieces(Range { start, end }: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (start..end).step_by(MOST).map(move |start| start..end.min(start + MOST))
}

/// The commands for a range that is aligned to `period`, each with the length of its pattern.
pub fn fills(Range { start, end }: Range<usize>, period: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
    let widen = period < WIDE && ((start | end).is_multiple_of(WIDE) || end - start >= LARGE);
    let body = if widen { start.next_multiple_of(WIDE)..end - end % WIDE } else { end..end };
    [(start..body.start, period), (body.clone(), WIDE), (body.end..end, period)]
        .into_iter()
        .flat_map(|(range, length)| pieces(range).map(move |piece| (piece, length)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn fills_are_aligned_and_fit_32_bits(bits in 0u32..8, first in 0usize..99, scale in 0u32..34, count in 1usize..99) {
            let period = 1usize << bits;
            let (mut next, end) = (first * period, (first + count + (1usize << scale)) * period);
            let large = end - next >= LARGE;
            for (range, length) in fills(next..end, period) {
                prop_assert!(range.start == next && (1..1 << 31).contains(&range.len()));
                prop_assert!(length % period == 0 && (range.start | range.end) % length == 0);
                prop_assert!(!large || length >= WIDE || range.len() < WIDE);
                next = range.end;
            }
            prop_assert_eq!(next, end);
        }
    }
}
