//! The statements of Fortran. Each stretch of a file up to an `end` of a program unit or a `contains` is a function.

use super::conditionals::Conditionals;
use super::host_code::is_in;
use super::pragma::Pragma;
use super::tree::{Kind, Tree};
use crate::sites::lines::{Line, tokens};

const CONSTRUCTS: [&str; 9] = ["do", "if", "select", "block", "associate", "where", "forall", "critical", "team"];
const UNITS: [&str; 8] = ["", "subroutine", "function", "program", "procedure", "module", "submodule", "blockdata"];
/// The first words of the simple statements that are executed, other than assignments.
const ACTIONS: &str = "call if where forall allocate deallocate nullify print write read open close flush rewind \
    inquire continue return stop error exit cycle go goto sync";

#[derive(PartialEq)]
enum Role<'a> {
    /// With the label that ends it.
    Loop(Option<u32>),
    Opens(&'a str),
    /// Such as `else` and `case`.
    Divides,
    Closes(&'a str),
    EndsUnit,
    Action,
    Declaration,
}

/// One statement, in lower case.
struct Parts<'a> {
    label: Option<u32>,
    name: Option<&'a str>,
    words: &'a [&'a str],
    role: Role<'a>,
}

/// What follows the brackets with which the words start.
fn after_brackets<'a>(words: &'a [&'a str]) -> &'a [&'a str] {
    let mut depth = 0;
    let end = words.iter().position(|&it| {
        depth += i32::from(it == "(") - i32::from(it == ")");
        depth <= 0
    });
    end.map_or(&[], |end| &words[end + 1..])
}

fn is_assignment(words: &[&str]) -> bool {
    let mut rest = words.get(1..).unwrap_or_default();
    loop {
        rest = match rest {
            ["(", ..] => after_brackets(rest),
            ["%", _, rest @ ..] => rest,
            _ => return matches!(rest, ["=" | "[", ..]),
        };
    }
}

impl<'a> Parts<'a> {
    fn of(words: &'a [&'a str]) -> Self {
        let label = words.first().and_then(|it| it.parse().ok());
        let (name, words) = match &words[usize::from(label.is_some())..] {
            [name, ":", rest @ ..] if rest.first() != Some(&":") => (Some(*name), rest),
            words => (None, words),
        };
        let role = match words {
            _ if is_assignment(words) => Role::Action,
            ["do" | "dowhile" | "doconcurrent", rest @ ..] => Role::Loop(rest.first().and_then(|it| it.parse().ok())),
            ["if", rest @ ..] if after_brackets(rest) == ["then"] => Role::Opens("if"),
            [word @ ("where" | "forall"), rest @ ..] if after_brackets(rest).is_empty() => Role::Opens(word),
            [word @ ("associate" | "critical"), ..] | [word @ "block"] | ["change", word @ "team", ..] => {
                Role::Opens(word)
            }
            ["select" | "selectcase" | "selecttype" | "selectrank", ..] => Role::Opens("select"),
            ["else" | "elseif" | "elsewhere" | "case" | "rank", ..] => Role::Divides,
            ["type" | "class", "is", "(", ..] | ["class", "default", ..] => Role::Divides,
            ["contains"] | ["end", "block", "data", ..] => Role::EndsUnit,
            [first, rest @ ..] if first.starts_with("end") => {
                match if *first == "end" { rest.first().copied().unwrap_or_default() } else { &first[3..] } {
                    word if CONSTRUCTS.contains(&word) => Role::Closes(word),
                    word if UNITS.contains(&word) => Role::EndsUnit,
                    _ => Role::Declaration,
                }
            }
            [first, ..] if is_in(ACTIONS, first) => Role::Action,
            _ => Role::Declaration,
        };
        Self { label, name, words, role }
    }
}

/// Calls `visit` with each statement of a line, and with whether it is the first and whether it is the last.
fn statements(line: &Line, mut visit: impl FnMut(Parts, bool, bool)) {
    let lower = Vec::from_iter(tokens(line).map(str::to_lowercase));
    let words = Vec::from_iter(lower.iter().map(String::as_str));
    let all = Vec::from_iter(words.split(|it| *it == ";").filter(|it| !it.is_empty()));
    all.iter().enumerate().for_each(|(at, words)| visit(Parts::of(words), at == 0, at + 1 == all.len()));
}

pub fn nesting(line: &Line) -> i64 {
    let mut sum = 0;
    statements(line, |parts, _, _| match parts.role {
        Role::Loop(_) | Role::Opens(_) => sum += 1,
        Role::Closes(_) => sum -= 1,
        _ => {}
    });
    sum
}

/// What ends an open node.
#[derive(PartialEq)]
enum End {
    Unit,
    Label(u32),
    Construct(String),
    /// The end of the loop or the `block` that a directive applies to.
    Body,
    /// An `end` directive with these words, or with the first of them.
    Directive(Vec<&'static str>),
}

struct Open {
    node: usize,
    /// That of the next statement in it.
    run: usize,
    name: Option<String>,
    end: End,
}

struct Parser<'a> {
    conditionals: &'a Conditionals,
    tree: Tree,
    /// Empty in the rest of a function that is not understood.
    open: Vec<Open>,
    /// The directive that has just ended, and that an `end` directive may follow. With whether it has a loop.
    ended: Option<(usize, bool)>,
    line: usize,
}

pub fn parse(lines: &[Line], conditionals: &Conditionals) -> Tree {
    let mut parser = Parser { conditionals, tree: Tree::new(lines.len()), open: Vec::new(), ended: None, line: 0 };
    parser.begin_function();
    for (at, line) in lines.iter().enumerate().filter(|it| conditionals.is_read(it.0)) {
        parser.line = at;
        if Pragma::of(line).is_some_and(|it| parser.directive(it).is_none()) {
            parser.give_up();
        }
        statements(line, |parts, is_first, is_last| {
            if parts.role == Role::EndsUnit {
                parser.end_function();
                parser.begin_function();
            } else if parser.statement(&parts, is_first, is_last).is_none() {
                parser.give_up();
            }
        });
    }
    parser.give_up();
    parser.tree
}

impl Parser<'_> {
    fn begin_function(&mut self) {
        self.open.clear();
        let run = self.tree.new_run();
        if let Some(node) = self.tree.open(Kind::Function, None, run, self.line) {
            self.push(node, None, End::Unit);
        }
    }

    fn end_function(&mut self) {
        if self.open.len() > 1 {
            self.give_up();
        }
    }

    fn give_up(&mut self) {
        if let Some(function) = self.open.first().filter(|_| !self.tree.owners.is_empty()) {
            self.tree.forget(function.node, self.line);
        }
        self.open.clear();
        self.ended = None;
    }

    fn push(&mut self, node: usize, name: Option<&str>, end: End) {
        self.open.push(Open { node, run: self.tree.new_run(), name: name.map(String::from), end });
    }

    fn add(&mut self, kind: Kind) -> Option<usize> {
        let top = self.open.last()?;
        let node = self.tree.open(kind, Some(top.node), top.run, self.line)?;
        self.tree.nodes[node].is_sole_body = top.end == End::Body;
        self.tree.own(self.line, node, true);
        Some(node)
    }

    /// Ends the innermost node, and the directives that apply only to it.
    fn close(&mut self, ends_line: bool) -> Option<()> {
        let mut closed = self.open.pop()?;
        let has_loop = self.tree.nodes[closed.node].kind == Kind::Loop;
        self.tree.own(self.line, closed.node, false);
        loop {
            let node = &mut self.tree.nodes[closed.node];
            (node.last, node.ends_line) = (self.line, ends_line);
            let Some(directive) = self.open.pop_if(|it| it.end == End::Body) else { return Some(()) };
            self.ended = Some((directive.node, has_loop));
            closed = directive;
        }
    }

    fn divide(&mut self) -> Option<()> {
        self.open.last_mut()?.run = self.tree.new_run();
        Some(())
    }

    fn directive(&mut self, pragma: Pragma) -> Option<()> {
        let (ended, top) = (self.ended.take(), self.open.last()?);
        match pragma.words[..] {
            // It may be the rest of a directive that an `#if` has split.
            [] => return None,
            ["atomic" | "dispatch", ..] => return Some(()),
            ["declare", ..] if pragma.is_end => return Some(()),
            ["section"] => return self.divide(),
            _ => {}
        }
        if pragma.is_end {
            let is_same = |words: &[&str]| {
                words.starts_with(&pragma.words) && words.contains(&"data") == pragma.words.contains(&"data")
            };
            let is_for_top = matches!(&top.end, End::Directive(words) if is_same(words));
            let is_for_ended = |&(node, has_loop): &(usize, bool)| {
                let last = self.tree.nodes[node].last;
                !is_for_top || has_loop && pragma.has_loop || self.conditionals.are_alternatives(last, self.line)
            };
            self.ended = ended.filter(is_for_ended);
            let Some((node, _)) = self.ended else {
                self.ended = Some((top.node, false));
                return is_for_top.then(|| self.close(true))?;
            };
            self.tree.own(self.line, node, true);
            (self.tree.nodes[node].last, self.tree.nodes[node].ends_line) = (self.line, true);
            return Some(());
        }
        let (is_empty, outer) = (top.node + 1 == self.tree.nodes.len(), &self.tree.nodes[top.node]);
        let is_directive = matches!(top.end, End::Body | End::Directive(_));
        if is_directive && is_empty && self.conditionals.are_alternatives(outer.first, self.line) {
            // It stands for the directive in another branch of the `#if`.
            let (node, is_alike) = (top.node, pragma.has_loop == (top.end == End::Body) && pragma.kind != Kind::Other);
            self.tree.own(self.line, node, true);
            let outer = &mut self.tree.nodes[node];
            outer.collapsed = outer.collapsed.max(pragma.collapsed);
            if pragma.kind == Kind::Region {
                (outer.kind, outer.region) = (Kind::Region, outer.region.or(Some(node)));
            }
            return is_alike.then_some(());
        }
        let node = self.add(pragma.kind)?;
        self.tree.nodes[node].collapsed = pragma.collapsed;
        self.tree.nodes[node].is_unsure |= matches!(pragma.words[0], "declare" | "routine" | "threadprivate");
        if pragma.kind != Kind::Other {
            self.push(node, None, if pragma.has_loop { End::Body } else { End::Directive(pragma.words) });
        }
        Some(())
    }

    fn statement(&mut self, parts: &Parts, is_first: bool, is_last: bool) -> Option<()> {
        self.ended = None;
        let top = self.open.last()?;
        let is_loop = matches!(parts.role, Role::Loop(_));
        // A preprocessor's line inside a continued statement hides where that ends.
        if parts.words.contains(&"#") || top.end == End::Body && !is_loop {
            return None;
        }
        let end_of_loop = parts.label.map(End::Label).filter(|it| *it == top.end);
        match parts.role {
            Role::Closes(word) if end_of_loop.is_none() => {
                return (top.end == End::Construct(word.into())).then(|| self.close(is_last))?;
            }
            Role::Closes(_) => {}
            Role::Divides => {
                self.tree.own(self.line, top.node, parts.words.contains(&"("));
                return self.divide();
            }
            _ => self.begin(parts, is_first, is_last)?,
        }
        while end_of_loop.as_ref() == Some(&self.open.last()?.end) {
            let node = self.open.last()?.node;
            self.close(is_last)?;
            // A line after a label that two loops share is outside both.
            if end_of_loop.as_ref() == Some(&self.open.last()?.end) {
                let outer = self.open.last()?.node;
                self.tree.nodes[outer + 1..=node].iter_mut().for_each(|it| it.ends_line = false);
            }
        }
        Some(())
    }

    fn begin(&mut self, parts: &Parts, is_first: bool, is_last: bool) -> Option<()> {
        if parts.label.is_some() && parts.words.first() != Some(&"format") {
            self.divide()?;
        }
        let index = self.add(if matches!(parts.role, Role::Loop(_)) { Kind::Loop } else { Kind::Other })?;
        let node = &mut self.tree.nodes[index];
        (node.begins_line, node.ends_line) = (is_first, is_last);
        // A jump to a label would skip a line before it.
        node.is_unsure |= parts.label.is_some() || parts.role == Role::Declaration;
        match parts.role {
            Role::Loop(label) => self.push(index, parts.name, label.map_or(End::Construct("do".into()), End::Label)),
            Role::Opens(word) => {
                // The `end` of a directive is optional after a `block`.
                let top = self.open.last_mut()?;
                if word == "block" && top.node + 1 == index && matches!(top.end, End::Directive(_)) {
                    top.end = End::Body;
                }
                self.push(index, parts.name, End::Construct(word.into()));
            }
            _ => self.jumps(index, parts.words),
        }
        Some(())
    }

    fn jumps(&mut self, node: usize, words: &[&str]) {
        let action = match words {
            ["if", rest @ ..] => after_brackets(rest),
            _ => words,
        };
        let has_label = |it: &[&str]| matches!(it, ["," | "(", "err" | "end" | "eor", "="] | ["," | "(", "*", _]);
        let is_label = |it: &str| it.parse::<u32>().is_ok();
        match action {
            _ if is_assignment(action) => {}
            ["exit" | "cycle"] => self.tree.jump(node, |_, kind| kind == Kind::Loop),
            ["exit" | "cycle", name] => {
                let target = self.open.iter().rfind(|it| it.name.as_deref() == Some(name)).map(|it| it.node);
                self.tree.jump(node, |it, _| Some(it) == target);
            }
            [first, ..] if ["return", "go", "goto"].contains(first) || is_label(first) => {
                self.tree.jump(node, |_, _| false);
            }
            _ if action.windows(4).any(|it| has_label(&it[..3]) && is_label(it[2 + usize::from(it[1] != "*")])) => {
                self.tree.jump(node, |_, _| false);
            }
            _ => {}
        }
    }
}
