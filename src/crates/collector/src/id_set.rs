//! A set of numbers in fixed memory, which threads and processes share without a lock. It forgets some when crowded.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

const PLACES: usize = 1 << 13;
/// A number is in one of so many neighbouring places.
const NEIGHBOURS: usize = 8;

/// Zeroes are the empty set, and 0 is no member.
#[derive(Clone, Copy)]
pub struct IdSet<'a>(pub &'a Places);

pub type Places = [AtomicU64; PLACES];

impl IdSet<'_> {
    /// Memory for an empty set. It is never on the stack, which may be small.
    pub fn allocate() -> Box<Places> {
        let places: Box<[_]> = (0..PLACES).map(|_| AtomicU64::new(0)).collect();
        places.try_into().expect("it has that length")
    }

    #[inline]
    fn places(&self, id: u64) -> &[AtomicU64] {
        &self.0[(id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % (PLACES - NEIGHBOURS)..][..NEIGHBOURS]
    }

    #[inline]
    pub fn contains(self, id: u64) -> bool {
        self.places(id).iter().any(|place| place.load(Acquire) == id)
    }

    pub fn add(self, id: u64) {
        let places = self.places(id);
        let free_or_same = places.iter().find(|place| [0, id].contains(&place.load(Acquire)));
        // If all are taken, another number is forgotten.
        free_or_same.unwrap_or(&places[0]).store(id, Release);
    }
}
