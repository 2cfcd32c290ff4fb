//! Decides which of a group's transfers can go, and which have to move out of their loop.
//!
//! | A transfer can go if each of its calls | Upload | Download |
//! |---|---|---|
//! | Brought nothing new | The device had the bytes, or would have if it stayed mapped | The host had them |
//! | Brought what was not used | No region followed, or the host had never written the bytes | The host did not touch them, and no upload that stays sends them back |
//! | Is made once outside the loop in its place | It was the first | It was the last, and the host used it after the loop |

use super::group::{Group, Item};
use super::placement::{Placement, Program};
use crate::analysis::clauses::Counts;
use crate::record::Kind;
use crate::sites::Statement;
use crate::summary::Totals;

#[derive(Clone, PartialEq)]
pub enum Fate {
    Stays,
    Goes,
    /// It is made once, before the loop or after it.
    Moves,
    /// A download is made before this statement of its own function, and if `at_end` also after the loop.
    WhereUsed {
        statement: Statement,
        at_end: bool,
    },
}

pub struct Plan {
    /// The place outside of which transfers move. Without one, clauses only change where they are.
    pub place: Option<Placement>,
    /// Whether the data stays mapped throughout that.
    pub keeps_mapped: bool,
    /// Whether the source shows that the host does not touch it there.
    pub is_quiet: bool,
    /// For each of the group's items.
    pub fates: Vec<Fate>,
}

impl Plan {
    /// Changes to clauses, each where it is.
    pub fn in_place(group: &Group, program: &Program) -> Self {
        Self { place: None, keeps_mapped: false, is_quiet: false, fates: Vec::new() }.decided(group, program)
    }

    /// The same with transfers moved out of their loop, if a place for them is found.
    pub fn hoisted(group: &Group, program: &Program) -> Option<Self> {
        if !group.is_examined() {
            return None;
        }
        let keeps_mapped = group.is_mapped_again();
        let is_repeated = |item: &&Item| item.clause.within == Kind::Update && item.runs > group.instances();
        let inside = Vec::from_iter(group.items.iter().filter(|item| keeps_mapped || is_repeated(item)));
        let mut bounds = Vec::from_iter(group.arrays.iter().flat_map(|array| &array.frees.0).copied());
        let mappings = group.items.iter().filter(|item| !item.clause.is_transfer() && !keeps_mapped);
        bounds.extend(mappings.flat_map(|item| item.stacks));
        let place = program.around(group, inside.iter().copied(), &bounds)?;
        let transfers = || inside.iter().copied().filter(|item| item.clause.is_transfer());
        let is_quiet = program.is_quiet(transfers(), &place);
        // Other memory than the heap's may be another array each time, at the same address.
        let code = place.host_code();
        let is_lasting = |item: &Item| {
            item.clause.counts.lasting == item.clause.counts.calls
                || program.is_local(item, &place) && item.text.is_some_and(|text| place.keeps(&code, text))
        };
        // Such a directive runs at once under `--advice`, but a new one would not wait for it.
        let is_ordered =
            |item: &&Item| program.directive(item).is_some_and(|own| own.directive().is_some_and(|it| !it.is_task));
        let is_possible = inside.iter().all(is_ordered)
            && transfers().all(is_lasting)
            && (!keeps_mapped || can_stay_mapped(group, &place));
        is_possible
            .then(|| Self { place: Some(place), keeps_mapped, is_quiet, fates: Vec::new() }.decided(group, program))
    }

    fn decided(mut self, group: &Group, program: &Program) -> Self {
        let is_examined = group.is_examined();
        // An upload that no region follows may still be what a later one, or a download, was compared with.
        let has_dead = group.of_kind(Kind::Upload).any(|item| item.clause.counts.is_dead());
        let upload = |item: &Item| match () {
            () if item.text.is_none() => Fate::Stays,
            () if item.clause.counts.is_dead() => Fate::Goes,
            () if has_dead || !is_examined => Fate::Stays,
            () => self.upload(item, group, program),
        };
        let has_uploads = group.of_kind(Kind::Upload).any(|item| upload(item) == Fate::Stays);
        let fate = |item: &Item| match item.clause.kind {
            Kind::Upload => upload(item),
            Kind::Download if item.text.is_none() || !is_examined => Fate::Stays,
            Kind::Download if has_uploads && item.clause.counts.uploaded > 0 => Fate::Stays,
            Kind::Download => self.download(item, group, program, has_uploads),
            _ => Fate::Stays,
        };
        self.fates = group.items.iter().map(fate).collect();
        self
    }

    /// The place, if the item's transfers can move out of it.
    fn place_for(&self, item: &Item, group: &Group, program: &Program) -> Option<&Placement> {
        self.place.as_ref().filter(|place| {
            let is_inside = || item.stacks.iter().all(|&stack| !program.is_outside(stack, place));
            let is_invariant = || item.text.is_some_and(|text| place.keeps(&place.host_code(), text));
            let is_update = item.clause.within == Kind::Update && group.arrays.iter().all(|it| it.most_alive == 1);
            self.keeps_mapped || is_update && group.arrays.len() == 1 && is_inside() && is_invariant()
        })
    }

    fn upload(&self, item: &Item, group: &Group, program: &Program) -> Fate {
        let Counts { calls, first, unwritten, same, still_mapped, .. } = item.clause.counts;
        let same = if self.keeps_mapped { same } else { still_mapped };
        let is_at_start = |place| match self.keeps_mapped {
            true => group.twin(item, Kind::Map).is_some_and(|map| first <= map.begins),
            false => first <= group.instances() && program.may_precede(item, place),
        };
        match () {
            () if calls == same + unwritten => Fate::Goes,
            () if calls == same + first && self.place_for(item, group, program).is_some_and(is_at_start) => Fate::Moves,
            () => Fate::Stays,
        }
    }

    fn download(&self, item: &Item, group: &Group, program: &Program, has_uploads: bool) -> Fate {
        let Counts { calls, same, outdated, after_region, early, last, .. } = &item.clause.counts;
        if *calls == same + early.unused + last.unused {
            return Fate::Goes;
        }
        let place = self.place_for(item, group, program).filter(|_| last.all() <= group.instances());
        let Some(place) = place.filter(|_| *calls == same + early.all() + last.all()) else { return Fate::Stays };
        let is_after = |&stack: &u64| self.is_quiet || program.is_outside(stack, place);
        // The download at the end is for all the group's arrays.
        let may_end =
            group.arrays.len() == 1 || group.of_kind(Kind::Download).all(|it| it.clause.counts.last.all() > 0);
        let is_unknown = early.unknown + last.unknown > 0 && !self.is_quiet || early.unknown > 0 && last.all() == 0;
        if is_unknown || !may_end {
            return Fate::Stays;
        }
        if early.used == 0 && last.uses.0.iter().all(is_after) {
            return Fate::Moves;
        }
        // The device's copy is compared when it is unmapped. Otherwise any region may have changed it.
        let is_current = *outdated == 0 && (*after_region == 0 || item.clause.within == Kind::Target);
        let is_seldom = 2 * (early.used + last.used) <= *calls && is_current && group.arrays.len() == 1;
        let inside = early.uses.0.iter().chain(last.uses.0.iter().filter(|stack| !is_after(stack)));
        let uses: Option<Vec<_>> = inside.map(|&stack| conditional_use(stack, item, program, place)).collect();
        // A second download could overwrite what the host has written after the first.
        match uses.as_deref().filter(|_| is_seldom && !has_uploads) {
            Some(&[statement, ref others @ ..]) if others.iter().all(|&other| other == statement) => {
                Fate::WhereUsed { statement, at_end: last.unknown > 0 || last.uses.0.iter().any(is_after) }
            }
            _ => Fate::Stays,
        }
    }

    /// Whether a download is made after the loop.
    pub fn downloads_at_end(&self, group: &Group) -> bool {
        let is_at_end = |fate: &Fate| matches!(fate, Fate::Moves | Fate::WhereUsed { at_end: true, .. });
        group.items.iter().zip(&self.fates).any(|(item, fate)| item.clause.kind == Kind::Download && is_at_end(fate))
    }

    pub fn saving(&self, group: &Group) -> Totals {
        // Arrays that take turns are all downloaded at the end.
        let at_end = if self.keeps_mapped && self.downloads_at_end(group) { group.instances() } else { 0 };
        let (mut saving, mut maps, mut at_end) = (Totals::default(), group.instances(), at_end);
        let mut unmaps = maps;
        for (Item { clause, .. }, fate) in group.items.iter().zip(&self.fates) {
            let take = |left: &mut u64, most: u64| most.min(std::mem::replace(left, left.saturating_sub(most)));
            let last = |left: &mut u64| {
                if self.keeps_mapped { take(left, clause.counts.calls) } else { clause.counts.last.all() }
            };
            let kept = match (clause.kind, fate) {
                (Kind::Map, _) if self.keeps_mapped => take(&mut maps, clause.counts.calls),
                (Kind::Unmap, _) if self.keeps_mapped => take(&mut unmaps, clause.counts.calls),
                (_, Fate::Stays) => continue,
                (_, Fate::Goes) => 0,
                (Kind::Upload, _) => clause.counts.first,
                (_, Fate::Moves) => last(&mut at_end),
                (_, Fate::WhereUsed { .. }) => clause.counts.early.used + clause.counts.last.used,
            };
            saving += clause.as_saving(clause.all_but(kept));
        }
        saving
    }
}

/// Whether mapping the group's arrays once, around the place, changes nothing but that its transfers need an `update`.
fn can_stay_mapped(group: &Group, place: &Placement) -> bool {
    let is_regular = |item: &Item| {
        let is_named = item.clause.kind == Kind::Unmap || item.text.is_some_and(|text| place.is_plain(text));
        // A directive that has sometimes found the data present would now transfer it each time.
        let is_every_run = !item.clause.is_transfer() || item.clause.counts.calls == item.runs;
        is_named && is_every_run && item.clause.counts.always == 0 && !item.clause.openacc.is_routine()
    };
    // Arrays that take turns, as two buffers do, need a name each at the end.
    let takes_turns = group.arrays.len() > 1;
    let has_names = group.of_kind(Kind::Map).filter(|map| map.begins > 0).count() == group.arrays.len()
        && group.arrays.iter().all(|array| array.device == group.arrays[0].device);
    group.items.iter().all(is_regular)
        && group.sum(Kind::Map).calls == group.sum(Kind::Unmap).calls
        && group.arrays.iter().all(|array| array.most_alive == 1 && !array.has_parts)
        && (!takes_turns || has_names)
}

/// The statement that has the host's use at `stack`, if that is in the item's function and runs only in some steps.
fn conditional_use(stack: u64, item: &Item, program: &Program, place: &Placement) -> Option<Statement> {
    let frame = program.names.path(stack)?.get(place.depth).filter(|frame| place.holds(frame))?;
    let (directive, outline) =
        (program.directive(item).filter(|_| program.is_local(item, place))?.range, &place.outline);
    // Before the directive, the device would have nothing to give in the first step.
    let is_later = |it: &Statement| it.first > directive.last;
    let own_loop = outline.loops(frame.line).into_iter().find(is_later);
    let statement = own_loop.or_else(|| outline.statement(frame.line)).filter(is_later)?;
    let is_nested = outline.span(directive, statement)?.last != statement.last || statement.needs_braces;
    is_nested.then_some(statement)
}
