//! The tree of statements that both parsers build. Lines are indices of the file's `Line`s.

/// A function with statements that are nested more deeply is not understood.
const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The body of a function or a lambda.
    Function,
    Loop,
    Switch,
    /// A directive whose body runs on a device.
    Region,
    /// A directive that keeps data on a device during its body.
    Data,
    /// Any other directive with a body.
    Pragma,
    Other,
}

pub struct Node {
    pub kind: Kind,
    pub parent: Option<usize>,
    pub depth: usize,
    /// The same for statements that follow each other in a block with no label between them.
    pub run: usize,
    /// The outermost target region that it is, or is in.
    pub region: Option<usize>,
    pub first: usize,
    pub last: usize,
    pub begins_line: bool,
    pub ends_line: bool,
    /// Its parent applies to this one statement, and not to a block.
    pub is_sole_body: bool,
    pub follows_label: bool,
    /// No line may be added beside it.
    pub is_unsure: bool,
    /// How many more loops inside it must stay perfectly nested.
    pub collapsed: u32,
    /// The outermost node that a jump inside it ends or repeats. A node comes before all that are inside it.
    pub jumps_to: usize,
}

/// The node with which a line starts.
#[derive(Clone, Copy)]
pub struct Owner {
    pub node: usize,
    /// The line has nothing else, or only more of the same target region.
    pub is_alone: bool,
    /// The line has some of its header or expression, and not only a brace or an `else`.
    pub is_header: bool,
}

pub struct Tree {
    pub nodes: Vec<Node>,
    pub owners: Vec<Option<Owner>>,
    runs: usize,
}

impl Tree {
    pub fn new(lines: usize) -> Self {
        Self { nodes: Vec::new(), owners: vec![None; lines], runs: 0 }
    }

    pub fn new_run(&mut self) -> usize {
        self.runs += 1;
        self.runs
    }

    pub fn open(&mut self, kind: Kind, parent: Option<usize>, run: usize, line: usize) -> Option<usize> {
        let (index, outer) = (self.nodes.len(), parent.map(|it| &self.nodes[it]));
        let depth = Some(outer.map_or(0, |it| it.depth + 1)).filter(|&it| it <= MAX_DEPTH)?;
        let collapsed = outer.map_or(0, |it| it.collapsed);
        self.nodes.push(Node {
            kind,
            parent,
            depth,
            run,
            region: outer.and_then(|it| it.region).or((kind == Kind::Region).then_some(index)),
            first: line,
            last: line,
            begins_line: true,
            ends_line: true,
            is_sole_body: false,
            follows_label: false,
            is_unsure: collapsed > 0 && outer.is_some_and(|it| it.kind != Kind::Pragma),
            collapsed: collapsed.saturating_sub(u32::from(kind == Kind::Loop)),
            jumps_to: usize::MAX,
        });
        Some(index)
    }

    /// Notes that a line has a part of a node.
    pub fn own(&mut self, line: usize, node: usize, is_header: bool) {
        let owner = self.owners[line].get_or_insert(Owner { node, is_alone: true, is_header });
        let region = self.nodes[node].region;
        owner.is_alone &= owner.node == node || region.is_some() && region == self.nodes[owner.node].region;
        owner.is_header |= owner.node == node && is_header;
    }

    /// The node and those around it, the innermost first.
    pub fn around(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&it| self.nodes[it].parent)
    }

    /// Notes a jump to the end of the nearest node that `is_target`, or else out of the function.
    pub fn jump(&mut self, from: usize, is_target: impl Fn(usize, Kind) -> bool) {
        let ends = |&it: &usize| self.nodes[it].kind == Kind::Function || is_target(it, self.nodes[it].kind);
        let (target, mut inner) = (self.around(from).find(ends).unwrap_or(0), Some(from));
        while let Some(node) = inner.filter(|&it| it > target).map(|it| &mut self.nodes[it]) {
            (node.jumps_to, inner) = (node.jumps_to.min(target), node.parent);
        }
    }

    /// Forgets a function that is not understood.
    pub fn forget(&mut self, function: usize, last_line: usize) {
        if let Some(node) = self.nodes.get(function) {
            self.owners[node.first..=last_line].fill(None);
        }
        self.nodes.truncate(function);
    }
}
