//! Examines one run of a region, whose data is all mapped: what it may use that it must not, and what it changes.

use super::budget::{self, Priority};
use super::host_changes::HostChanges;
use super::images;
use super::mapping::{Change, Lifetime};
use super::reach::{self, Argument, Reach};
use super::snapshot::Snapshot;
use super::strays::Watch;
use super::suspicions::{self, Array, Kind, Suspicion};
use super::table::{Device, Table, report};
use super::trial::{Region, Trial, Verdict};
use crate::checker::findings;
use crate::directive::Meaning;
use crate::plugin::Result;
use crate::plugin::scan::Paged;
use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

/// At a directive, so many runs and so many different lists of data are examined first of all. So is each run
/// whose number is a power of two.
const FIRST_RUNS: u64 = 3;
const FIRST_LISTS: usize = 16;

fn hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Counts a run of the region at `caller` with the data at `starts`, and says whether to examine it.
pub fn is_due(table: &mut Table, caller: usize, starts: impl Iterator<Item = usize>) -> bool {
    let site = table.sites.entry(caller).or_default();
    site.runs += 1;
    let list = (site.arguments.len() < FIRST_LISTS).then(|| starts.fold(0, |all, start| hash((all, start))));
    let new_list = list.filter(|list| !site.arguments.contains(list));
    site.arguments.extend(new_list);
    let is_first = site.runs <= FIRST_RUNS || site.runs.is_power_of_two() || new_list.is_some();
    budget::allows(if is_first { Priority::First } else { Priority::Again })
}

pub struct Examination<'a> {
    pub device: &'a Device,
    pub region: &'a dyn Region,
    pub arguments: &'a [Argument],
    /// The return address and the stack of its directive.
    pub caller: usize,
    pub stack: u64,
    /// Why it cannot be run twice, as far as its directive shows.
    pub obstacle: Option<&'static str>,
    /// Is set to the result of the program's own run.
    pub ran: &'a Cell<Option<bool>>,
}

/// A trial's verdict, with the suspicions and the uninitialised offsets of each.
type Tried = (Verdict, Vec<(Suspicion, Range<usize>)>);

/// What is known of the data before the region.
struct Before {
    /// Those of the mappings, and then the routines' blocks.
    paged: Vec<Paged>,
    arrays: Vec<Array>,
    watch: Watch,
    verdict: Option<Tried>,
    /// Whether a trial is impossible.
    is_untriable: bool,
}

impl Examination<'_> {
    /// Runs the region too, unless something fails before that.
    pub fn run(&self) {
        let Some(before) = self.device.spend(|table| self.before(table)) else { return };
        // Without the lock, so that other threads' directives go on meanwhile.
        if self.ran.get().is_none() {
            self.ran.set(Some(self.region.run()));
        }
        if self.ran.get() == Some(true) {
            self.device.spend(|table| self.after(table, before));
        }
    }

    fn digests(&self, paged: &[Paged]) -> Result<Vec<Vec<u64>>> {
        let mut all = self.device.memory.digests(paged, None)?.into_iter();
        Ok(paged.iter().map(|it| all.by_ref().take(it.page_count()).collect()).collect())
    }

    fn before(&self, table: &mut Table) -> Result<Before> {
        let (memory, unexamined) = (self.device.memory, table.unexamined);
        let Reach { mappings, blocks, strays, obstacle } = reach::find(self.device, table, self.arguments, self.stack)?;
        let mut paged = Vec::from_iter(mappings.iter().map(|start| table.mappings[start].device));
        let mut arrays = Vec::new();
        for (&start, before) in mappings.iter().zip(self.digests(&paged)?) {
            let mapping = table.get(start);
            let on_device = mapping.device.address..mapping.device.address + mapping.device.bytes;
            let is_address = |it: &Argument| it.meaning == Meaning::Value && on_device.contains(&it.item.start);
            mapping.is_used_by_address |= self.arguments.iter().any(is_address);
            let mut host_changes = HostChanges::find(mapping, &(0..mapping.host.len()), memory, unexamined)?;
            // The copies are the same there, by whatever means.
            host_changes
                .take_if(|changes| changes.sample.is_empty())
                .iter()
                .for_each(|changes| changes.forget(mapping));
            arrays.push(Array { start, before, host_changes });
        }
        paged.extend(blocks.into_iter().map(Paged::new));
        let watch = Watch::start(strays, memory.is_on_host() && table.concurrency.is_none());
        let mut before = Before { paged, arrays, watch, verdict: None, is_untriable: false };
        match self.try_region(table, &before, self.obstacle.or(table.concurrency).or(obstacle))? {
            Ok(verdict) => before.verdict = verdict,
            Err(why) => {
                before.is_untriable = true;
                findings::note_unchecked_once(why, "Whether some regions use stale or uninitialised data, because");
            }
        }
        Ok(before)
    }

    /// Makes a trial if one is due. The inner error says why there can be none.
    fn try_region(
        &self,
        table: &mut Table,
        before: &Before,
        obstacle: Option<&'static str>,
    ) -> Result<std::result::Result<Option<Tried>, &'static str>> {
        let (memory, arrays) = (self.device.memory, &before.arrays);
        let has_results = arrays.iter().any(|array| suspicions::is_result(&table.mappings[&array.start]));
        let (suspicions, suspects) = suspicions::list(table, memory, arrays, has_results);
        if !self.is_trial_due(table, arrays, &suspicions) {
            return Ok(Ok(None));
        }
        let uses_heap = match obstacle.map_or_else(|| images::examine(self.caller), Err) {
            Ok(uses_heap) => uses_heap,
            Err(why) => return Ok(Err(why)),
        };
        let variables = table.variables.iter().map(|start| table.mappings[start].device);
        let Some(snapshot) = Snapshot::take(memory, variables.map(|it| it.address..it.address + it.bytes).collect())?
        else {
            return Ok(Err("the device has no room for a copy of the program's data"));
        };
        let mut offsets = Vec::new();
        for Suspicion { array, kind } in suspicions.iter().copied() {
            let mapping = &table.mappings[&arrays[array].start];
            offsets.push(if kind == Kind::Uninitialised {
                suspicions::uninitialised_offsets(mapping, &arrays[array], memory)?
            } else {
                0..0
            });
        }
        // What a run leaves on the device's heap cannot be undone, so the program's own comes first.
        if uses_heap {
            self.ran.set(Some(budget::exempt(|| self.region.run())));
            if let Some(why) = reach::find(self.device, table, self.arguments, self.stack)?.obstacle {
                return Ok(Err(why));
            }
        }
        if before.watch.has_strayed() {
            return Ok(Ok(None));
        }
        let trial = Trial::new((memory, &snapshot), (self.region, self.ran), &before.paged, &suspects);
        let verdict = trial.run(&|| before.watch.has_strayed())?;
        Ok(Ok(verdict.map(|verdict| (verdict, suspicions.into_iter().zip(offsets).collect()))))
    }

    /// Each suspicion is tried once at each directive. The host's changes and the poison are tried again if there is time.
    fn is_trial_due(&self, table: &mut Table, arrays: &[Array], suspicions: &[Suspicion]) -> bool {
        let key = |it: &Suspicion| hash((it.kind, table.mappings[&arrays[it.array].start].name.variable));
        let keys = Vec::from_iter(suspicions.iter().map(key));
        let site = table.sites.entry(self.caller).or_default();
        let new = Vec::from_iter(keys.into_iter().filter(|key| !site.tried.contains(key)));
        site.tried.extend(&new);
        let has = |kind| suspicions.iter().any(|it| it.kind == kind);
        let may_differ = has(Kind::Stale) || has(Kind::Uninitialised) && site.runs.is_power_of_two();
        let is_first = !new.is_empty() || has(Kind::Stale) && site.runs <= FIRST_RUNS;
        (is_first || may_differ) && budget::allows(if is_first { Priority::First } else { Priority::Again })
    }

    fn after(&self, table: &mut Table, Before { paged, arrays, watch, verdict, is_untriable }: Before) -> Result<()> {
        drop(watch);
        // Another thread may have unmapped some meanwhile.
        let is_there = |(array, paged): (&Array, &Paged)| {
            table
                .mappings
                .get(&array.start)
                .is_some_and(|it| (it.device.address, it.device.bytes) == (paged.address, paged.bytes))
        };
        if !arrays.iter().zip(&paged).all(is_there) {
            table.unexamined += 1;
            return Ok(());
        }
        let after = self.digests(&paged[..arrays.len()])?;
        let mut settled = Vec::new();
        if let Some((Verdict { culprits, copies, overwritten }, suspicions)) = &verdict {
            settled.extend(overwritten);
            for culprit in culprits {
                let (suspicion, offsets) = suspicions[culprit.suspect].clone();
                settled.extend((suspicion.kind == Kind::Stale).then_some(suspicion.array));
                suspicions::convict(table, &arrays, &after, suspicion, culprit, self.stack, offsets);
            }
            for (suspect, pages) in copies {
                let copy = (suspicions[*suspect].0.array, &pages[..]);
                suspicions::note_copy((table, self.device.memory), (&arrays, &after), copy, self.stack)?;
            }
        } else if let Some((source, pages)) = suspicions::evident_copy(&arrays, &after) {
            suspicions::note_copy((table, self.device.memory), (&arrays, &after), (source, &pages), self.stack)?;
        }
        let changed_count = arrays.iter().zip(&after).filter(|(array, after)| array.before != **after).count();
        let (downloads, regions, unexamined) = (table.downloads, table.regions, table.unexamined);
        let has_other_results = changed_count > 1 || paged.len() > arrays.len();
        let change = Change { stack: self.stack, downloads, regions, unexamined, has_other_results };
        for (index, (array, after)) in arrays.iter().zip(&after).enumerate() {
            let may_guard = !table.is_in_transfer(&table.mappings[&array.start].host);
            let mapping = table.get(array.start);
            let is_changed = |page: usize| array.before[page] != after[page];
            mapping.compared_at = Some(unexamined);
            let mut pending: &[usize] = &[];
            if let Some(changes) = &array.host_changes {
                let may_be_overwritten = verdict.is_none() && changes.pages.iter().any(|&page| is_changed(page));
                if settled.contains(&index) || may_be_overwritten {
                    changes.forget(mapping);
                } else if is_untriable {
                    report(suspicions::stale_on_device(mapping, changes, self.stack));
                    changes.forget(mapping);
                } else {
                    pending = &changes.pages;
                    mapping.compared_at.take_if(|_| verdict.is_none() || !changes.is_certain);
                }
            }
            if array.before != *after && !mapping.is_abandoned {
                mapping.change = change;
                let pages = (0..after.len()).filter(|&page| is_changed(page) && pending.binary_search(&page).is_err());
                // The runtime is about to download or free the data of a region.
                mapping.note_changes(pages, may_guard && mapping.lifetime != Lifetime::Region, pending.is_empty());
            }
        }
        Ok(())
    }
}
