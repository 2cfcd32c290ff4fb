//! Distinguishing a job's rank files from those that an earlier job has left under the same names.

use collector::summary::Summary;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

/// A summary with its file.
pub type Stored = (PathBuf, Summary);

/// Takes out the ranks of every job but the latest, and says what it has done or suspects.
pub fn leave_out(files: &mut Vec<Stored>) -> Vec<String> {
    let ranks = files.iter().filter(|file| file.1.process.rank.is_some());
    let Some(latest) = ranks.max_by_key(|file| start(file)).map(|file| file.1.process.clone()) else {
        return Vec::new();
    };
    let earlier = Vec::from_iter(files.extract_if(.., |(_, Summary { process, .. })| {
        process.rank.is_some() && (differ(&process.ranks, &latest.ranks) || differ(&process.job, &latest.job))
    }));
    // Where the launcher has not named the job, only the times are left to go by.
    let suspects = files.iter().filter(|(_, Summary { process, elapsed_nanoseconds, .. })| {
        let end = process.start_nanoseconds.zip(*elapsed_nanoseconds).map(|(start, time)| start.saturating_add(time));
        let had_ended = end.zip(latest.start_nanoseconds).is_some_and(|(end, latest_start)| end < latest_start);
        process.rank.is_some() && (process.job.is_none() || latest.job.is_none()) && had_ended
    });
    let left_out = listed(earlier.iter()).map(|names| format!("Left out, as written by an earlier job: {names}."));
    let counted = listed(suspects).map(|names| {
        format!("Counted, but perhaps of an earlier job, having ended before the last rank began: {names}.")
    });
    left_out.into_iter().chain(counted).collect()
}

fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
    one.is_some() && other.is_some() && one != other
}

/// The file's own time stands in where the summary has none.
fn start((path, summary): &Stored) -> Option<u64> {
    let modified = || Some(path.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos() as u64);
    summary.process.start_nanoseconds.or_else(modified)
}

fn listed<'a>(mut files: impl Iterator<Item = &'a Stored>) -> Option<String> {
    let first: &Path = &files.next()?.0;
    Some(match files.count() {
        0 => first.display().to_string(),
        others => format!("{} and {others} more", first.display()),
    })
}
