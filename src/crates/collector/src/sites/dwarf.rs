//! An object's DWARF entries: references between them, and an index of each compilation unit's scopes and variables.

use addr2line::gimli::{self, AttributeValue, DwAt, EndianSlice, RunTimeEndian, UnitOffset};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cell::OnceCell;

/// How far references are followed, since damaged ones may form a cycle.
pub const MAX_LINKS: usize = 16;

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;
pub type Sections<'a> = gimli::DwarfSections<Cow<'a, [u8]>>;

pub fn sections<'a>(file: &object::File<'a>) -> Option<Sections<'a>> {
    let data = |name| file.section_by_name(name)?.uncompressed_data().ok();
    Sections::load(|id| Ok::<_, ()>(data(id.name()).unwrap_or_default())).ok()
}

pub struct Dwarf<'a> {
    sections: gimli::Dwarf<Reader<'a>>,
    units: Vec<(gimli::Unit<Reader<'a>>, OnceCell<Index>)>,
    /// The code of each unit.
    ranges: Vec<(gimli::Range, usize)>,
}

#[derive(Default)]
struct Index {
    /// The code of each function and block. An inner one follows those around it.
    ranges: Vec<(gimli::Range, UnitOffset)>,
    parents: FxHashMap<UnitOffset, UnitOffset>,
    globals: FxHashMap<String, Vec<UnitOffset>>,
    by_address: FxHashMap<u64, UnitOffset>,
}

/// The index of an entry's unit, and its place in that.
pub type DieId = (usize, UnitOffset);

/// A debugging information entry.
#[derive(Clone)]
pub struct Die<'d, 'a> {
    dwarf: &'d Dwarf<'a>,
    unit: usize,
    entry: gimli::DebuggingInformationEntry<Reader<'a>>,
}

impl<'a> Dwarf<'a> {
    pub fn new(sections: &'a Sections) -> Self {
        let sections = sections.borrow(|it| Reader::new(it, RunTimeEndian::default()));
        let units = sections.units().map_while(Result::ok).filter_map(|it| sections.unit(it).ok());
        let units = Vec::from_iter(units.map(|it| (it, OnceCell::new())));
        let ranges = units.iter().enumerate().flat_map(|(index, (unit, _))| {
            sections.unit_ranges(unit).into_iter().flat_map(code).map(move |it| (it, index))
        });
        Self { ranges: ranges.collect(), sections, units }
    }

    fn die(&self, unit: usize, offset: UnitOffset) -> Option<Die<'_, 'a>> {
        Some(Die { dwarf: self, unit, entry: self.units[unit].0.entry(offset).ok()? })
    }

    pub fn by_id(&self, (unit, offset): DieId) -> Option<Die<'_, 'a>> {
        self.die(unit, offset)
    }

    /// The entry of the compilation unit that has some code.
    pub fn unit_at(&self, address: u64) -> Option<Die<'_, 'a>> {
        let &(_, unit) = self.ranges.iter().find(|it| (it.0.begin..it.0.end).contains(&address))?;
        self.die(unit, self.units[unit].0.root_offset())
    }

    /// The blocks, functions and modules around some code, the innermost first.
    pub fn scopes_at(&self, address: u64) -> Option<impl Iterator<Item = Die<'_, 'a>>> {
        let unit = self.unit_at(address)?.unit;
        let index = self.index(unit);
        let innermost = index.ranges.iter().rfind(|it| (it.0.begin..it.0.end).contains(&address)).map(|it| it.1);
        Some(
            std::iter::successors(innermost, |it| index.parents.get(it).copied())
                .map_while(move |it| self.die(unit, it)),
        )
    }

    /// The static variable that starts at an address, if it is in the first `max_bytes` of the entries.
    pub fn variable_at(&self, address: u64, max_bytes: usize) -> Option<Die<'_, 'a>> {
        let mut units = (0..self.units.len()).take_while(|&it| self.units[it].0.offset().0 < max_bytes);
        units.find_map(|unit| self.die(unit, *self.index(unit).by_address.get(&address)?))
    }

    fn index(&self, unit: usize) -> &Index {
        let (own, index) = &self.units[unit];
        index.get_or_init(|| {
            let (mut index, mut entries) = (Index::default(), own.entries());
            // The open scopes, each with its depth and whether it is or is in a function.
            let mut scopes = Vec::<(isize, UnitOffset, bool)>::new();
            while let Ok(Some(entry)) = entries.next_dfs() {
                while scopes.pop_if(|it| it.0 >= entry.depth()).is_some() {}
                let (offset, parent) = (entry.offset(), scopes.last().copied());
                match entry.tag() {
                    gimli::DW_TAG_subprogram if entry.has_attr(gimli::DW_AT_declaration) => {}
                    gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine | gimli::DW_TAG_lexical_block => {
                        let ranges = self.sections.die_ranges(own, entry).into_iter().flat_map(code);
                        index.ranges.extend(ranges.map(|it| (it, offset)));
                        // An inlined function does not see the variables of its caller.
                        let parent = parent.filter(|_| entry.tag() != gimli::DW_TAG_inlined_subroutine);
                        index.parents.extend(parent.map(|it| (offset, it.1)));
                        scopes.push((entry.depth(), offset, true));
                    }
                    gimli::DW_TAG_module => scopes.push((entry.depth(), offset, false)),
                    gimli::DW_TAG_variable => {
                        let die = Die { dwarf: self, unit, entry: entry.clone() };
                        index.by_address.extend(die.address().map(|it| (it, offset)));
                        if let Some(name) = die.name().filter(|_| parent.is_none_or(|it| !it.2)) {
                            index.globals.entry(name.into()).or_default().push(offset);
                        }
                    }
                    _ => {}
                }
            }
            index
        })
    }
}

/// Code that the linker has discarded starts at 0.
fn code(mut ranges: gimli::RangeIter<Reader>) -> impl Iterator<Item = gimli::Range> {
    std::iter::from_fn(move || ranges.next().ok()?).filter(|it| it.begin != 0)
}

impl<'d, 'a> Die<'d, 'a> {
    fn own_unit(&self) -> &'d gimli::Unit<Reader<'a>> {
        &self.dwarf.units[self.unit].0
    }

    pub fn id(&self) -> DieId {
        (self.unit, self.entry.offset())
    }

    pub fn tag(&self) -> gimli::DwTag {
        self.entry.tag()
    }

    /// The entry of its compilation unit.
    pub fn root(&self) -> Option<Self> {
        self.dwarf.die(self.unit, self.own_unit().root_offset())
    }

    /// The variables of a name in its unit that are outside functions.
    pub fn globals(&self, name: &str) -> impl Iterator<Item = Self> {
        let offsets = self.dwarf.index(self.unit).globals.get(name);
        offsets.into_iter().flatten().filter_map(|&it| self.dwarf.die(self.unit, it))
    }

    pub fn children(&self) -> impl Iterator<Item = Self> + use<'d, 'a> {
        let (dwarf, unit) = (self.dwarf, self.unit);
        let mut entries =
            self.own_unit().entries_at_offset(self.entry.offset()).ok().filter(|_| self.entry.has_children());
        let mut is_first = true;
        std::iter::from_fn(move || {
            let entries = entries.as_mut()?;
            if std::mem::take(&mut is_first) {
                entries.next_entry().and_then(|_| entries.next_entry()).ok()?;
            } else {
                entries.next_sibling().ok()?;
            }
            Some(Die { dwarf, unit, entry: entries.current()?.clone() })
        })
    }

    fn own_reference(&self, name: DwAt) -> Option<Self> {
        match self.entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => self.dwarf.die(self.unit, offset),
            AttributeValue::DebugInfoRef(offset) => {
                let unit = self.dwarf.units.partition_point(|it| it.0.offset().0 <= offset.0).checked_sub(1)?;
                self.dwarf.die(unit, offset.to_unit_offset(&self.dwarf.units[unit].0)?)
            }
            _ => None,
        }
    }

    /// The entry that this one is an instance, the definition or another name of.
    pub fn origin(&self) -> Option<Self> {
        let links = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification, gimli::DW_AT_import];
        links.into_iter().find_map(|it| self.own_reference(it))
    }

    /// Looks at this entry, and then at its origins.
    fn inherited<T>(&self, look: impl Fn(&Self) -> Option<T>) -> Option<T> {
        look(self)
            .or_else(|| std::iter::successors(self.origin(), Self::origin).take(MAX_LINKS).find_map(|it| look(&it)))
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.inherited(|it| it.entry.attr_value(name)).is_some()
    }

    pub fn number(&self, name: DwAt) -> Option<i64> {
        self.inherited(|it| match it.entry.attr(name)?.raw_value() {
            AttributeValue::Sdata(value) => Some(value),
            AttributeValue::Data8(value) => Some(value as i64),
            value => value.udata_value()?.try_into().ok(),
        })
    }

    pub fn text(&self, name: DwAt) -> Option<&'a str> {
        let text = |it: &Self| it.dwarf.sections.attr_string(it.own_unit(), it.entry.attr_value(name)?).ok();
        str::from_utf8(self.inherited(text)?.slice()).ok()
    }

    pub fn name(&self) -> Option<&'a str> {
        self.text(gimli::DW_AT_name)
    }

    pub fn type_(&self) -> Option<Self> {
        self.inherited(|it| it.own_reference(gimli::DW_AT_type))
    }

    fn address(&self) -> Option<u64> {
        let location = self.entry.attr_value(gimli::DW_AT_location)?.exprloc_value()?;
        match location.operations(self.own_unit().encoding()).next().ok()?? {
            gimli::Operation::Address { address } => Some(address),
            gimli::Operation::AddressIndex { index } => self.dwarf.sections.address(self.own_unit(), index).ok(),
            _ => None,
        }
    }
}
