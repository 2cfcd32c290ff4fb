//! The text of the findings on `map` clauses: what happened, and the clause that mends it.
//!
//! An error states what happened, and a warning says what may have. Any place but the first may be unknown.

use super::clauses::{Clauses, OPENACC, OPENMP};
use super::finding::place;
use crate::map_record::{MapFinding, Mistake, Role};
use crate::sites::{DataName, Names};
use crate::summary::{CheckFinding, DeviceNumber, title};
use crate::text::counted;

pub fn of_mistake(finding: &MapFinding, names: &mut Names) -> CheckFinding {
    let name = names.describe(&finding.data);
    // In a program that has both, the directive that has mapped the data decides.
    let directive = Some(finding.data.stack).filter(|&stack| stack != 0);
    let is_openacc = match directive {
        Some(stack) => names.openacc(stack).is_some(),
        None => finding.places.iter().any(|place| names.openacc(place.1).is_some()),
    };
    let clauses = if is_openacc { &OPENACC } else { &OPENMP };
    let (title, message, fix) = Words { finding, name: &name, names, clauses }.all();
    let known = finding.places.iter().enumerate().filter(|&(index, place)| index == 0 || place.1 != 0);
    let range = (finding.bytes > 0).then(|| name.range(finding.offset, finding.bytes));
    CheckFinding {
        level: finding.level(),
        title: title.into(),
        message,
        variable: name.variable().map(Into::into),
        item: Some(name.item().into()),
        range: range.filter(|range| !range.is_empty()),
        times: 1,
        site: names.site(finding.first_stack()),
        places: known.map(|(_, &(role, stack))| place(label(role), "in", Some(stack), names)).collect(),
        fix: Some(fix),
        ranks: Default::default(),
    }
}

fn label(role: Role) -> &'static str {
    match role {
        Role::Region => "region",
        Role::HostRead => "host read",
        Role::HostWrite => "host write",
        Role::Transfer => "transfer",
        Role::NoCopy => "no copy",
        Role::Map => "mapped",
        Role::Open => "open",
        Role::Unmap => "unmapped",
        Role::Update => "update",
        Role::Needed => "needed",
        Role::Allocation => "allocated",
        Role::Free => "freed",
        Role::Reuse => "reused",
    }
}

/// `` `START SECTION)` ``, with dots for a section that has no name.
fn clause(start: &str, section: &Option<String>) -> String {
    format!("`{start}{})`", section.as_deref().unwrap_or("..."))
}

struct Words<'a> {
    finding: &'a MapFinding,
    name: &'a DataName,
    names: &'a Names,
    clauses: &'a Clauses,
}

impl Words<'_> {
    fn stacks(&self, role: Role) -> impl Iterator<Item = u64> {
        self.finding.places.iter().filter(move |place| place.0 == role).map(|place| place.1)
    }

    /// ` at main.c:40`, or ` at main.c:40 and main.c:52`, or nothing if no place is known.
    fn at(&self, role: Role) -> String {
        let mut places = Vec::from_iter(self.stacks(role).filter_map(|stack| self.names.site(stack).place()));
        places.dedup();
        if places.is_empty() { String::new() } else { format!(" at {}", places.join(" and ")) }
    }

    /// The words with the role's places after them, or nothing if the finding lacks that role.
    fn with(&self, words: &str, role: Role) -> String {
        if self.has(role) { format!("{words}{}", self.at(role)) } else { String::new() }
    }

    fn has(&self, role: Role) -> bool {
        self.stacks(role).next().is_some()
    }

    fn either<'w>(&self, error: &'w str, warning: &'w str) -> &'w str {
        if self.finding.is_error { error } else { warning }
    }

    /// The part of the data that is not affected, if that is one piece and can be written as a section.
    fn rest(&self) -> Option<String> {
        let MapFinding { offset, bytes, ref data, .. } = *self.finding;
        let rest = match (offset, data.bytes.saturating_sub(offset.saturating_add(bytes))) {
            (0, after @ 1..) => self.name.section(bytes, after),
            (before @ 1.., 0) => self.name.section(0, before),
            _ => None,
        };
        rest.filter(|rest| rest != self.name.item())
    }

    /// The title, the message and the fix.
    fn all(&self) -> (&'static str, String, String) {
        use Role::*;
        let MapFinding { mistake, device, offset, bytes, .. } = *self.finding;
        let name = self.name.variable().map_or(self.name.item().into(), |variable| format!("`{variable}`"));
        let whole = self.name.variable().map(|_| self.name.item().into());
        let (part, clauses) = (self.name.section(offset, bytes), self.clauses);
        let [update_to, update_from] = [clauses.update_to, clauses.update_from].map(|start| clause(start, &part));
        let [to, from, tofrom] = [clauses.to, clauses.from, clauses.tofrom].map(|start| clause(start, &whole));
        let [to_name, from_name, any_name] = clauses.names;
        let bare = || whole.as_ref().map_or("its data clause".into(), |item| format!("`{item}`"));
        let map = clauses.any.map_or_else(bare, |start| clause(start, &whole));
        let [region, mapped, transfer, no_copy, unmapped, update] =
            [Region, Map, Transfer, NoCopy, Unmap, Update].map(|role| self.at(role));
        let (used, read) = (self.either("used", "may have used"), self.either("read", "may have read"));
        let host_used = self.with(&format!(", and the host {used} the old values"), HostRead);
        let holders =
            self.with(if self.stacks(Open).count() > 1 { " by the directives" } else { " by the directive" }, Open);
        let still_mapped = |event: String| {
            let consequence = match self.has(Reuse) {
                true => format!(
                    "New data was then mapped{}. Where it has that address, it {} the old device copy",
                    self.at(Reuse),
                    self.either("gets", "may get")
                ),
                false => format!("Later data at its address {} the old device copy", self.either("gets", "may get")),
            };
            format!("{name} {event} while it was still mapped{holders}. {consequence}.")
        };
        let delete = clause(clauses.delete, &whole);
        let to_rest = self.rest().map(|rest| format!(" to `{rest}`")).unwrap_or_default();
        match mistake {
            Mistake::StaleOnDevice => {
                let upload = if self.has(Transfer) { "after its upload" } else { "and never uploaded" };
                let mut message = format!(
                    "{name} was changed on the host {upload}{transfer}, and the region{region} {used} the old values."
                );
                let mut fix = format!("Add {update_to} before the region{region}");
                if self.has(NoCopy) {
                    message += &format!(" The {to_name}{no_copy} copied nothing, because the data was already mapped.");
                    fix.extend(clauses.always_to.map(|start| format!(", or write {}{no_copy}", clause(start, &whole))));
                }
                (title::STALE_ON_DEVICE, message, fix + ".")
            }
            Mistake::StaleOnHost => {
                let since = self.with(" after its last transfer", Transfer);
                let message = format!("{name} was changed by the region{region}{since}{host_used}.");
                (title::STALE_ON_HOST, message, format!("Add {update_from} before the read{}.", self.at(HostRead)))
            }
            Mistake::NotCopiedBack => {
                let lost = format!(", so its new values {} lost", self.either("are", "may be"));
                let end = if self.has(HostRead) { host_used } else { lost };
                let message =
                    format!("{name} was changed by the region{region} and unmapped{unmapped} with no download{end}.");
                // A construct both maps and unmaps.
                let fix = match !mapped.is_empty() && mapped == unmapped {
                    true => format!("Write {tofrom}{unmapped}."),
                    false => {
                        format!("Write {from} where it is unmapped{unmapped}, or add {update_from} before that.")
                    }
                };
                (title::NOT_COPIED_BACK, message, fix)
            }
            Mistake::StillMapped => {
                let keeps = self.either("keeps", "may keep");
                let end = if self.has(HostRead) { host_used } else { format!(", so the host {keeps} old values") };
                let message =
                    format!("the {from_name}{no_copy} copied nothing, because {name} was still mapped{holders}{end}.");
                let always = clause(clauses.always_from, &whole);
                let fix = format!("Give each `enter data` of it one `exit data`, or write {always}{no_copy}.");
                (title::STILL_MAPPED, message, fix)
            }
            Mistake::HostWriteLost => {
                let (overwrote, write) = (self.either("overwrote", "may have overwritten"), self.at(HostWrite));
                let end = self.with(", and the host used the result", HostRead);
                let message = format!("the download{transfer} {overwrote} what the host wrote to {name}{write}{end}.");
                let fix = format!("Add {update_to} after the host's write{write}, or leave it out of the download.");
                (title::HOST_WRITE_LOST, message, fix)
            }
            Mistake::FreedWhileMapped => {
                let fix = format!("Add {delete} before the free{}.", self.at(Free));
                (title::FREED_WHILE_MAPPED, still_mapped(format!("was freed{}", self.at(Free))), fix)
            }
            Mistake::FrameEnded => {
                let fix = format!("Add {delete} before its function returns.");
                (title::OUT_OF_SCOPE, still_mapped("went out of scope".into()), fix)
            }
            Mistake::UpdateNotMapped => {
                let missing = format!(" A {any_name} of it may be missing.");
                let (device, end) = (DeviceNumber(device), self.either("", &missing));
                let message =
                    format!("the update{update} copied nothing, because {name} is not mapped to device {device}.{end}");
                let enter = clause(clauses.enter, &whole);
                (
                    title::UPDATE_NOT_MAPPED,
                    message,
                    format!("Add {enter} before the update{update}, or remove the update."),
                )
            }
            Mistake::NotPresent => {
                let (device, needed) = (DeviceNumber(device), self.at(Needed));
                let message = format!("the directive{needed} needs {name}, which is not present on device {device}.");
                let enter = clause(clauses.enter, &whole);
                (
                    title::NOT_PRESENT,
                    message,
                    format!("Add {enter} before it, or put it in a data construct with {tofrom}."),
                )
            }
            Mistake::UpdatePartlyMapped => {
                let (outside, is) = (counted(bytes, "byte"), self.either("is not", "may not be"));
                let message = format!(
                    "the update{update} names {outside} of {name} beyond what was mapped{mapped}, so the data {is} \
                     brought up to date."
                );
                let fix = format!("Widen the section{mapped} to {map}, or shorten the update's{to_rest}.");
                (title::UPDATE_PARTLY_MAPPED, message, fix)
            }
            Mistake::PastAllocation => {
                let (outside, reaches) = (counted(bytes, "byte"), self.either("reaches", "may reach"));
                let message =
                    format!("the section of {name} that is mapped{mapped} {reaches} {outside} beyond its host memory.");
                (title::SECTION_TOO_LONG, message, format!("Shorten the section{mapped}{to_rest}."))
            }
            Mistake::UnmappedPointer => {
                let follows = self.either("", " The region may follow it.");
                let message = format!("the region{region} got {name}, a host pointer that nothing maps.{follows}");
                let map = self.target_clause(self.name.variable());
                (title::UNMAPPED_POINTER, message, format!("Add {map} to the region{region}."))
            }
            Mistake::UnmappedMember => {
                let member = self.name.member_at(offset);
                let pointer = member.as_ref().map_or(format!("the member at byte {offset}"), |it| format!("`{it}`"));
                let follows = self.either("", " The region may follow it.");
                let target =
                    self.with(" Its target was allocated", Allocation) + if self.has(Allocation) { "." } else { "" };
                let message = format!(
                    "the region{region} got {name}, in which {pointer} is a host pointer that nothing maps.\
                     {target}{follows}"
                );
                let map = self.target_clause(member.as_deref());
                (title::UNMAPPED_POINTER, message, format!("Add {map} where {name} is mapped{mapped}."))
            }
            Mistake::UninitialisedRead => {
                let end = self.with(", and a result of that was downloaded", Transfer);
                let message =
                    format!("the region{region} {read} {name} before anything was written to it on the device{end}.");
                let fix = format!("Write {to} or {tofrom}{mapped}, or add {update_to} before the region.");
                (title::UNINITIALISED_READ, message, fix)
            }
            Mistake::ReadPastEnd | Mistake::ReadBeforeStart => {
                let (side, change) = match mistake {
                    Mistake::ReadPastEnd => ("past the end", "Lengthen"),
                    _ => ("before the start", "Move the start of"),
                };
                let message =
                    format!("the region{region} {read} {side} of the section of {name} that was mapped{mapped}.");
                let fix = format!("{change} the section in {map}{mapped}, or keep the region's indices within it.");
                (title::READ_OUT_OF_BOUNDS, message, fix)
            }
        }
    }

    /// The clause for what a pointer points to, whose length is not known. Fortran's pointers know it themselves.
    fn target_clause(&self, pointer: Option<&str>) -> String {
        let file = self.names.site(self.finding.first_stack()).file.unwrap_or_default();
        let is_fortran = file.rsplit_once('.').is_some_and(|(_, extension)| extension.starts_with(['f', 'F']));
        clause(
            self.clauses.tofrom,
            &pointer.map(|pointer| format!("{pointer}{}", if is_fortran { "" } else { "[0:LENGTH]" })),
        )
    }
}
