//! Which candidate each entry is, where every consistent assignment agrees on that.

use rustc_hash::FxHashMap;

pub const MAX_CANDIDATES: usize = u128::BITS as usize;
const MAX_STEPS: usize = 5000;

pub struct Candidate {
    pub name: String,
    /// For each entry, whether it can be this.
    pub fits: Vec<bool>,
    /// Whether it may have no entry.
    pub is_optional: bool,
}

/// Sets of candidates are bit masks.
struct Search<'a> {
    candidates: &'a [Candidate],
    required: u128,
    /// For each candidate, those whose entries come before its own, and those whose entries come after it.
    neighbours: Vec<(u128, u128)>,
    may_be_other: &'a [bool],
    /// Whether the entries from an index on can be assigned, after a set of candidates has been used.
    known: FxHashMap<(usize, u128), bool>,
    /// For each entry, what it is in any complete assignment.
    choices: Vec<Vec<Option<usize>>>,
}

/// An entry that `may_be_other` needs no candidate. The result is empty if there is no assignment, or too many.
pub fn assign<'a>(
    candidates: &'a [Candidate],
    precedes: impl Fn(usize, usize) -> bool,
    may_be_other: &[bool],
) -> Vec<Option<&'a str>> {
    if candidates.len() > MAX_CANDIDATES {
        return Vec::new();
    }
    let set = |has: &dyn Fn(usize) -> bool| (0..candidates.len()).filter(|&it| has(it)).map(|it| 1 << it).sum();
    let neighbours = (0..candidates.len()).map(|own| (set(&|it| precedes(it, own)), set(&|it| precedes(own, it))));
    let (required, choices) = (set(&|it| !candidates[it].is_optional), vec![Vec::new(); may_be_other.len()]);
    let (neighbours, known) = (neighbours.collect(), Default::default());
    let mut search = Search { candidates, required, neighbours, may_be_other, known, choices };
    if search.completes(0, 0) != Some(true) {
        return Vec::new();
    }
    let agreed = search.choices.iter().map(|all| all[0].filter(|_| all.iter().all(|it| *it == all[0])));
    agreed.map(|it| Some(candidates[it?].name.as_str())).collect()
}

impl Search<'_> {
    fn completes(&mut self, entry: usize, used: u128) -> Option<bool> {
        let missing = self.required & !used;
        if entry == self.may_be_other.len() {
            return Some(missing == 0);
        }
        if let Some(&known) = self.known.get(&(entry, used)) {
            return Some(known);
        }
        if self.known.len() > MAX_STEPS {
            return None;
        }
        let free = self.neighbours.iter().enumerate().filter(|&(index, &(before, after))| {
            self.candidates[index].fits[entry] && before & missing == 0 && (after | 1 << index) & used == 0
        });
        let mut completes = false;
        for choice in Vec::from_iter(free.map(|it| Some(it.0)).chain(self.may_be_other[entry].then_some(None))) {
            if self.completes(entry + 1, used | choice.map_or(0, |index| 1 << index))? {
                self.choices[entry].push(choice);
                completes = true;
            }
        }
        self.known.insert((entry, used), completes);
        Some(completes)
    }
}
