//! A trial: runs a region with suspect bytes changed, undoes that, and sees whether its results depend on them.
//!
//! - The device's memory is restored from a snapshot before each run, and the last run is the program's own.
//! - Results are compared page by page, and those of short data byte by byte. Each such value is a *witness*.
//! - Suspect bytes that a run has left alone or only copied look the same in every run, so they are no witnesses.
//! - The order of atomic operations changes results too. So a witness counts only if it has one value in every run
//!   with the change, and that value in no run without. What comes before a run affects that order too. So both kinds
//!   of run follow the same commands, and they take turns without a period.

use super::budget;
use super::device_memory::{Memory, POISON_WORD};
use super::host_changes::StalePage;
use super::snapshot::Snapshot;
use crate::checker::uninitialised::POISON;
use crate::plugin::Result;
use crate::plugin::scan::{self, Paged};
use crate::profiler::operations;
use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};
use twox_hash::XxHash3_64;

/// Repeated, it is an ordinary negative number of every type. The poison is NaN, or a positive integer.
const FILLER: u8 = 0xbf;
/// For uninitialised data that makes no difference as that: a flag or a count may only matter if it is zero, and a bound
/// if it is large. Digests ignore these bytes too, since the poison has the second.
const OTHER_FILLERS: [u8; 2] = [0, 0x7f];
/// The most arrays that are tried as the source of copied poison.
const MOST_SOURCES: usize = 8;
const SHORT_DATA: usize = 64;
/// The pairs of runs that sort out most chance differences, and those that leave one in a million.
const FEW_PAIRS: usize = 2;
const MANY_PAIRS: usize = 10;
/// Runs that take longer than this in all are cut short; and a region that takes longer is tried with one filler.
const PATIENCE: Duration = Duration::from_secs(2);
const LONG_REGION: Duration = Duration::from_millis(100);

/// A region whose data is all present, so that running it transfers nothing.
pub trait Region {
    /// Returns whether it has run on the device.
    fn run(&self) -> bool;
}

/// Bytes that the region must not depend on.
pub enum Suspect<'a> {
    /// Pages of an array, by its index, that get the host's new values.
    Stale(usize, &'a [StalePage]),
    /// Uninitialised data, or a redzone: each such word in the range gets another value. Short data that is all poison
    /// comes with the host's copy.
    Words(Range<usize>, u32, Option<Vec<u8>>),
}

/// What takes the place of those words.
#[derive(Clone, Copy)]
enum Filler<'a> {
    Byte(u8),
    /// For the whole range of the suspect with this index.
    HostValues(usize, &'a [u8]),
}

/// A suspect on which the results depend.
pub struct Culprit {
    pub suspect: usize,
    /// The index of an array and a page of it, for each witness.
    pub results: Vec<(usize, usize)>,
    /// Whether chance is ruled out.
    pub is_proved: bool,
}

#[derive(Default)]
pub struct Verdict {
    pub culprits: Vec<Culprit>,
    /// The uninitialised data that the region has only copied, and the pages of other arrays that have it now.
    pub copies: Vec<(usize, Vec<(usize, usize)>)>,
    /// The arrays of which the region has overwritten stale bytes.
    pub overwritten: Vec<usize>,
}

struct Outcome {
    witnesses: Vec<u64>,
    /// The words of poison in each page.
    poison: Vec<usize>,
    /// The bytes of [`Trial::read`].
    pages: Vec<Vec<u8>>,
}

pub struct Trial<'a> {
    memory: Memory,
    snapshot: &'a Snapshot,
    region: &'a dyn Region,
    /// The result of the program's own run, while the memory is as that has left it.
    ran: &'a Cell<Option<bool>>,
    arrays: &'a [Paged],
    suspects: &'a [Suspect<'a>],
    /// The pages that are compared on the host: an array, a page, and what is stale in it.
    read: Vec<(usize, usize, Option<&'a StalePage>)>,
    /// The array and the page of each witness.
    owners: Vec<(usize, usize)>,
    is_dirty: Cell<bool>,
    has_seen_chance: Cell<bool>,
}

impl<'a> Trial<'a> {
    /// The region's results are in `arrays`. If `ran` is not set when the trial is dropped, the memory is as before it.
    pub fn new(
        (memory, snapshot): (Memory, &'a Snapshot),
        (region, ran): (&'a dyn Region, &'a Cell<Option<bool>>),
        arrays: &'a [Paged],
        suspects: &'a [Suspect<'a>],
    ) -> Self {
        let mut read = Vec::new();
        for suspect in suspects {
            if let Suspect::Stale(array, pages) = *suspect {
                read.extend(pages.iter().map(|stale| (array, stale.page, Some(stale))));
            }
        }
        let pages =
            arrays.iter().enumerate().flat_map(|(array, it)| (0..it.page_count()).map(move |page| (array, page)));
        let mut owners = Vec::from_iter(pages);
        for &(array, page) in owners.iter().filter(|owner| arrays[owner.0].bytes <= SHORT_DATA) {
            if !read.iter().any(|it| (it.0, it.1) == (array, page)) {
                read.push((array, page, None));
            }
        }
        for &(array, page, _) in read.iter().filter(|it| arrays[it.0].bytes <= SHORT_DATA) {
            owners.extend(arrays[array].offsets(page).map(|_| (array, page)));
        }
        let (is_dirty, has_seen_chance) = (Cell::new(ran.get().is_some()), Cell::new(false));
        Self { memory, snapshot, region, ran, arrays, suspects, read, owners, is_dirty, has_seen_chance }
    }

    /// `None` if the region does not run on the device, or has to stop because `has_strayed`.
    pub fn run(&self, has_strayed: &dyn Fn() -> bool) -> Result<Option<Verdict>> {
        let all = Vec::from_iter(0..self.suspects.len());
        let is_poison = |&index: &usize| matches!(self.suspects[index], Suspect::Words(_, POISON_WORD, _));
        let poisoned = Vec::from_iter(all.iter().copied().filter(is_poison));
        let start = Instant::now();
        let Some(filled) = self.experiment(&all, Filler::Byte(FILLER))?.filter(|_| !has_strayed()) else {
            return Ok(None);
        };
        let mut varied = vec![(&all, Filler::Byte(FILLER), filled)];
        if !poisoned.is_empty() && start.elapsed() <= LONG_REGION {
            for filler in OTHER_FILLERS.map(Filler::Byte) {
                varied.extend(self.experiment(&poisoned, filler)?.map(|outcome| (&poisoned, filler, outcome)));
            }
        }
        self.run_for_real()?;
        let real = self.outcome()?;
        let mut verdict = Verdict { overwritten: self.overwritten(&varied[0].2, &real), ..Verdict::default() };
        for (group, filler, varied) in varied {
            let differ = |&witness: &usize| varied.witnesses[witness] != real.witnesses[witness];
            let mut witnesses = Vec::from_iter((0..self.owners.len()).filter(differ));
            if verdict.culprits.is_empty() && self.compare(group, &[], filler, &varied, &mut witnesses, FEW_PAIRS)? > 0
            {
                verdict.culprits = self.find_culprits(group, filler, &varied, &witnesses)?;
            }
        }
        let is_innocent = |index: &usize| verdict.culprits.iter().all(|culprit| culprit.suspect != *index);
        for suspect in Vec::from_iter(poisoned.iter().copied().filter(is_innocent).take(MOST_SOURCES)) {
            match self.copies_of(suspect, &real)? {
                pages if pages.is_empty() => verdict.culprits.extend(self.with_host_values(suspect, &real)?),
                pages => verdict.copies.push((suspect, pages)),
            }
        }
        if self.ran.get().is_none() {
            self.run_for_real()?;
        }
        Ok(Some(verdict))
    }

    /// Whether a witness is in the array of these suspect words.
    fn is_own(&self, suspect: usize, witness: usize) -> bool {
        let Paged { address, bytes, .. } = self.arrays[self.owners[witness].0];
        matches!(&self.suspects[suspect], Suspect::Words(range, ..) if (address..address + bytes).contains(&range.start))
    }

    /// Tries the values that an upload would have given to data that the region leaves alone. No filler shows a test
    /// for one value, as of an enum.
    fn with_host_values(&self, suspect: usize, real: &Outcome) -> Result<Vec<Culprit>> {
        let Suspect::Words(_, _, Some(bytes)) = &self.suspects[suspect] else { return Ok(Vec::new()) };
        let left = (0..real.poison.len()).filter(|&page| self.is_own(suspect, page)).map(|page| real.poison[page]);
        let (is_untouched, filler) = (left.sum::<usize>() * 4 == bytes.len(), Filler::HostValues(suspect, bytes));
        let Some(varied) = is_untouched.then(|| self.experiment(&[suspect], filler)).transpose()?.flatten() else {
            return Ok(Vec::new());
        };
        let differ = |&it: &usize| varied.witnesses[it] != real.witnesses[it] && !self.is_own(suspect, it);
        self.find_culprits(&[suspect], filler, &varied, &Vec::from_iter((0..self.owners.len()).filter(differ)))
    }

    /// The pages of other arrays that have less poison after a run if this suspect has none before it.
    fn copies_of(&self, suspect: usize, real: &Outcome) -> Result<Vec<(usize, usize)>> {
        let may_have_it = |&page: &usize| real.poison[page] > 0 && !self.is_own(suspect, page);
        let pages = Vec::from_iter((0..real.poison.len()).filter(may_have_it));
        let varied =
            (!pages.is_empty()).then(|| self.experiment(&[suspect], Filler::Byte(FILLER))).transpose()?.flatten();
        let has_less = |&page: &usize| varied.as_ref().is_some_and(|varied| varied.poison[page] < real.poison[page]);
        Ok(pages.into_iter().filter(has_less).map(|page| self.owners[page]).collect())
    }

    /// Leaves each suspect out in turn. Changing only that one would show nothing where another's NaN hides it.
    fn find_culprits(
        &self,
        group: &[usize],
        filler: Filler,
        varied: &Outcome,
        witnesses: &[usize],
    ) -> Result<Vec<Culprit>> {
        let mut culprits = Vec::new();
        for &suspect in group {
            let others = Vec::from_iter(group.iter().copied().filter(|&other| other != suspect));
            let mut witnesses = witnesses.to_vec();
            let pairs = self.compare(group, &others, filler, varied, &mut witnesses, MANY_PAIRS)?;
            if pairs > 0 {
                let mut results = Vec::from_iter(witnesses.iter().map(|&witness| self.owners[witness]));
                results.dedup();
                culprits.push(Culprit {
                    suspect,
                    results,
                    is_proved: pairs == MANY_PAIRS || !self.has_seen_chance.get(),
                });
            }
        }
        Ok(culprits)
    }

    /// Keeps the `witnesses` that are as in `varied` whenever the `group` is changed, and otherwise whenever only the
    /// `others` are. Returns the number of pairs of runs that it has made, or 0 if no witness is left.
    fn compare(
        &self,
        group: &[usize],
        others: &[usize],
        filler: Filler,
        varied: &Outcome,
        witnesses: &mut Vec<usize>,
        pairs: usize,
    ) -> Result<usize> {
        let start = Instant::now();
        for pair in 0..pairs {
            let mut runs = [(others, false), (group, true)];
            runs.rotate_left(pair.count_ones() as usize % 2);
            for (changed, is_same) in runs {
                let count = witnesses.len();
                let outcome = (count > 0).then(|| self.experiment(changed, filler)).transpose()?;
                let Some(outcome) = outcome.flatten() else { return Ok(0) };
                witnesses.retain(|&witness| (outcome.witnesses[witness] == varied.witnesses[witness]) == is_same);
                self.has_seen_chance
                    .set(self.has_seen_chance.get() || witnesses.len() < count && (is_same || pair > 0));
            }
            if !witnesses.is_empty() && pair + 1 >= FEW_PAIRS && start.elapsed() > PATIENCE {
                return Ok(pair + 1);
            }
        }
        Ok(if witnesses.is_empty() { 0 } else { pairs })
    }

    fn undo(&self) -> Result<()> {
        self.ran.set(None);
        if self.is_dirty.replace(true) { self.snapshot.restore() } else { Ok(()) }
    }

    fn run_for_real(&self) -> Result<()> {
        self.undo()?;
        self.ran.set(Some(budget::exempt(|| self.region.run())));
        Ok(())
    }

    /// Runs the region with the `changed` suspects changed. `None` if it has not run on the device.
    fn experiment(&self, changed: &[usize], filler: Filler) -> Result<Option<Outcome>> {
        self.undo()?;
        let (mut words, mut ranges, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
        for (index, suspect) in self.suspects.iter().enumerate() {
            let is_changed = changed.contains(&index);
            match (suspect, filler) {
                (Suspect::Words(range, word, _), Filler::Byte(byte)) => {
                    words.push((range.clone(), *word, if is_changed { u32::from_ne_bytes([byte; 4]) } else { *word }))
                }
                (Suspect::Words(range, ..), Filler::HostValues(suspect, values)) if suspect == index => {
                    ranges.push(range.clone());
                    bytes.extend(
                        range.clone().zip(values).map(|(at, &it)| if is_changed { it } else { POISON[at % 4] }),
                    );
                }
                (Suspect::Words(..), _) => {}
                (&Suspect::Stale(array, pages), _) => {
                    ranges.extend(pages.iter().map(|stale| self.arrays[array].addresses(stale.page)));
                    let values =
                        |it: &StalePage| if is_changed { it.brought_up_to_date() } else { it.on_device.clone() };
                    bytes.extend(pages.iter().flat_map(values));
                }
            }
        }
        self.memory.write(ranges, &bytes)?;
        self.memory.replace(&words)?;
        operations::unrecorded(|| self.region.run()).then(|| self.outcome()).transpose()
    }

    fn outcome(&self) -> Result<Outcome> {
        let mut witnesses = self.memory.digests(self.arrays, Some(FILLER))?;
        let poison = witnesses.iter().map(|&digest| scan::word_count(digest)).collect();
        witnesses.iter_mut().for_each(|digest| *digest = scan::hash(*digest));
        let bytes = self.memory.read(self.read.iter().map(|&(array, page, _)| self.arrays[array].addresses(page)))?;
        let (mut rest, mut pages, page_count) = (&bytes[..], Vec::new(), witnesses.len());
        for &(array, page, stale) in &self.read {
            let raw = rest.split_off(..self.arrays[array].offsets(page).len()).unwrap_or_default();
            let mut bytes = stale.map_or_else(|| raw.to_vec(), |stale| stale.with_old_values(raw));
            scan::hide(&mut bytes, POISON_WORD, FILLER);
            let is_short = self.arrays[array].bytes <= SHORT_DATA;
            let own = self.owners[..page_count].partition_point(|&owner| owner < (array, page));
            witnesses[own] = if is_short { 0 } else { XxHash3_64::oneshot(&bytes) };
            witnesses.extend(bytes.iter().filter(|_| is_short).map(|&byte| u64::from(byte)));
            pages.push(raw.to_vec());
        }
        Ok(Outcome { witnesses, poison, pages })
    }

    /// A stale byte differs between these two runs, unless the region has written it.
    fn overwritten(&self, varied: &Outcome, real: &Outcome) -> Vec<usize> {
        let pages = self.read.iter().zip(varied.pages.iter().zip(&real.pages));
        let is_written =
            |stale: &StalePage, varied: &[u8], real: &[u8]| stale.indices().any(|index| varied[index] == real[index]);
        pages
            .filter(|(it, (varied, real))| it.2.is_some_and(|stale| is_written(stale, varied, real)))
            .map(|it| it.0.0)
            .collect()
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if self.ran.get().is_none()
            && let Err(error) = self.undo()
        {
            tracing::warn!(%error, "a trial was not undone");
        }
    }
}
