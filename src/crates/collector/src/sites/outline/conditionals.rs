//! The branches of `#if`. All are read in turn, unless they open or close blocks: then only the first is.

use crate::sites::lines::Line;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Read,
    Unread,
    /// Under `#if 0`.
    Disabled,
}

struct Conditional {
    /// The lines of its `#if`, `#elif`, `#else` and `#endif`.
    marks: Vec<usize>,
    is_first_disabled: bool,
}

/// Lines are indices of the file's `Line`s.
pub struct Conditionals {
    all: Vec<Conditional>,
    /// For each line, the innermost conditional around it and the number of its branch.
    branches: Vec<Option<(usize, usize)>>,
    states: Vec<State>,
}

impl Conditionals {
    /// `nesting` says how many more blocks a line opens than it closes. `None` if an `#if` or an `#endif` is missing.
    pub fn new(lines: &[Line], nesting: fn(&Line) -> i64) -> Option<Self> {
        let (mut all, mut branches) = (Vec::<Conditional>::new(), Vec::new());
        // Each open conditional, with the nesting at its marks.
        let (mut open, mut depth) = (Vec::<(usize, Vec<i64>)>::new(), 0);
        // The stretches of lines that are left out, each at its first line.
        let mut skipped = vec![None; lines.len()];
        for (at, line) in lines.iter().enumerate() {
            let (word, rest) = line.preprocessor().unwrap_or_default();
            let is_mark = word.starts_with("el") || word == "endif";
            if is_mark {
                let (index, depths) = open.last_mut()?;
                all[*index].marks.push(at);
                depths.push(depth);
            }
            if let Some((index, depths)) = open.pop_if(|_| word == "endif") {
                let Conditional { marks, is_first_disabled } = &all[index];
                let first = usize::from(*is_first_disabled);
                if *is_first_disabled {
                    skipped[marks[0]] = Some((marks[1], State::Disabled));
                }
                if marks.len() > first + 2 && depths[first..].iter().any(|&it| it != depth) {
                    skipped[marks[first + 1]] = Some((at, State::Unread));
                }
                depth = depths[0] + depths.get(first + 1).map_or(0, |it| it - depths[first]);
            }
            branches.push(open.last().map(|it| (it.0, it.1.len())));
            if word.starts_with("if") {
                open.push((all.len(), vec![depth]));
                all.push(Conditional { marks: vec![at], is_first_disabled: word == "if" && rest == "0" });
            }
            depth += nesting(line);
        }
        let mut states = Vec::new();
        while let Some(stretch) = skipped.get(states.len()) {
            let (end, state) = stretch.unwrap_or((states.len() + 1, State::Read));
            states.resize(end, state);
        }
        open.is_empty().then_some(Self { all, branches, states })
    }

    pub fn is_read(&self, line: usize) -> bool {
        self.states[line] == State::Read
    }

    /// The line may be compiled, but is in no statement.
    pub fn is_unread(&self, line: usize) -> bool {
        self.states[line] == State::Unread
    }

    pub fn is_disabled(&self, line: usize) -> bool {
        self.states[line] == State::Disabled
    }

    /// Whether two lines are in different branches of one conditional.
    pub fn are_alternatives(&self, a: usize, b: usize) -> bool {
        matches!((self.branches[a], self.branches[b]), (Some(a), Some(b)) if a.0 == b.0 && a.1 != b.1)
    }

    /// Takes in the `#if` just before and the `#endif` just after, until lines added at the two ends are compiled
    /// together.
    pub fn widen(&self, mut first: usize, mut last: usize) -> Option<(usize, usize)> {
        let ends = |line: usize| {
            let marks = &self.all[self.branches[line]?.0].marks;
            Some((marks[0], marks[marks.len() - 1]))
        };
        while let Some((start, _)) = ends(first).filter(|it| it.1 < last) {
            first = (start + 1 == first).then_some(start)?;
        }
        while let Some((_, end)) = ends(last).filter(|it| it.0 > first) {
            last = (last + 1 == end).then_some(end)?;
        }
        (self.branches[first] == self.branches[last]).then_some((first, last))
    }
}
