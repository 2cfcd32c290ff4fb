//! What a region must not use of the data that it can reach, and the findings if it does.

use super::device_memory::{Memory, POISON_WORD};
use super::guards;
use super::host_changes::HostChanges;
use super::mapping::{Lifetime, Mapping, Taint, narrowed};
use super::table::{Table, report};
use super::trial::{Culprit, Suspect};
use crate::checker::findings;
use crate::checker::uninitialised::POISON;
use crate::plugin::Result;
use crate::plugin::scan::word_count;
use collector::map_record::{MapFinding, Mistake, Role};
use std::ops::Range;

/// So many of the pages that depend on a bad read are remembered for each mapping.
const TAINTED_PAGES: usize = 64;
/// The longest uninitialised data that is tried with the host's values.
const LONGEST_UNSENT: usize = 1 << 20;

/// A mapping that the region can reach.
pub struct Array {
    pub start: usize,
    /// The digests of its pages before the region.
    pub before: Vec<u64>,
    pub host_changes: Option<HostChanges>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Stale,
    Uninitialised,
    /// The redzone before it, or with true the one after it.
    Redzone(bool),
}

/// One for an array, by its index.
#[derive(Clone, Copy)]
pub struct Suspicion {
    pub array: usize,
    pub kind: Kind,
}

impl Array {
    /// The pages with poison. In much data, a few words may be like it by chance.
    fn poisoned_pages(&self) -> Option<Range<usize>> {
        let count = self.before.iter().map(|&digest| word_count(digest)).sum::<usize>();
        let is_poisoned = |&digest: &u64| word_count(digest) > 0;
        let (first, last) = (self.before.iter().position(is_poisoned)?, self.before.iter().rposition(is_poisoned)?);
        (count > self.before.len() / 256).then_some(first..last + 1)
    }

    /// The host's copy, if the device's is all poison.
    fn unsent_values(&self, mapping: &Mapping) -> Option<Vec<u8>> {
        let poison = self.before.iter().map(|&digest| 4 * word_count(digest)).sum::<usize>();
        let is_unsent =
            poison == mapping.host.len() && poison <= LONGEST_UNSENT && mapping.changed_pages().next().is_none();
        (is_unsent && guards::find(&mapping.host).is_none() && mapping.is_readable())
            .then(|| (0..self.before.len()).flat_map(|page| mapping.host_page(page)).copied().collect())
    }
}

/// The suspicions, and the suspect of each. A read of a redzone that is known is looked for again only if the region
/// `has_results` for the host, which make it an error.
pub fn list<'a>(
    table: &Table,
    memory: Memory,
    arrays: &'a [Array],
    has_results: bool,
) -> (Vec<Suspicion>, Vec<Suspect<'a>>) {
    let mut all = Vec::new();
    for (index, array) in arrays.iter().enumerate() {
        let mapping = &table.mappings[&array.start];
        let mut add = |kind, suspect| all.push((Suspicion { array: index, kind }, suspect));
        if let Some(changes) = array.host_changes.as_ref().filter(|changes| !changes.sample.is_empty()) {
            add(Kind::Stale, Suspect::Stale(index, &changes.sample));
        }
        if let Some(pages) = array.poisoned_pages().filter(|_| mapping.lifetime != Lifetime::Program) {
            let range = mapping.device.addresses(pages.start).start..mapping.device.addresses(pages.end - 1).end;
            add(Kind::Uninitialised, Suspect::Words(range, POISON_WORD, array.unsent_values(mapping)));
        }
        let block = memory.0.state.with(|state| state.live.get(&mapping.device.address).cloned());
        if let Some(block) = block.filter(|block| block.body.len() == mapping.host.len()) {
            for (is_after, range) in
                [(false, block.whole.start..block.body.start), (true, block.body.end..block.whole.end)]
            {
                if has_results || !mapping.is_overread[usize::from(is_after)] {
                    add(Kind::Redzone(is_after), Suspect::Words(range, u32::from_ne_bytes(block.word), None));
                }
            }
        }
    }
    all.into_iter().unzip()
}

/// The finding for old values that the region at `stack` gets.
pub fn stale_on_device(mapping: &Mapping, changes: &HostChanges, stack: u64) -> MapFinding {
    let mut places =
        vec![(Role::Region, stack), (Role::HostWrite, mapping.host_write), (Role::Transfer, mapping.transfer)];
    if mapping.no_upload != 0 {
        places.extend(mapping.with_holders(&[(Role::NoCopy, mapping.no_upload)]));
    }
    narrowed(mapping.finding(Mistake::StaleOnDevice, &places), changes.hull(mapping))
}

/// Reports a culprit of the region at `stack`. `after` has the digests of each array's pages after it.
pub fn convict(
    table: &mut Table,
    arrays: &[Array],
    after: &[Vec<u64>],
    suspicion: Suspicion,
    culprit: &Culprit,
    stack: u64,
    uninitialised: Range<usize>,
) {
    let array = &arrays[suspicion.array];
    let mapping = table.get(array.start);
    let places = [(Role::Region, stack), (Role::Map, mapping.name.stack)];
    let finding = match (suspicion.kind, &array.host_changes, &mapping.taint) {
        (Kind::Stale, Some(changes), _) => {
            let is_error = changes.is_certain && culprit.is_proved;
            return report(MapFinding { is_error, ..stale_on_device(mapping, changes, stack) });
        }
        (Kind::Redzone(is_after), ..) => {
            mapping.is_overread[usize::from(is_after)] = true;
            let (mistake, offset) =
                if is_after { (Mistake::ReadPastEnd, mapping.host.len()) } else { (Mistake::ReadBeforeStart, 0) };
            narrowed(mapping.finding(mistake, &places), offset..offset)
        }
        // Its poison may be a NaN that has come from another array.
        (.., Some(taint)) => taint.finding.clone(),
        _ => narrowed(mapping.finding(Mistake::UninitialisedRead, &places), uninitialised),
    };
    // Values that are computed from garbage and never used, as in a halo, do no harm.
    let mapped = Vec::from_iter(culprit.results.iter().copied().filter(|result| result.0 < arrays.len()));
    let reaches_host = mapped.iter().any(|result| is_result(&table.mappings[&arrays[result.0].start]));
    let finding = MapFinding { is_error: reaches_host && culprit.is_proved, ..finding };
    let own = (suspicion.kind == Kind::Uninitialised).then_some(suspicion.array);
    for index in (0..arrays.len()).filter(|&index| own == Some(index) || mapped.iter().any(|result| result.0 == index))
    {
        let pages = if culprit.is_proved { tainted_pages(&mapped, index, after) } else { Vec::new() };
        let mapping = table.get(arrays[index].start);
        mapping.taint = Some(Taint { finding: finding.clone(), pages, is_copy: false });
        findings::note_explained(mapping.device.address..mapping.device.address + mapping.device.bytes);
    }
    report(finding);
}

/// Some of the `results` that are in the array with this index, with their digests.
fn tainted_pages(results: &[(usize, usize)], index: usize, after: &[Vec<u64>]) -> Vec<(usize, u64)> {
    let pages = results.iter().filter(|result| result.0 == index).take(TAINTED_PAGES);
    pages.map(|&(_, page)| (page, after[index][page])).collect()
}

/// Without a trial: the pages that have gained poison, and the array that it is from, if only one other has had any.
pub fn evident_copy(arrays: &[Array], after: &[Vec<u64>]) -> Option<(usize, Vec<(usize, usize)>)> {
    let pages = (0..arrays.len()).flat_map(|index| (0..after[index].len()).map(move |page| (index, page)));
    let has_gained =
        |&(index, page): &(usize, usize)| word_count(after[index][page]) > word_count(arrays[index].before[page]);
    let gained = Vec::from_iter(pages.filter(has_gained));
    let is_source = |&index: &usize| {
        gained.binary_search_by_key(&index, |it| it.0).is_err() && arrays[index].poisoned_pages().is_some()
    };
    let mut sources = (0..arrays.len()).filter(|_| !gained.is_empty()).filter(is_source);
    let source = sources.next().filter(|_| sources.next().is_none())?;
    Some((source, gained))
}

/// Remembers where the poison in the pages of `copies` comes from, so that a later use of it names that array.
pub fn note_copy(
    (table, memory): (&mut Table, Memory),
    (arrays, after): (&[Array], &[Vec<u64>]),
    (source, copies): (usize, &[(usize, usize)]),
    stack: u64,
) -> Result<()> {
    let mapping = &table.mappings[&arrays[source].start];
    let finding = match &mapping.taint {
        Some(taint) => taint.finding.clone(),
        None => narrowed(
            mapping.finding(Mistake::UninitialisedRead, &[(Role::Region, stack), (Role::Map, mapping.name.stack)]),
            uninitialised_offsets(mapping, &arrays[source], memory)?,
        ),
    };
    for (index, array) in arrays.iter().enumerate() {
        let (pages, taint) = (tainted_pages(copies, index, after), &mut table.get(array.start).taint);
        if !pages.is_empty() && taint.as_ref().is_none_or(|taint| taint.is_copy) {
            *taint = Some(Taint { finding: finding.clone(), pages, is_copy: true });
        }
    }
    Ok(())
}

/// Whether a mapping is downloaded when its region ends.
pub fn is_result(mapping: &Mapping) -> bool {
    mapping.lifetime == Lifetime::Region && mapping.expects_results
}

/// The offsets from the first word of poison to the last. The device's copy is as it was before the region.
pub fn uninitialised_offsets(mapping: &Mapping, array: &Array, memory: Memory) -> Result<Range<usize>> {
    let Some(pages) = array.poisoned_pages() else { return Ok(0..0) };
    let ends = [pages.start, pages.end - 1];
    let bytes = mapping.device_pages(memory, &ends)?;
    let offsets = |end: usize| {
        let first = mapping.device.offsets(ends[end]).start;
        let is_poison =
            move |it: &(usize, &[u8])| (mapping.device.address + first + it.0).is_multiple_of(4) && it.1 == POISON;
        bytes[end].windows(4).enumerate().filter(is_poison).map(move |it| first + it.0)
    };
    Ok(offsets(0).next().unwrap_or(0)..offsets(1).next_back().map_or(mapping.host.len(), |last| last + 4))
}
