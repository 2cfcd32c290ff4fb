//! From a DWARF type to its [`Shape`] and its members.

use super::dwarf::{Die, MAX_LINKS};
use super::shape::{Level, Member, Shape};
use addr2line::gimli;

/// How many members of a struct are looked at, with those of the structs in it.
const MAX_MEMBERS: usize = 4096;

fn size(die: &Die, name: gimli::DwAt) -> Option<u64> {
    die.number(name)?.try_into().ok()
}

/// The shape of a variable or a member, and its leaf if that is a struct.
pub fn shape<'d, 'a>(of: &Die<'d, 'a>, is_fortran: bool) -> Option<(Shape, Option<Die<'d, 'a>>)> {
    let (mut shape, mut has_own_alignment) = (Shape::default(), false);
    for die in std::iter::successors(Some(of.type_()?), Die::type_).take(2 * MAX_LINKS) {
        has_own_alignment |= die.has(gimli::DW_AT_alignment) || die.has(gimli::DW_AT_GNU_vector);
        match die.tag() {
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => {}
            // A Fortran pointer stands for its target.
            gimli::DW_TAG_pointer_type if is_fortran => {}
            gimli::DW_TAG_pointer_type => shape.levels.push(Level { is_pointer: true, lower: Some(0), count: None }),
            gimli::DW_TAG_array_type => shape.levels.extend(die.children().map(|it| dimension(&it, is_fortran))),
            // gfortran's polymorphic variables have the size of their dynamic type.
            _ if is_fortran && die.name().is_some_and(|it| it.starts_with("__class_")) => return None,
            tag => {
                let structs = [gimli::DW_TAG_structure_type, gimli::DW_TAG_class_type, gimli::DW_TAG_union_type];
                shape.is_leaf_struct = structs.contains(&tag);
                shape.leaf_bytes = size(&die, gimli::DW_AT_byte_size);
                let is_complex = die.number(gimli::DW_AT_encoding) == Some(gimli::DW_ATE_complex_float.0.into());
                let is_number = tag == gimli::DW_TAG_base_type && !has_own_alignment;
                shape.leaf_alignment = shape.leaf_bytes.filter(|_| is_number).map(|it| it >> u8::from(is_complex));
                let leaf = shape.is_leaf_struct.then_some(die);
                return Some((shape, leaf));
            }
        }
    }
    Some((shape, None))
}

fn dimension(die: &Die, is_fortran: bool) -> Level {
    let lower =
        if die.has(gimli::DW_AT_lower_bound) { die.number(gimli::DW_AT_lower_bound) } else { Some(is_fortran.into()) };
    let by_bounds = || die.number(gimli::DW_AT_upper_bound)?.checked_sub(lower?)?.checked_add(1)?.try_into().ok();
    Level { is_pointer: false, lower, count: size(die, gimli::DW_AT_count).or_else(by_bounds) }
}

/// A struct's members and base classes that take room in it.
fn parts<'d, 'a>(of: &Die<'d, 'a>) -> impl Iterator<Item = Die<'d, 'a>> + use<'d, 'a> {
    let tags = [gimli::DW_TAG_member, gimli::DW_TAG_inheritance];
    of.children().filter(move |it| tags.contains(&it.tag()) && !it.has(gimli::DW_AT_declaration))
}

/// The member of a name, also in a base class or an anonymous struct.
pub fn member<'d, 'a>(of: Die<'d, 'a>, name: &str) -> Option<Die<'d, 'a>> {
    let mut structs = std::collections::VecDeque::from([of]);
    for _ in 0..4 * MAX_LINKS {
        for part in parts(&structs.pop_front()?) {
            match part.name() {
                Some(own) if own == name => return Some(part),
                Some(_) => {}
                None => structs.extend(shape(&part, false).and_then(|it| it.1)),
            }
        }
    }
    None
}

/// The innermost members of a struct. Those of a union are not told apart.
pub fn members(of: Die, bytes: u64, is_fortran: bool) -> Vec<Member> {
    let (mut found, mut open, mut left) =
        (Vec::new(), vec![(of, Member { bytes: 0..bytes, path: Vec::new() })], MAX_MEMBERS);
    while let Some((owner, whole)) = open.pop() {
        let start = |it: &Die| size(it, gimli::DW_AT_data_member_location)?.checked_add(whole.bytes.start);
        let parts = parts(&owner).take(if owner.tag() == gimli::DW_TAG_union_type { 0 } else { left });
        let parts = Vec::from_iter(parts.filter_map(|it| Some((start(&it)?, it))));
        left -= parts.len();
        for (start, part) in &parts {
            // The size of a descriptor is not given, so a member reaches to the next.
            let end = parts.iter().map(|it| it.0).filter(|it| it > start).min().unwrap_or(whole.bytes.end);
            let path = whole.path.iter().cloned().chain(part.name().map(String::from)).collect();
            let member = Member { bytes: *start..end, path };
            let is_indirect = |it: Die| {
                [gimli::DW_TAG_pointer_type, gimli::DW_TAG_reference_type, gimli::DW_TAG_rvalue_reference_type]
                    .contains(&it.tag())
            };
            let is_indirect = std::iter::successors(part.type_(), Die::type_).take(MAX_LINKS).any(is_indirect);
            match shape(part, is_fortran) {
                Some((shape, Some(inner))) if shape.levels.is_empty() && !is_indirect => open.push((inner, member)),
                _ => found.push(member),
            }
        }
        if parts.is_empty() && owner.tag() == gimli::DW_TAG_union_type {
            found.push(whole);
        }
    }
    found.retain(|it| !it.path.is_empty());
    found
}
