//! Writing a list item in the names of a caller of its function. A wrong name is worse than none.
//!
//! Only names, members, integers and arithmetic are carried over. Types are known only from the declarations of the two
//! functions. A change to a variable by a function that takes it by reference is not seen.

use super::lines::tokens;
use super::list_item::is_in_word;
use super::outline::{Function, Outline, Variable, is_in, is_name, split_list};

/// How many locals may be between an item and a parameter.
const MAX_DEPTH: usize = 4;
/// Of an item, an argument or an initialiser, before and after its names are replaced.
const MAX_TOKENS: usize = 128;
const ACCESSES: &str = ". -> %";
const INTEGER_TYPES: &str = "char short int long signed unsigned size_t ptrdiff_t int32_t uint32_t int64_t uint64_t";
const QUALIFIERS: &str = "const volatile restrict __restrict __restrict__ static register struct &";

/// How a name is used.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// It is the item's variable, and what is mapped is its own storage.
    Storage,
    /// It is the item's variable, and is followed to what is mapped.
    Base,
    /// It is in a bound or a subscript.
    Bound,
}

struct Call<'a> {
    callee: &'a Outline,
    function: Function,
    caller: &'a Outline,
    /// `None` if the caller's header is not understood.
    calling: Option<Function>,
    line: u32,
    arguments: Vec<&'a [String]>,
}

impl Outline {
    /// A list item of the directive at `line`, as it is written in `caller`, whose statement at `call_line` calls that
    /// line's function. `None` if that is not certain. The result holds at the call: the caller's loops may change it.
    pub fn in_caller(&self, item: &str, line: u32, caller: &Outline, call_line: u32) -> Option<String> {
        let (function, _) = self.function(line).filter(|it| !it.1 && self.is_fortran == caller.is_fortran)?;
        let list = caller.call(&function.name, call_line)?;
        let arguments = split_list(&list, false);
        // Side effects, and Fortran's keywords.
        let is_step = |it: &[String]| it == ["+", "+"] || it == ["-", "-"];
        if arguments.len() != function.parameters || list.iter().any(|it| it == "=") || list.windows(2).any(is_step) {
            return None;
        }
        let calling = caller.function(call_line).map(|it| it.0);
        let call = Call { callee: self, function, caller, calling, line: call_line, arguments };
        let mut text = String::new();
        for word in call.item(&self.words_of(item))? {
            let is_apart = text.ends_with(is_in_word) && word.starts_with(is_in_word);
            text.extend([if is_apart { " " } else { "" }, &word]);
        }
        Some(text)
    }
}

/// A name, or a name and members.
fn is_path(words: &[String], is_fortran: bool) -> bool {
    let accesses = if is_fortran { "%" } else { ". ->" };
    let fits = |(at, word): (usize, &String)| if at % 2 == 0 { is_name(word) } else { is_in(accesses, word) };
    words.len() % 2 == 1 && words.iter().enumerate().all(fits)
}

/// Whether the words have only paths, integers, binary operators, brackets and casts to integers. An item may also
/// have subscripts and sections. Unary operators are left out, because the reader drops the literal in `'a' - n`.
fn is_arithmetic(words: &[String], is_item: bool, is_fortran: bool) -> bool {
    let words = Vec::from_iter(words.iter().take(MAX_TOKENS + 1).map(String::as_str));
    let (mut rest, mut has_operand, mut depth) = (&words[..], false, 0);
    while let Some(&word) = rest.first() {
        let types = rest[1..].iter().take_while(|it| !is_fortran && is_in(INTEGER_TYPES, it)).count();
        let length;
        (length, has_operand) = match (has_operand, rest) {
            (false, ["(", ..]) if types > 0 && rest.get(types + 1) == Some(&")") => (types + 2, false),
            (false, ["(", ..]) => (1, false),
            (false, _) if is_name(word) || word.starts_with(|c: char| c.is_ascii_digit()) => (1, true),
            (true, [".", member, ..] | ["->", member, ..]) if !is_fortran && is_name(member) => (2, true),
            (true, ["%", member, ..]) if is_fortran && is_name(member) => (2, true),
            (true, ["<", "<", ..] | [">", ">", ..]) => (2, false),
            (true, ["+" | "-" | "*" | "/" | "%", ..]) if !is_item || depth > 0 => (1, false),
            (true, [")", ..]) => (1, true),
            (true, ["[", ..]) if is_item => (1, false),
            (true, ["(", ..]) if is_item && is_fortran && depth == 0 => (1, false),
            (true, [",", ..]) if is_item && is_fortran && depth == 1 => (1, false),
            (_, [":", ":", ..]) => return false,
            (_, [":", next, ..]) if is_item && depth == 1 => (1, matches!(*next, "]" | ")" | ",")),
            (true, ["]", ..]) if is_item => (1, true),
            _ => return false,
        };
        depth += i32::from(length == 1 && matches!(word, "(" | "[")) - i32::from(matches!(word, ")" | "]"));
        rest = &rest[length..];
    }
    has_operand && depth == 0 && words.len() <= MAX_TOKENS
}

/// Drops the cast of a name to the pointer type that it has, apart from qualifiers.
fn without_cast<'a>(words: &'a [String], function: Option<&Function>) -> &'a [String] {
    let (kind, name) = match words {
        [open, kind @ .., close, name] if open == "(" && close == ")" => (kind, name),
        [cast, _, kind @ .., _, open, name, _] if cast.ends_with("_cast") && open == "(" => (kind, name),
        _ => return words,
    };
    let bare = |kind: &[String]| {
        Vec::from_iter(kind.iter().filter(|it| !is_in(QUALIFIERS, it)).map(|it| it.replace('[', "*")))
    };
    let declared = function.and_then(|it| it.variables.get(name));
    let is_same = declared.is_some_and(|it| bare(&it.kind) == bare(kind)) && kind.iter().any(|it| it == "*");
    if is_same { std::slice::from_ref(name) } else { words }
}

/// Whether a variable's type allows the use. C converts `void *` and floating-point numbers without a cast.
fn is_usable(variable: &Variable, usage: Use) -> bool {
    let is_pointer = variable.has("*") || variable.has("[");
    !variable.has("void") && (usage != Use::Bound || is_pointer || !variable.has("float") && !variable.has("double"))
}

impl Call<'_> {
    fn item(&self, words: &[String]) -> Option<Vec<String>> {
        let is_fortran = self.callee.is_fortran;
        let (name, rest) = words.split_first().filter(|it| is_name(it.0) && is_arithmetic(words, true, is_fortran))?;
        let is_followed = rest.iter().any(|it| is_in("[ ->", it));
        let mut result = self.name(name, if is_followed { Use::Base } else { Use::Storage }, 0)?;
        if let Some(dummy) = self.function.variables.get(name).filter(|_| is_fortran) {
            let is_indexed = rest.first().is_some_and(|it| it == "(");
            let [actual] = &result[..] else { return None };
            (!is_indexed || self.has_same_subscripts(dummy, actual)).then_some(())?;
        }
        if result[0] == "&" && rest == ["[", "0", ":", "1", "]"] {
            return Some(result.split_off(1));
        }
        self.append(&mut result, rest, 0)?;
        // The type of a member is not known, unless one of the files declares it.
        let path = &result[..result.iter().position(|it| it == "[").unwrap_or(0)];
        let is_void = |name: &String| {
            let mut lines = self.caller.mentions(name).chain(self.callee.mentions(name));
            lines.any(|it| Vec::from_iter(tokens(it.0)).windows(3).any(|it| it == ["void", "*", name]))
        };
        (result[0] != "&" && !(path.len() > 1 && path.last().is_some_and(is_void))).then_some(result)
    }

    /// Fortran's dummy array has its own rank and bounds, unless it is allocatable or a pointer.
    fn has_same_subscripts(&self, dummy: &Variable, actual: &str) -> bool {
        let is_deferred = |it: &Variable| it.has("allocatable") || it.has("pointer");
        let starts_at_one = |bounds: &&[String]| {
            *bounds == [":"] || bounds.starts_with(&["1".into(), ":".into()]) || !bounds.iter().any(|it| it == ":")
        };
        let is_alike = |actual: &Variable| {
            let (inner, outer) = (split_list(&dummy.shape, false), split_list(&actual.shape, false));
            let keeps_extent = |(inner, outer): (&&[String], &&[String])| {
                *inner == [":"] || self.expression(inner, Use::Bound, 0).is_some_and(|it| it == *outer)
            };
            (1..=MAX_TOKENS).contains(&inner.len())
                && inner.len() == outer.len()
                && !is_deferred(actual)
                && inner.iter().chain(&outer).all(starts_at_one)
                && inner[..inner.len() - 1].iter().zip(&outer).all(keeps_extent)
        };
        is_deferred(dummy) || self.calling.as_ref().and_then(|it| it.variables.get(actual)).is_some_and(is_alike)
    }

    /// Adds the callee's words to a result, with the caller's names in bounds.
    fn append(&self, result: &mut Vec<String>, words: &[String], depth: usize) -> Option<()> {
        let accesses = if self.callee.is_fortran { ACCESSES } else { ". ->" };
        for (at, word) in words.iter().enumerate() {
            let (before, after) = (words[..at].last(), words.get(at + 1));
            if word == "->" && result.first().is_some_and(|it| it == "&") && at == 0 {
                result.remove(0);
                result.push(".".into());
            } else if !is_name(word) || !self.callee.is_fortran && is_in(INTEGER_TYPES, word) {
                result.push(word.clone());
            } else if before.is_some_and(|it| is_in(accesses, it)) {
                result.push((!self.function.code.assigned.contains(word)).then(|| word.clone())?);
            } else {
                let value = self.name(word, Use::Bound, depth)?;
                let is_alone =
                    before.is_none_or(|it| is_in("[ ( : ,", it)) && after.is_none_or(|it| is_in("] ) : ,", it));
                let is_simple = |name: &String| self.caller.macros(name).all(|it| it.chars().all(is_in_word));
                let is_atom = (value.len() == 1 || is_path(&value, self.callee.is_fortran)) && is_simple(&value[0]);
                if value[0] == "&" {
                    // `p->n`, where `p` is `&s`.
                    after.filter(|it| *it == "->")?;
                    let mut inner = value;
                    self.append(&mut inner, &words[at + 1..], depth)?;
                    result.extend(inner);
                    break;
                } else if is_alone || is_atom || value == [word.clone()] && !self.function.variables.contains_key(word)
                {
                    result.extend(value);
                } else {
                    result.extend(["(".into()].into_iter().chain(value).chain([")".into()]));
                }
            }
            (result.len() <= MAX_TOKENS).then_some(())?;
        }
        Some(())
    }

    /// One of the callee's expressions in the caller's names.
    fn expression(&self, words: &[String], usage: Use, depth: usize) -> Option<Vec<String>> {
        let mut result = Vec::new();
        if usage == Use::Bound {
            is_arithmetic(words, false, self.callee.is_fortran).then(|| self.append(&mut result, words, depth))??;
        } else {
            let words =
                Some(without_cast(words, Some(&self.function))).filter(|it| is_path(it, self.callee.is_fortran))?;
            result = self.name(&words[0], if words.iter().any(|it| it == "->") { Use::Base } else { usage }, depth)?;
            self.append(&mut result, &words[1..], depth)?;
        }
        Some(result)
    }

    /// What one of the callee's names stands for. It may be `&` and a path.
    fn name(&self, name: &str, usage: Use, depth: usize) -> Option<Vec<String>> {
        if depth > MAX_DEPTH || self.function.code.assigned.contains(name) {
            return None;
        }
        let Some(variable) = self.function.variables.get(name) else {
            return self.is_shared(name).then(|| vec![name.into()]);
        };
        let is_fortran = self.callee.is_fortran;
        let is_copy = if is_fortran { variable.has("value") || variable.has("parameter") } else { !variable.has("&") };
        if usage == Use::Storage && is_copy || !is_usable(variable, usage) {
            return None;
        }
        let Some(position) = variable.position else {
            return self.expression(variable.initialiser.as_ref()?, usage, depth + 1);
        };
        let argument = without_cast(self.arguments.get(position)?, self.calling.as_ref());
        let is_address = !is_fortran && argument.first()? == "&";
        let value = &argument[usize::from(is_address)..];
        let is_valid = is_path(value, is_fortran) && value.len() <= MAX_TOKENS
            || usage == Use::Bound && !is_address && is_arithmetic(value, false, is_fortran);
        let mut declared = value.iter().filter_map(|name| self.calling.as_ref()?.variables.get(name));
        let is_null = value.iter().any(|it| is_in("NULL nullptr", it));
        (is_valid && !is_null && declared.all(|it| is_usable(it, usage))).then(|| argument.to_vec())
    }

    /// Whether a name that the callee does not declare means the same at the call.
    fn is_shared(&self, name: &str) -> bool {
        let Some(calling) = &self.calling else { return false };
        if self.function.may_be_member || calling.may_be_member || calling.variables.contains_key(name) {
            return false;
        }
        let is_same_file = self.callee.has_same_text(self.caller);
        let has_macro = self.callee.macros(name).next().is_some();
        if !self.callee.macros(name).eq(self.caller.macros(name)) {
            return false;
        }
        if self.callee.is_fortran && !has_macro {
            // Otherwise it is a local with an implicit type.
            let is_from_module = self.function.host.is_some() || !self.function.imports.is_empty();
            let has_same_host = self.function.host.is_none() || self.function.host == calling.host;
            let sees_the_same = is_same_file && has_same_host && self.function.imports.is_subset(&calling.imports);
            return is_from_module && (sees_the_same || calling.code.names.contains(name));
        }
        let is_static = |file: &Outline| file.mentions(name).any(|it| it.1 && tokens(it.0).any(|it| it == "static"));
        match self.caller.mentions(name).next() {
            // It is declared below the call.
            Some((line, true)) if line.first > self.line => false,
            Some(_) => is_same_file || !is_static(self.callee) && !is_static(self.caller),
            None => is_same_file,
        }
    }
}

#[cfg(test)]
mod tests;
