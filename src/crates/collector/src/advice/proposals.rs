//! Chooses the changes for one group of arrays, and says why.

use super::edits::{self, Edits};
use super::group::{Group, Role};
use super::placement::Program;
use super::plan::{Fate, Plan};
use super::rating::needless;
use crate::analysis::clauses::Clause;
use crate::record::Kind;
use crate::summary::Totals;
use crate::usage::SCALAR_BYTES;

const NOT_LOOKED_AT: &str = "Whether the host changes or uses it in between is unknown: `--advice` tells, and gives the \
    directives to write.";
const NOT_FOLLOWED: &str = "Not all its transfers could be followed, so whether the host changes or uses it in between is \
    unknown.";
const NO_PLACE: &str = "No place for the directives is certain. Map it once with `enter data` after it is set up, \
    unmap it before it is freed, and move what changes with `update`.";
const MAY_BE_UNREAD: &str = "If no region reads its first values, `alloc` will do; `--check` tests that.";

pub struct Proposal {
    pub title: &'static str,
    pub reason: String,
    pub edits: Edits,
    pub saving: Totals,
}

/// `role` becomes more exact if the source shows more.
pub fn proposals(group: &Group, program: &Program, role: &mut Option<Role>, is_looked_at: bool) -> Vec<Proposal> {
    let downloads = group.sum(Kind::Download);
    if *role == Some(Role::Unused) && downloads.calls == downloads.same {
        let edits = edits::of_removal(group, program).unwrap_or_default();
        let saving = sum(group, |clause| clause.totals);
        let saving = Totals { calls: saving.calls.max(1), ..saving };
        return vec![Proposal { title: Role::Unused.name(), reason: Role::Unused.reason().into(), edits, saving }];
    }
    if group.arrays.iter().all(|array| array.bytes <= SCALAR_BYTES) {
        return Vec::new();
    }
    let written = |plan: Plan| Some((edits::of_plan(&plan, group, program)?, plan.saving(group), plan));
    let hoisted = Plan::hoisted(group, program).and_then(written);
    let is_placed = hoisted.is_some();
    // Of two that save the same transfers this takes the later, which keeps the data mapped no longer than now.
    let best = hoisted.into_iter().chain(written(Plan::in_place(group, program))).max_by_key(|it| it.1.calls);
    let with_edits = best.filter(|it| it.1.calls > 0).map(|(edits, saving, plan)| {
        if *role == Some(Role::Unwatched) && plan.downloads_at_end(group) {
            *role = Some(Role::Result);
        }
        let (title, reason) = explained(group, &plan, *role);
        Proposal { title, reason, edits, saving }
    });
    let (title, what) = match () {
        () if group.is_mapped_again() => ("mapped again", "It is mapped and moved again and again."),
        () if downloads.calls > 0 && group.sum(Kind::Upload).calls > 0 => {
            ("moved both ways", "It is uploaded and downloaded.")
        }
        () => ("moved again", "It is moved again and again."),
    };
    let reason = match *role {
        None => Some(format!("{what} {}", if is_looked_at { NOT_FOLLOWED } else { NOT_LOOKED_AT })),
        Some(_) if is_placed || !group.is_mapped_again() => None,
        Some(_) if with_edits.is_some() => Some(format!("More is saved if it stays mapped. {NO_PLACE}")),
        Some(role) => Some(format!("{} {NO_PLACE}", role.reason())),
    };
    let most = sum(group, |clause| needless(clause, group.arrays[0].bytes, group.instances()));
    let saved = with_edits.as_ref().map_or(Totals::default(), |it| it.saving);
    let [calls, bytes, nanoseconds] =
        [(most.calls, saved.calls), (most.bytes, saved.bytes), (most.nanoseconds, saved.nanoseconds)]
            .map(|(most, saved)| most.saturating_sub(saved));
    let saving = Totals { calls, failed: 0, bytes, nanoseconds };
    let rest = reason.filter(|_| calls > 0).map(|reason| Proposal { title, reason, edits: Vec::new(), saving });
    with_edits.into_iter().chain(rest).collect()
}

/// The title and the reason of a plan.
fn explained(group: &Group, plan: &Plan, role: Option<Role>) -> (&'static str, String) {
    let mut fates = group.items.iter().zip(&plan.fates);
    let has_first_upload = fates.any(|(item, fate)| item.clause.kind == Kind::Upload && *fate == Fate::Moves);
    let has_unused_upload = group.of_kind(Kind::Upload).any(|item| item.clause.counts.is_dead());
    match role.filter(|_| !has_unused_upload) {
        Some(role @ Role::Scratch) if has_first_upload => (role.name(), format!("{} {MAY_BE_UNREAD}", role.reason())),
        Some(Role::Input) => ("unused upload", "The host has never written what it uploads.".into()),
        Some(role) => (role.name(), role.reason().into()),
        None => ("unused upload", "No region uses what is uploaded there.".into()),
    }
}

/// The sum of a `part` of each of the group's clauses.
fn sum(group: &Group, part: impl Fn(&Clause) -> Totals) -> Totals {
    let mut sum = Totals::default();
    group.items.iter().for_each(|item| sum += item.clause.as_saving(part(&item.clause)));
    sum
}
