//! How much of an array's time better mapping could save, and the findings that say why.

use super::group::Role;
use crate::acc_call::AccCall;
use crate::analysis::arrays::Arrays;
use crate::analysis::clauses::Clause;
use crate::record::Kind;
use crate::sites::Names;
use crate::summary::{Array, DeviceNumber, Finding, Totals, finding};
use std::collections::BTreeSet;

/// The most of a clause's calls that better mapping could save. Its array has `instances` of up to `bytes`.
pub fn needless(clause: &Clause, bytes: u64, instances: u64) -> Totals {
    let (counts, totals) = (&clause.counts, clause.totals);
    let seen = match clause.kind {
        Kind::Upload => counts.same + counts.unwritten,
        _ => counts.same + counts.early.unused + counts.early.unknown + counts.last.unused,
    };
    // Without a look at the data, all that is certain is that each byte has to be moved once.
    let once = bytes.saturating_mul(instances).div_ceil((totals.bytes / totals.calls.max(1)).max(1));
    let calls = match clause.is_transfer() {
        true if counts.examined == counts.calls => seen,
        true => totals.calls.saturating_sub(once),
        false => totals.calls.saturating_sub(instances),
    };
    clause.part(calls.max(counts.without_region))
}

/// `roles` has one for each array.
pub fn rated(arrays: &Arrays, names: &Names, roles: &[Option<Role>]) -> Vec<Array> {
    let blank = |(index, array): (usize, &crate::analysis::arrays::Array)| {
        let ((variable, site), (allocations, uploads, downloads)) = (arrays.label(index, names), Default::default());
        let (device, bytes, role) = (DeviceNumber(array.device), array.bytes, roles[index].map(|it| it.name().into()));
        Array { device, variable, site, bytes, sites: 0, allocations, uploads, downloads, role, saving_nanoseconds: 0 }
    };
    let mut rated = Vec::from_iter(arrays.arrays.iter().enumerate().map(blank));
    let (mut sites, mut firsts) = (BTreeSet::new(), BTreeSet::new());
    for clause in &arrays.clauses {
        let (array, sum) = (&arrays.arrays[clause.array], &mut rated[clause.array]);
        sum.sites += u64::from(sites.insert((clause.array, clause.stack)));
        match clause.kind {
            Kind::Upload => sum.uploads += clause.totals,
            Kind::Download => sum.downloads += clause.totals,
            Kind::Map => sum.allocations += clause.totals,
            _ => sum.allocations.nanoseconds += clause.totals.nanoseconds,
        }
        // The one allocation, free and transfer that each instance needs are counted for the first clause that has any.
        let is_first = firsts.insert((clause.array, clause.is_transfer(), clause.kind == Kind::Map));
        let instances = if is_first && roles[clause.array] != Some(Role::Unused) { array.instances } else { 0 };
        let most = if array.is_from_routine { 0 } else { needless(clause, array.bytes, instances).nanoseconds };
        sum.saving_nanoseconds += most.max(clause.wasted_nanoseconds);
    }
    rated.retain(|array| array.total().calls > 0);
    rated
}

/// With `has_hashes`, `--duplicates` has found the duplicates already.
pub fn findings(clause: &Clause, arrays: &Arrays, names: &Names, has_hashes: bool) -> Vec<Finding> {
    let counts = &clause.counts;
    let [duplicates, round_trips] = if has_hashes { [0; 2] } else { [counts.same, counts.returned] };
    let kinds = match clause.kind {
        Kind::Map => vec![(finding::UNUSED_ALLOCATION, counts.without_region)],
        Kind::Upload => vec![
            (finding::UNUSED_UPLOAD, counts.without_region.max(counts.unwritten)),
            (finding::DUPLICATE_UPLOAD, duplicates),
        ],
        _ => vec![
            (finding::UNUSED_DOWNLOAD, counts.early.unused + counts.last.unused),
            (finding::DUPLICATE_DOWNLOAD, duplicates),
        ],
    };
    let finding = |(kind, calls): (&str, u64)| {
        let Totals { calls: needless_calls, bytes, nanoseconds, .. } = clause.part(calls);
        (needless_calls > 0).then(|| Finding {
            kind: kind.into(),
            device: DeviceNumber(arrays.arrays[clause.array].device),
            site: names.site(clause.stack),
            variable: names.variable(clause.variable).cloned(),
            calls: clause.totals.calls,
            needless_calls,
            bytes,
            nanoseconds,
            openacc: clause.openacc != AccCall::None,
        })
    };
    kinds.into_iter().chain([(finding::ROUND_TRIP, round_trips)]).filter_map(finding).collect()
}
