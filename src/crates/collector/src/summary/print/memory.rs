//! What a summary says of memory: failed allocations, peaks and leaks.

use super::lists::first;
use crate::summary::{DeviceUse, FailedAllocation, Holding, Site, Summary, sum};
use crate::text::{Page, Row, counted, fitted, size, without_section};

/// The arrays that are named in a sentence on the screen.
const NAMED: usize = 3;
/// The most columns for the name of one.
const NAME: usize = 32;

/// Names so many `arrays` of those that filled the device, or else a few in a few lines.
pub fn print_failures(page: &mut Page, failures: &[FailedAllocation], arrays: Option<usize>) {
    if !failures.is_empty() {
        page.title("Failed allocations");
    }
    for FailedAllocation { device, site, variable, calls, bytes, held } in failures {
        let times = if *calls > 1 { format!(", {calls} times") } else { String::new() };
        let failure = format!("{} on device {device} for {}{times}.", size(*bytes), site.with(variable));
        let filling = match sum(held.iter().map(|it| it.bytes)) {
            0 => "The process had nothing there.".into(),
            all => format!("The process had {} there: {}.", size(all), largest(held, arrays.unwrap_or(NAMED))),
        };
        for (lead, text) in [("  - ", failure), ("    ", filling)] {
            if arrays.is_some() { page.paragraph(lead, &text) } else { page.paragraph_within(lead, &text, 3) }
        }
    }
}

fn is_named(holding: &Holding) -> bool {
    holding.variable.is_some() || holding.site != Site::default()
}

/// The first `count` with their sizes, and the size of the others.
fn largest(holdings: &[Holding], count: usize) -> String {
    let named = Vec::from_iter(holdings.iter().filter(|it| is_named(it)).take(count));
    let others = sum(holdings.iter().map(|it| it.bytes)) - sum(named.iter().map(|it| it.bytes));
    let named = named.iter().map(|Holding { variable, site, bytes }| {
        let name = variable.clone().or_else(|| site.place()).unwrap_or_else(|| site.to_string());
        format!("{} {}", fitted(without_section(&name), NAME), size(*bytes))
    });
    Vec::from_iter(named.chain((others > 0).then(|| format!("others {}", size(others))))).join(", ")
}

/// The peaks of so many `devices` with their largest arrays, and a sentence each on leaks and refused calls.
pub fn print_in_brief(page: &mut Page, summary: &Summary, devices: usize) {
    let rows = first(&summary.devices, devices).iter().flat_map(|it| {
        let mut rows = peaks(it);
        rows[0].further.extend((!it.at_peak.is_empty()).then(|| largest(&it.at_peak, NAMED)));
        rows
    });
    print_peak_rows(page, rows);

    let Summary { leaks, refusals, .. } = summary;
    let leaked = leaks.first().map(|it| {
        let allocations = counted(sum(leaks.iter().map(|it| it.allocations)), "allocation");
        let which = if leaks.len() > 1 { format!(", {} of it", size(it.bytes)) } else { ",".into() };
        let all = size(sum(leaks.iter().map(|it| it.bytes)));
        format!("Never freed: {all} in {allocations}{which} from {}.", it.site.with(&it.variable))
    });
    let refused = refusals.first().map(|it| {
        let which = if refusals.len() > 1 { format!(", {} of them", it.calls) } else { String::new() };
        let all = counted(sum(refusals.iter().map(|it| it.calls)), "call");
        format!("Refused: {all}{which} of {} in {}: {}", it.routine, it.site, it.message)
    });
    let sentences = leaked.or(summary.is_all_freed().then(|| ALL_FREED.into())).into_iter().chain(refused);
    sentences.zip(["\n", ""]).for_each(|(sentence, lead)| page.paragraph_within(lead, &sentence, 3));
}

/// So many `arrays` of each device.
pub fn print_holdings(page: &mut Page, devices: &[DeviceUse], arrays: usize) {
    let rows = devices.iter().flat_map(|device| {
        first(&device.at_peak, arrays).iter().map(|it| {
            let cells = |last: &str| [device.device.to_string(), size(it.bytes), last.into()];
            if is_named(it) { it.site.row(&it.variable, cells("")) } else { cells("others").into() }
        })
    });
    page.table("Arrays at the peak", ["device", ">bytes", "array"], rows);
}

pub fn print_peaks(page: &mut Page, devices: &[DeviceUse]) {
    print_peak_rows(page, devices.iter().flat_map(peaks));
}

fn print_peak_rows(page: &mut Page, rows: impl Iterator<Item = Row<3>> + Clone) {
    page.table("Peak memory", ["device", ">bytes", "name"], rows);
}

/// A row for the device's memory, and one for each other kind that was used.
fn peaks(it: &DeviceUse) -> Vec<Row<3>> {
    let other_kinds = [(it.pinned_peak_bytes, "pinned host memory"), (it.runtime_peak_bytes, "the runtime's own")];
    let all = [(it.peak_bytes, it.name.as_str())].into_iter().chain(other_kinds.into_iter().filter(|it| it.0 > 0));
    all.map(|(bytes, name)| [it.device.to_string(), size(bytes), name.into()].into()).collect()
}

pub fn print_leaks(page: &mut Page, summary: &Summary, rows: usize) {
    let rows = first(&summary.leaks, rows).iter().map(|it| {
        let device = format!("{}{}", it.device, if it.pinned { ", pinned" } else { "" });
        it.site.row(&it.variable, [device, it.allocations.to_string(), size(it.bytes), String::new()])
    });
    page.table("Never freed", ["device", ">allocations", ">bytes", "allocated at"], rows);
    if summary.is_all_freed() {
        page.paragraph("\n", ALL_FREED);
    }
}

const ALL_FREED: &str = "Every allocation was freed.";

impl Summary {
    /// A summary with notes may have missed allocations.
    pub fn is_all_freed(&self) -> bool {
        self.leaks.is_empty() && self.notes.is_empty() && !self.calls.is_empty()
    }
}
