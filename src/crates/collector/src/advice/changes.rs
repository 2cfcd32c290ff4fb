//! Rates each array, and lists the changes that would save most.

use super::edits::{self, Edits};
use super::group::{self, Group, Role};
use super::placement::{Program, identifiers};
use super::plan::{Fate, Plan, SCALAR};
use super::spelling::Form;
use crate::acc_call::AccCall;
use crate::analysis::arrays::Arrays;
use crate::analysis::clauses::Clause;
use crate::record::Kind;
use crate::sites::Names;
use crate::summary::{Array, Change, CheckFinding, DeviceNumber, Finding, Summary, Totals, finding};
use std::collections::{BTreeMap, BTreeSet};

const NOT_LOOKED_AT: &str = "Whether the host changes or uses it in between is unknown: `--advice` tells, and gives the \
    directives to write.";
const NOT_FOLLOWED: &str = "Not all its transfers could be followed, so whether the host changes or uses it in between is \
    unknown.";
const NO_PLACE: &str = "No place for the directives is certain. Map it once with `enter data` after it is set up, \
    unmap it before it is freed, and move what changes with `update`.";
const MAY_BE_UNREAD: &str = "If no region reads its first values, `alloc` will do; `--check` tests that.";

/// A change for one group.
struct Proposal {
    title: &'static str,
    reason: String,
    edits: Edits,
    saving: Totals,
}

/// Fills in a summary's arrays, changes and saving, and adds to its findings. `errors` are the checker's.
pub fn advise(summary: &mut Summary, arrays: &Arrays, names: &Names, errors: &[&CheckFinding], has_hashes: bool) {
    let groups = group::groups(arrays, names);
    let program = Program::new(names, &groups);
    let mut roles = vec![None; arrays.arrays.len()];
    let mut changes = BTreeMap::<_, (Change, Vec<Vec<String>>)>::new();
    for group in &groups {
        let mut role = group.role();
        let mut variables = Vec::from_iter(group.indices.iter().filter_map(|&it| arrays.label(it, names).0));
        variables.dedup();
        let is_wrong = |error: &&CheckFinding| {
            let mut names = group.items.iter().filter_map(|item| identifiers(item.text?, false).into_iter().next());
            error
                .variable
                .as_ref()
                .is_some_and(|wrong| names.any(|name| identifiers(wrong, false).first() == Some(&name)))
        };
        let is_advised = !errors.iter().any(is_wrong) && !group.arrays[0].is_from_routine;
        let proposals =
            if is_advised { proposals(group, &program, &mut role, summary.is_data_examined) } else { Vec::new() };
        for Proposal { title, reason, edits, saving } in proposals.into_iter().filter(|it| it.saving.calls > 0) {
            let (site, forms) =
                (names.site(group.arrays[0].stack), Vec::from_iter(edits.iter().map(|it| it.0.clone())));
            let key = (title, reason.clone(), edits.is_empty().then(|| site.clone()), forms);
            let (change, lists) = changes.entry(key).or_insert_with(|| {
                let (variables, edits, saving) = Default::default();
                (
                    Change {
                        title: title.into(),
                        variables,
                        site,
                        reason,
                        edits,
                        saving,
                        is_error: false,
                        processes: 1,
                    },
                    Vec::new(),
                )
            });
            change.variables.extend(variables.iter().cloned());
            change.saving += saving;
            lists.resize(edits.len(), Vec::new());
            lists.iter_mut().zip(edits).for_each(|(list, (_, item))| list.push(item));
        }
        group.indices.iter().for_each(|&array| roles[array] = role);
    }
    let with_edits = |((.., forms), (change, lists)): ((_, _, _, Vec<Form>), (Change, Vec<Vec<String>>))| {
        let mut joined = Vec::<(Form, Vec<String>)>::new();
        for (form, list) in forms.into_iter().zip(lists) {
            match joined.iter_mut().find(|it| it.0 == form) {
                Some(known) => known.1.extend(list),
                None => joined.push((form, list)),
            }
        }
        Change { edits: joined.iter().flat_map(|(form, list)| form.with(list)).collect(), ..change }
    };
    let is_news = |found: &&Finding| match found.kind.as_str() {
        finding::MAPPED_AGAIN | finding::ROUND_TRIP => false,
        finding::DUPLICATE_UPLOAD | finding::DUPLICATE_DOWNLOAD => !summary.is_data_examined,
        _ => true,
    };
    summary.changes = errors.iter().map(|it| of_error(it)).collect();
    summary.changes.extend(changes.into_iter().map(with_edits));
    summary.changes.extend(summary.findings.iter().filter(is_news).map(of_finding));
    summary.arrays = rated(arrays, names, &roles);
    summary.saving_nanoseconds = Some(summary.arrays.iter().map(|array| array.saving_nanoseconds).sum());
    summary.findings.extend(arrays.clauses.iter().flat_map(|clause| findings(clause, arrays, names, has_hashes)));
}

/// `role` becomes more exact if the source shows more.
fn proposals(group: &Group, program: &Program, role: &mut Option<Role>, is_looked_at: bool) -> Vec<Proposal> {
    let proposal = |title, reason: &str, edits, saving| Proposal { title, reason: reason.into(), edits, saving };
    let (downloads, mut most) = (group.sum(Kind::Download), Totals::default());
    group.items.iter().for_each(|item| {
        most += without_allocations(&item.clause, needless(&item.clause, group.arrays[0].bytes, group.instances()))
    });
    if *role == Some(Role::Unused) && downloads.calls == downloads.same {
        let mut all = Totals::default();
        group.items.iter().for_each(|it| {
            all += if it.clause.is_transfer() { it.clause.totals } else { Totals { bytes: 0, ..it.clause.totals } }
        });
        let edits = edits::of_removal(group, program).unwrap_or_default();
        return vec![proposal(Role::Unused.name(), Role::Unused.reason(), edits, all)];
    }
    if group.arrays.iter().all(|array| array.bytes <= SCALAR) {
        return Vec::new();
    }
    let written = |plan: Plan| Some((edits::of_plan(&plan, group, program)?, plan.saving(group), plan));
    let hoisted = Plan::hoisted(group, program).and_then(written);
    let is_placed = hoisted.is_some();
    // Of two that save the same transfers, the one that leaves the data mapped for less time.
    let plans = hoisted.into_iter().chain(written(Plan::in_place(group, program)));
    let (mut proposals, mut saved) = (Vec::new(), Totals::default());
    if let Some((edits, saving, plan)) = plans.max_by_key(|it| it.1.calls).filter(|it| it.1.calls > 0) {
        if *role == Some(Role::Unwatched) && plan.downloads_at_end(group) {
            *role = Some(Role::Result);
        }
        let has_first_upload =
            group.items.iter().zip(&plan.fates).any(|it| it.0.clause.kind == Kind::Upload && *it.1 == Fate::Moves);
        let has_unused_upload = group.of_kind(Kind::Upload).any(|it| it.clause.counts.is_dead());
        let (title, reason) = match *role {
            Some(it @ Role::Scratch) if has_first_upload => (it.name(), format!("{} {MAY_BE_UNREAD}", it.reason())),
            _ if has_unused_upload || matches!(role, Some(Role::Input) | None) => {
                ("unused upload", "No region uses what is uploaded there.".into())
            }
            role => role.map(|it| (it.name(), it.reason().into())).unwrap_or_default(),
        };
        proposals.push(proposal(title, &reason, edits, saving));
        saved = saving;
    }
    let rest = Totals {
        calls: most.calls.saturating_sub(saved.calls),
        failed: 0,
        bytes: most.bytes.saturating_sub(saved.bytes),
        nanoseconds: most.nanoseconds.saturating_sub(saved.nanoseconds),
    };
    let (title, what) = match () {
        () if group.is_mapped_again() => ("mapped again", "It is mapped and moved again and again."),
        () if downloads.calls > 0 && group.sum(Kind::Upload).calls > 0 => {
            ("moved both ways", "It is uploaded and downloaded.")
        }
        () => ("moved again", "It is moved again and again."),
    };
    proposals.extend(match *role {
        None => Some(proposal(
            title,
            &format!("{what} {}", if is_looked_at { NOT_FOLLOWED } else { NOT_LOOKED_AT }),
            Vec::new(),
            rest,
        )),
        Some(role) if !is_placed && group.is_mapped_again() => {
            let what = if proposals.is_empty() { role.reason() } else { "More is saved if it stays mapped." };
            Some(proposal(title, &format!("{what} {NO_PLACE}"), Vec::new(), rest))
        }
        Some(_) => None,
    });
    proposals
}

/// An allocation counts only with its time.
fn without_allocations(clause: &Clause, totals: Totals) -> Totals {
    if clause.is_transfer() { totals } else { Totals { calls: 0, bytes: 0, ..totals } }
}

/// The most of a clause's calls that better mapping could save. Its array has `instances` of up to `bytes`.
fn needless(clause: &Clause, bytes: u64, instances: u64) -> Totals {
    let (counts, totals) = (&clause.counts, clause.totals);
    let seen = match clause.kind {
        Kind::Upload => counts.same + counts.unwritten,
        _ => counts.same + counts.early.unused + counts.early.unknown + counts.last.unused,
    };
    // Without a look at the data, all that is certain is that each byte has to be moved once.
    let once = bytes.saturating_mul(instances).div_ceil((totals.bytes / totals.calls.max(1)).max(1));
    let calls = match clause.is_transfer() {
        true if counts.examined == counts.calls => seen,
        true => totals.calls.saturating_sub(once),
        false => totals.calls.saturating_sub(instances),
    };
    clause.part(calls.max(counts.without_region))
}

fn rated(arrays: &Arrays, names: &Names, roles: &[Option<Role>]) -> Vec<Array> {
    let blank = |(index, array): (usize, &crate::analysis::arrays::Array)| {
        let ((variable, site), (allocations, uploads, downloads)) = (arrays.label(index, names), Default::default());
        let (device, bytes, role) = (DeviceNumber(array.device), array.bytes, roles[index].map(|it| it.name().into()));
        Array { device, variable, site, bytes, sites: 0, allocations, uploads, downloads, role, saving_nanoseconds: 0 }
    };
    let mut rated = Vec::from_iter(arrays.arrays.iter().enumerate().map(blank));
    let (mut sites, mut firsts) = (BTreeSet::new(), BTreeSet::new());
    for clause in &arrays.clauses {
        let (array, sum) = (&arrays.arrays[clause.array], &mut rated[clause.array]);
        sum.sites += u64::from(sites.insert((clause.array, clause.stack)));
        match clause.kind {
            Kind::Upload => sum.uploads += clause.totals,
            Kind::Download => sum.downloads += clause.totals,
            Kind::Map => sum.allocations += clause.totals,
            _ => sum.allocations.nanoseconds += clause.totals.nanoseconds,
        }
        // The one allocation, free and transfer that each instance needs are counted for the first clause that has any.
        let is_first = firsts.insert((clause.array, clause.is_transfer(), clause.kind == Kind::Map));
        let instances = if is_first && roles[clause.array] != Some(Role::Unused) { array.instances } else { 0 };
        let most = if array.is_from_routine { 0 } else { needless(clause, array.bytes, instances).nanoseconds };
        sum.saving_nanoseconds += most.max(clause.wasted_nanoseconds);
    }
    rated.retain(|array| array.total().calls > 0);
    rated
}

fn of_error(error: &CheckFinding) -> Change {
    let (title, site) = (error.title.clone(), error.site.clone());
    let reason = format!("{} Mend this first; `--check` tells more.", error.fix.as_ref().unwrap_or(&error.message));
    let variables = error.item.iter().chain(&error.variable).take(1).cloned().collect();
    Change {
        title,
        variables,
        site,
        reason,
        edits: Vec::new(),
        saving: Totals::default(),
        is_error: true,
        processes: 1,
    }
}

/// For the kinds of waste that are not about one array's mapping.
fn of_finding(found: &Finding) -> Change {
    let saving = Totals { calls: found.needless_calls, failed: 0, bytes: found.bytes, nanoseconds: found.nanoseconds };
    let saving = if found.kind == finding::ALLOCATED_AGAIN { Totals { bytes: 0, ..saving } } else { saving };
    Change {
        title: found.title().into(),
        variables: found.variable.iter().cloned().collect(),
        site: found.site.clone(),
        reason: found.remedy().into(),
        edits: Vec::new(),
        saving,
        is_error: false,
        processes: 1,
    }
}

/// With `has_hashes`, `--duplicates` has found the duplicates already.
fn findings(clause: &Clause, arrays: &Arrays, names: &Names, has_hashes: bool) -> Vec<Finding> {
    let counts = &clause.counts;
    let [duplicates, round_trips] = if has_hashes { [0; 2] } else { [counts.same, counts.returned] };
    let kinds = match clause.kind {
        Kind::Map => vec![(finding::UNUSED_ALLOCATION, counts.without_region)],
        Kind::Upload => vec![
            (finding::UNUSED_UPLOAD, counts.without_region.max(counts.unwritten)),
            (finding::DUPLICATE_UPLOAD, duplicates),
        ],
        _ => vec![
            (finding::UNUSED_DOWNLOAD, counts.early.unused + counts.last.unused),
            (finding::DUPLICATE_DOWNLOAD, duplicates),
        ],
    };
    let finding = |(kind, calls): (&str, u64)| {
        let Totals { calls: needless_calls, bytes, nanoseconds, .. } = clause.part(calls);
        (needless_calls > 0).then(|| Finding {
            kind: kind.into(),
            device: DeviceNumber(arrays.arrays[clause.array].device),
            site: names.site(clause.stack),
            variable: names.variable(clause.variable).cloned(),
            calls: clause.totals.calls,
            needless_calls,
            bytes,
            nanoseconds,
            openacc: clause.openacc != AccCall::None,
        })
    };
    kinds.into_iter().chain([(finding::ROUND_TRIP, round_trips)]).filter_map(finding).collect()
}
