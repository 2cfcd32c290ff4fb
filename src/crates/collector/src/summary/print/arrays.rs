//! The table of arrays. Its figures are rounded further than others, to leave room for the names.

use crate::summary::{Array, Totals};
use crate::text::{Page, short_size, short_time};

/// A site shows at most so many `callers`.
pub fn print(page: &mut Page, arrays: &[Array], callers: usize) {
    let moved = |it: Totals| match it.calls {
        0 => "-".into(),
        calls => format!("{calls}, {}", short_size(it.bytes)),
    };
    let time = |nanoseconds| if nanoseconds == 0 { "-".into() } else { short_time(nanoseconds) };
    let rows = arrays.iter().map(|it| {
        let cells = [
            if it.bytes == 0 { "-".into() } else { short_size(it.bytes) },
            it.sites.to_string(),
            it.allocations.calls.to_string(),
            moved(it.uploads),
            moved(it.downloads),
            time(it.total().nanoseconds),
            time(it.saving_nanoseconds),
            it.role.as_ref().map(|role| format!(": {role}")).unwrap_or_default(),
        ];
        let mut row = it.site.row(&it.variable, cells);
        row.further.truncate(callers);
        row
    });
    let headings = [">size", ">sites", ">maps", ">uploads", ">downloads", ">time", ">saving", "array"];
    page.table("Arrays, the costliest first", headings, rows);
}
