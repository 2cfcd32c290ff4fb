//! The header and the declarations of a function, and the arguments of a call, as tokens. Fortran's are in lower case.

use super::host_code::{FORTRAN_TYPES, HostCode, first_declared, is_in, is_name};
use super::statements::Outline;
use super::tree::Kind;
use crate::sites::lines::{Line, tokens};
use crate::sites::list_item::{is_in_word, take_word};
use rustc_hash::{FxHashMap, FxHashSet};

/// Of a longer declaration, only the names are kept.
const MAX_DECLARATION: usize = 128;
const FORTRAN_ATTRIBUTES: &str = "dimension parameter pointer allocatable value equivalence common";

/// A parameter or a local. The default is one of which nothing is known.
#[derive(Default)]
pub struct Variable {
    /// Its place among the parameters.
    pub position: Option<usize>,
    /// Only for a local that is in scope at the line.
    pub initialiser: Option<Vec<String>>,
    /// Its type and attributes. In C, with the `*` and `&` before its name and a `[` for each bracket after it.
    pub kind: Vec<String>,
    /// In Fortran, what is in the brackets of an array.
    pub shape: Vec<String>,
}

impl Variable {
    pub fn has(&self, word: &str) -> bool {
        self.kind.iter().any(|it| it == word)
    }
}

#[derive(Default)]
pub struct Function {
    pub name: String,
    pub parameters: usize,
    pub variables: FxHashMap<String, Variable>,
    /// Its declarations do not count as assignments.
    pub code: HostCode,
    /// It may be a member of a class, so a name that it does not declare may be a member too.
    pub may_be_member: bool,
    /// Fortran's `use` statements.
    pub imports: FxHashSet<String>,
    /// In Fortran, the line that begins the module or the program that contains it.
    pub host: Option<usize>,
}

/// Splits at the commas outside brackets, and outside `<` and `>` if the words are types.
pub fn split_list<T: AsRef<str>>(words: &[T], are_types: bool) -> Vec<&[T]> {
    let mut depth = 0;
    let is_comma = |word: &T| {
        match word.as_ref() {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            "<" if are_types => depth += 1,
            ">" if are_types => depth -= 1,
            _ => {}
        }
        depth == 0 && word.as_ref() == ","
    };
    if words.is_empty() { Vec::new() } else { words.split(is_comma).collect() }
}

/// What is in the round brackets with which the words start.
fn in_brackets<T: AsRef<str>>(words: &[T]) -> Option<&[T]> {
    let mut depth = 0;
    let end = words.iter().position(|it| {
        depth += i32::from(it.as_ref() == "(") - i32::from(it.as_ref() == ")");
        depth <= 0
    });
    words.get(1..end?)
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&it| it.into()).collect()
}

/// The index of the name in a declarator of C, such as `* const p [ 3 ]` or `( * p ) [ 3 ]`, or in a parameter.
fn declarator_name(words: &[&str]) -> Option<usize> {
    let end = words.iter().position(|it| matches!(*it, "[" | "=" | ")" | "{")).unwrap_or(words.len());
    end.checked_sub(1).filter(|&at| is_name(words[at]))
}

impl Function {
    /// Nothing is known of a name that is declared twice.
    fn declare(&mut self, name: &str, variable: Variable) {
        self.variables.entry(name.into()).and_modify(|it| *it = Variable::default()).or_insert(variable);
    }

    /// `header` ends before the brace.
    fn add_c_header(&mut self, header: &[&str]) -> Option<()> {
        let end = header.iter().rposition(|it| !is_in("const noexcept override final", it))?;
        let mut depth = 0;
        let open = header[..=end].iter().rposition(|&it| {
            depth += i32::from(it == ")") - i32::from(it == "(");
            depth <= 0
        })?;
        let (&name, before) = header[..open].split_last().filter(|it| is_name(it.0))?;
        // A constructor's initialisers, or the header in another branch of an `#if`.
        if before.contains(&name) || before.windows(2).any(|it| it == [")", ":"]) {
            return None;
        }
        (self.name, self.may_be_member) = (name.into(), self.may_be_member || before.last() == Some(&":"));
        // Among them are the parameters of a template.
        before.iter().for_each(|it| self.declare(it, Variable::default()));
        let parameters = split_list(header.get(open + 1..end).filter(|it| *it != ["void"]).unwrap_or_default(), true);
        self.parameters = parameters.len();
        for (position, words) in parameters.into_iter().enumerate() {
            let Some(at) = declarator_name(words).filter(|&at| at > 0) else { continue };
            let brackets = words[at..].iter().filter(|it| **it == "[");
            let kind = words[..at].iter().chain(brackets).map(|&it| it.into()).collect();
            self.declare(words[at], Variable { position: Some(position), kind, ..Variable::default() });
        }
        Some(())
    }

    /// `place` is the index of the first word that is not before the line of interest.
    fn add_c_body(&mut self, words: &[&str], place: usize) {
        // For each word, where the brackets or the braces around it end.
        let (mut ends, mut open) = (vec![words.len(); words.len()], Vec::new());
        for (at, &word) in words.iter().enumerate().rev() {
            open.pop_if(|_| matches!(word, "(" | "[" | "{"));
            ends[at] = open.last().copied().unwrap_or(words.len());
            open.extend(matches!(word, ")" | "]" | "}").then_some(at));
        }
        let (mut uses, mut aliases) = (words.to_vec(), Vec::new());
        for at in 0..words.len() {
            let rest = &words[at..ends[at]];
            match rest {
                ["(", "*" | "&", name, ")", "[" | "(", ..] => self.declare(name, Variable::default()),
                ["auto", "[", names @ ..] | ["auto", "&", "[", names @ ..] | ["auto", "&", "&", "[", names @ ..] => {
                    let names = names.iter().take_while(|it| is_name(it) || **it == ",");
                    names.for_each(|it| self.declare(it, Variable::default()));
                }
                [">", ">", name, ..] => _ = self.code.assigned.insert((*name).into()),
                _ => {}
            }
            if !matches!(words[..at], [.., ";" | "{" | "}"] | [.., "for" | "if" | "while" | "]", "("]) {
                continue;
            }
            let Some(first) = first_declared(rest) else { continue };
            // In a condition, `p && n` declares nothing.
            if matches!(words[..at], [.., "if" | "while", "("]) && !matches!(rest[first + 1..], ["=" | "{", ..]) {
                continue;
            }
            let type_end = rest[..first].iter().position(|it| matches!(*it, "*" | "&")).unwrap_or(first);
            let mut start = at + type_end;
            // Brackets are stepped over, so each word is visited for one declaration only.
            let mut end = at + first;
            loop {
                while end < ends[at] && !matches!(words[end], "," | ";") {
                    let is_open = matches!(words[end], "(" | "[" | "{");
                    let inner = ends.get(end + 1).filter(|_| is_open && !matches!(words[end + 1], ")" | "]" | "}"));
                    end = inner.map_or(end + 1, |&it| it.min(ends[at]));
                }
                let declarator = &words[start..end];
                let is_prefix = |it: &str| is_in("* & ( const restrict __restrict __restrict__ volatile", it);
                if let Some(name) = declarator.iter().position(|it| !is_prefix(it)) {
                    let mut variable = Variable::default();
                    if type_end + declarator.len() <= MAX_DECLARATION {
                        variable.kind = owned(&[&rest[..type_end], &declarator[..name]].concat());
                        let after = &declarator[name + 1..];
                        let brackets = after.iter().take_while(|it| **it != "=").filter(|it| **it == "[");
                        variable.kind.extend(brackets.map(|&it| it.into()));
                        if let ["=", value @ ..] = after {
                            let is_in_scope = end < place && place <= ends[at] && !variable.has("static");
                            variable.initialiser = is_in_scope.then(|| owned(value));
                            aliases.extend(variable.has("&").then_some((declarator[name], value)));
                        }
                    }
                    self.declare(declarator[name], variable);
                    uses[start + name] = "0";
                }
                if end >= ends[at] || words[end] != "," {
                    break;
                }
                (start, end) = (end + 1, end + 1);
            }
        }
        self.code.add_c_uses(&uses);
        for (reference, value) in aliases.into_iter().rev() {
            if self.code.assigned.contains(reference) {
                self.code.assigned.extend(owned(value));
            }
        }
    }

    fn add_fortran_header(&mut self, words: &[&str]) -> Option<()> {
        let at = words.iter().position(|it| matches!(*it, "subroutine" | "function" | "program"))?;
        self.name = (*words.get(at + 1)?).into();
        let parameters = split_list(in_brackets(&words[at + 2..]).unwrap_or_default(), false);
        self.parameters = parameters.len();
        for (position, words) in parameters.into_iter().enumerate() {
            self.declare(words.first()?, Variable { position: Some(position), ..Variable::default() });
        }
        Some(())
    }

    fn add_fortran_statement(&mut self, words: &[&str]) {
        let (Some(&first), Some(&second)) = (words.first(), words.get(1)) else { return };
        if first == "use" && second != "=" {
            self.imports.insert(words.join(" "));
        }
        let is_type = (is_in(FORTRAN_TYPES, first) || first == "doubleprecision") && !is_in("is default", second);
        if second == "=" || !is_type && !is_in(FORTRAN_ATTRIBUTES, first) {
            return self.code.add_fortran(words);
        }
        let colons = words.windows(2).position(|it| it == [":", ":"]);
        if colons.is_none() && (!is_type || words.contains(&"=")) {
            return words.iter().for_each(|it| self.declare(it, Variable::default()));
        }
        let start = colons.map(|at| at + 2).unwrap_or_else(|| match second {
            "(" => in_brackets(&words[1..]).map_or(1, |it| it.len() + 3),
            "*" => 3,
            "precision" => 2,
            _ => 1,
        });
        let (kind, entities) = words.split_at(start.min(words.len()));
        let kind = &kind[..kind.len().min(MAX_DECLARATION)];
        let dimension = kind.iter().position(|it| *it == "dimension").and_then(|at| in_brackets(&kind[at + 1..]));
        for entity in split_list(entities, false) {
            let Some((&name, after)) = entity.split_first() else { continue };
            let earlier = self.variables.remove(name);
            // Only a parameter's first declaration adds to what is known.
            if earlier.as_ref().is_some_and(|it| it.position.is_none() || !it.kind.is_empty()) {
                self.declare(name, Variable::default());
                continue;
            }
            let value = after.strip_prefix(&["="]).filter(|_| kind.contains(&"parameter") && dimension.is_none());
            let shape = owned(in_brackets(after).or(dimension).unwrap_or_default());
            let position = earlier.and_then(|it| it.position);
            self.declare(name, Variable { position, initialiser: value.map(owned), kind: owned(kind), shape });
        }
    }
}

impl Outline {
    /// The tokens of some text in this file's language.
    pub(in crate::sites) fn words_of(&self, text: &str) -> Vec<String> {
        self.words(&Line { first: 0, last: 0, sentinel: None, text: text.into() }).collect()
    }

    fn words(&self, line: &Line) -> impl Iterator<Item = String> {
        tokens(line).map(|it| if self.is_fortran { it.to_lowercase() } else { it.into() })
    }

    /// The outermost function around a line, and whether the line is in a lambda.
    pub(in crate::sites) fn function(&self, line: u32) -> Option<(Function, bool)> {
        let place = self.index(line)?;
        let node = self.tree.owners[place]?.node;
        let functions = Vec::from_iter(self.tree.around(node).filter(|&it| self.tree.nodes[it].kind == Kind::Function));
        let root = *functions.last()?;
        let end = (root + 1..self.tree.nodes.len()).find(|&it| self.tree.nodes[it].parent.is_none());
        let is_own =
            |&at: &usize| self.tree.owners[at].is_some_and(|it| it.node >= root && end.is_none_or(|end| it.node < end));
        let own = Vec::from_iter((0..self.lines.len()).filter(is_own));
        let mut function = if self.is_fortran { self.fortran_function(&own)? } else { self.c_function(place)? };
        for at in (*own.first()?..*own.last()?).filter(|&at| self.conditionals.is_unread(at)) {
            function.code.assigned.extend(self.words(&self.lines[at]));
        }
        Some((function, functions.len() > 1))
    }

    fn c_function(&self, place: usize) -> Option<Function> {
        let read = (0..self.lines.len()).filter(|&at| self.conditionals.is_read(at));
        let (lines, words): (Vec<usize>, Vec<&str>) =
            read.flat_map(|at| tokens(&self.lines[at]).map(move |it| (at, it))).unzip();
        let place = lines.partition_point(|&it| it < place);
        // The braces that are open at the place, each with the start of what precedes it.
        let (mut open, mut start) = (Vec::new(), 0);
        for (at, &word) in words[..place].iter().enumerate() {
            open.extend((word == "{").then_some((start, at)));
            open.pop_if(|_| word == "}");
            if matches!(word, "{" | "}" | ";") {
                start = at + 1;
            }
        }
        let level = open.iter().position(|&(start, brace)| words[start..brace].contains(&")"))?;
        let is_namespace =
            |&(start, brace): &(usize, usize)| words[start..brace].iter().any(|it| is_in("namespace extern", it));
        let mut function = Function { may_be_member: !open[..level].iter().all(is_namespace), ..Function::default() };
        let ((start, brace), mut depth) = (open[level], 0);
        function.add_c_header(&words[start..brace])?;
        let name = start + words[start..brace].iter().position(|it| *it == function.name)?;
        self.is_unconditional(lines[name], lines[brace]).then_some(())?;
        let length = words[brace..].iter().position(|&it| {
            depth += i32::from(it == "{") - i32::from(it == "}");
            depth == 0
        })?;
        function.add_c_body(&words[brace..=brace + length], place - brace);
        Some(function)
    }

    fn fortran_function(&self, own: &[usize]) -> Option<Function> {
        let mut function = Function::default();
        for &at in own {
            let lower = Vec::from_iter(self.words(&self.lines[at]));
            let words = Vec::from_iter(lower.iter().map(String::as_str));
            for statement in words.split(|it| *it == ";").filter(|it| !it.is_empty()) {
                if function.name.is_empty() {
                    function.add_fortran_header(statement)?;
                } else if matches!(statement, ["subroutine" | "entry", _, "(", ..]) {
                    return None;
                } else {
                    function.add_fortran_statement(statement);
                }
            }
        }
        for at in 0..*own.first()? {
            let lower = Vec::from_iter(self.words(&self.lines[at]).take(3));
            match Vec::from_iter(lower.iter().map(String::as_str))[..] {
                ["module" | "program", _] => function.host = Some(at),
                ["end", "module" | "program", ..] | ["endmodule" | "endprogram", ..] | ["end"] => function.host = None,
                _ => {}
            }
        }
        Some(function)
    }

    fn is_unconditional(&self, first: usize, last: usize) -> bool {
        self.lines[first..=last].iter().all(|it| it.preprocessor().is_none_or(|it| it.0 == "pragma"))
    }

    /// What is in the brackets of the only call of a function in the statement at a line. It is no call of a member.
    pub(in crate::sites) fn call(&self, name: &str, line: u32) -> Option<Vec<String>> {
        let (node, at) = (&self.tree.nodes[self.node_at(line)?.0], self.index(line)?);
        let (first, last) = (node.first.min(at), node.last.max(at));
        self.is_unconditional(first, last).then_some(())?;
        let words = Vec::from_iter(self.lines[first..=last].iter().flat_map(|it| self.words(it)));
        let mut mentions = (0..words.len()).filter(|&at| words[at] == name);
        let at = mentions.next().filter(|_| mentions.next().is_none())?;
        if words[..at].last().is_some_and(|it| is_in(". -> %", it)) || self.macros(name).next().is_some() {
            return None;
        }
        let is_bare = self.is_fortran && at + 1 == words.len();
        if is_bare { Some(Vec::new()) } else { in_brackets(&words[at + 1..]).map(<[_]>::to_vec) }
    }

    /// What follows the name in each `#define` of it.
    pub(in crate::sites) fn macros(&self, name: &str) -> impl Iterator<Item = &str> {
        let definitions = self.lines.iter().filter_map(Line::preprocessor).filter(|it| it.0 == "define");
        definitions.filter_map(move |(_, mut rest)| self.is_same(take_word(&mut rest), name).then_some(rest))
    }

    fn is_same(&self, a: &str, b: &str) -> bool {
        if self.is_fortran { a.eq_ignore_ascii_case(b) } else { a == b }
    }

    /// The lines that have a name, each with whether it is outside the bodies of functions.
    pub(in crate::sites) fn mentions(&self, name: &str) -> impl Iterator<Item = (&Line, bool)> {
        let has = move |line: &Line| line.text.split(|c| !is_in_word(c)).any(|it| self.is_same(it, name));
        let found = (0..self.lines.len()).filter(move |&at| !self.conditionals.is_disabled(at) && has(&self.lines[at]));
        found.map(|at| (&self.lines[at], self.tree.owners[at].is_none()))
    }

    pub(in crate::sites) fn has_same_text(&self, other: &Self) -> bool {
        self.lines.iter().map(|it| (it.first, &it.text)).eq(other.lines.iter().map(|it| (it.first, &it.text)))
    }
}
