//! The poison that a new block is filled with, and the search for it in a download.

use crate::plugin::cpu::threads;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// It is repeated from a block's start. That is a quiet NaN as `float` and as `double`, and no pointer.
pub const POISON: [u8; 4] = 0x7ffa_dbad_u32.to_le_bytes();

/// The bytes that one thread looks through at a time, and the work that pays for a thread.
const PIECE: usize = 1 << 20;
const BYTES_PER_THREAD: usize = 4 << 20;
/// A shorter download may be one struct. In a longer one, padding comes again within [`NEAR`] words.
const ONE_STRUCT: usize = 64;
const NEAR: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct Uninitialised {
    /// Of the first such byte.
    pub offset: usize,
    pub bytes: usize,
}

/// `address` is where the download starts on the device.
///
/// Eight bytes in a row count, and so does a lone word at either end. Other lone words are padding or chance.
pub fn find(address: usize, download: &[u8]) -> Option<Uninitialised> {
    let skipped = address.wrapping_neg() % POISON.len();
    let words = download.get(skipped..)?.as_chunks::<4>().0;
    let starts_poisoned = *words.first()? == POISON;
    let ends_poisoned = *words.last()? == POISON;
    let pairs = words.as_flattened().as_chunks::<8>().0;
    let (count, first_pair) = poisoned_pairs(pairs);
    if count == pairs.len() && starts_poisoned && ends_poisoned {
        return Some(Uninitialised { offset: 0, bytes: download.len() });
    }
    if count > 0 {
        return Some(Uninitialised { offset: skipped + 8 * first_pair, bytes: 8 * count });
    }
    let inner = words.get(1..words.len() - 1).filter(|_| download.len() > ONE_STRUCT)?;
    let near = NEAR.min(inner.len());
    let is_first_alone = starts_poisoned && !inner[..near].contains(&POISON);
    let is_last_alone = ends_poisoned && !inner[inner.len() - near..].contains(&POISON);
    let count = usize::from(is_first_alone) + usize::from(is_last_alone);
    let index = if is_first_alone { 0 } else { words.len() - 1 };
    (count > 0).then_some(Uninitialised { offset: skipped + 4 * index, bytes: 4 * count })
}

/// How many hold the poison, and the index of the first.
fn poisoned_pairs(pairs: &[[u8; 8]]) -> (usize, usize) {
    let poison = u64::from(u32::from_ne_bytes(POISON)) * 0x1_0000_0001;
    let is_poison = |pair: &[u8; 8]| u64::from_ne_bytes(*pair) == poison;
    let (count, first, each) = (AtomicUsize::new(0), AtomicUsize::new(usize::MAX), PIECE / 8);
    threads::share(pairs.len().div_ceil(each), size_of_val(pairs) / BYTES_PER_THREAD, &|indices| {
        for start in indices.map(|index| index * each) {
            let piece = &pairs[start..pairs.len().min(start + each)];
            let found = piece.iter().filter(|pair| is_poison(pair)).count();
            if found > 0 {
                count.fetch_add(found, Relaxed);
                first.fetch_min(start + piece.iter().take_while(|pair| !is_poison(pair)).count(), Relaxed);
            }
        }
    });
    (count.into_inner(), first.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is found in a download of a block's `range`, of whose bytes those that `is_written` picks are written.
    fn found(range: std::ops::Range<usize>, is_written: impl Fn(usize) -> bool) -> Option<(usize, usize)> {
        let download = Vec::from_iter(range.clone().map(|at| if is_written(at) { 1 } else { POISON[at % 4] }));
        find(range.start, &download).map(|it| (it.offset, it.bytes))
    }

    #[test]
    fn the_pattern_is_nan_in_both_widths() {
        let pair = [POISON; 2].as_flattened().try_into().unwrap();
        assert!(f32::from_ne_bytes(POISON).is_nan() && f64::from_ne_bytes(pair).is_nan());
    }

    #[test]
    fn holes_are_found_and_padding_is_not() {
        for range in [0..4, 0..12, 3..1001, 8..16] {
            assert_eq!(
                [found(range.clone(), |_| false), found(range.clone(), |_| true)],
                [Some((0, range.len())), None]
            );
        }
        assert_eq!(found(0..9 << 20, |at| !(5 << 20..7 << 20).contains(&at)), Some((5 << 20, 2 << 20)));
        assert_eq!(found(0..404, |at| at < 400), Some((400, 4)));
        assert_eq!(found(0..400, |at| (4..396).contains(&at)), Some((0, 8)));
        for (size, used) in [(16, 12), (16, 9), (8, 5), (1024, 1020)] {
            assert_eq!(found(0..size * 50, |at| at % size < used), None, "{used} of {size}");
        }
        assert_eq!([found(0..16, |at| at < 12), found(0..3, |_| false), found(1..2, |_| false)], [None; 3]);
    }
}
