//! A run's time, divided by kind.

use super::format::{Phase, Summary};
use super::print::moves_bytes;
use super::totals::{Totals, sum};
use crate::acc_call;

/// In nanoseconds. The four add up to the run's time, unless threads overlap: then `host` is 0 and they are more.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Split {
    pub regions: u64,
    /// Fills are among them.
    pub transfers: u64,
    pub allocation: u64,
    pub host: u64,
}

impl Split {
    fn new<'a>(run: u64, operations: impl Iterator<Item = (&'a str, Totals)>) -> Self {
        let mut split = Self::default();
        for (operation, totals) in operations {
            let kind = match operation {
                _ if moves_bytes(operation) => &mut split.transfers,
                _ if operation.starts_with("target") || operation.starts_with(acc_call::PREFIX) => &mut split.regions,
                _ => &mut split.allocation,
            };
            *kind = kind.saturating_add(totals.nanoseconds);
        }
        Self { host: run.saturating_sub(split.total()), ..split }
    }

    /// In the order of the fields.
    pub fn parts(self) -> [u64; 4] {
        [self.regions, self.transfers, self.allocation, self.host]
    }

    pub fn total(self) -> u64 {
        sum(self.parts().into_iter())
    }
}

impl Summary {
    pub fn split(&self) -> Split {
        Split::new(self.run_nanoseconds.or(self.elapsed_nanoseconds).unwrap_or(0), self.by_operation().into_iter())
    }
}

impl Phase {
    pub fn split(&self) -> Split {
        Split::new(self.nanoseconds, self.operations.iter().map(|(name, &totals)| (name.as_str(), totals)))
    }
}
