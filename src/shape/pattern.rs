//! Arithmetic on fill patterns.

/// The shortest prefix whose repeats make up `pattern`.
#[inline]
pub fn shortest_period(pattern: &[u8]) -> &[u8] {
    // A shorter period would end, with the same byte as the pattern, in the first half.
    match pattern {
        [_, .., last] if pattern[..pattern.len() / 2].contains(last) => reduce(pattern),
        _ => pattern,
    }
}

/// Periods that divide the length are closed under gcd, so prime factors can be taken out one by one.
#[inline(never)]
fn reduce(mut pattern: &[u8]) -> &[u8] {
    let mut rest = pattern.len();
    let mut factor = 2;
    while rest > 1 {
        if factor * factor > rest {
            factor = rest;
        }
        if rest.is_multiple_of(factor) {
            rest /= factor;
            let period = pattern.len() / factor;
            if pattern[0] == pattern[period] && pattern[period..] == pattern[..pattern.len() - period] {
                pattern = &pattern[..period];
            }
        } else {
            factor += 1 + factor % 2;
        }
    }
    pattern
}

/// Fills `block` with repeats of `pattern`, the last one cut short, by doubling what is written.
pub fn repeat_into(block: &mut [u8], pattern: &[u8]) {
    let mut done = pattern.len().min(block.len());
    block[..done].copy_from_slice(&pattern[..done]);
    while done < block.len() {
        let step = done.min(block.len() - done);
        block.copy_within(..step, done);
        done += step;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn period_is_the_shortest_that_divides(unit in prop::collection::vec(0u8..2, 1..13), repeats in 1usize..31) {
            let pattern = unit.repeat(repeats);
            let expected = (1..=pattern.len())
                .find(|&n| pattern[..n].repeat(pattern.len() / n) == pattern)
                .unwrap();
            prop_assert_eq!(shortest_period(&pattern), &pattern[..expected]);
        }

        #[test]
        fn blocks_repeat_the_pattern(pattern in prop::collection::vec(any::<u8>(), 1..40), length in 0usize..300) {
            let mut block = vec![0; length];
            repeat_into(&mut block, &pattern);
            prop_assert!(block.iter().eq(pattern.iter().cycle().take(length)));
        }
    }
}
