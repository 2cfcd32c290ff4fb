//! What one directive or call has done for one array, and what is known of whether that was needed.

use crate::acc_call::AccCall;
use crate::record::{Kind, Op};
use crate::summary::Totals;
use crate::usage::*;

/// The most different stacks that are kept for one purpose.
const MOST_STACKS: usize = 16;

/// A few different stacks. If there are more, one of them is 0, which is also the unknown stack.
#[derive(Clone, Default)]
pub struct Stacks(pub Vec<u64>);

impl Stacks {
    #[inline]
    pub fn add(&mut self, stack: u64) {
        if !self.0.contains(&stack) && self.0.len() <= MOST_STACKS {
            self.0.push(if self.0.len() < MOST_STACKS { stack } else { 0 });
        }
    }
}

/// The allocations, frees, uploads or downloads of one array at one site.
#[derive(Clone, Default)]
pub struct Clause {
    pub array: usize,
    /// [`Kind::Map`], [`Kind::Unmap`], [`Kind::Upload`] or [`Kind::Download`], also for a routine.
    pub kind: Kind,
    /// Its directive's kind, or [`Kind::Other`].
    pub within: Kind,
    pub openacc: AccCall,
    pub stack: u64,
    pub variable: u64,
    /// Without the calls during a pause.
    pub totals: Totals,
    /// The time of the first call, which may include a driver's start-up.
    pub first_nanoseconds: u64,
    /// The time in calls that `waste.rs` has found needless.
    pub wasted_nanoseconds: u64,
    pub counts: Counts,
}

/// Of all calls, also those during a pause, because advice has to be right for those too.
#[derive(Clone, Default)]
pub struct Counts {
    pub calls: u64,
    pub always: u64,
    /// The maps whose item has `to`.
    pub with_to: u64,
    /// The maps and uploads after which no region ran before their bytes were lost, and those of them that were
    /// downloaded meanwhile.
    pub without_region: u64,
    pub only_downloaded: u64,

    /// The transfers whose record has the [bit](crate::usage) of this name.
    pub examined: u64,
    pub lasting: u64,
    pub first: u64,
    pub unwritten: u64,
    pub same: u64,
    pub returned: u64,
    pub still_mapped: u64,
    pub reset: u64,
    pub changed: u64,
    pub uploaded: u64,
    pub outdated: u64,
    pub after_region: u64,
    /// What has become of the changed downloads: of those before the last of their bytes, and of the last.
    pub early: Fates,
    pub last: Fates,
}

#[derive(Clone, Default)]
pub struct Fates {
    pub used: u64,
    pub unused: u64,
    pub unknown: u64,
    /// Where the host has first used each.
    pub uses: Stacks,
}

impl Fates {
    pub fn all(&self) -> u64 {
        self.used + self.unused + self.unknown
    }

    fn add(&mut self, other: &Self) {
        (self.used, self.unused, self.unknown) =
            (self.used + other.used, self.unused + other.unused, self.unknown + other.unknown);
        other.uses.0.iter().for_each(|&stack| self.uses.add(stack));
    }
}

impl Counts {
    /// Takes a [`Kind::Usage`] record.
    pub fn learn(&mut self, record: &Op) {
        let has = |bits| u64::from(record.detail & bits == bits);
        let mut one = Self {
            uploaded: has(UPLOADED),
            outdated: has(OUTDATED),
            after_region: has(AFTER_REGION) - has(AFTER_REGION | LAST),
            ..Self::default()
        };
        if has(TRANSFER) == 1 {
            (one.examined, one.lasting, one.first, one.unwritten) = (1, has(LASTING), has(FIRST), has(UNWRITTEN));
            (one.same, one.returned, one.still_mapped) = (has(SAME), has(SAME | RETURNED), has(STILL_MAPPED));
            (one.reset, one.changed) = (has(RESET), has(CHANGED));
        } else {
            let fates = if has(LAST) == 1 { &mut one.last } else { &mut one.early };
            (fates.used, fates.unused) = (has(USED), has(UNUSED) - has(UNUSED | BUT_FOR_EDGES));
            fates.unknown = 1 - fates.used - fates.unused;
            fates.uses.0.extend((fates.used == 1).then_some(record.start));
        }
        self.add(&one);
    }

    /// Whether these are uploads that nothing has used.
    pub fn is_dead(&self) -> bool {
        self.without_region == self.calls && self.only_downloaded == 0
    }

    pub fn add(&mut self, other: &Self) {
        macro_rules! add {
            ($($count:ident)*) => { $(self.$count += other.$count;)* };
        }
        add!(calls always with_to without_region only_downloaded examined lasting first unwritten same returned);
        add!(still_mapped reset changed uploaded outdated after_region);
        self.early.add(&other.early);
        self.last.add(&other.last);
    }
}

impl Clause {
    /// Those of `calls` of its calls. The first is among them only if they are all.
    pub fn part(&self, calls: u64) -> Totals {
        let Totals { calls: all, bytes, nanoseconds, .. } = self.totals;
        if calls >= all {
            return self.totals;
        }
        let share = |total: u64, of: u64| (u128::from(total) * u128::from(calls) / u128::from(of.max(1))) as u64;
        Totals {
            calls,
            failed: 0,
            bytes: share(bytes, all),
            nanoseconds: share(nanoseconds - self.first_nanoseconds, all - 1),
        }
    }

    /// The same for all calls but `kept`.
    pub fn all_but(&self, kept: u64) -> Totals {
        self.part(self.totals.calls.saturating_sub(kept))
    }

    /// What it saves if that `part` of its calls goes. An allocation counts only with its time.
    pub fn as_saving(&self, part: Totals) -> Totals {
        if self.is_transfer() { part } else { Totals { calls: 0, bytes: 0, ..part } }
    }

    pub fn is_transfer(&self) -> bool {
        self.kind.is_copy()
    }
}
