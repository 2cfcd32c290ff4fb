//! Finding an object's variables: by name as some code sees them, or by address.

use super::dwarf::{self, Die, DieId, Dwarf, MAX_LINKS, Sections};
use super::shape::{Call, Compilation, Shape, Symbol, Variable};
use super::types;
use addr2line::gimli;
use memmap2::Mmap;
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// How much debug information is searched for a static variable.
const MAX_SEARCHED_BYTES: usize = 256 << 20;

#[derive(Default)]
struct Visible {
    unit: Option<DieId>,
    /// The variables of the scopes around a call, each with whether it has static storage outside the function.
    variables: FxHashMap<&'static str, (DieId, bool)>,
}

/// The fields borrow from those after them, and so are dropped first.
pub struct Variables {
    /// What the last call that was asked about sees. A directive has many names to look up.
    seen: RefCell<Option<(Call, Visible)>>,
    dwarf: Dwarf<'static>,
    _sections: Vec<Sections<'static>>,
    file: Mmap,
}

impl Variables {
    pub fn new(file: Mmap) -> Option<Self> {
        // SAFETY: the mapping stays at its address until after its borrowers are dropped, and no method returns a borrow.
        let bytes: &'static [u8] = unsafe { &*std::ptr::from_ref(&*file) };
        let sections = vec![dwarf::sections(&object::File::parse(bytes).ok()?)?];
        // SAFETY: the same holds for the vector's element, which is never changed.
        let dwarf = Dwarf::new(unsafe { &*sections.as_ptr() });
        Some(Self { seen: RefCell::default(), dwarf, _sections: sections, file })
    }

    pub fn compilation(&self, call: &Call) -> Compilation {
        // After link-time optimisation, only a function's origin is in a unit of its language.
        let function = self.dwarf.scopes_at(call.address).and_then(|mut it| it.find_map(|scope| scope.origin()));
        function.or_else(|| self.dwarf.unit_at(call.address)).map(|it| compilation(&it)).unwrap_or_default()
    }

    /// A variable, or the member that the rest of the path leads to.
    pub fn find(&self, call: &Call, path: &[String], with_members: bool) -> Option<Variable> {
        let (name, members) = path.split_first()?;
        let in_this = || {
            let this = self.local(call, "this").or_else(|| self.local(call, "__this"))?.0;
            types::member(types::shape(&this, false)?.1?, name)
        };
        let (mut die, is_global, is_in_this) = (self.local(call, name).map(|(die, is_global)| (die, is_global, false)))
            .or_else(|| Some((in_this()?, false, true)))
            .or_else(|| Some((self.global(call, name)?, true, false)))?;
        let (position, is_fortran) = (position(&die), compilation(&die.origin().unwrap_or(die.clone())).is_fortran);
        for name in members {
            die = types::member(types::shape(&die, is_fortran)?.1?, name)?;
        }
        Some(Variable { shape: shape(&die, is_fortran, with_members)?, is_global, is_in_this, position })
    }

    fn local(&self, call: &Call, name: &str) -> Option<(Die<'_, 'static>, bool)> {
        let (id, is_global) = self.with_visible(call, |it| it.variables.get(name).copied())?;
        Some((self.dwarf.by_id(id)?, is_global))
    }

    fn with_visible<R>(&self, call: &Call, look: impl FnOnce(&Visible) -> R) -> R {
        let mut seen = self.seen.borrow_mut();
        seen.take_if(|it| it.0 != *call);
        look(&seen.get_or_insert_with(|| (call.clone(), self.visible(call))).1)
    }

    fn visible(&self, call: &Call) -> Visible {
        let (mut variables, is_fortran) = (FxHashMap::default(), self.compilation(call).is_fortran);
        let is_visible = |it: &Die| match it.tag() {
            gimli::DW_TAG_formal_parameter => true,
            gimli::DW_TAG_variable | gimli::DW_TAG_imported_declaration => {
                is_fortran
                    || it.number(gimli::DW_AT_decl_line).zip(call.line).is_none_or(|(own, calls)| own <= calls.into())
            }
            _ => false,
        };
        for scope in self.dwarf.scopes_at(call.address).into_iter().flatten() {
            let is_module = scope.tag() == gimli::DW_TAG_module;
            // An optimised instance of a scope may lack some of its origin's variables.
            for child in std::iter::successors(Some(scope), Die::origin).take(MAX_LINKS).flat_map(|it| it.children()) {
                let in_common = (child.tag() == gimli::DW_TAG_common_block).then(|| child.children());
                for die in in_common.into_iter().flatten().chain([child]).filter(is_visible) {
                    if let Some(name) = die.name() {
                        variables.entry(name).or_insert((die.id(), is_module || die.has(gimli::DW_AT_external)));
                    }
                }
            }
        }
        Visible { unit: self.dwarf.unit_at(call.address).map(|it| it.id()), variables }
    }

    /// Namespaces and modules are not told apart, so all variables of the name must have one shape.
    fn global(&self, call: &Call, name: &str) -> Option<Die<'_, 'static>> {
        let unit = self.dwarf.by_id(self.with_visible(call, |it| it.unit)?)?;
        let all = Vec::from_iter(unit.globals(name).take(MAX_LINKS));
        let shapes = Vec::from_iter(all.iter().map(|it| shape(it, false, false)));
        // The declaration of an array may lack its length.
        let essence = |it: &Option<Shape>| it.as_ref().map(|it| (it.levels.len(), it.is_pointer(0), it.leaf_bytes));
        all.last().filter(|_| shapes.iter().all(|it| essence(it) == essence(&shapes[0]))).cloned()
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol> {
        let file = object::File::parse(&*self.file).ok()?;
        let mut symbols = file.symbols().chain(file.dynamic_symbols());
        let symbol =
            symbols.find(|it| it.kind() == SymbolKind::Data && address.wrapping_sub(it.address()) < it.size())?;
        let (name, is_fortran) = source_name(symbol.name().ok()?)?;
        let die = self.dwarf.variable_at(symbol.address(), MAX_SEARCHED_BYTES);
        let is_fortran = is_fortran || die.as_ref().is_some_and(|it| compilation(it).is_fortran);
        // The symbol of an allocatable array is its descriptor, and that of a common block has several variables.
        let shape = die.and_then(|it| shape(&it, is_fortran, true)).filter(|it| it.bytes(0) == Some(symbol.size()));
        Some(Symbol { name, offset: address - symbol.address(), is_fortran, shape })
    }
}

fn shape(die: &Die, is_fortran: bool, with_members: bool) -> Option<Shape> {
    let (shape, leaf) = types::shape(die, is_fortran)?;
    let members = leaf.zip(shape.leaf_bytes).filter(|_| with_members);
    Some(Shape { members: members.map(|it| types::members(it.0, it.1, is_fortran)).unwrap_or_default(), ..shape })
}

/// It is at least 2.
fn position(die: &Die) -> Option<u64> {
    let [line, column] = [gimli::DW_AT_decl_line, gimli::DW_AT_decl_column].map(|it| die.number(it));
    let (line, column) = (u32::try_from(line?).ok()?, u16::try_from(column.unwrap_or(0)).ok()?);
    let group = if die.tag() == gimli::DW_TAG_formal_parameter { 1 } else { 2 };
    (!die.has(gimli::DW_AT_artificial)).then_some(group << 48 | u64::from(line) << 16 | u64::from(column))
}

fn compilation(die: &Die) -> Compilation {
    use gimli::{DW_LANG_Fortran03, DW_LANG_Fortran08, DW_LANG_Fortran18, DW_LANG_Fortran77, DW_LANG_Fortran90};
    let fortrans = [
        DW_LANG_Fortran77,
        DW_LANG_Fortran90,
        gimli::DW_LANG_Fortran95,
        DW_LANG_Fortran03,
        DW_LANG_Fortran08,
        DW_LANG_Fortran18,
    ];
    let Some(unit) = die.root() else { return Compilation::default() };
    let language = unit.number(gimli::DW_AT_language);
    // The producer is like `GNU C17 12.2.0 -g`.
    let version = unit.text(gimli::DW_AT_producer).and_then(|it| it.strip_prefix("GNU ")?.split([' ', '.']).nth(1));
    let is_fortran = fortrans.iter().any(|it| language == Some(it.0.into()));
    Compilation { is_fortran, gcc: version.and_then(|it| it.parse().ok()) }
}

/// The name that a symbol has in the source, and whether its mangling is a Fortran compiler's.
pub fn source_name(symbol: &str) -> Option<(String, bool)> {
    // GCC numbers a function's static variables, as `x.0`, and clang calls them `function.x`.
    let is_name = |it: &&str| !it.starts_with(|c: char| c.is_ascii_digit()) && !["lto_priv", "llvm"].contains(it);
    let symbol = symbol.split('@').next()?.split('.').take_while(is_name).last()?;
    let by_gfortran = symbol.strip_prefix("__").and_then(|it| it.split_once("_MOD_"));
    if let Some((_, name)) = by_gfortran.or_else(|| symbol.strip_prefix("_Q")?.rsplit_once(['E', 'C'])) {
        return Some((name.into(), true));
    }
    // A demangler takes `x` for the type `long long`.
    let name = if symbol.starts_with("_Z") { addr2line::demangle_auto(symbol.into(), None) } else { symbol.into() };
    name.rsplit(")::").next().filter(|it| !it.is_empty()).map(|it| (it.into(), false))
}
