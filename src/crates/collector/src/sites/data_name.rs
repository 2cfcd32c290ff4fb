//! The words for a range of host data, and for its parts.

use super::list_item::{ListItem, literal};
use super::shape::{Shape, Symbol};
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct DataName {
    /// Without a name, it has only a description as its text.
    item: ListItem,
    is_fortran: bool,
    shape: Option<Arc<Shape>>,
    /// The bytes of the item that come before the data.
    skipped: u64,
}

impl DataName {
    pub(super) fn described(text: String) -> Self {
        Self { item: ListItem { text, ..ListItem::default() }, ..Self::default() }
    }

    /// `shape` is that of the item's path. It is dropped if it contradicts the data's size: LLVM gives a struct's name
    /// also to the part of it that a directive's members span.
    pub(super) fn of_item(item: ListItem, is_fortran: bool, shape: Option<Shape>, bytes: u64) -> Self {
        let subscripts = item.indices + item.section.len();
        let fits = |shape: &Shape| match shape.bytes(subscripts) {
            Some(whole) if item.section.is_empty() => bytes == whole || bytes == 0,
            _ => subscripts <= shape.levels.len() && bytes.is_multiple_of(shape.element(subscripts).0.unwrap_or(1)),
        };
        // The data of a pointer without a section is what it points to.
        let is_pointee = bytes == 0 && item.section.is_empty() && shape.as_ref().is_some_and(|it| it.is_pointer(0));
        let shape = shape.filter(fits).map(Arc::new);
        let section = if is_pointee { vec![vec![String::new(); 2]] } else { item.section };
        Self { item: ListItem { section, ..item }, is_fortran, shape, skipped: 0 }
    }

    pub(super) fn of_symbol(Symbol { name, offset, is_fortran, shape }: Symbol) -> Self {
        Self { item: ListItem::parse(&name, is_fortran), is_fortran, shape: shape.map(Arc::new), skipped: offset }
    }

    /// The list item as written, a symbol's name, or else a description such as `a block of 4096 bytes`.
    pub fn item(&self) -> &str {
        &self.item.text
    }

    /// The bare variable, such as `rho`, `chunk->u` or `s%a`.
    pub fn variable(&self) -> Option<&str> {
        Some(self.item.variable.as_str()).filter(|it| !it.is_empty())
    }

    /// Words for a range from the data's first byte, such as `elements 0 to 511`. They are empty for all of a scalar.
    pub fn range(&self, offset: u64, bytes: u64) -> String {
        let words = |unit: &str, first: i128, last: i128, rest: &str| match first == last {
            true => format!("{unit} {first}{rest}"),
            false => format!("{unit}s {first} to {last}{rest}"),
        };
        let Some((first, last)) = self.elements(offset, bytes) else {
            let is_scalar = |it: &&Shape| self.rank() == Some(0) && (!it.is_leaf_struct || !it.levels.is_empty());
            let scalar_bytes = self.shape.as_deref().filter(is_scalar).and_then(|it| it.bytes(self.item.indices));
            let (first, last) = self.span(offset, bytes);
            let is_all = first == 0 && scalar_bytes == Some(bytes);
            return if is_all { String::new() } else { words("byte", first, last, "") };
        };
        let base = i128::from(self.is_fortran);
        let (lower, rest) = match self.lower() {
            _ if self.rank() != Some(1) => (base, " in memory order"),
            Some("") => (self.declared_lower().unwrap_or(base), ""),
            lower => lower.and_then(literal).map_or((base, " of the section"), |it| (it.into(), "")),
        };
        words("element", lower + first, lower + last, rest)
    }

    /// A list item that covers a range: a narrower one where that is certain, and otherwise the whole item.
    pub fn section(&self, offset: u64, bytes: u64) -> Option<String> {
        let variable = self.variable()?;
        let narrower = || {
            let (first, last) = self.elements(offset, bytes).filter(|_| bytes > 0)?;
            Some(match self.is_fortran {
                true => format!("{variable}({}:{})", self.index(first)?, self.index(last)?),
                false => format!("{variable}[{}:{}]", self.index(first)?, last - first + 1),
            })
        };
        Some(narrower().unwrap_or_else(|| self.item.text.clone()))
    }

    /// The member at an offset, as an expression such as `field.values`, `this->data` or `s%a`.
    pub fn member_at(&self, offset: u64) -> Option<String> {
        let (shape, variable) = (self.shape.as_ref()?, self.variable()?);
        let (at, each) = (offset.checked_add(self.skipped)?, shape.leaf_bytes.filter(|&it| it > 0)?);
        let member = shape.members.iter().find(|it| it.bytes.contains(&(at % each)))?;
        let owner = match shape.levels.get(self.item.indices..)? {
            [] if at < each => format!("{variable}{}", if self.is_fortran { '%' } else { '.' }),
            [level] if self.rank() == Some(1) => match self.index((at / each).into())? {
                index if self.is_fortran => format!("{variable}({index})%"),
                index if index == "0" && level.is_pointer => format!("{variable}->"),
                index => format!("{variable}[{index}]."),
            },
            _ => return None,
        };
        Some(owner + &member.path.join(if self.is_fortran { "%" } else { "." }))
    }

    /// The number of the data's dimensions.
    fn rank(&self) -> Option<usize> {
        let inner = self.shape.as_ref()?.levels.get(self.item.indices + self.item.section.len()..)?;
        Some(self.item.section.len() + inner.iter().take_while(|it| !it.is_pointer).count())
    }

    /// The first and last byte, from the item's start. An empty range counts as one byte.
    fn span(&self, offset: u64, bytes: u64) -> (i128, i128) {
        let first = i128::from(self.skipped) + i128::from(offset);
        (first, first + i128::from(bytes.max(1) - 1))
    }

    /// The same in elements, for an array.
    fn elements(&self, offset: u64, bytes: u64) -> Option<(i128, i128)> {
        let subscripts = self.item.indices + self.rank().filter(|&it| it > 0 && self.item.variable != "this")?;
        let (each, (first, last)) = (i128::from(self.shape.as_ref()?.element(subscripts).0?), self.span(offset, bytes));
        Some((first / each, last / each))
    }

    /// The lower bound as written, unless the section has a stride or several dimensions.
    fn lower(&self) -> Option<&str> {
        match &self.item.section[..] {
            [] => Some(""),
            [bounds] if bounds.len() <= 2 => Some(&bounds[0]),
            _ => None,
        }
    }

    fn declared_lower(&self) -> Option<i128> {
        self.shape.as_ref()?.levels.get(self.item.indices)?.lower.map(i128::from)
    }

    /// The array's own subscript for an element of the item, if it has one dimension.
    fn index(&self, element: i128) -> Option<String> {
        let lower = self.lower().filter(|_| self.rank() == Some(1))?;
        let value = if lower.is_empty() { Some(self.declared_lower()?) } else { literal(lower).map(i128::from) };
        Some(match value {
            Some(value) => (value + element).to_string(),
            None if element == 0 => lower.into(),
            // These operators bind less tightly than `+`.
            None if lower.contains(['?', '<', '>', '&', '|', '^', '=']) => format!("({lower})+{element}"),
            None => format!("{lower}+{element}"),
        })
    }
}
