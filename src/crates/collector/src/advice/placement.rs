//! Finds the statements before and after which a directive runs once, when others inside them run many times.

use super::group::{Group, Item};
use crate::sites::{Directive, Frame, HostCode, ListItem, Names, Outline, Statement};
use crate::summary::Site;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::rc::Rc;

/// Functions that use no array of the program's without naming it.
const HARMLESS: [&str; 22] = [
    "printf",
    "fprintf",
    "puts",
    "fflush",
    "print",
    "write",
    "omp_get_wtime",
    "MPI_Wtime",
    "mpi_wtime",
    "clock",
    "clock_gettime",
    "gettimeofday",
    "now",
    "count",
    "sizeof",
    "sqrt",
    "fabs",
    "abs",
    "min",
    "max",
    "mod",
    "real",
];

/// The program's source files, and where its stacks are in them.
pub struct Program<'a> {
    pub names: &'a Names,
    outlines: RefCell<FxHashMap<String, Option<Rc<Outline>>>>,
    /// The names by which directives map arrays, with the files of those.
    mapped: FxHashSet<(String, String)>,
}

/// Statements of one function that hold all runs of some directives.
pub struct Placement {
    pub file: String,
    pub outline: Rc<Outline>,
    pub range: Statement,
    /// The frames above that function.
    pub depth: usize,
}

/// The identifiers in a list item. The first is its variable.
pub fn identifiers(item: &str, is_fortran: bool) -> Vec<String> {
    let words = item.split(|c: char| !c.is_alphanumeric() && c != '_');
    let words = words.filter(|word| word.starts_with(|c: char| !c.is_numeric()));
    words.map(|word| if is_fortran { word.to_lowercase() } else { word.into() }).collect()
}

impl<'a> Program<'a> {
    pub fn new(names: &'a Names, groups: &[Group]) -> Self {
        let name = |item: &Item| {
            let variable = identifiers(item.text?, false).into_iter().next()?;
            Some((names.site(item.clause.stack).file?, variable.to_lowercase()))
        };
        let mapped = groups.iter().flat_map(|group| &group.items).filter_map(name).collect();
        Self { names, outlines: Default::default(), mapped }
    }

    fn outline(&self, file: &str) -> Option<Rc<Outline>> {
        let mut outlines = self.outlines.borrow_mut();
        outlines.entry(file.into()).or_insert_with(|| Outline::read(file.as_ref()).map(Rc::new)).clone()
    }

    /// The file and the statement of an item's directive.
    pub fn directive(&self, item: &Item) -> Option<Placement> {
        let path = self.names.path(*item.stacks.first()?)?;
        let (frame, site) = (path.last()?, self.names.site(item.clause.stack));
        let outline = self.outline(&frame.file).filter(|_| site.line == Some(frame.line))?;
        outline.directive(frame.line)?;
        Some(Placement {
            file: frame.file.clone(),
            range: outline.statement(frame.line)?,
            outline,
            depth: path.len() - 1,
        })
    }

    /// The outermost place around all runs of the `items` that has none of the `bounds` inside it, which are stacks,
    /// and is not known to have an allocation of the group's.
    pub fn around<'b>(
        &self,
        group: &Group,
        items: impl Iterator<Item = &'b Item<'b>>,
        bounds: &[u64],
    ) -> Option<Placement> {
        let paths = items.flat_map(|item| item.stacks).map(|&stack| self.names.path(stack));
        let paths: Vec<&[Frame]> = paths.collect::<Option<_>>()?;
        let allocations = group.arrays.iter().flat_map(|array| &array.allocations.0);
        let allocations = Vec::from_iter(allocations.map(|&stack| self.names.site(stack)));
        for depth in 0.. {
            let frames: Vec<&Frame> = paths.iter().map(|path| path.get(depth)).collect::<Option<_>>()?;
            let file = &frames.first()?.file;
            let outline = self.outline(file).filter(|_| frames.iter().all(|frame| frame.file == *file))?;
            let statements: Vec<_> = frames.iter().map(|it| outline.statement(it.line)).collect::<Option<_>>()?;
            let loops = Vec::from_iter(frames.iter().map(|frame| outline.loops(frame.line)));
            for level in 0.. {
                let outermost = loops.iter().zip(&statements).map(|(loops, it)| *loops.get(level).unwrap_or(it));
                let outermost = Vec::from_iter(outermost);
                let is_one = outermost.iter().all(|&it| it == outermost[0]);
                let is_loop = loops.iter().any(|loops| level < loops.len());
                if is_one && !is_loop && !frames.iter().any(|frame| frame.may_repeat) {
                    break;
                }
                let range = outermost[1..].iter().try_fold(outermost[0], |a, &b| outline.span(a, b))?;
                let place = Placement { file: file.clone(), outline: outline.clone(), range, depth };
                let allocates =
                    |site: &Site| site.file.as_ref() == Some(file) && site.line.is_some_and(|it| range.holds(it));
                if bounds.iter().all(|&stack| self.is_outside(stack, &place)) && !allocations.iter().any(allocates) {
                    return Some(place).filter(|_| !range.may_jump_out);
                }
                if !is_one || !is_loop {
                    return None;
                }
            }
        }
        None
    }

    /// Whether the stack is known not to pass through the place.
    pub fn is_outside(&self, stack: u64, place: &Placement) -> bool {
        self.names.path(stack).is_some_and(|path| !path.iter().any(|frame| place.holds(frame)))
    }

    /// Whether host code is known to leave the variable of an item alone.
    fn leaves_alone(&self, code: &HostCode, item: &str, place: &Placement) -> bool {
        let is_harmless = |name: &String| {
            HARMLESS.contains(&name.as_str()) || self.mapped.contains(&(place.file.clone(), name.to_lowercase()))
        };
        let variable = identifiers(item, place.outline.is_fortran).into_iter().next();
        variable.is_some_and(|it| !code.names.contains(&it)) && code.called.iter().chain(&code.indexed).all(is_harmless)
    }

    /// Whether the source shows that the host does not touch the items' data in the place.
    pub fn is_quiet<'b>(&self, mut items: impl Iterator<Item = &'b Item<'b>>, place: &Placement) -> bool {
        let code = place.host_code();
        items.all(|it| self.is_local(it, place) && it.text.is_some_and(|text| self.leaves_alone(&code, text, place)))
    }

    /// Whether the item's directive is in the function of the place.
    pub fn is_local(&self, item: &Item, place: &Placement) -> bool {
        item.stacks.iter().all(|&stack| self.names.path(stack).is_some_and(|path| path.len() == place.depth + 1))
    }

    /// The item as the function of the place would write it, if the arguments of the calls between them show that.
    pub fn renamed(&self, item: &Item, place: &Placement) -> Option<String> {
        let calls = self.names.path(item.first_stack)?.get(place.depth..)?.windows(2);
        calls.rev().try_fold(item.text?.clone(), |text, frames| {
            let (caller, callee) = (&frames[0], &frames[1]);
            self.outline(&callee.file)?.in_caller(&text, callee.line, &*self.outline(&caller.file)?, caller.line)
        })
    }

    /// Whether the item means the same bytes with the same values at the start of the place as at its directive.
    pub fn may_precede(&self, item: &Item, place: &Placement) -> bool {
        let (Some(directive), Some(text)) = (self.directive(item), item.text) else { return false };
        let code = place.outline.host_code(place.range.first, directive.range.first.saturating_sub(1));
        self.is_local(item, place) && self.leaves_alone(&code, text, place) && place.keeps(&code, text)
    }
}

impl Placement {
    pub fn host_code(&self) -> HostCode {
        self.outline.host_code(self.range.first, self.range.last)
    }

    /// The directive that it starts with.
    pub fn directive(&self) -> Option<&Directive> {
        self.outline.directive(self.range.first)
    }

    pub fn holds(&self, frame: &Frame) -> bool {
        frame.file == self.file && self.range.holds(frame.line)
    }

    /// Whether the code gives none of the item's identifiers another value.
    pub fn keeps(&self, code: &HostCode, item: &str) -> bool {
        let names = identifiers(item, self.outline.is_fortran);
        // A bound may be an array's element.
        names.iter().all(|name| !code.assigned.contains(name))
            && names.iter().skip(1).all(|it| !code.indexed.contains(it))
    }

    /// Whether the item is a variable or a section of one. Mapping a member for longer would map a part of its struct.
    pub fn is_plain(&self, item: &str) -> bool {
        let parsed = ListItem::parse(item, self.outline.is_fortran);
        parsed.path.len() == 1 && parsed.indices == 0
    }
}
