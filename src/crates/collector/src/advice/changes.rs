//! Lists the changes to a program: the checker's errors, the proposals for its arrays, and other waste.

use super::group::{self, Group};
use super::placement::{Program, identifiers};
use super::proposals::{Proposal, proposals};
use super::rating;
use super::spelling::Form;
use crate::analysis::arrays::Arrays;
use crate::sites::Names;
use crate::summary::{Change, CheckFinding, Finding, Level, Site, Summary, Totals, finding, title};
use std::collections::BTreeMap;

/// Proposals are one change if they have the same reason and the same edits but for their items. Without edits, they
/// need the same site.
type Likeness = (&'static str, String, Vec<Form>, Option<Site>);

/// A change, with the items of each of its forms.
struct Joined {
    change: Change,
    items: Vec<Vec<String>>,
}

/// Fills in a summary's arrays, changes and saving, and adds to its findings. `checked` are the checker's findings.
pub fn advise(summary: &mut Summary, arrays: &Arrays, names: &Names, checked: &[CheckFinding], has_hashes: bool) {
    let groups = group::groups(arrays, names);
    let program = Program::new(names, &groups);
    let (mut roles, mut changes) = (vec![None; arrays.arrays.len()], BTreeMap::<Likeness, Joined>::new());
    for group in &groups {
        let mut role = group.role();
        if !group.arrays[0].is_from_routine && !checked.iter().any(|finding| forbids_edits(finding, group)) {
            let (site, variables) = (names.site(group.arrays[0].stack), group.arrays.iter().map(|it| it.variable));
            let mut variables = Vec::from_iter(variables.filter_map(|variable| names.variable(variable).cloned()));
            variables.dedup();
            for proposal in proposals(group, &program, &mut role, summary.is_data_examined) {
                join(&mut changes, proposal, &site, &variables);
            }
        }
        group.indices.iter().for_each(|&array| roles[array] = role);
    }
    let is_news = |found: &&Finding| match found.kind.as_str() {
        finding::MAPPED_AGAIN | finding::ROUND_TRIP => false,
        finding::DUPLICATE_UPLOAD | finding::DUPLICATE_DOWNLOAD => !summary.is_data_examined,
        _ => true,
    };
    summary.changes = checked.iter().filter(|finding| finding.level == Level::Error).map(of_error).collect();
    summary.changes.extend(changes.into_iter().map(|(likeness, joined)| joined.with_edits(likeness.2)));
    summary.changes.extend(summary.findings.iter().filter(is_news).map(of_finding));
    summary.arrays = rating::rated(arrays, names, &roles);
    summary.saving_nanoseconds = Some(summary.arrays.iter().map(|array| array.saving_nanoseconds).sum());
    let findings = arrays.clauses.iter().flat_map(|clause| rating::findings(clause, arrays, names, has_hashes));
    summary.findings.extend(findings);
}

/// An `update` of data that is not mapped does nothing now, and would if the data stayed mapped.
fn forbids_edits(finding: &CheckFinding, group: &Group) -> bool {
    let variable = |text: Option<&String>| identifiers(text?, true).into_iter().next();
    let wrong = variable(finding.variable.as_ref());
    (finding.level == Level::Error || finding.title == title::UPDATE_NOT_MAPPED)
        && wrong.is_some()
        && group.items.iter().any(|item| variable(item.text) == wrong)
}

fn join(changes: &mut BTreeMap<Likeness, Joined>, proposal: Proposal, site: &Site, variables: &[String]) {
    let Proposal { title, reason, edits, saving } = proposal;
    let (forms, items): (Vec<_>, Vec<_>) = edits.into_iter().unzip();
    let likeness = (title, reason.clone(), forms, items.is_empty().then(|| site.clone()));
    let new = || Joined { change: change(title, site, reason), items: vec![Vec::new(); items.len()] };
    let joined = changes.entry(likeness).or_insert_with(new);
    joined.change.variables.extend_from_slice(variables);
    joined.change.saving += saving;
    joined.items.iter_mut().zip(items).for_each(|(list, item)| list.push(item));
}

impl Joined {
    fn with_edits(self, forms: Vec<Form>) -> Change {
        let mut lists = Vec::<(Form, Vec<String>)>::new();
        for (form, items) in forms.into_iter().zip(self.items) {
            match lists.iter_mut().find(|known| known.0 == form) {
                Some(known) => known.1.extend(items),
                None => lists.push((form, items)),
            }
        }
        Change { edits: lists.iter().flat_map(|(form, items)| form.with(items)).collect(), ..self.change }
    }
}

fn change(title: &str, site: &Site, reason: String) -> Change {
    let (variables, edits, saving, is_error) = Default::default();
    Change { title: title.into(), variables, site: site.clone(), reason, edits, saving, is_error, processes: 1 }
}

fn of_error(error: &CheckFinding) -> Change {
    let reason = format!("{} Mend this first; `--check` tells more.", error.fix.as_ref().unwrap_or(&error.message));
    let variables = error.item.iter().chain(&error.variable).take(1).cloned().collect();
    Change { variables, is_error: true, ..change(&error.title, &error.site, reason) }
}

/// For the kinds of waste that are not about one array's mapping.
fn of_finding(found: &Finding) -> Change {
    let bytes = if found.kind == finding::ALLOCATED_AGAIN { 0 } else { found.bytes };
    let saving = Totals { bytes, ..found.needless() };
    let variables = found.variable.iter().cloned().collect();
    Change { variables, saving, ..change(found.title(), &found.site, found.remedy().into()) }
}
