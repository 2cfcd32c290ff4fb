//! The figures that all of a summary's lists have, and how those of several processes are added up.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::AddAssign;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub calls: u64,
    pub failed: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceNumber(pub i32);

impl DeviceNumber {
    pub const HOST: Self = Self(crate::record::HOST);
}

/// It stops at the largest number.
pub fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

/// Sums that do not fit stop at the largest number.
#[inline]
pub(super) fn add<const N: usize>(sums: [&mut u64; N], terms: [u64; N]) {
    sums.into_iter().zip(terms).for_each(|(sum, term)| *sum = sum.saturating_add(term));
}

impl AddAssign for Totals {
    #[inline]
    fn add_assign(&mut self, Self { calls, failed, bytes, nanoseconds }: Self) {
        let sums = [&mut self.calls, &mut self.failed, &mut self.bytes, &mut self.nanoseconds];
        add(sums, [calls, failed, bytes, nanoseconds]);
    }
}

/// One item for each key, in the order of the keys.
pub(super) fn joined<'a, T: Clone + 'a, K: Ord>(
    items: impl Iterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
    join: impl Fn(&mut T, &T),
) -> Vec<T> {
    let mut sums = BTreeMap::new();
    for item in items {
        sums.entry(key(item)).and_modify(|sum| join(sum, item)).or_insert_with(|| item.clone());
    }
    sums.into_values().collect()
}
