//! Reading one process's ring until that process ends, and writing its summary and its trace.

mod checks;
#[cfg_attr(not(feature = "source-lines"), path = "no_debug_file.rs")]
mod debug_file;
mod history;
mod ledger;
mod names;
mod output;
mod setup;
mod tally;
mod trace;
mod unseen;
mod waste;

use crate::life;
use crate::record::{self, Fact};
use crate::ring::{Entry, Reader, Ring, TICK};
pub use crate::summary::MAX_DEPTH;
use crate::summary::Summary;
pub use names::backtrace;
pub use output::Files;
use output::Outputs;
use process::Finally;
use setup::Stage;
pub use setup::{Naming, Setup, Target};
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};
use tally::Tally;
use unseen::Unseen;

/// The summary file is kept no older than a twentieth of the run so far, within these limits.
const DRAFT_AGE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];

/// Collects for the process `other`, or else for this one.
pub fn run(ring: &Ring, setup: &Setup, files: Files, other: Option<u32>) {
    let _close = Finally(|| ring.close());
    let (pid, started) = (other.unwrap_or(std::process::id()), Instant::now());
    let mut outputs = Outputs::new(setup, files);
    let mut tally = ManuallyDrop::new(Tally::new(setup, pid, outputs.has_trace()));
    let (mut reader, mut unseen) = (Reader::new(ring), Unseen::new(pid));
    let (mut looked, mut drafted, mut is_changed, mut is_exiting) = (started, started, true, false);
    let summary = |tally: &Tally, unseen: &mut Unseen, stage, end: u64| {
        let notes = unseen.notes(stage, tally.is_overfull());
        let elapsed_nanoseconds = Some(end.saturating_sub(tally.first_moment()));
        Summary::merged(&[Summary { process: setup.process.clone(), elapsed_nanoseconds, notes, ..tally.summary() }])
    };
    let (stage, end) = loop {
        let is_tick = looked.elapsed() >= TICK;
        let (mut stage, moment) = (if ring.is_ending() { Stage::Exited } else { Stage::Running }, record::now());
        if is_tick && stage == Stage::Running {
            looked = Instant::now();
            match (other, life::threads(pid)) {
                (Some(_), 0) => stage = Stage::Killed,
                // The program's own threads have all ended, which ends a process.
                (None, 1) if !is_exiting => is_exiting = process::thread::exit_on_another(),
                _ => {}
            }
        }
        reader.read(stage != Stage::Running, |record| {
            is_changed = true;
            match record {
                Entry::Op(op) => tally.count(op),
                Entry::Fact(Fact::Watched(runtime)) => unseen.watch(runtime),
                Entry::Fact(Fact::Unseen(note)) => unseen.add(note),
                Entry::Fact(fact) => {
                    tally.learn(fact);
                    outputs.tell(|page| tally.print_new_findings(page));
                }
                Entry::Lost => unseen.add("A call that its thread never finished recording is missing.".into()),
            }
            outputs.trace(tally.events(), false);
        });
        if stage != Stage::Running {
            break (stage, moment);
        }
        outputs.trace(tally.events(), is_tick);
        if is_changed && drafted.elapsed() >= (started.elapsed() / 20).clamp(DRAFT_AGE[0], DRAFT_AGE[1]) {
            unseen.look();
            outputs.draft(|| summary(&tally, &mut unseen, stage, moment));
            (drafted, is_changed) = (Instant::now(), false);
        }
        reader.sleep();
    };
    unseen.look();
    outputs.end_trace(tally.events());
    outputs.finish(|| summary(&tally, &mut unseen, stage, end), |page| tally.print_check(page, stage));
    ring.close();
    // A process that is about to end need not wait for this.
    if other.is_some() {
        drop(ManuallyDrop::into_inner(tally));
    }
}
