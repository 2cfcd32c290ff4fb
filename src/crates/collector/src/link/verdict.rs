//! The checker's result for a whole run: whether it has failed, and its SARIF file.

use crate::gate::Gate;
use crate::ring::{Mark, Ring};
use crate::summary::{Check, CheckFinding};
use crate::text::{Page, Plain};
use process::stderr;
use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};

/// A collector's number, and its settings and findings so far.
type Published = (usize, Gate, Check);

pub struct Verdict {
    /// That of the command. If only some of the run's processes are checked, that of the first, without its files.
    gate: Option<Gate>,
    published: (Sender<Published>, Receiver<Published>),
    collectors: usize,
    checks: BTreeMap<usize, Check>,
    /// The run's own finding, if it has one.
    own: Check,
    /// Whether the SARIF file has all of those.
    is_written: bool,
    pub has_failed: bool,
    /// Whether a block was checked, or may have been by a process that collects for itself.
    pub has_blocks: bool,
}

impl Verdict {
    pub fn new(gate: Option<Gate>) -> Self {
        let (collectors, checks, own, has_failed, has_blocks) = Default::default();
        Self { gate, published: channel(), collectors, checks, own, is_written: true, has_failed, has_blocks }
    }

    pub fn writes_sarif(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.sarif.is_some())
    }

    /// What a new collector is to give its findings to.
    pub fn publisher(&mut self) -> impl Fn(&Gate, Check) + use<> {
        self.collectors += 1;
        let (number, sender) = (self.collectors, self.published.0.clone());
        move |gate, check| _ = sender.send((number, gate.clone(), check))
    }

    pub fn read_marks(&mut self, ring: &Ring) {
        self.has_failed |= ring.has(Mark::Failed);
        self.has_blocks |= ring.has(Mark::Checked);
    }

    fn receive(&mut self) {
        for (number, gate, check) in self.published.1.try_iter() {
            self.gate.get_or_insert(Gate { sarif: None, ..gate });
            self.checks.insert(number, check);
            self.is_written = false;
        }
    }

    /// Fails a checked run in which no block was checked, and says `why`. Returns whether the run is a checked one.
    pub fn require_blocks(&mut self, why: &str) -> bool {
        self.receive();
        let Some(gate) = &self.gate else { return false };
        let finding = CheckFinding::nothing_checked(why);
        if !self.has_blocks && !self.has_failed && !gate.read_suppressions().is_ok_and(|it| it.has(&finding)) {
            let mut page = Page::for_output(rustix::stdio::stderr());
            finding.print_new(&mut page, process::rank::job().rank);
            stderr::write(page.text.as_bytes());
            self.own.findings.push(finding);
            (self.has_failed, self.is_written) = (true, false);
        }
        true
    }

    pub fn write_sarif(&mut self) {
        self.receive();
        if let Some(gate) = self.gate.as_ref().filter(|_| !std::mem::replace(&mut self.is_written, true))
            && let Err(problem) = gate.write_sarif(&Check::merged(self.checks.values().chain([&self.own])))
        {
            stderr::write(format!("ompmem: {}\n", Plain(&problem)).as_bytes());
        }
    }
}
