//! Finds the statement that a line is in, and the loops around it.

use super::conditionals::Conditionals;
use super::host_code::HostCode;
use super::tree::{Kind, Node, Tree};
use super::{c, fortran};
use crate::sites::directive::Directive;
use crate::sites::lines::{Language, Line, read_text, tokens};
use crate::sites::source::Source;
use std::path::Path;

/// Whole lines, before and after which a line can be added. Lines count from 1.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Statement {
    pub first: u32,
    pub last: u32,
    /// It is the unbraced body of an `if`, an `else`, a loop or a pragma, or it follows a label. So a line added beside
    /// it needs braces.
    pub needs_braces: bool,
    /// It may be left without reaching the line after it: by `return`, `goto` or `throw`, or by a `break`,
    /// `continue`, `exit` or `cycle` that belongs to a statement around it. Ending the program does not count.
    pub may_jump_out: bool,
}

impl Statement {
    pub fn holds(self, line: u32) -> bool {
        (self.first..=self.last).contains(&line)
    }
}

pub struct Outline {
    pub is_fortran: bool,
    pub(super) lines: Vec<Line>,
    pub(super) conditionals: Conditionals,
    pub(super) tree: Tree,
    pub(super) source: Source,
}

impl Outline {
    /// `None` if the file cannot be read or is not understood.
    pub fn read(path: &Path) -> Option<Self> {
        Self::parse(&read_text(path)?, Language::of_file(path))
    }

    pub fn parse(text: &str, language: Language) -> Option<Self> {
        // A tab and a digit mark a continuation line, which the reader takes for a label.
        let is_marked = |line: &str| line.strip_prefix('\t').is_some_and(|it| it.starts_with(char::is_numeric));
        if language == Language::FixedFortran && text.lines().any(is_marked) {
            return None;
        }
        let (lines, is_fortran) = (language.lines(text), language != Language::C);
        let conditionals = Conditionals::new(&lines, if is_fortran { fortran::nesting } else { c::nesting })?;
        let tree = if is_fortran { fortran::parse(&lines, &conditionals) } else { c::parse(&lines, &conditionals)? };
        Some(Self { is_fortran, source: Source::of(&lines, is_fortran), lines, conditionals, tree })
    }

    /// The host statement that has this line: a directive with what it applies to, the target region around the line,
    /// a simple statement, or the compound statement whose header or end it is.
    pub fn statement(&self, line: u32) -> Option<Statement> {
        let (node, is_certain) = self.node_at(line)?;
        let node = self.with_pragmas(node);
        self.place(node, node).filter(|_| is_certain)
    }

    /// The host loops around that statement in its function, the outermost first, with their pragmas. A loop is also
    /// around its own header. One beside which no line can be added is left out.
    pub fn loops(&self, line: u32) -> Vec<Statement> {
        let around = self.node_at(line).into_iter().flat_map(|it| self.in_function(it.0));
        let loops = around.filter(|&it| self.tree.nodes[it].kind == Kind::Loop).map(|it| self.with_pragmas(it));
        let mut loops = Vec::from_iter(loops.filter_map(|it| self.place(it, it)));
        loops.reverse();
        loops
    }

    /// The smallest run of statements of one block that holds both. `None` if they are in different functions.
    pub fn span(&self, a: Statement, b: Statement) -> Option<Statement> {
        let (first, last) = (self.index(a.first.min(b.first))?, self.index(a.last.max(b.last))?);
        let mut owners = self.tree.owners.get(first..=last)?.iter().flatten().map(|it| it.node);
        let start = owners.next()?;
        let (mut from, mut to) = (start, owners.next_back().unwrap_or(start));
        let nodes = &self.tree.nodes;
        if self.tree.around(from).last() != self.tree.around(to).last() {
            return None;
        }
        let function = |node| self.tree.around(node).find(|&it| nodes[it].kind == Kind::Function);
        let ends = [a, b].map(|it| self.tree.owners[self.index(it.first)?..].iter().flatten().next());
        if function(ends[0]?.node) != function(ends[1]?.node) {
            return None;
        }
        while nodes[from].run != nodes[to].run {
            let deeper = if nodes[from].depth > nodes[to].depth { &mut from } else { &mut to };
            *deeper = nodes[*deeper].parent?;
        }
        self.place(self.with_pragmas(from), self.with_pragmas(to))
    }

    /// What the host's code in these lines does. Directives and target regions are skipped.
    pub fn host_code(&self, first: u32, last: u32) -> HostCode {
        let range = self.lines.partition_point(|it| it.last < first)..self.lines.partition_point(|it| it.first <= last);
        let is_on_device = |at: usize| self.tree.owners[at].is_some_and(|it| self.is_in_region(it.node) && it.is_alone);
        let lines = range.filter(|&at| !is_on_device(at) && !self.conditionals.is_disabled(at));
        HostCode::of(lines.map(|at| &self.lines[at]), self.is_fortran)
    }

    /// As [`Source::directive_at`].
    pub fn directive(&self, line: u32) -> Option<&Directive> {
        self.source.directive_at(line)
    }

    pub(super) fn index(&self, line: u32) -> Option<usize> {
        let at = self.lines.partition_point(|it| it.last < line);
        (self.lines.get(at)?.first <= line).then_some(at)
    }

    fn is_in_region(&self, node: usize) -> bool {
        self.tree.nodes[node].region.is_some()
    }

    /// With whether the line can mean no other.
    pub(super) fn node_at(&self, line: u32) -> Option<(usize, bool)> {
        let owner = self.tree.owners[self.index(line)?]?;
        Some(match self.tree.nodes[owner.node].region {
            Some(region) => (region, true),
            None => (owner.node, owner.is_alone || owner.is_header),
        })
    }

    fn in_function(&self, node: usize) -> impl Iterator<Item = usize> {
        self.tree.around(node).take_while(|&it| self.tree.nodes[it].kind != Kind::Function)
    }

    /// The outermost of the host's pragmas that are stacked on a loop or on each other, or else the node itself.
    fn with_pragmas(&self, mut node: usize) -> usize {
        let nodes = &self.tree.nodes;
        while let Node { kind: Kind::Loop | Kind::Pragma, is_sole_body: true, parent: Some(parent), .. } = nodes[node] {
            if nodes[parent].kind != Kind::Pragma {
                break;
            }
            node = parent;
        }
        node
    }

    /// The lines of a run of siblings, if a line can be added before and after them.
    fn place(&self, from: usize, to: usize) -> Option<Statement> {
        let (start, end) = (&self.tree.nodes[from], &self.tree.nodes[to]);
        let is_known = |node: &Node| !node.is_unsure && node.kind != Kind::Function;
        if !(is_known(start) && is_known(end) && start.begins_line && end.ends_line) {
            return None;
        }
        // Hints such as `#pragma unroll` must stay next to their loop.
        let above = (0..start.first).rev().take_while(|&at| self.lines[at].preprocessor().is_some());
        let hints = above.filter(|&at| self.lines[at].preprocessor().is_some_and(|it| it.0 == "pragma"));
        let first = hints.last().filter(|_| matches!(start.kind, Kind::Loop | Kind::Pragma)).unwrap_or(start.first);
        let (first, last) = self.conditionals.widen(first, end.last)?;
        let mut siblings = (from..=to).map(|it| &self.tree.nodes[it]).filter(|it| it.run == start.run);
        let mut unread = (first..=last).filter(|&at| self.conditionals.is_unread(at));
        let is_jump = |word: &str| c::LEAVES.iter().chain(&["break", "continue", "cycle", "go"]).any(|it| *it == word);
        let may_jump_out = siblings.any(|it| it.jumps_to < from)
            || unread.any(|at| tokens(&self.lines[at]).any(|it| is_jump(&it.to_lowercase())));
        let needs_braces = !self.is_fortran && (start.is_sole_body || start.follows_label);
        Some(Statement { first: self.lines[first].first, last: self.lines[last].last, needs_braces, may_jump_out })
    }
}
