//! A finding that waits for its proof: the host's read of certain bytes, which need not be mapped any more.

use super::guards::{Guard, page_of};
use super::host_memory::{Frame, Origin};
use super::mapping::{Mapping, Mask};
use collector::map_record::{MapFinding, Mistake, Role};
use std::collections::BTreeMap;
use std::ops::Range;

pub struct Tripwire {
    pub finding: MapFinding,
    /// The data on the host.
    pub host: Range<usize>,
    /// The bytes that are wrong, by the address of their page. A read in any other guarded page is only suspect.
    pub masks: BTreeMap<usize, Mask>,
    /// It is an error only while the device's count of downloads is this, if there is a count.
    pub error_while: Option<u64>,
    pub frame: Option<Frame>,
    runs: Vec<Range<usize>>,
    pub guard: Option<Guard>,
}

impl Tripwire {
    /// One for the `runs` of pages of a mapping. They have yet to be guarded.
    pub fn new(finding: MapFinding, mapping: &Mapping, runs: Vec<Range<usize>>, masks: Vec<(usize, Mask)>) -> Self {
        let masks =
            masks.into_iter().map(|(page, mask)| (page_of(mapping.host_addresses(page).start).start, mask)).collect();
        let frame = if let Origin::Stack(_, frame) = mapping.origin { frame } else { None };
        Self { finding, host: mapping.host.clone(), masks, error_while: None, frame, runs, guard: None }
    }

    /// Returns whether it has a guard now.
    pub fn arm(&mut self) -> bool {
        self.guard = Guard::new(&self.runs, self.frame.is_some());
        self.guard.is_some()
    }

    pub fn is_armed(&self) -> bool {
        self.guard.as_ref().is_some_and(|guard| !guard.is_broken())
    }
}

/// Adds the place of the host's read to a finding, where its kind has that.
pub fn read_at(mut finding: MapFinding, stack: u64) -> MapFinding {
    let counts_there = matches!(finding.mistake, Mistake::StaleOnHost | Mistake::NotCopiedBack);
    finding.places.insert(usize::from(!counts_there), (Role::HostRead, stack));
    finding
}
