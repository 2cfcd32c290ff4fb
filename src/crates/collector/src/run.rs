//! The collector's main loop: reading one process's ring until that process ends, and writing its summary and trace.

use crate::advice;
use crate::analysis::blind_spots::BlindSpots;
use crate::analysis::tally::Tally;
use crate::checker::Report;
use crate::gate::Gate;
use crate::life;
use crate::output::open::Files;
use crate::output::write::Outputs;
use crate::record::{self, Fact, Kind};
use crate::ring::{Entry, Mark, Reader, Ring, State, TICK, Wish};
use crate::setup::{Setup, Stage};
use crate::summary::{Check, OTHER_RANKS_NOTE, Summary, title};
use process::Finally;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

/// A *draft* is the summary file as it is written while the program runs. It is kept no older than a twentieth
/// of the run so far, within these limits.
const DRAFT_AGE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];

/// Collects for the process `other`, or else for this one. With each report, `publish` gets the checker's findings.
pub fn run(ring: &Ring, setup: &Setup, files: Files, other: Option<u32>, publish: impl Fn(&Gate, Check)) {
    let _close = Finally(|| ring.close());
    // Before the first use of the heap, so that a program that waits can see whether this thread is locked out of it.
    let mut reader = Reader::new(ring);
    let (pid, started) = (other.unwrap_or(std::process::id()), Instant::now());
    let mut outputs = Outputs::new(setup, files);
    let checker = setup.gate.as_ref().map(|gate| {
        let suppressions = gate.read_suppressions().inspect_err(|problem| {
            outputs.say(problem);
            ring.mark(Mark::Failed);
        });
        Report::new(setup.process.clone(), suppressions.unwrap_or_default())
    });
    // For `--advice` alone, its errors are only in the summary.
    let checker = checker.or_else(|| setup.advises.then(Report::default));
    let mut tally = ManuallyDrop::new(Tally::new(setup, pid, outputs.has_trace(), checker));
    let mut blind_spots = BlindSpots::new(pid);
    let (mut last_tick, mut last_draft, mut is_exiting) = (started, started, false);
    // Whether records have come since the last draft, and since the last report.
    let (mut is_undrafted, mut is_unreported) = (true, true);
    let summary = |tally: &Tally, blind_spots: &BlindSpots, stage, end: u64| {
        let mut notes = blind_spots.notes(stage, tally.past.is_full());
        notes.extend(tally.phases.note(setup.process.rank.is_some()));
        let elapsed_nanoseconds = Some(end.saturating_sub(tally.first_moment));
        let (process, is_data_examined) = (setup.process.clone(), setup.advises);
        let mut summary = Summary { process, elapsed_nanoseconds, notes, is_data_examined, ..tally.summary(end) };
        let check = tally.checker.as_ref().map(Report::check);
        let checked = check.as_ref().map_or(&[][..], |check| &check.findings);
        advice::advise(&mut summary, &tally.arrays, &tally.names, checked, tally.past.has_hashes());
        if setup.process.rank.is_some() && summary.changes.iter().any(|change| !change.edits.is_empty()) {
            summary.notes.push(OTHER_RANKS_NOTE.into());
        }
        Summary::merged(&[Summary { check: check.filter(|_| setup.gate.is_some()), ..summary }])
    };
    let judge = |checker: &Report| {
        if setup.gate.as_ref().is_some_and(|gate| checker.worst() >= Some(gate.fail_on)) {
            ring.mark(Mark::Failed);
        }
    };
    let store_findings = |tally: &Tally, outputs: &Outputs| {
        let (Some(gate), Some(checker)) = (&setup.gate, &tally.checker) else { return };
        // A line for that would open the gate for every run that checks nothing.
        let (check, findings) = (checker.check(), checker.all().filter(|it| it.title != title::NOTHING_CHECKED));
        for problem in [gate.add_suppressions(findings), gate.write_sarif(&check)].into_iter().filter_map(Result::err) {
            outputs.say(&problem);
        }
        publish(gate, check);
    };
    loop {
        let [request, flush] = [Wish::Report, Wish::Files].map(|wish| reader.unanswered_request(wish));
        let (state, moment) = (ring.state(), record::now());
        let is_tick = last_tick.elapsed() >= TICK;
        if is_tick {
            last_tick = Instant::now();
            // The program's own threads have all ended, which ends a process.
            if other.is_none() && state == State::Running && !is_exiting && life::is_last_thread() {
                is_exiting = process::thread::exit_on_another();
            }
        }
        reader.read(|record| {
            (is_undrafted, is_unreported) = (true, true);
            match record {
                Entry::Op(op) => {
                    if op.kind == Kind::Redzones && !ring.has(Mark::Checked) {
                        ring.mark(Mark::Checked);
                    }
                    tally.count(op);
                }
                Entry::Fact(Fact::Stack { id, stack }) => {
                    if let Some(deciding) = tally.names.learn(id, &stack) {
                        ring.deciding_stacks().add(deciding);
                    }
                }
                Entry::Fact(Fact::Began { moment }) => tally.phases.begin_at(moment),
                Entry::Fact(Fact::Control { command, moment }) => {
                    let Tally { phases, trace, .. } = &mut *tally;
                    phases.obey(command, moment, trace.as_mut());
                }
                Entry::Fact(Fact::Watched(runtime)) => blind_spots.watched.push(runtime),
                Entry::Fact(Fact::BlindSpot(note)) => blind_spots.add(note),
                Entry::Fact(fact) if fact.level().is_some() || matches!(fact, Fact::Unchecked(_)) => {
                    if let Tally { checker: Some(checker), names, .. } = &mut *tally {
                        outputs.print_for_checker(|page| checker.learn(&fact, names, page));
                        judge(checker);
                    }
                    // A collector in the program dies with it.
                    if other.is_none() && matches!(fact, Fact::Crash(_)) {
                        outputs.draft(|| summary(&tally, &blind_spots, Stage::Running, moment));
                        store_findings(&tally, &outputs);
                    }
                }
                Entry::Fact(fact) => tally.learn(fact),
                Entry::Damaged => blind_spots.add("A call whose record the program has overwritten.".into()),
            }
            outputs.trace(tally.events(), false);
        });
        tally.phases.end = moment.saturating_sub(tally.clock_stopped_for);
        let is_over = state != State::Running;
        // A process asks for a report before `exec`, which may fail, so the ring then stays open.
        if is_over || request.is_some() {
            let stage = if state == State::Exited { Stage::Exited } else { Stage::Killed };
            if is_over {
                if let Tally { phases, trace: Some(trace), .. } = &mut *tally {
                    phases.finish(trace);
                }
                outputs.end_trace(tally.events())
            } else {
                outputs.trace(tally.events(), true)
            }
            if stage == Stage::Exited {
                tally.arrays.end();
            }
            if let (Tally { checker: Some(checker), names, .. }, true) = (&mut *tally, is_over) {
                if stage == Stage::Exited {
                    checker.find_leaks(names);
                }
                if setup.requires_blocks && setup.gate.is_some() {
                    outputs.print_page(|page| checker.require_blocks(page));
                }
                judge(checker);
                ring.mark(Mark::Judged);
            }
            if is_unreported || stage == Stage::Exited {
                store_findings(&tally, &outputs);
                blind_spots.look();
                outputs.report(|| summary(&tally, &blind_spots, stage, moment));
                if let Some(checker) = tally.checker.as_ref().filter(|_| setup.gate.is_some()) {
                    outputs.print_page(|page| checker.print_end(page, &tally.names, stage == Stage::Exited));
                }
            }
            (is_undrafted, is_unreported) = (false, false);
            if let Some(request) = request {
                reader.answer(Wish::Report, request);
            }
        }
        if is_over {
            break;
        }
        outputs.trace(tally.events(), is_tick || flush.is_some());
        let is_draft_old = last_draft.elapsed() >= (started.elapsed() / 20).clamp(DRAFT_AGE[0], DRAFT_AGE[1]);
        if is_undrafted && is_draft_old || flush.is_some() {
            blind_spots.look();
            outputs.draft(|| summary(&tally, &blind_spots, Stage::Running, moment));
            (last_draft, is_undrafted) = (Instant::now(), false);
        }
        if let Some(flush) = flush {
            reader.answer(Wish::Files, flush);
        }
        reader.sleep();
    }
    outputs.close();
    ring.close();
    // A process that is about to end need not wait for this.
    if other.is_some() {
        drop(ManuallyDrop::into_inner(tally));
    }
}
