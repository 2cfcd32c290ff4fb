//! Matching the entries that GCC passes for a directive with its list items, and with the variables in its region.
//!
//! Among the entries of one map type, the order is:
//!
//! | Items | Order |
//! |---|---|
//! | Of a Fortran directive, or of a combined construct | As written |
//! | Of any other directive | Reversed |
//! | Members of one struct | Somewhere between the first and the last of them that is written; any under gfortran 16 and GCC 13 to 15 |
//! | Among those, what pointer members point to | Like other items under GCC 12, and the other way round in C under GCC 16 |
//! | What another item is reached through | Any |
//! | Pointers that a region uses without a clause | The last declared comes first |
//! | Arrays and structs that a region of OpenACC's uses without a clause | Any, after those that have one |
//!
//! GCC leaves out what a region does not use and `declare target` variables, and adds entries of its own.

use super::assignment::{Candidate, MAX_CANDIDATES, assign};
use super::directive::{Construct, Directive, MapType};
use super::list_item::{ListItem, literal};
use super::shape::{Shape, Variable};
use crate::acc_call::AccCall;

const MAX_ENTRIES: usize = 512;
/// A region of OpenACC's may map any scalar, also one of the compiler's.
const LONGEST_SCALAR: u64 = 16;

// `enum gomp_map_kind`.
const ZERO_LENGTH: [u8; 2] = [0x0f, 0x1f];
const STRUCTS: [u8; 2] = [0x1c, 0x5c];
const IMPLICIT: u8 = 0x60;
const BYTE_ALIGNED_ATTACH: u16 = 0x50;

/// An entry that stands for data.
#[derive(Clone, Copy)]
pub struct Entry {
    pub index: usize,
    /// A section of length 0 has none.
    map_type: Option<MapType>,
    alignment: u64,
    bytes: u64,
    is_implicit: bool,
    is_in_struct: bool,
    /// Whether it is like those that gfortran adds for allocatable components.
    is_deep_copy: bool,
}

pub fn data_entries(raw: &[(u16, u64)]) -> Vec<Entry> {
    let mut members_left = 0;
    let entries = raw.iter().enumerate().filter_map(|(index, &(both, bytes))| {
        let ([kind, alignment_log], is_in_struct) = (both.to_le_bytes(), members_left > 0);
        members_left = if STRUCTS.contains(&kind) { bytes } else { members_left - u64::from(is_in_struct) };
        let map_type = match kind {
            0x06 => Some(MapType::Present),
            0x07 => Some(MapType::Delete),
            0x0b => Some(MapType::IfPresent),
            0x17 => Some(MapType::Release),
            _ if ZERO_LENGTH.contains(&kind) => None,
            // Pointers, descriptors, private copies and attachments.
            _ if kind & 0x0c != 0 || kind & 0x7c == 0x50 => return None,
            _ => Some([MapType::Alloc, MapType::To, MapType::From, MapType::ToFrom][usize::from(kind & 3)]),
        };
        let is_deep_copy = raw.get(index + 1).is_some_and(|next| next.0 & !1 == BYTE_ALIGNED_ATTACH);
        let (alignment, is_implicit) = (1 << alignment_log.min(63), kind & 0x70 == IMPLICIT);
        Some(Entry { index, map_type, alignment, bytes, is_implicit, is_in_struct, is_deep_copy })
    });
    entries.collect()
}

impl Entry {
    /// Whether its size and alignment are possible for an item.
    fn fits(&self, item: &ListItem, shape: &Shape, is_fortran: bool) -> bool {
        let subscripts = item.indices + item.section.len();
        let (element, alignment) = shape.element(subscripts);
        let count = |bounds: &Vec<String>| match &bounds[..] {
            [_] => Some(1),
            [_, length] if !is_fortran => literal(length)?.try_into().ok(),
            [first, last] => literal(last)?.checked_sub(literal(first)?)?.checked_add(1)?.try_into().ok(),
            _ => None,
        };
        let bytes = match &item.section[..] {
            [] => shape.bytes(subscripts),
            [bounds] => count(bounds).zip(shape.bytes(subscripts)).and_then(|(count, each)| each.checked_mul(count)),
            _ => None,
        };
        // A variable may be aligned more strictly than its type.
        let is_exact = subscripts > 0 && shape.is_pointer(item.indices);
        alignment.is_none_or(|it| self.alignment == it || self.alignment > it && !is_exact)
            && element.is_none_or(|it| self.bytes.is_multiple_of(it))
            && bytes.is_none_or(|it| self.bytes == it)
    }

    /// Whether GCC may have added it for a pointer or a descriptor.
    fn may_be_added(&self, is_fortran: bool, has_members: bool) -> bool {
        let is_descriptor = self.alignment >= 8 && (64..=400).contains(&self.bytes) && self.bytes % 24 == 16;
        let is_gfortrans = match self.map_type {
            Some(MapType::Release | MapType::Delete) => is_descriptor || (self.alignment, self.bytes) == (8, 8),
            _ => is_descriptor && has_members,
        };
        self.map_type.is_none() || self.is_in_struct || is_fortran && (is_gfortrans || self.is_deep_copy)
    }
}

/// Finds a variable or a member by its path, as seen from the directive.
pub type Lookup<'a> = &'a dyn Fn(&[String]) -> Option<Variable>;

/// The indices of the entries whose items are certain, each with that item's text.
pub fn names(directive: &Directive, raw: &[(u16, u64)], gcc: Option<u32>, lookup: Lookup) -> Vec<(usize, String)> {
    let entries = data_entries(if raw.len() > MAX_ENTRIES { &[] } else { raw });
    if directive.openacc.is_routine() {
        return directive.mapped.iter().zip(entries).map(|(it, entry)| (entry.index, it.0.text.clone())).collect();
    }
    let (implicit, explicit): (Vec<_>, Vec<_>) = entries.into_iter().partition(|it| it.is_implicit);
    let mut names = listed(directive, &explicit, gcc, lookup);
    let is_named = |entry: &Entry| names.iter().any(|it| it.0 == entry.index);
    let is_pointer = |it: &Entry| it.map_type.is_none() && !it.is_in_struct && !is_named(it);
    let pointers = Vec::from_iter(explicit.into_iter().filter(is_pointer));
    if pointers.is_empty() && implicit.is_empty() || directive.openacc != AccCall::None {
        return names;
    }
    let listed = directive.mapped.iter().map(|it| &it.0).chain(&directive.results).chain(&directive.private);
    let is_listed = |name: &str| listed.clone().any(|it| it.path.len() == 1 && it.path[0] == name);
    let used = directive.used.iter().filter(|name| !is_listed(name)).filter_map(|name| {
        let has_listed_member = listed.clone().any(|it| it.path.first() == Some(name));
        Some(Used { name, variable: lookup(std::slice::from_ref(name))?, has_listed_member })
    });
    let used = Vec::from_iter(used);
    let is_through_this = |it: &ListItem| {
        it.path.first().is_some_and(|it| it == "this")
            || lookup(&it.path[..it.path.len().min(1)]).is_some_and(|it| it.is_in_this)
    };
    // `this` is declared after the globals and before the parameters, but a clause with a member moves it.
    let this = lookup(&["this".into()]).map(|_| (!listed.clone().any(is_through_this)).then_some(1));
    names.extend(unlisted_pointers(&used, &pointers, this));
    // gfortran 16 marks the data of a listed component as implicit.
    if !(directive.is_fortran && used.iter().any(|it| it.has_listed_member)) {
        names.extend(unlisted_aggregates(&used, &implicit, directive.is_fortran));
    }
    names
}

fn certain(entries: &[Entry], assigned: Vec<Option<&str>>) -> Vec<(usize, String)> {
    entries
        .iter()
        .zip(assigned)
        .filter_map(|(entry, name)| Some((entry.index, name.filter(|it| !it.is_empty())?.into())))
        .collect()
}

/// An item that a clause maps.
struct Listed<'a> {
    item: &'a ListItem,
    map_type: Option<MapType>,
    /// Whether it is from a clause such as `reduction`.
    is_result: bool,
    /// Whether a region of OpenACC's uses it without a clause.
    is_unlisted: bool,
    variable: Option<Variable>,
    /// The variable that it is, or that it is reached through.
    root: &'a str,
    is_member: bool,
    /// Whether its data is behind a pointer or a component's descriptor.
    is_indirect: bool,
}

impl<'a> Listed<'a> {
    fn new(item: &'a ListItem, map_type: Option<MapType>, is_result: bool, is_fortran: bool, lookup: Lookup) -> Self {
        let variable = lookup(&item.path);
        let first = item.path.first().map_or("", String::as_str);
        let is_in_this = variable.as_ref().is_some_and(|it| it.is_in_this);
        let (root, is_member) = (if is_in_this { "this" } else { first }, is_in_this || item.path.len() != 1);
        let is_indirect = variable.as_ref().and_then(|it| it.shape.levels.get(item.indices)).is_some_and(|level| {
            if is_fortran { is_member && level.count.is_none() } else { level.is_pointer && !item.section.is_empty() }
        });
        Self { item, map_type, is_result, is_unlisted: false, variable, root, is_member, is_indirect }
    }

    fn fits(&self, entry: &Entry, is_fortran: bool) -> bool {
        let shape = self.variable.as_ref().map(|it| &it.shape);
        let has_type = match entry.map_type {
            Some(own) if self.is_unlisted => [MapType::ToFrom, MapType::Present, MapType::IfPresent].contains(&own),
            Some(own) => self.map_type.is_none_or(|it| it == own),
            None => self.is_indirect || shape.is_none() && !self.item.section.is_empty(),
        };
        has_type
            && (!entry.is_in_struct || (self.is_member || shape.is_none()) && !self.is_indirect)
            && shape.is_none_or(|shape| entry.fits(self.item, shape, is_fortran))
    }

    fn may_be_left_out(&self, directive: &Directive) -> bool {
        let is_global = self.variable.as_ref().is_none_or(|it| it.is_global);
        match directive.construct {
            Construct::Update => false,
            _ if self.is_unlisted => true,
            // Such a region adds entries that look like those of its clauses, so more has to be certain of those.
            _ if directive.openacc.is_compute() && !is_global && !self.is_member => {
                !directive.used.iter().any(|name| name == self.root)
            }
            _ if self.is_indirect => directive.is_fortran && self.item.section.is_empty(),
            _ => directive.is_region() || is_global,
        }
    }
}

fn listed(directive: &Directive, entries: &[Entry], gcc: Option<u32>, lookup: Lookup) -> Vec<(usize, String)> {
    let &Directive { construct, is_fortran, .. } = directive;
    let is_mapped = |item: &ListItem| directive.mapped.iter().any(|it| it.0.path == item.path);
    let is_compute = directive.openacc.is_compute();
    let results =
        directive.results.iter().filter(|it| (construct == Construct::Combined || is_compute) && !is_mapped(it));
    let this = ListItem::parse("this[:1]", false);
    let has_this = directive.is_region() && !is_mapped(&this) && lookup(&this.path).is_some();
    let items = (directive.mapped.iter().map(|(item, map_type)| (item, *map_type, false)))
        .chain(results.chain(has_this.then_some(&this)).map(|item| (item, Some(MapType::ToFrom), true)));
    let items = items.take(MAX_CANDIDATES + 1);
    let mut items = Vec::from_iter(items.map(|it| Listed::new(it.0, it.1, it.2, is_fortran, lookup)));
    let unlisted = if is_compute { used_without_clause(directive, lookup) } else { Vec::new() };
    let as_unlisted = |item| Listed { is_unlisted: true, ..Listed::new(item, None, false, is_fortran, lookup) };
    items.extend(unlisted.iter().map(as_unlisted));

    // For each item, the first and the last of those with the same root, and whether that root is an item too.
    let families = Vec::from_iter(items.iter().map(|own| {
        let is_related = |it: &Listed| it.root == own.root;
        let span = (items.iter().position(is_related), items.iter().rposition(is_related));
        (span, items.iter().any(|it| is_related(it) && !it.is_member))
    }));
    let is_forward = is_fortran || construct == Construct::Combined;
    let are_members_known = gcc == Some(12) || gcc == Some(16) && !is_fortran;
    let precedes = |a: usize, b: usize| {
        let (one, other) = (&items[a], &items[b]);
        let is_base = |at: usize| {
            let (own, ((first, last), _)) = (&items[at], families[at]);
            own.root.is_empty() || !own.is_member && (first != last || own.root == "this")
        };
        if one.is_unlisted || other.is_unlisted {
            return !one.is_unlisted && !one.is_result && !one.is_member && gcc >= Some(12);
        }
        if one.map_type.is_none() || (one.map_type, one.is_result) != (other.map_type, other.is_result) {
            return false;
        }
        let is_in_order = a != b && (a < b) == is_forward;
        let is_in_place = |it: &Listed| !it.is_member || it.is_indirect && gcc == Some(12) && !is_fortran;
        let span = |at: usize| if is_in_place(&items[at]) { (Some(at), Some(at)) } else { families[at].0 };
        let is_direct_member =
            |it: &Listed| it.is_indirect && it.item.path.len() <= 2 && !it.item.variable.contains('[');
        match () {
            _ if construct == Construct::Update => is_in_order,
            _ if is_base(a) || is_base(b) => false,
            _ if (one.is_member || other.is_member) && !are_members_known => false,
            _ if one.root != other.root || is_in_place(one) && is_in_place(other) => {
                if is_forward {
                    span(a).1 < span(b).0
                } else {
                    span(a).0 > span(b).1
                }
            }
            _ if !is_direct_member(one) || !is_direct_member(other) || families[a].1 => false,
            _ if is_fortran => is_in_order,
            _ => a != b && !is_in_order,
        }
    };
    let candidates = Vec::from_iter(items.iter().map(|it| Candidate {
        name: it.item.text.clone(),
        fits: entries.iter().map(|entry| it.fits(entry, is_fortran)).collect(),
        is_optional: it.may_be_left_out(directive) || std::ptr::eq(it.item, &this),
    }));
    let has_members = items.iter().any(|it| it.is_member);
    // Under OpenACC, `firstprivate` is passed as `to`.
    let is_unlisted_value = |it: &Entry| match it.map_type {
        Some(MapType::To) if !directive.private.is_empty() => true,
        Some(MapType::To | MapType::ToFrom | MapType::Present) => it.bytes <= LONGEST_SCALAR,
        _ => false,
    };
    let may_be_other =
        entries.iter().map(|it| it.may_be_added(is_fortran, has_members) || is_compute && is_unlisted_value(it));
    certain(entries, assign(&candidates, precedes, &Vec::from_iter(may_be_other)))
}

/// The arrays and structs in a region that none of its clauses has. GCC does not mark their entries under OpenACC.
fn used_without_clause(directive: &Directive, lookup: Lookup) -> Vec<ListItem> {
    let listed = directive.mapped.iter().map(|it| &it.0).chain(&directive.results).chain(&directive.private);
    let is_aggregate = |Variable { shape, is_in_this, .. }: Variable| {
        !is_in_this && !shape.is_pointer(0) && (shape.is_leaf_struct || !shape.levels.is_empty())
    };
    let unlisted = directive.used.iter().filter(|&name| listed.clone().all(|it| it.path.first() != Some(name)));
    let aggregates = unlisted.filter(|&name| lookup(std::slice::from_ref(name)).is_some_and(is_aggregate));
    aggregates.map(|name| ListItem::parse(name, directive.is_fortran)).collect()
}

/// A variable that a region uses, and that no clause has.
struct Used<'a> {
    name: &'a String,
    variable: Variable,
    has_listed_member: bool,
}

/// A pointer is a section of no bytes, and one in `*this` has the alignment of what it points to.
///
/// `this` is given in a member function, with its [position](Variable::position) if that is known.
fn unlisted_pointers(used: &[Used], entries: &[Entry], this: Option<Option<u64>>) -> Vec<(usize, String)> {
    let candidate = |name: String, alignment: Option<u64>, is_optional| {
        let fits = entries.iter().map(|it| alignment.is_none_or(|own| own == it.alignment)).collect();
        Candidate { name, fits, is_optional }
    };
    let pointers = used.iter().filter(|it| it.variable.shape.is_pointer(0) && it.name != "this");
    let pointers = pointers.map(|&Used { name, ref variable, has_listed_member }| {
        if variable.is_in_this {
            return (candidate(format!("this->{name}"), variable.shape.element(1).1, false), None);
        }
        let position = if variable.is_global { Some(0) } else { variable.position };
        (candidate(name.clone(), Some(1), has_listed_member), position.filter(|_| !has_listed_member))
    });
    let this = this.map(|position| (candidate("this".into(), Some(1), true), position));
    let (candidates, positions): (Vec<_>, Vec<_>) = pointers.chain(this).unzip();
    let precedes = |a: usize, b: usize| positions[a].zip(positions[b]).is_some_and(|(a, b)| a > b);
    certain(entries, assign(&candidates, precedes, &vec![false; entries.len()]))
}

fn unlisted_aggregates(used: &[Used], entries: &[Entry], is_fortran: bool) -> Vec<(usize, String)> {
    let variables = used.iter().filter(|it| !it.variable.is_in_this && !it.variable.shape.is_pointer(0));
    let candidates = variables.map(|Used { name, variable: Variable { shape, is_global, .. }, has_listed_member }| {
        let fits = entries.iter().map(|it| it.fits(&ListItem::default(), shape, is_fortran)).collect();
        let is_scalar = shape.levels.is_empty() && !shape.is_leaf_struct;
        // A scalar is seldom mapped without a clause, so that it fits proves nothing.
        let name = if is_scalar { String::new() } else { name.to_string() };
        Candidate { name, fits, is_optional: is_scalar || *is_global || *has_listed_member }
    });
    let candidates = Vec::from_iter(candidates.filter(|it| it.fits.contains(&true)));
    // gfortran maps the bounds of arrays `to`.
    let may_be_other = entries.iter().map(|it| is_fortran && (it.is_deep_copy || it.map_type == Some(MapType::To)));
    certain(entries, assign(&candidates, |_, _| false, &Vec::from_iter(may_be_other)))
}
