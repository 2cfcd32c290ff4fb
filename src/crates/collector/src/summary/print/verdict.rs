//! Where the time of a run and of its phases went, and how much of it better mapping could save.

use super::lists::Job;
use crate::summary::{Change, Phase, Summary, sum};
use crate::text::{Page, percent, size, time};

/// Takes the changes that are printed whole below it.
pub fn print(page: &mut Page, summary: &Summary, job: Option<&Job>, changes: &[&Change]) {
    if summary.calls.is_empty() {
        return page.paragraph("\n", "No memory operations were seen.");
    }
    let (split, run) = (summary.split(), summary.run_nanoseconds.or(summary.elapsed_nanoseconds));
    let [regions, transfers, allocation, host] =
        split.parts().map(|part| format!("{} ({})", time(part), share(part, split.total())));
    // The first release did not store the run's time.
    let [all, host] = run.map_or(["-".into(), "-".into()], |run| [time(run), host]);
    let title = job.map_or("Time".into(), |job| format!("Time, summed over {} {}", job.processes, job.noun));
    let headings = [">run", ">regions", ">transfers", ">allocation", ">host"];
    page.table(&title, headings, [[all, regions, transfers, allocation, host]].into_iter());

    let mut sentences = Vec::new();
    if run.is_some_and(|run| run < split.total()) {
        sentences.push("Threads overlap, so shares are of the sum of the parts.".into());
    }
    sentences.extend(saving(summary, split.total(), changes));
    page.paragraph("\n", &sentences.join(" "));
}

fn saving(summary: &Summary, run: u64, changes: &[&Change]) -> Vec<String> {
    let Some(most) = summary.saving_nanoseconds else {
        return vec!["The release that wrote the file did not work out what better mapping could save.".into()];
    };
    let mut sentences = vec![format!("Better mapping could save at most {}.", gain(most, run))];
    if most.saturating_mul(100) < run {
        sentences.push("Mapping is not what to work on.".into());
    }
    let edited = changes.iter().filter(|change| !change.edits.is_empty());
    let saved = sum(edited.map(|change| change.saving.nanoseconds));
    if !summary.is_data_examined {
        sentences.push("That is an upper bound: who changes and uses the data is unknown. `--advice` tells.".into());
    } else if saved > 0 {
        sentences.push(format!("The edits below save {}.", gain(saved, run)));
    }
    sentences
}

/// The time saved, its share and the speed-up.
fn gain(saved: u64, run: u64) -> String {
    match run.checked_sub(saved) {
        Some(rest @ 1..) => {
            format!("{}, {} of the run, a speed-up of {:.2}x", time(saved), share(saved, run), run as f64 / rest as f64)
        }
        _ => time(saved),
    }
}

pub fn print_phases(page: &mut Page, phases: &[Phase]) {
    let rows = phases.iter().map(|phase| {
        let split = phase.split();
        let [regions, transfers, allocation, host] = split.parts().map(|part| share(part, split.total()));
        let name = phase.name.clone().unwrap_or("(outside them)".into());
        [name, time(phase.nanoseconds), regions, transfers, allocation, host, size(phase.peak_bytes)]
    });
    page.table("Phases", ["phase", ">time", ">regions", ">transfers", ">allocation", ">host", ">peak"], rows);
}

fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", percent(part, whole))
}
