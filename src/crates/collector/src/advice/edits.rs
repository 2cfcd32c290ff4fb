//! Turns a plan into the directives to add and the clauses to change.

use super::group::{Group, Item};
use super::placement::{Placement, Program, identifiers};
use super::plan::{Fate, Plan};
use super::spelling::{self, Dialect, Form, Verb};
use crate::acc_call::AccCall;
use crate::record::Kind;
use crate::sites::{MapType, Statement};
use crate::summary::Action;

const BRACES: &str = "put braces around both";
const OTHER_NAME: &str = "under the name that it has there";
const IN_THE_LOOP: &str = "only its first run copies";

/// Each with its list item, in the order in which those at one line are to be written.
pub type Edits = Vec<(Form, String)>;

struct Writer<'a> {
    group: &'a Group<'a>,
    program: &'a Program<'a>,
    edits: Edits,
}

/// `None` if a directive is not found in its source.
pub fn of_plan(plan: &Plan, group: &Group, program: &Program) -> Option<Edits> {
    let mut writer = Writer { group, program, edits: Vec::new() };
    let place = plan.place.as_ref();
    let entries = group.of_kind(Kind::Map).filter(|map| map.begins > 0 && plan.keeps_mapped);
    let is_before_loop = entries.clone().all(|map| place.is_some_and(|place| program.may_precede(map, place)));
    let fate_of = |item: &Item| group.items.iter().zip(&plan.fates).find(|it| std::ptr::eq(it.0, item)).map(|it| it.1);
    for map in entries.clone() {
        let verb = Verb::Enter { uploads: group.twin(map, Kind::Upload).and_then(fate_of) == Some(&Fate::Moves) };
        let (own, note) = (program.directive(map)?, (!is_before_loop).then_some(IN_THE_LOOP));
        writer.add(map, verb, place.filter(|_| is_before_loop).unwrap_or(&own), Action::Before, note)?;
    }
    for (item, fate) in group.items.iter().zip(&plan.fates) {
        let is_upload = item.clause.kind == Kind::Upload;
        let (verb, side) = if is_upload { (Verb::Upload, Action::Before) } else { (Verb::Download, Action::After) };
        let is_clause = plan.keeps_mapped && item.clause.within != Kind::Update;
        match fate {
            _ if item.clause.kind == Kind::Unmap && plan.keeps_mapped => writer.keep_from_deleting(item)?,
            _ if !item.clause.is_transfer() => {}
            Fate::Stays if is_clause => writer.add(item, verb, &program.directive(item)?, side, None)?,
            Fate::Stays => {}
            _ if is_clause => {}
            _ => {
                let stays = |kind| group.twin(item, kind).and_then(fate_of) == Some(&Fate::Stays);
                writer.weaken(item, [Kind::Upload, Kind::Download].map(stays))?;
            }
        }
        if let Fate::WhereUsed { statement, .. } = *fate {
            writer.add(item, verb, &place?.with(statement), Action::Before, None)?;
        }
        if !plan.keeps_mapped && matches!(fate, Fate::Moves | Fate::WhereUsed { at_end: true, .. }) {
            writer.add_outside(item, verb, place?, side)?;
        }
    }
    for map in entries {
        let (place, downloads) = (place?, plan.downloads_at_end(group));
        // A directive in the function of the place has the name that is right there.
        let local = group.of_kind(Kind::Map).find(|it| program.is_local(it, place)).filter(|_| group.arrays.len() == 1);
        let item = local.unwrap_or(map);
        let verbs = match (is_before_loop, downloads) {
            (true, _) => vec![Verb::Exit { downloads }],
            (false, true) => vec![Verb::Download, Verb::Delete],
            (false, false) => vec![Verb::Delete],
        };
        verbs.into_iter().try_for_each(|verb| writer.add_outside(item, verb, place, Action::After))?;
    }
    Some(writer.edits)
}

/// Takes the group out of all its directives.
pub fn of_removal(group: &Group, program: &Program) -> Option<Edits> {
    let mut writer = Writer { group, program, edits: Vec::new() };
    group.items.iter().try_for_each(|item| writer.change(item, Action::Remove, Default::default()))?;
    Some(writer.edits)
}

impl Placement {
    fn with(&self, range: Statement) -> Self {
        Self { file: self.file.clone(), outline: self.outline.clone(), range, depth: self.depth }
    }
}

impl Writer<'_> {
    fn push(&mut self, form: Form, text: &str) {
        let edit = (form, text.into());
        if !self.edits.contains(&edit) {
            self.edits.push(edit);
        }
    }

    /// A new directive for the item, on one side of a place in its own function.
    fn add(&mut self, item: &Item, verb: Verb, place: &Placement, side: Action, note: Option<&str>) -> Option<()> {
        self.push(self.form(item, verb, place, side, note)?, item.text?);
        Some(())
    }

    /// The same beside the loop, where the item may have another name.
    fn add_outside(&mut self, item: &Item, verb: Verb, place: &Placement, side: Action) -> Option<()> {
        let Placement { outline, range, .. } = place;
        let is_same_there = |text: &String| {
            let (inside, before) = (place.host_code(), outline.host_code(1, range.first - 1));
            // Buffers that take turns have each other's names.
            let names = identifiers(text, outline.is_fortran);
            let is_swapped = self.group.arrays.len() > 1
                && names.first().is_some_and(|variable| before.names.contains(variable))
                && names.iter().skip(1).all(|name| !inside.assigned.contains(name));
            is_swapped || place.keeps(&inside, text)
        };
        let renamed = self.program.renamed(item, place).filter(is_same_there);
        let form = self.form(item, verb, place, side, renamed.is_none().then_some(OTHER_NAME))?;
        self.push(form, renamed.as_ref().or(item.text)?);
        Some(())
    }

    fn form(&self, item: &Item, verb: Verb, place: &Placement, side: Action, note: Option<&str>) -> Option<Form> {
        let dialect =
            Dialect { is_openacc: item.clause.openacc != AccCall::None, is_fortran: place.outline.is_fortran };
        let own = self.program.directive(item)?;
        let around = dialect.directive(verb, own.directive()?.device.as_deref());
        let notes = Vec::from_iter(note.into_iter().chain(place.range.needs_braces.then_some(BRACES)));
        let line = if side == Action::Before { place.range.first } else { place.range.last };
        let note = (!notes.is_empty()).then(|| notes.join("; "));
        Some(Form { file: place.file.clone(), line, action: side, around, note })
    }

    /// A change to the item's own directive.
    fn change(&mut self, item: &Item, action: Action, around: [String; 2]) -> Option<()> {
        let site = self.program.names.site(item.clause.stack);
        let line = self.program.directive(item).map(|it| it.range.first).or(site.line)?;
        let form = Form { file: site.file?, line, action, around, note: None };
        self.push(form, item.text.filter(|_| !item.clause.openacc.is_routine())?);
        Some(())
    }

    /// Leaves the item's directive with an upload and a download as they `stay`.
    fn weaken(&mut self, item: &Item, stay: [bool; 2]) -> Option<()> {
        if item.clause.within == Kind::Update {
            return self.change(item, Action::Remove, Default::default());
        }
        let is_exit = item.clause.within == Kind::ExitData && self.group.twin(item, Kind::Map).is_none();
        let mut twins = [Kind::Upload, Kind::Download].into_iter().filter_map(|kind| self.group.twin(item, kind));
        let (is_openacc, is_always) =
            (item.clause.openacc != AccCall::None, twins.any(|it| it.clause.counts.always > 0));
        self.change(item, Action::Clause, spelling::clause(is_openacc, stay, is_exit, is_always))
    }

    /// An `exit data` with `delete` would end the new mapping too.
    fn keep_from_deleting(&mut self, unmap: &Item) -> Option<()> {
        let own = self.program.directive(unmap)?;
        let deletes = own.directive()?.mapped.iter().any(|it| it.1.is_none_or(|it| it == MapType::Delete));
        // The name that it has in that directive is not known.
        (unmap.clause.within != Kind::ExitData || !deletes).then_some(())
    }
}
