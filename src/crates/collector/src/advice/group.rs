//! Arrays that can only be advised on together, because one item of a directive maps them in turn.

use crate::analysis::arrays::{Array, Arrays};
use crate::analysis::clauses::{Clause, Counts};
use crate::record::Kind;
use crate::sites::Names;
use rustc_hash::FxHashMap;

/// All calls of one kind for one item of one directive.
pub struct Item<'a> {
    pub text: Option<&'a String>,
    pub clause: Clause,
    /// How often its directive has run, also when the data was present.
    pub runs: u64,
    /// The whole stacks of that directive.
    pub stacks: &'a [u64],
    /// The instances of the arrays that were first seen here.
    pub begins: u64,
    /// The whole stack by which the first of those was, or else its first.
    pub first_stack: u64,
}

#[derive(Default)]
pub struct Group<'a> {
    pub arrays: Vec<&'a Array>,
    pub indices: Vec<usize>,
    /// In the order of their first calls.
    pub items: Vec<Item<'a>>,
}

/// Who changes and uses the data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Unused,
    /// It is uploaded once, and not downloaded.
    Input,
    Constant,
    Scratch,
    Result,
    /// Regions change it, and the host's use could not be watched.
    Unwatched,
    /// Regions change it, and uploads undo that.
    Reset,
    HostReads,
    HostWrites,
    HostReadsAndWrites,
}

pub fn groups<'a>(arrays: &'a Arrays, names: &'a Names) -> Vec<Group<'a>> {
    let mut leaders = Vec::from_iter(0..arrays.arrays.len());
    fn leader(leaders: &mut [usize], mut array: usize) -> usize {
        while leaders[array] != array {
            (leaders[array], array) = (leaders[leaders[array]], leaders[array]);
        }
        array
    }
    let item_of = |it: &Clause| (it.stack, names.variable(it.variable), it.kind);
    let mut firsts = FxHashMap::default();
    for clause in arrays.clauses.iter().filter(|it| it.kind != Kind::Unmap && names.variable(it.variable).is_some()) {
        let pair = [*firsts.entry(item_of(clause)).or_insert(clause.array), clause.array];
        let [a, b] = pair.map(|array| leader(&mut leaders, array));
        leaders[a.max(b)] = a.min(b);
    }
    let mut groups = Vec::from_iter(arrays.arrays.iter().map(|_| Group::default()));
    let (mut indices, mut is_begun) = (FxHashMap::default(), vec![false; arrays.arrays.len()]);
    for clause in &arrays.clauses {
        let (leader, array) = (leader(&mut leaders, clause.array), &arrays.arrays[clause.array]);
        let group = &mut groups[leader];
        let index = *indices.entry((leader, item_of(clause))).or_insert(group.items.len());
        match group.items.get_mut(index) {
            Some(Item { clause: sum, .. }) => {
                sum.totals += clause.totals;
                sum.counts.add(&clause.counts);
            }
            None => {
                let directive = arrays.directives.get(&(clause.stack, clause.within));
                let (runs, stacks) = directive.map_or((0, &[0][..]), |(runs, stacks)| (*runs, &stacks.0[..]));
                let text = names.variable(clause.variable);
                group.items.push(Item {
                    text,
                    clause: clause.clone(),
                    runs,
                    stacks,
                    begins: 0,
                    first_stack: stacks[0],
                });
            }
        }
        if !std::mem::replace(&mut is_begun[clause.array], true) {
            group.arrays.push(array);
            group.indices.push(clause.array);
            let item = &mut group.items[index];
            (item.begins, item.first_stack) = (item.begins + array.instances, array.whole_stack);
        }
    }
    groups.retain(|group| !group.items.is_empty());
    groups
}

impl<'a> Group<'a> {
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Item<'a>> + Clone {
        self.items.iter().filter(move |item| item.clause.kind == kind)
    }

    pub fn sum(&self, kind: Kind) -> Counts {
        let mut sum = Counts::default();
        self.of_kind(kind).for_each(|item| sum.add(&item.clause.counts));
        sum
    }

    /// The item of the same directive and variable that has the calls of this kind.
    pub fn twin(&self, item: &Item, kind: Kind) -> Option<&Item<'a>> {
        self.of_kind(kind).find(|other| (other.clause.stack, other.text) == (item.clause.stack, item.text))
    }

    pub fn instances(&self) -> u64 {
        self.arrays.iter().map(|array| array.instances).sum()
    }

    pub fn is_mapped_again(&self) -> bool {
        self.sum(Kind::Map).calls > self.instances()
    }

    /// Whether `--advice` has seen each of its transfers. A runtime may upload through a buffer of its own.
    pub fn is_examined(&self) -> bool {
        let is_uploaded = |map: &Item| {
            map.clause.counts.with_to <= self.twin(map, Kind::Upload).map_or(0, |it| it.clause.counts.calls)
        };
        let mut transfers = self.items.iter().map(|item| &item.clause).filter(|it| it.is_transfer()).peekable();
        transfers.peek().is_some()
            && transfers.all(|it| it.counts.examined == it.counts.calls)
            && self.of_kind(Kind::Map).all(is_uploaded)
    }

    pub fn role(&self) -> Option<Role> {
        let [maps, up, down] = [Kind::Map, Kind::Upload, Kind::Download].map(|kind| self.sum(kind));
        if maps.calls > 0 && maps.without_region == maps.calls {
            return Some(Role::Unused);
        }
        let (host_writes, host_reads) = (up.calls > up.same + up.first, down.early.used > 0);
        self.is_examined().then_some(match () {
            () if host_writes && host_reads => Role::HostReadsAndWrites,
            () if host_reads => Role::HostReads,
            () if host_writes && up.reset > 0 => Role::Reset,
            () if host_writes => Role::HostWrites,
            () if down.changed > down.early.unused + down.last.all() => Role::Unwatched,
            () if down.changed == 0 && up.same + down.same == 0 => Role::Input,
            () if down.changed == 0 => Role::Constant,
            () if down.last.used + down.last.unknown == 0 => Role::Scratch,
            () => Role::Result,
        })
    }
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unused => "unused",
            Self::Input => "input",
            Self::Constant => "constant",
            Self::Scratch => "scratch",
            Self::Result => "result only",
            Self::Unwatched => "use unknown",
            Self::Reset => "reset each time",
            Self::HostReads => "host reads",
            Self::HostWrites => "host writes",
            Self::HostReadsAndWrites => "host reads, writes",
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Unused => "No region runs while it is mapped.",
            Self::Input => "The device does not need all that is uploaded.",
            Self::Constant => "Nothing changes it between its transfers.",
            Self::Scratch => "The host never uses what regions write to it.",
            Self::Result => "The host uses it only after its last download.",
            Self::Unwatched => "Whether the host uses its downloads is unknown, so they stay.",
            Self::Reset => "Regions change it, and each upload undoes that, so it stays.",
            Self::HostReads => "The host uses it between regions, so an update stays.",
            Self::HostWrites => "The host changes it between regions, so that upload stays.",
            Self::HostReadsAndWrites => "The host uses and changes it between regions, so those transfers stay.",
        }
    }
}
