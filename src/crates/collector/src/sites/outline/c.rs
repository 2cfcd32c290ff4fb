//! The statements of C and C++. Expressions and declarations are only searched for their ends and for lambdas.

use super::conditionals::Conditionals;
use super::pragma::Pragma;
use super::tree::{Kind, Tree};
use crate::sites::lines::{Line, tokens};
use crate::sites::list_item::{is_in_word, take_word};
use rustc_hash::FxHashSet;

/// The words that leave a function, or may.
pub const LEAVES: [&str; 4] = ["return", "co_return", "goto", "throw"];
/// The token that stands for the whole line of a directive.
const DIRECTIVE: &str = "#pragma";
/// The tokens that are in no expression.
const STATEMENTS: [&str; 7] = ["if", "for", "while", "do", "switch", "try", DIRECTIVE];

struct Token<'a> {
    text: &'a str,
    line: usize,
    /// For an opening bracket, the index of the closing one.
    close: usize,
    /// For a brace, that it opens statements or declarations and not an initializer.
    is_block: bool,
}

struct Parser<'a> {
    lines: &'a [Line],
    conditionals: &'a Conditionals,
    tokens: Vec<Token<'a>>,
    /// `LEAVES`, and the file's macros that use them.
    leaves: FxHashSet<&'a str>,
    at: usize,
    tree: Tree,
}

pub fn nesting(line: &Line) -> i64 {
    tokens(line).map(|it| i64::from(matches!(it, "{" | "(")) - i64::from(matches!(it, "}" | ")"))).sum()
}

/// `None` if the brackets do not match.
pub fn parse(lines: &[Line], conditionals: &Conditionals) -> Option<Tree> {
    let (tokens, tree) = (matched_tokens(lines, conditionals)?, Tree::new(lines.len()));
    let mut parser = Parser { lines, conditionals, tokens, leaves: leaving_words(lines), at: 0, tree };
    let mut follows_parameters = false;
    while let Some(&Token { text, close, is_block, .. }) = parser.tokens.get(parser.at) {
        match text {
            "{" if is_block && follows_parameters => {
                let function = parser.tree.nodes.len();
                if parser.function(None).is_none() {
                    parser.tree.forget(function, parser.tokens[close].line);
                }
                (parser.at, follows_parameters) = (close, false);
            }
            ")" | "]" => follows_parameters = true,
            ";" | "struct" | "class" | "union" | "namespace" | "extern" => follows_parameters = false,
            _ => {}
        }
        parser.at += 1;
    }
    Some(parser.tree)
}

fn matched_tokens<'a>(lines: &'a [Line], conditionals: &Conditionals) -> Option<Vec<Token<'a>>> {
    let (mut all, mut open) = (Vec::<Token>::new(), Vec::<usize>::new());
    for (line, content) in lines.iter().enumerate().filter(|it| conditionals.is_read(it.0)) {
        for text in tokens(content).chain(content.sentinel.map(|_| DIRECTIVE)) {
            let mut is_statement = text == ";" || STATEMENTS.contains(&text);
            match text {
                "(" | "[" | "{" => open.push(all.len()),
                ")" | "]" | "}" => {
                    let start = open.pop().filter(|&it| "([{".find(all[it].text) == ")]}".find(text))?;
                    all[start].close = all.len();
                    is_statement = all[start].is_block && open.last().is_some_and(|it| it + 1 == start);
                }
                _ => {}
            }
            if let Some(&start) = open.last().filter(|_| is_statement) {
                all[start].is_block = all[start].text == "{";
            }
            all.push(Token { text, line, close: 0, is_block: false });
        }
    }
    open.is_empty().then_some(all)
}

fn leaving_words(lines: &[Line]) -> FxHashSet<&str> {
    let mut words = FxHashSet::from_iter(LEAVES);
    for (_, mut rest) in lines.iter().filter_map(Line::preprocessor).filter(|it| it.0 == "define") {
        let name = take_word(&mut rest);
        if rest.split(|c| !is_in_word(c)).any(|it| words.contains(it) || ["break", "continue"].contains(&it)) {
            words.insert(name);
        }
    }
    words
}

fn is_word(token: &str) -> bool {
    token.starts_with(is_in_word)
}

/// The depth of its recursion is limited by [`Tree::open`].
impl<'a> Parser<'a> {
    fn text(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |it| it.text)
    }

    fn next(&self) -> &'a str {
        self.text(self.at)
    }

    fn take(&mut self, node: usize) -> Option<()> {
        let Token { text, line, .. } = *self.tokens.get(self.at)?;
        self.tree.own(line, node, !matches!(text, "{" | "}" | "else" | "do" | "try"));
        self.at += 1;
        Some(())
    }

    fn take_if(&mut self, text: &str, node: usize) -> Option<()> {
        if self.next() == text { self.take(node) } else { None }
    }

    fn function(&mut self, parent: Option<usize>) -> Option<()> {
        let run = self.tree.new_run();
        let node = self.tree.open(Kind::Function, parent, run, self.tokens[self.at].line)?;
        self.block(node)
    }

    fn block(&mut self, node: usize) -> Option<()> {
        self.take_if("{", node)?;
        let mut run = self.tree.new_run();
        while self.next() != "}" {
            let follows_label = self.labels(node)?;
            if follows_label {
                run = self.tree.new_run();
            }
            if self.next() != "}" {
                let statement = self.statement(node, run)?;
                self.tree.nodes[statement].follows_label = follows_label;
                self.needless_semicolon(statement);
            }
        }
        self.take(node)
    }

    /// Makes an empty statement a part of the one before it on its line, as in `};`.
    fn needless_semicolon(&mut self, node: usize) {
        if !self.tree.nodes[node].ends_line && self.take_if(";", node).is_some() {
            self.tree.nodes[node].ends_line = self.is_at_new_line();
        }
    }

    fn is_at_new_line(&self) -> bool {
        self.tokens.get(self.at).is_none_or(|it| it.line != self.tokens[self.at - 1].line)
    }

    /// Whether there were any.
    fn labels(&mut self, node: usize) -> Option<bool> {
        let start = self.at;
        let is_colon = |it: &Self, at| it.text(at) == ":" && it.text(at + 1) != ":" && it.text(at - 1) != ":";
        while self.next() == "case" || is_word(self.next()) && is_colon(self, self.at + 1) {
            let end = (self.at..).find(|&at| is_colon(self, at) || matches!(self.text(at), ";" | "{" | "}" | ""))?;
            is_colon(self, end).then_some(())?;
            self.tree.own(self.tokens[self.at].line, node, false);
            self.at = end + 1;
        }
        Some(self.at > start)
    }

    fn body(&mut self, node: usize) -> Option<()> {
        self.labels(node)?;
        if self.next() == "[" {
            self.brackets(node)?;
        }
        if self.next() == "{" {
            return self.block(node);
        }
        let run = self.tree.new_run();
        let statement = self.statement(node, run)?;
        self.tree.nodes[statement].is_sole_body = true;
        Some(())
    }

    fn statement(&mut self, parent: usize, run: usize) -> Option<usize> {
        let Token { text, line, .. } = *self.tokens.get(self.at)?;
        let (begins_line, pragmas) = (self.is_at_new_line(), self.pragmas());
        let mut strongest = [Kind::Region, Kind::Data, Kind::Pragma].into_iter();
        let kind = match text {
            "for" | "while" | "do" => Kind::Loop,
            "switch" => Kind::Switch,
            "}" | "else" => return None,
            _ => strongest.find(|&kind| pragmas.iter().any(|it| it.kind == kind)).unwrap_or(Kind::Other),
        };
        let node = self.tree.open(kind, Some(parent), run, line)?;
        match text {
            "{" => self.block(node)?,
            "for" | "while" | "switch" => self.header(node).and_then(|()| self.body(node))?,
            "if" => self.conditions(node)?,
            "do" => {
                self.take(node).and_then(|()| self.body(node))?;
                (self.next() == "while").then(|| self.header(node))??;
                self.take_if(";", node)?;
            }
            "try" => {
                self.take(node).and_then(|()| self.block(node))?;
                while self.next() == "catch" {
                    self.header(node).and_then(|()| self.block(node))?;
                }
            }
            DIRECTIVE => self.directive(node, &pragmas)?,
            _ => self.simple(node)?,
        }
        self.tree.nodes[node].last = self.tokens[self.at - 1].line;
        self.tree.nodes[node].begins_line = begins_line;
        self.tree.nodes[node].ends_line = self.is_at_new_line();
        Some(node)
    }

    /// The next directive, and those that stand for it in other branches of an `#if`.
    fn pragmas(&self) -> Vec<Pragma> {
        let (mut found, mut previous) = (Vec::<Pragma>::new(), None);
        for Token { line, .. } in &self.tokens[self.at..] {
            let Some(pragma) = Pragma::of(&self.lines[*line]) else { break };
            let is_alternative = |it| self.conditionals.are_alternatives(it, *line) && pragma.kind != Kind::Other;
            if !previous.replace(*line).is_none_or(is_alternative) || found.iter().any(|it| it.kind == Kind::Other) {
                break;
            }
            found.push(pragma);
        }
        found
    }

    fn directive(&mut self, node: usize, pragmas: &[Pragma]) -> Option<()> {
        for pragma in pragmas {
            self.take(node)?;
            self.tree.nodes[node].collapsed = self.tree.nodes[node].collapsed.max(pragma.collapsed);
        }
        if self.tree.nodes[node].kind == Kind::Other {
            return Some(());
        }
        self.body(node)?;
        // One that is not known may be a macro for any directive, with a body or without.
        if pragmas.iter().any(|it| it.words.is_empty()) {
            self.tree.nodes[node..].iter_mut().for_each(|it| it.is_unsure = true);
        }
        Some(())
    }

    /// A keyword and its brackets.
    fn header(&mut self, node: usize) -> Option<()> {
        self.take(node)?;
        self.take_if("constexpr", node);
        (self.next() == "(").then(|| self.brackets(node))?
    }

    /// An `if` with all its `else if` and its `else`.
    fn conditions(&mut self, node: usize) -> Option<()> {
        loop {
            self.header(node).and_then(|()| self.body(node))?;
            if self.take_if("else", node).is_none() {
                return Some(());
            }
            if self.next() != "if" {
                return self.body(node);
            }
        }
    }

    fn brackets(&mut self, node: usize) -> Option<()> {
        let close = self.tokens[self.at].close;
        while self.at <= close {
            self.part(node)?;
        }
        Some(())
    }

    /// One token of an expression, or the body of a lambda.
    fn part(&mut self, node: usize) -> Option<()> {
        if self.tokens.get(self.at)?.is_block {
            // The `return` in a statement expression or in a macro's argument leaves the function around it.
            if matches!(self.text(self.at - 1), "(" | ",") {
                return self.block(node);
            }
            return self.function(Some(node));
        }
        match self.next() {
            "break" => self.tree.jump(node, |_, kind| matches!(kind, Kind::Loop | Kind::Switch)),
            "continue" => self.tree.jump(node, |_, kind| kind == Kind::Loop),
            word if self.leaves.contains(word) => self.tree.jump(node, |_, _| false),
            _ => {}
        }
        self.take(node)
    }

    fn simple(&mut self, node: usize) -> Option<()> {
        if is_word(self.next()) && !LEAVES.contains(&self.next()) && self.macro_statement(node)? {
            return Some(());
        }
        while self.take_if(";", node).is_none() {
            match self.next() {
                "(" | "[" | "{" if !self.tokens[self.at].is_block => self.brackets(node)?,
                // It ends in a macro that has its own semicolon.
                next if next == "}" || next == "else" || STATEMENTS.contains(&next) => {
                    self.tree.nodes[node].is_unsure = true;
                    break;
                }
                _ => self.part(node)?,
            }
        }
        Some(())
    }

    /// Takes a macro that has no semicolon, if one is next. It may be a statement, a pragma or the header of a loop.
    fn macro_statement(&mut self, node: usize) -> Option<bool> {
        let has_arguments = self.text(self.at + 1) == "(";
        let end = if has_arguments { self.tokens[self.at + 1].close } else { self.at };
        let after = self.tokens.get(end + 1)?;
        let is_apart = has_arguments && is_word(after.text) && after.line > self.tokens[end].line;
        if !(after.is_block && !["struct", "union"].contains(&self.next())
            || STATEMENTS.contains(&after.text)
            || is_apart && after.text != "else")
        {
            return Some(false);
        }
        let is_braced = after.is_block;
        while self.at <= end {
            self.part(node)?;
        }
        let inner = self.tree.nodes.len();
        self.body(node)?;
        if !is_braced {
            [node, inner].into_iter().for_each(|it| self.tree.nodes[it].is_unsure = true);
        }
        Some(true)
    }
}
