//! The names that a stretch of code uses, and how. Without types, a doubtful name is listed.

use crate::sites::lines::{Line, tokens};
use std::collections::BTreeSet;

/// The keywords of C and C++ that an expression may follow.
const C_OPERATORS: &str = "if else for while do switch case return co_return goto throw catch new delete sizeof \
    alignof _Alignof decltype typeof noexcept static_assert and or not";
const C_TYPES: &str = "void bool char short int long float double signed unsigned auto const constexpr";
pub const FORTRAN_TYPES: &str = "integer real double complex logical character type class";
const FORTRAN_KEYWORDS: &str = "if elseif while concurrent case where elsewhere forall associate allocate deallocate \
    nullify read write open close inquire flush rewind format dimension intent is";
/// The most tokens of a template's arguments in a declaration.
const MAX_TEMPLATE: usize = 64;

/// Names are in lower case in Fortran.
#[derive(Default)]
pub struct HostCode {
    /// Every identifier and keyword.
    pub names: BTreeSet<String>,
    /// Declared, or the target of `=`, `+=`, `++` or the like, or with its address taken. In Fortran also a `do`
    /// variable, or named by `allocate`, `deallocate` or `read`. `s.n = 1` assigns both names, `p->n = 1` only `n`,
    /// and `a[i] = 1` none.
    pub assigned: BTreeSet<String>,
    /// Before `(` and no keyword, or after Fortran's `call`.
    pub called: BTreeSet<String>,
    /// Before `[` or `->`, or after a unary `*`. In Fortran, before `(` and not after `call`.
    pub indexed: BTreeSet<String>,
}

pub fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphabetic() || c == '_')
}

pub fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|it| it == word)
}

fn insert(set: &mut BTreeSet<String>, name: &str, condition: bool) {
    if condition && !set.contains(name) {
        set.insert(name.into());
    }
}

/// Whether an operator after this token is a binary one. After `)` it may be either, as in `if (x) *p = 0`.
fn ends_operand(token: &str) -> bool {
    token == "]" || token.starts_with(|c: char| c.is_alphanumeric() || c == '_') && !is_in(C_OPERATORS, token)
}

/// The index of the first name that a declaration declares, if the words start with one.
pub fn first_declared(words: &[&str]) -> Option<usize> {
    let (mut at, mut names) = (0, 0);
    loop {
        match &words[at..] {
            [":", ":", _, ..] => at += 3,
            [word, ..] if is_name(word) && !is_in(C_OPERATORS, word) => (at, names) = (at + 1, names + 1),
            ["*" | "&", ..] if names > 0 => at += 1,
            ["<", ..] if names > 0 => {
                let mut depth = 0;
                at += 1 + words[at..].iter().take(MAX_TEMPLATE).take_while(|it| **it != ";").position(|&it| {
                    depth += i32::from(it == "<") - i32::from(it == ">");
                    depth == 0
                })?;
            }
            _ => return (names > 1 && is_name(words[at - 1])).then(|| at - 1),
        }
    }
}

impl HostCode {
    pub(super) fn of<'a>(lines: impl Iterator<Item = &'a Line>, is_fortran: bool) -> Self {
        let mut code = Self::default();
        if is_fortran {
            for line in lines {
                let lower = Vec::from_iter(tokens(line).map(str::to_lowercase));
                let words = Vec::from_iter(lower.iter().map(String::as_str));
                words.split(|it| *it == ";").for_each(|it| code.add_fortran(it));
            }
        } else {
            let words = Vec::from_iter(lines.flat_map(tokens));
            code.add_c_uses(&words);
            code.add_c_declarations(&words);
        }
        code
    }

    pub(super) fn add_c_uses(&mut self, words: &[&str]) {
        // The last name that is no member after a dot, and its index.
        let mut whole = 0;
        for (at, &name) in words.iter().enumerate().filter(|it| is_name(it.1)) {
            let after = &words[at + 1..];
            if !matches!(words[..at], [.., object, "."] if is_name(object)) {
                whole = at;
            }
            let before = &words[..whole];
            let is_unary = |operator| match before {
                [.., "&", "&"] => false,
                [.., previous, last] => *last == operator && !ends_operand(previous),
                _ => before == [operator],
            };
            let is_followed = matches!(after, ["[" | "->", ..]);
            let is_changed = match after {
                ["=", "=", ..] => false,
                ["=", ..] | ["+" | "-" | "*" | "/" | "%" | "&" | "|" | "^", "=", ..] => !is_unary("*"),
                ["+", "+", ..] | ["-", "-", ..] | ["<", "<", "=", ..] | [">", ">", "=", ..] => true,
                _ if is_followed || after.first() == Some(&".") => false,
                _ => is_unary("&") || matches!(before, [.., "+", "+"] | [.., "-", "-"]),
            };
            // `++p->n` and `&p->n` reach the member.
            let is_reached = matches!(before, [.., "&", _, "->"] | [.., "+", "+", _, "->"] | [.., "-", "-", _, "->"]);
            let is_changed = is_changed || is_reached && !is_followed;
            let is_keyword = is_in(C_OPERATORS, name) || is_in(C_TYPES, name);
            insert(&mut self.names, name, true);
            insert(&mut self.assigned, name, is_changed);
            insert(&mut self.assigned, words[whole], is_changed);
            insert(&mut self.called, name, after.first() == Some(&"(") && !is_keyword);
            let is_pointed = is_unary("*") || matches!(before, [.., "*", "("]) && matches!(after, ["+" | "-", ..]);
            insert(&mut self.indexed, name, (is_followed || is_pointed) && !is_keyword);
        }
    }

    fn add_c_declarations(&mut self, words: &[&str]) {
        // The depth of brackets of each declaration that has not ended.
        let (mut depth, mut open) = (0i64, Vec::new());
        for (at, &word) in words.iter().enumerate() {
            let before = &words[..at];
            let is_start = matches!(before, [] | [.., ";" | "{" | "}"] | [.., "for" | "if" | "while" | "]", "("]);
            if let Some(name) = is_start.then(|| first_declared(&words[at..])).flatten() {
                insert(&mut self.assigned, words[at + name], true);
                open.push(depth);
            }
            depth += i64::from(matches!(word, "(" | "[" | "{")) - i64::from(matches!(word, ")" | "]" | "}"));
            open.pop_if(|it| *it > depth || *it == depth && word == ";");
            if word == "," && open.last() == Some(&depth) {
                let next = words[at + 1..].iter().find(|it| !matches!(**it, "*" | "&" | "const"));
                next.into_iter().for_each(|name| insert(&mut self.assigned, name, is_name(name)));
            }
        }
    }

    pub(super) fn add_fortran(&mut self, words: &[&str]) {
        let is_declaration = words.first().is_some_and(|it| is_in(FORTRAN_TYPES, it)) && words.get(1) != Some(&"=");
        // The depth of brackets at which a statement names what it changes.
        let (mut depth, mut changing, mut whole) = (0, is_declaration.then_some(0), "");
        for (at, &word) in words.iter().enumerate() {
            depth += i32::from(word == "(") - i32::from(word == ")");
            let (before, after) = (&words[..at], &words[at + 1..]);
            let is_followed = after.first() == Some(&"(");
            // `.and.` and the like are operators.
            if !is_name(word) || before.last() == Some(&".") && after.first() == Some(&".") && is_operator(word) {
                continue;
            }
            if before.last() != Some(&"%") {
                whole = word;
            }
            let is_keyword = is_in(FORTRAN_KEYWORDS, word) || is_declaration && at == 0;
            let is_target = after.first() == Some(&"=") && after.get(1) != Some(&"=");
            let is_changed = is_target || changing == Some(depth) && !is_keyword;
            let is_callee = before.last() == Some(&"call");
            insert(&mut self.names, word, true);
            insert(&mut self.assigned, word, is_changed);
            insert(&mut self.assigned, whole, is_changed);
            insert(&mut self.called, word, is_callee || is_followed && !is_keyword);
            insert(&mut self.indexed, word, !is_callee && is_followed && !is_keyword);
            match word {
                "allocate" | "deallocate" | "nullify" => changing = Some(depth + 1),
                "read" => changing = Some(depth),
                _ => {}
            }
        }
    }
}

fn is_operator(word: &str) -> bool {
    is_in("and or not eq ne lt le gt ge eqv neqv true false", word)
}
